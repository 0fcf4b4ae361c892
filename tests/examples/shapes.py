"""Ops that copy elements to new places."""

import numpy as np
import torch

from tests.examples import call, example
from tests.examples.views import EXACT, any_array, some_axes


def joined_by(function):
    return lambda arrays, axis: function([torch.tensor(x) for x in arrays], axis)


@example(*EXACT)
def concat(draw):
    shape = draw.shape()
    axis = draw.randrange(len(shape))
    shapes = [(*shape[:axis], draw.size(0), *shape[axis + 1 :]) for _ in range(draw.size(1, 3))]
    arrays = [*map(draw.array, shapes)]
    if draw.random() < 0.15:
        return call(np.concatenate, arrays, None)
    return call(joined_by(torch.cat), arrays, axis - len(shape) * draw.flag())


@example(*EXACT)
def stack(draw):
    shape = any_array(draw).shape
    arrays = [draw.array(shape) for _ in range(draw.size(1, 3))]
    return call(joined_by(torch.stack), arrays, draw.axis(len(shape) + 1))


@example(*EXACT)
def tile(draw):
    reps = [draw.choice([0, 1, 1, 1, 1, 2, 2, 2, 3, 3]) for _ in range(draw.size(0, 3))]
    return call(np.tile, any_array(draw), reps)


@example(*EXACT)
def roll(draw):
    x = any_array(draw, 1)
    axes = some_axes(draw, x.ndim) + [0] * draw.flag()
    if not axes:
        return call(np.roll, x, draw.randint(-30, 30), None)
    return call(np.roll, x, [draw.randint(-8, 8) for _ in axes], axes)


@example(*EXACT)
def pad(draw):
    x = draw.array(draw.shape(1, 3))
    widths = [(draw.size(0, 3), draw.size(0, 3)) if draw.flag() else (0, 0) for _ in x.shape]
    widths = draw.choice([widths, widths, widths, widths[0], draw.size(0, 2)])
    if draw.flag():
        return call(np.pad, x, widths, draw.choice(["edge", "reflect", "symmetric", "wrap"]))
    value = draw.choice([0, 1])
    return call(
        lambda *given: np.pad(*given, constant_values=value), x, widths, constant_values=value
    )


@example(*EXACT)
def triu(draw):
    return call(np.triu, any_array(draw, 2), draw.randint(-4, 4))


@example(*EXACT)
def tril(draw):
    return call(np.tril, any_array(draw, 2), draw.randint(-4, 4))


@example(*EXACT)
def numel(draw):
    return call(lambda x: np.int64(x.size), any_array(draw))


@example(*EXACT)
def coalesce_tensor(draw):
    arrays = [draw.array(draw.shape(0, 2)) for _ in range(draw.size(1, 3))]
    unit, value = draw.choice([1, 4]), draw.choice([None, None, None, 1])

    def answer(arrays):
        flat = np.concatenate([np.pad(x.ravel(), (0, -x.size % unit)) for x in arrays])
        return [x if value is None else np.full_like(x, value) for x in (flat, *arrays)]

    return call(answer, arrays, alignment=unit * arrays[0].itemsize, fill_value=value)
