"""Reads by index. An index is turned into a place: a position among flattened leading dims."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.dtypes import INT64, UINT64, DType, integer_dtype
from phikit.kernels.cpu import walks
from phikit.kernels.library.bounds import within
from phikit.kernels.library.copies import is_large
from phikit.meta.tensor import MAX_SIZE

_LONG_ROW = 32


def gather(xp: Any, x: Any, index: Any, *, axis: int) -> Any:
    return _slices_at(xp, x, index, axis, "index", from_end=True)


index_select = gather


def gather_nd(xp: Any, x: Any, index: Any) -> Any:
    depth = index.shape[-1]
    if depth and not x.flags.c_contiguous:
        slices = x[tuple(coordinates_in(xp, x, index))]
    else:
        rows = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
        slices = rows.take(places_in(xp, x, index).ravel(), 0)
    return slices.reshape(index.shape[:-1] + x.shape[depth:])


def take_along_axis(xp: Any, arr: Any, indices: Any, *, axis: int | None, broadcast: bool) -> Any:
    if axis is None:
        arr, axis = arr.ravel(), 0
    if lines_up(xp, arr, indices, axis) and (indices.size >= arr.size or arr.flags.c_contiguous):
        lanes = around(indices.astype(INT64, copy=False), axis)
        result = np.empty(lanes.shape, arr.dtype)
        if walks.walk("take", bits_of(arr.dtype), (lanes, around(arr, axis), result)):
            return result.reshape(indices.shape)
    indices = within(xp, indices, arr.shape[axis], "indices", from_end=True)
    return lanes_at(xp, arr, indices, axis, broadcast)


def embedding(
    xp: Any,
    x: Any,
    weight: Any,
    *,
    padding_idx: int | None,
    start_index: int,
    vocab_size: int | None,
) -> Any:
    if vocab_size is None:
        vocab_size = start_index + weight.shape[0]
    rows = c_embedding(xp, weight, x, start_index=start_index, vocab_size=vocab_size)
    if padding_idx is not None:
        rows[xp.asarray(x).astype("int64", copy=False) == padding_idx] = 0
    return rows


def c_embedding(xp: Any, weight: Any, x: Any, *, start_index: int, vocab_size: int | None) -> Any:
    count, width = weight.shape
    if start_index == 0 and vocab_size == count:
        return _slices_at(xp, weight, x, 0, "x", from_end=False)
    ids = within(xp, x, MAX_SIZE if vocab_size is None else vocab_size, "x")
    if not count:
        return xp.zeros((*ids.shape, width), weight.dtype)
    local = ids.ravel() - start_index
    is_elsewhere = local.view(UINT64) >= count
    rows = _taken(weight, xp.where(is_elsewhere, 0, local), 0)
    rows[is_elsewhere] = 0
    return rows.reshape(*ids.shape, width)


def one_hot(xp: Any, x: Any, *, num_classes: int, dtype: DType) -> Any:
    most_that_fit = MAX_SIZE // (dtype.itemsize * (getattr(x, "size", 1) or 1))
    classes = within(xp, x, most_that_fit if num_classes < 0 else num_classes, "x")
    if num_classes < 0:
        num_classes = int(classes.max()) + 1 if classes.size else 0
    result = xp.empty((*classes.shape, num_classes), dtype)
    result.ravel().view("uint8").fill(0)  # Unlike `zeros`, this can reuse freed memory.
    if result.size:
        result.ravel()[xp.arange(0, result.size, num_classes) + classes.ravel()] = 1
    return result


def around(x: Any, axis: int | None) -> Any:
    """`x` with three dims: all before `axis`, that one, and all after. None flattens it."""
    if axis is None:
        return x.reshape(1, x.size, 1)
    return x.reshape(_shape_around(x.shape, axis))


@functools.lru_cache(maxsize=256)
def _shape_around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def lines_up(xp: Any, x: Any, indices: Any, axis: int) -> bool:
    """Whether a walk can take `indices` unchecked, each lane for its own lane of `x`."""
    return (
        walks.serves(xp, indices)
        and x.dtype.kind != "c"
        and indices.dtype != UINT64
        and x.shape[:axis] == indices.shape[:axis]
        and x.shape[axis + 1 :] == indices.shape[axis + 1 :]
    )


@functools.cache
def bits_of(dtype: DType) -> DType:
    """A dtype in which to move these elements, so that one walk serves all of their size."""
    return integer_dtype(dtype.itemsize, signed=False)


def coordinates_in(xp: Any, x: Any, index: Any) -> list[Any]:
    """The checked coordinates along the last dim of `index`, each as an array of rank 1 or more."""
    return [
        within(xp, xp.ascontiguousarray(index[..., dim]), size, "index", from_end=True)
        for dim, size in enumerate(x.shape[: index.shape[-1]])
    ]


def places_in(xp: Any, x: Any, index: Any) -> Any:
    """The places of the coordinates along the last dim of `index`."""
    if not index.shape[-1]:
        return xp.zeros(index.shape[:-1], "int64")
    return places_of(coordinates_in(xp, x, index), x.shape).reshape(index.shape[:-1])


def places_of(coordinates: Sequence[Any], sizes: Sequence[int]) -> Any:
    places = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=False):
        places = places * size + coordinate
    return places


def places_along(xp: Any, shape: Sequence[int], indices: Any, axis: int, broadcast: bool) -> Any:
    """The places, in a whole array of this shape, of checked indices along one of its dims."""
    starts, stride = None, 1
    for dim in reversed(range(len(shape))):
        extent = shape[dim] if broadcast else indices.shape[dim]
        if dim == axis:
            indices = indices * stride if stride > 1 else indices
        elif extent != 1:
            steps = xp.arange(0, extent * stride, stride)
            steps = steps.reshape((extent,) + (1,) * (len(shape) - 1 - dim))
            starts = steps if starts is None else starts + steps
        stride *= shape[dim] or 1
    return indices if starts is None else indices + starts


def lanes_at(xp: Any, arr: Any, indices: Any, axis: int, broadcast: bool = True) -> Any:
    """`take_along_axis` with checked indices. One flat `take` is quicker than NumPy's own."""
    if arr.flags.c_contiguous:
        return arr.take(places_along(xp, arr.shape, indices, axis, broadcast))
    if not broadcast:
        corner = [slice(None if dim == axis else size) for dim, size in enumerate(indices.shape)]
        arr = arr[tuple(corner)]
    return xp.take_along_axis(arr, indices, axis)


