"""Ops that give views."""

import math

import numpy as np
import torch

from tests.examples import call, example

EXACT = ("int8", "bool", "float16", "complex64")


def any_array(draw, least_rank=0):
    return draw.array(draw.shape(least_rank, 4, least=0 if draw.random() < 0.15 else 1))


def some_axes(draw, rank):
    return [dim - rank * draw.flag() for dim in draw.sample(range(rank), draw.randint(0, rank))]


def bound(draw):
    return draw.choice([None, 0, draw.randint(-7, 7), draw.randint(-3, 3)])


def sliced(axes, *bounds):
    def answer(x, *_):
        for axis, part in zip(axes, map(slice, *bounds), strict=True):
            x = np.take(x, np.arange(x.shape[axis])[part], axis)
        return x

    return answer


@example(*EXACT)
def reshape(draw):
    factors = [draw.choice([1, 2, 2, 3, 4, 5]) for _ in range(draw.randint(0, 5))]

    def grouped():
        cuts = sorted(draw.randint(0, len(factors)) for _ in range(draw.randint(0, 3)))
        return [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    x = draw.array(grouped())
    if draw.random() < 0.3:
        draw.shuffle(factors)
    shape, copy_zero = grouped(), draw.flag()
    target = [0 if copy_zero and x.shape[d : d + 1] == (n,) else n for d, n in enumerate(shape)]
    if draw.flag():
        target[draw.axis(len(target))] = -1
    return call(lambda x, _: torch.tensor(x).reshape(shape), x, target, copy_zero=copy_zero)


@example(*EXACT)
def flatten(draw):
    x = any_array(draw)
    rank = x.ndim or 1
    start, stop = sorted(draw.randrange(rank) for _ in range(2))
    return call(lambda x, *dims: torch.tensor(x).flatten(*dims), x, start, stop - rank)


@example(*EXACT)
def squeeze(draw):
    x = draw.array([draw.choice([1, draw.size()]) for _ in range(draw.randint(0, 4))])
    axis = tuple(dim for dim in some_axes(draw, x.ndim) if x.shape[dim] == 1)
    return call(np.squeeze, x, draw.choice([axis, axis, None]))


@example(*EXACT)
def unsqueeze(draw):
    x, count = any_array(draw), draw.randint(1, 2)
    rank = x.ndim + count
    return call(
        np.expand_dims, x, [d - rank * draw.flag() for d in draw.sample(range(rank), count)]
    )


@example(*EXACT)
def transpose(draw):
    x = any_array(draw)
    axes = [dim - x.ndim * draw.flag() for dim in draw.sample(range(x.ndim), x.ndim)]
    return call(np.transpose, x, draw.choice([axes, axes, None]))


def to_expand(draw):
    shape = draw.shape(0, 4, least=draw.choice([0, 1, 1]))
    return draw.array([draw.choice([1, n]) for n in shape[draw.randint(0, 2) :]]), shape


@example(*EXACT)
def expand(draw):
    x, shape = to_expand(draw)
    if x.ndim and draw.flag():
        shape = (*shape[:-1], -1)
    return call(lambda x, shape: torch.tensor(x).expand(shape), x, shape)


@example(*EXACT)
def expand_as(draw):
    x, shape = to_expand(draw)
    return call(lambda x, y: np.broadcast_to(x, y.shape), x, draw.array(shape))


@example(*EXACT)
def getitem(draw):
    x, key = any_array(draw), []
    for size in x.shape:
        part = slice(bound(draw), bound(draw), draw.choice([None, None, 2, -1, -3]))
        key.append(draw.choice([slice(None), part, draw.axis(size) if size else part]))
    start = draw.randint(0, x.ndim)
    key[start : start + draw.randint(0, 2)] = [...]
    for _ in range(draw.randint(0, 2)):
        key.insert(draw.randint(0, len(key)), None)
    return call(lambda x, key: x[key], x, tuple(key))


def to_slice(draw):
    x = any_array(draw, 1)
    axes = some_axes(draw, x.ndim)
    return x, axes, [bound(draw) for _ in axes], [bound(draw) for _ in axes]


def slice_example(draw):
    x, *bounds = to_slice(draw)
    return call(sliced(*bounds), x, *bounds)


slice_example.__name__ = "slice"
example(*EXACT)(slice_example)


@example(*EXACT)
def strided_slice(draw):
    x, *bounds = to_slice(draw)
    bounds.append([draw.choice([1, 2, 3, -1, -2]) for _ in bounds[0]])
    return call(sliced(*bounds), x, *bounds)


@example(*EXACT)
def view_slice(draw):
    x = any_array(draw, 1)
    begin, end = sorted(draw.randint(0, len(x)) for _ in range(2))
    return call(sliced([0], [begin], [end]), x, begin, end)


def to_split(draw):
    shape, count = list(draw.shape(1, 3)), draw.size(1, 3)
    axis = draw.axis(len(shape))
    shape[axis] *= count
    return draw.array(shape), count, axis


@example(*EXACT)
def split(draw):
    x, count, axis = to_split(draw)
    cuts = [draw.randint(-8, 8) for _ in range(count)]
    return call(np.split, x, draw.choice([count, cuts, sorted(map(abs, cuts))]), axis)


@example(*EXACT)
def split_with_num(draw):
    return call(np.split, *to_split(draw))


@example(*EXACT)
def unbind(draw):
    x = draw.array(draw.shape())
    return call(lambda x, axis: torch.tensor(x).unbind(axis), x, draw.axis(x.ndim))
