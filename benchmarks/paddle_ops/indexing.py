"""Reads and writes by index, sorts and scans."""

import numpy as np

import phikit as pk
from benchmarks.paddle_ops import translates


def _index(draw, x, index, axis=0):
    return {"index": draw.integers(0, x.shape[axis], index.shape)}


def _coordinates(draw, x, index, updates=None):
    return {"index": draw.integers(0, x.shape[: index.shape[-1]], index.shape)}


def _rows(draw, x, index, updates):
    return _index(draw, x, index)


def _lanes(draw, arr, indices, values=None, *, axis):
    return {"indices": draw.integers(0, arr.shape[axis], indices.shape)}


def _ids(draw, x, weight):
    return {"x": draw.integers(0, len(weight), x.shape)}


def _ids_of_all_parts(draw, weight, x, start_index=0, vocab_size=-1):
    return {"x": draw.integers(0, max(vocab_size, start_index + len(weight)), x.shape)}


def _classes(draw, x, num_classes):
    return {"x": draw.integers(0, num_classes, x.shape)}


def _indices(draw, x, indices, value):
    pairs = zip(x.shape, indices, strict=False)
    return {"indices": [draw.integers(0, size, each.shape) for size, each in pairs]}


def _with_repeats(draw, x):
    return {"x": np.round(x)}


def _with_zeros(draw, condition):
    return {"condition": np.round(condition)}


@translates("gather", "index_select", values=_index)
def gather(x, index, axis=0, *, op):
    return getattr(pk, op)(x, index, axis)


@translates("gather_nd", values=_coordinates)
def gather_nd(x, index):
    return pk.gather_nd(x, index)


@translates("take_along_axis", values=_lanes)
def take_along_axis(arr, indices, axis):
    """Paddle broadcasts in Python, before its op."""
    return pk.take_along_axis(arr, indices, axis, broadcast=False)


@translates("embedding", values=_ids)
def embedding(x, weight, padding_idx=-1):
    return pk.embedding(x, weight, None if padding_idx == -1 else padding_idx)


@translates("c_embedding", values=_ids_of_all_parts)
def c_embedding(weight, x, start_index=0, vocab_size=-1):
    return pk.c_embedding(weight, x, start_index, None if vocab_size == -1 else vocab_size)


@translates("one_hot", values=_classes)
def one_hot(x, num_classes):
    return pk.one_hot(x, num_classes, dtype="float32")


@translates("put_along_axis", values=_lanes)
def put_along_axis(arr, indices, values, axis, reduce="assign", include_self=True):
    return pk.put_along_axis(arr, indices, values, axis, reduce, include_self, broadcast=False)


@translates("index_put", values=_indices)
def index_put(x, indices, value, accumulate=False):
    return pk.index_put(x, indices, value, accumulate)


@translates("scatter", values=_rows)
def scatter(x, index, updates, overwrite=True):
    return pk.scatter(x, index, updates, overwrite)


@translates("scatter_nd_add", values=_coordinates)
def scatter_nd_add(x, index, updates):
    return pk.scatter_nd_add(x, index, updates)


@translates("argsort")
def argsort(x, axis=-1, descending=False):
    return pk.sort(x, axis, descending=descending), pk.argsort(x, axis, descending=descending)


@translates("topk")
def topk(x, k=1, axis=-1, largest=True):
    return pk.topk(x, k, axis, largest)


@translates("unique", values=_with_repeats)
def unique(x, return_index, return_inverse, return_counts, axis):
    wanted = return_index, return_inverse, return_counts
    results = pk.unique(x, *wanted, axis[0] if axis else None)
    found = iter(results if any(wanted) else [results])
    return [next(found) if is_wanted else None for is_wanted in (True, *wanted)]


@translates("nonzero", values=_with_zeros)
def nonzero(condition):
    return pk.nonzero(condition, as_tuple=False)


@translates("cumsum")
def cumsum(x, axis=-1, flatten=False, exclusive=False, reverse=False):
    return pk.cumsum(x, None if flatten else axis, exclusive=exclusive, reverse=reverse)


@translates("cummax", "cummin")
def running_extreme(x, axis=-1, dtype="int64", *, op):
    return getattr(pk, op)(x, axis, dtype)
