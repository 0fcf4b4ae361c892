"""The cross-entropy losses."""

import numpy as np
import torch

from tests.examples import call, example


def labels(draw, shape, classes, ignored):
    label = draw.integers(shape, 0, classes, draw.choice(["int64", "int32"]))
    return np.where(draw.integers(shape, 0, 4) == 0, ignored, label)


def logs_of(logits, dim):
    return torch.tensor(logits).log_softmax(dim)


def surprises(logs, label, dim, ignored):
    label = torch.tensor(label).long()
    return -logs.gather(dim, label.clamp(0, logs.shape[dim] - 1)) * (label != ignored)


@example(on_data=1)
def cross_entropy_with_softmax(draw):
    shape, ignored = draw.shape(1, 3), draw.choice([-100, 0])
    axis, soft, use_softmax, both = draw.axis(len(shape)), draw.flag(), draw.size() > 1, draw.flag()
    kept = (*shape[: axis % len(shape)], 1, *shape[axis % len(shape) + 1 :])
    logits = draw.array(shape) if use_softmax else np.exp(-abs(draw.array(shape)))
    label = abs(draw.array(shape)) if soft else labels(draw, kept, shape[axis], ignored)

    def answer(logits, label, *_):
        logs = logs_of(logits, axis) if use_softmax else torch.tensor(logits).log()
        if soft:
            loss = -(logs * torch.tensor(label)).sum(axis, keepdim=True)
        else:
            loss = surprises(logs, label.reshape(kept), axis, ignored).reshape(label.shape)
        return (loss, logs.exp()) if both else loss

    label = label if soft or draw.flag() else label.squeeze(axis)
    options = {"axis": axis, "use_softmax": use_softmax, "return_softmax": both}
    return call(answer, logits, label, soft, ignored, **options)


@example(on_data=0)
def c_softmax_with_cross_entropy(draw):
    shape, both = draw.shape(2, 3), draw.flag()

    def answer(logits, label):
        loss = surprises(logs_of(logits, -1), label, -1, -100)
        return (loss, logs_of(logits, -1).exp()) if both else loss

    label = labels(draw, (*shape[:-1], 1), shape[-1], -100)
    return call(answer, draw.array(shape), label, return_softmax=both)


@example(on_data=1)
def c_softmax_with_multi_label_cross_entropy(draw):
    shape, summed, both = draw.shape(2, 3), draw.flag(), draw.flag()
    label = labels(draw, (*shape[:-1], draw.size()), shape[-1], 1)

    def answer(logits, label, weight):
        loss = surprises(logs_of(logits, -1), label, -1, 1) * torch.tensor(weight)
        loss = loss.sum(-1, keepdim=True) if summed else loss
        return (loss, logs_of(logits, -1).exp()) if both else loss

    options = {"ignore_index": 1, "sum_multi_label_loss": summed, "return_softmax": both}
    return call(answer, draw.array(shape), label, abs(draw.array(label.shape)), **options)
