"""Reads and writes by index, answered by plain loops."""

import collections
import functools
import operator

import numpy as np
import torch

from tests.examples import call, example


def any_index(draw, shape, size):
    """Indices into a dim of that size, often repeated, and negative where their dtype allows."""
    dtype = draw.choice(["int64", "int64", "int32", "int8", "uint8", "uint64"])
    return draw.integers(shape, 0 if dtype[0] == "u" else -size, size, dtype)


def coordinates(draw, shape):
    batch, depth = draw.shape(0, 2), draw.randint(1, len(shape))
    return np.stack([draw.integers(batch, -size, size) for size in shape[:depth]], axis=-1)


def thinned(draw, shape):
    """A shape that broadcasts to this one."""
    if draw.random() < 0.6:
        return shape
    return tuple(draw.choice([1, size]) for size in shape[draw.randint(0, len(shape)) :])


def slices(x, index, axis):
    axis %= x.ndim
    result = np.empty(x.shape[:axis] + index.shape + x.shape[axis + 1 :], x.dtype)
    before = (slice(None),) * axis
    for at in np.ndindex(index.shape):
        result[before + at] = x[(*before, int(index[at]))]
    return result


def mean(terms):
    if terms[0].dtype.kind == "i":
        return sum(map(int, terms)) // len(terms)
    return sum(terms) / len(terms)


REDUCES = {
    "assign": operator.itemgetter(-1),
    "add": functools.partial(functools.reduce, np.add),
    "mul": functools.partial(functools.reduce, np.multiply),
    "mean": mean,
    "amax": functools.partial(functools.reduce, np.maximum),
    "amin": functools.partial(functools.reduce, np.minimum),
}


def written(x, writes, reduce, include_self=True):
    """`writes` are pairs of leading coordinates and the value for them."""
    terms, result = collections.defaultdict(list), x.copy()
    for at, value in writes:
        terms[tuple(int(i) % size for i, size in zip(at, x.shape, strict=False))].append(value)
    for at, values in terms.items():
        result[at] = REDUCES[reduce]([x[at]] * include_self + values)
    return result


def along_axis(draw):
    """An array, indices, the options, and the coordinates that each index stands for."""
    shape, broadcast = draw.shape(1, 3), draw.random() < 0.7
    axis = draw.axis(len(shape))
    if broadcast:
        own, picked = [draw.choice([1, n, n, n]) for n in shape], list(shape)
    else:
        picked = [draw.choice([n, draw.size(1, n)]) for n in shape]
        own = picked.copy()
    own[axis] = picked[axis] = draw.size()
    indices = any_index(draw, own, shape[axis])

    def targets(indices):
        for at in np.ndindex(*picked):
            target = list(at)
            target[axis] = int(np.broadcast_to(indices, picked)[at])
            yield at, tuple(target)

    return draw.array(shape), indices, {"axis": axis, "broadcast": broadcast}, (*picked,), targets


@example("int32", "bool", "complex64")
def gather(draw):
    x = draw.array(draw.shape(1, 3))
    axis = draw.axis(x.ndim)
    index = any_index(draw, draw.shape(0, 2, least=0), x.shape[axis])
    return call(functools.partial(slices, axis=axis), x, index, axis=axis)


@example("int32")
def index_select(draw):
    x = draw.array(draw.shape())
    axis = draw.axis(x.ndim)
    index = any_index(draw, draw.shape(1, 1), x.shape[axis])
    return call(functools.partial(slices, axis=axis), x, index, axis=axis)


@example("int32")
def gather_nd(draw):
    def answer(x, index):
        picked = [x[tuple(index[at])] for at in np.ndindex(index.shape[:-1])]
        return np.reshape(picked, index.shape[:-1] + x.shape[index.shape[-1] :])

    x = draw.array(draw.shape())
    return call(answer, x, coordinates(draw, x.shape))


