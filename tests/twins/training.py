"""The losses, expert routing, optimizers and loss scaling."""

import functools

import torch

from tests.twins import twin


def _weighted(weight, x):
    # Not a `where` on the weight alone, whose gradient at 0 would be lost.
    return weight * x.where(x.isfinite() | (weight != 0), 0)


@twin
def cross_entropy_with_softmax(
    logits, label, soft_label, ignore_index, axis, use_softmax, return_softmax
):
    logs = logits.log_softmax(axis) if use_softmax else logits.log()
    if soft_label:
        loss = -_weighted(label, logs).sum(axis, keepdim=True)
    else:
        lined_up = label if label.ndim == logs.ndim else label.unsqueeze(axis)
        chosen = logits_at(logs, lined_up, axis, ignore_index, 0, logs.shape[axis])
        loss = -chosen.reshape(label.shape).where(label != ignore_index, 0)
    return (loss, logs.exp()) if return_softmax else loss


@twin
def c_softmax_with_cross_entropy(logits, label, ignore_index, return_softmax):
    return cross_entropy_with_softmax(logits, label, False, ignore_index, -1, True, return_softmax)


@twin
def c_softmax_with_multi_label_cross_entropy(
    logits, label, smooth_weight, ignore_index, sum_multi_label_loss, return_softmax
):
    logs = logits.log_softmax(-1)
    chosen = logits_at(logs, label, -1, ignore_index, 0, logs.shape[-1])
    loss = -_weighted(smooth_weight * (label != ignore_index), chosen)
    loss = loss.sum(-1, keepdim=True) if sum_multi_label_loss else loss
    return (loss, logs.exp()) if return_softmax else loss


@twin
def logits_at(logits, label, axis, ignore_index, start, classes):
    own = label.long().where(label != ignore_index, 0) - start
    nearest = own.clamp(0, logits.shape[axis] - 1)
    return logits.gather(axis, nearest).where(own == nearest, 0)


@twin
def moe_gate_dispatch(x, gate_logits, corr_bias, k, capacity, return_experts):
    tokens, experts = gate_logits.shape
    scores = gate_logits if corr_bias is None else gate_logits + corr_bias
    chosen = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
    wishes = torch.nn.functional.one_hot(chosen.T.reshape(-1), experts)
    place = ((wishes.cumsum(0) - 1) * wishes).sum(1).reshape(k, tokens).T
    ends = wishes.sum(0).cumsum(0)
    starts = ends - wishes.sum(0) if capacity is None else torch.arange(experts) * capacity
    fits = place < (capacity or tokens)
    rows = (starts[chosen] + place) * fits
    y = x.new_zeros(tokens * k if capacity is None else experts * capacity, x.shape[1])
    y[rows[fits]] = x[fits.nonzero()[:, 0]]
    results = y, gate_logits.gather(1, chosen) * fits, rows
    return (*results, ends, chosen) if return_experts else results


@twin
def moe_combine(x, combine_weights, scatter_index, start, rows):
    picks = scatter_index[..., None] == torch.arange(start, start + len(x))
    return (combine_weights[..., None] * picks).sum(1) @ x


def _stepped(skip, *changes):
    return tuple(old if skip else new for old, new in changes if old is not None)


@twin
def sgd(param, grad, learning_rate, master_param, skip_update):
    new = (param if master_param is None else master_param) - learning_rate.sum() * grad
    results = _stepped(skip_update, (param, new), (master_param, new))
    return results[0] if master_param is None else results


def _adam(is_decoupled, *operands, beta1, beta2, epsilon, weight_decay):
    param, grad, mean, square, step, rate, peak, master, skip = operands
    old, step, rate = param if master is None else master, step.sum().double(), rate.sum().double()
    grad = grad if is_decoupled else grad + weight_decay * old
    old = old * (1 - rate * weight_decay) if is_decoupled else old
    new_mean, new_square = grad.lerp(mean, beta1), (grad * grad).lerp(square, beta2)
    new_peak = new_square if peak is None else peak.maximum(new_square)
    spread = (new_peak / (1 - beta2**step)).sqrt() + epsilon
    new = old - rate * new_mean / (1 - beta1**step) / spread
    moments = (mean, new_mean), (square, new_square), (peak, new_peak)
    return _stepped(skip, (param, new), *moments, (master, new))


twin(functools.partial(_adam, False), "adam")
twin(functools.partial(_adam, True), "adamw")


@twin
def check_finite_and_unscale(grads, scale):
    grads = [x / scale.sum() for x in grads]
    return *grads, torch.tensor(not all(x.isfinite().all() for x in grads))


@twin
def update_loss_scaling(grads, found_infinite, scale, good_steps, bad_steps, **options):
    found = found_infinite.sum() != 0
    if not options["stop_update"]:
        good, bad = (good_steps + 1) * ~found, (bad_steps + 1) * found
        grows = good >= options["incr_every_n_steps"]
        shrinks = bad >= options["decr_every_n_nan_or_inf"]
        scale = (scale * options["incr_ratio"]).where(grows, scale)
        scale = (scale * options["decr_ratio"]).clamp(min=1).where(shrinks, scale)
        good_steps, bad_steps = good * ~grows, bad * ~shrinks
    return *(x.where(~found, 0) for x in grads), scale, good_steps, bad_steps