def _slices_at(xp: Any, x: Any, index: Any, axis: int, argument: str, *, from_end: bool) -> Any:
    if axis == 0 and _has_long_rows(xp, x, index):
        rows, places = x.reshape(len(x), -1), within(xp, index, len(x), argument, from_end=from_end)
        result = np.empty(index.shape + x.shape[1:], x.dtype)
        lanes = result.reshape(index.size, -1, 1), places.reshape(-1, 1, 1)
        walks.walk("take_rows", bits_of(x.dtype), (*lanes, rows))
        return result
    if xp is np and from_end and x.size and type(index) is np.ndarray and index.dtype.kind == "i":
        try:
            return _taken(x, index, axis)  # NumPy checks as it goes, which saves a pass.
        except IndexError:
            pass
    return _taken(x, within(xp, index, x.shape[axis], argument, from_end=from_end), axis)


def _has_long_rows(xp: Any, x: Any, index: Any) -> bool:
    """Whether copying them is worth sharing among threads, as in an embedding."""
    if xp is not np or x.size < _LONG_ROW or type(index) is not np.ndarray:
        return False
    width = x.size // len(x)
    is_walkable = x.flags.c_contiguous and x.dtype.kind != "c"
    return width >= _LONG_ROW and is_large(xp, width * index.size) and is_walkable


def _taken(x: Any, index: Any, axis: int) -> Any:
    if not index.ndim:  # Which would give a scalar or a view.
        return _taken(x, index.reshape(1), axis).squeeze(axis)
    if x.flags.c_contiguous:
        return x.take(index, axis)
    return x[(*[slice(None)] * axis, index)]  # `take` would first copy all of `x`.