@example("int32", "complex64")
def take_along_axis(draw):
    arr, indices, options, picked, targets = along_axis(draw)

    def answer(arr, indices):
        return np.reshape([arr[target] for _, target in targets(indices)], picked)

    return call(answer, arr, indices, **options)


@example("int32")
def embedding(draw):
    weight = draw.array(draw.shape(2, 2))
    padding = draw.choice([None, draw.axis(len(weight))])

    def answer(x, weight):
        table = torch.tensor(weight)
        if padding is not None:
            table[padding] = 0
        return torch.nn.functional.embedding(torch.tensor(x), table)

    ids = draw.integers(draw.shape(0, 3), 0, len(weight), draw.choice(["int32", "int64"]))
    return call(answer, ids, weight, padding_idx=padding)


@example()
def c_embedding(draw):
    weight, start = draw.array(draw.shape(2, 2)), draw.size(0)
    total = start + len(weight) + draw.size(0)

    def answer(weight, x):
        return np.pad(weight, [(start, total - start - len(weight)), (0, 0)])[x]

    ids = draw.integers(draw.shape(1, 3), 0, total)
    return call(answer, weight, ids, start_index=start, vocab_size=draw.choice([None, total]))


@example("int64", "bool")
def one_hot(draw):
    count = draw.size()
    classes = draw.integers(draw.shape(0, 3), 0, count, draw.choice(["int64", "uint8"]))

    def answer(x):
        return torch.nn.functional.one_hot(torch.tensor(x).long(), count)

    return call(answer, classes, num_classes=count, dtype=draw.dtype)


@example("int32", "float16")
def put_along_axis(draw):
    arr, indices, options, picked, targets = along_axis(draw)
    reduce, include_self = draw.choice([*REDUCES]), draw.flag()

    def answer(arr, indices, values):
        values = np.broadcast_to(values, picked)
        writes = [(target, values[at]) for at, target in targets(indices)]
        return written(arr, writes, reduce, include_self)

    values = draw.array(thinned(draw, picked))
    return call(answer, arr, indices, values, **options, reduce=reduce, include_self=include_self)


@example("int32", "complex64")
def index_put(draw):
    x, batch, accumulate = draw.array(draw.shape()), draw.shape(1, 2), draw.flag()
    depth = draw.randint(1, x.ndim)
    if draw.random() < 0.2:
        indices, picked = [draw.array(x.shape[:depth], "bool")], x.shape[depth:]
    else:
        indices = [any_index(draw, thinned(draw, batch), size) for size in x.shape[:depth]]
        picked = np.broadcast_shapes(*[each.shape for each in indices]) + x.shape[depth:]

    def answer(x, indices, value):
        lists = np.nonzero(indices[0]) if indices[0].dtype == bool else indices
        lists = np.broadcast_arrays(*lists)
        value = np.broadcast_to(value, lists[0].shape + x.shape[depth:])
        writes = [([each[at] for each in lists], value[at]) for at in np.ndindex(lists[0].shape)]
        return written(x, writes, "add" if accumulate else "assign")

    return call(answer, x, indices, draw.array(thinned(draw, picked)), accumulate=accumulate)


@example("int32")
def scatter(draw):
    x, overwrite = draw.array(draw.shape()), draw.flag()
    index = any_index(draw, draw.shape(1, 1), len(x))

    def answer(x, index, updates):
        writes = zip(index[:, None], updates, strict=True)
        return written(x, writes, "assign" if overwrite else "add", include_self=False)

    return call(answer, x, index, draw.array(index.shape + x.shape[1:]), overwrite=overwrite)


@example("int32", "complex64")
def scatter_nd_add(draw):
    def answer(x, index, updates):
        return written(x, [(index[at], updates[at]) for at in np.ndindex(index.shape[:-1])], "add")

    x = draw.array(draw.shape())
    index = coordinates(draw, x.shape)
    return call(answer, x, index, draw.array(index.shape[:-1] + x.shape[index.shape[-1] :]))
