"""Optimizers, against PyTorch's, and loss scaling."""

import numpy as np
import torch
from torch.optim.adam import adam as by_pytorch

from tests.examples import call, example


def scalar(draw, value, dtype):
    return draw.choice([value, np.array(value, dtype), np.array([value], dtype)])


def extras(draw, shape):
    """master_param and skip_update."""
    master = draw.array(shape, "float32") if draw.dtype == "bfloat16" and draw.flag() else None
    return master, draw.choice([None, None, np.array(False), np.array([True])])


@example(on_data=1)
def sgd(draw):
    def answer(param, grad, rate, master, skip):
        if skip:
            return param if master is None else (param, master)
        new = (param if master is None else master) - np.ravel(rate)[0] * grad
        return new if master is None else (new, new)

    shape, rate = draw.shape(0, 3), scalar(draw, 0.25, "float32")
    return call(answer, draw.array(shape), draw.array(shape), rate, *extras(draw, shape))


def _adam(draw, is_decoupled):
    shape, decay = draw.shape(0, 3), draw.choice([0.0, 0.1])
    options = {"beta1": draw.choice([0.9, 0.5]), "beta2": 0.99, "weight_decay": decay}

    def answer(param, grad, mean, square, step, rate, peak, master, skip):
        if skip:
            return [x for x in (param, mean, square, peak, master) if x is not None]
        state = param if master is None else master, mean, square, square if peak is None else peak
        new, *moments = ([torch.tensor(x)] for x in state)
        by_pytorch(
            *(new, [torch.tensor(grad)], *moments, [torch.tensor(np.ravel(step)[0] - 1.0)]),
            **{"lr": float(np.ravel(rate)[0]), "eps": 0.01, "amsgrad": peak is not None},
            **{"maximize": False, "decoupled_weight_decay": is_decoupled, **options},
        )
        kept = [new, *moments[: 2 if peak is None else 3], *([] if master is None else [new])]
        return [each for (each,) in kept]

    param, grad, mean, square, peak = (draw.array(shape) for _ in range(5))
    step, rate = scalar(draw, draw.size(1, 50), "int64"), scalar(draw, 0.25, "float32")
    square, peak = np.asarray(abs(square)), np.asarray(abs(peak)) if draw.flag() else None
    arguments = param, grad, mean, square, step, rate, peak, *extras(draw, shape)
    return call(answer, *arguments, epsilon=0.01, **options)


@example(on_data=1)
def adam(draw):
    return _adam(draw, is_decoupled=False)


@example(on_data=1)
def adamw(draw):
    return _adam(draw, is_decoupled=True)


def gradients(draw):
    grads = [draw.array(draw.shape(1, 2)) for _ in range(draw.size(1, 3))]
    if draw.flag():
        draw.choice(grads).flat[-1] = draw.choice([np.inf, -np.inf, np.nan])
    return grads


@example(on_data=0)
def check_finite_and_unscale(draw):
    def answer(grads, scale):
        found = not all(np.isfinite(x).all() for x in grads)
        return *(x / np.ravel(scale)[0] for x in grads), np.array(found)

    return call(answer, gradients(draw), scalar(draw, 3.0, "float32"))


@example(on_data=0)
def update_loss_scaling(draw):
    stops = draw.size() == 1

    def answer(grads, found, scale, good, bad):
        if not stops:
            good, bad = (good * 0, bad + 1) if found else (good + 1, bad * 0)
            if good == 3:
                scale, good = scale * 4, good * 0
            if bad == 2:
                scale, bad = np.maximum(scale * 0.25, 1), bad * 0
        return *(np.zeros_like(x) if found else x for x in grads), scale, good, bad

    shape = draw.choice([(), (1,)])
    found, scale = draw.array(shape, "bool"), np.full(shape, draw.choice([2, 64]), "float32")
    counts = draw.integers(shape, 0, 3, "int32"), draw.integers(shape, 0, 2, "int32")
    options = {"incr_every_n_steps": 3, "decr_every_n_nan_or_inf": 2, "stop_update": stops}
    arguments = gradients(draw), found, scale, *counts
    return call(answer, *arguments, incr_ratio=4, decr_ratio=0.25, **options)
