"""The layouts of sliced, transposed and reshaped views, by NumPy's rules."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.arrays.operand import Spec
from phikit.errors import ArgumentError, AxisError, ShapeError


def permutation(rank: int, axes: tuple[Any, ...]) -> list[int]:
    """`axes` are the arguments of `ndarray.transpose`: none, a sequence, or the dims themselves."""
    if len(axes) == 1 and not hasattr(axes[0], "__index__"):
        axes = () if axes[0] is None else tuple(axes[0])
    order = [dim + rank if dim < 0 else dim for dim in map(operator.index, axes)]
    order = order or list(reversed(range(rank)))
    if sorted(order) != list(range(rank)):
        raise AxisError(f"transpose: argument 'axes' is {axes}, expected each of {rank} dims once")
    return order


def with_dims(spec: Spec, dims: Sequence[int | None]) -> Spec:
    """The dims in this order, with a new one of size 1 for each None."""
    return spec._replace(
        shape=tuple(1 if dim is None else spec.shape[dim] for dim in dims),
        strides=tuple(0 if dim is None else spec.strides[dim] for dim in dims),
    )


def transposed(spec: Spec, axes: tuple[Any, ...]) -> Spec:
    return with_dims(spec, permutation(len(spec.shape), axes))


def selection(shape: Sequence[Any], key: Any) -> tuple[list[range | None], list[int | None]]:
    """An index as the part that it takes of each dim (None for all), and then `with_dims`."""
    ranges: list[range | None] = []
    dims: list[int | None] = []
    for entry in _spelled_out(key, len(shape)):
        dim = len(ranges)
        if entry is None:
            dims.append(None)
        elif shape[dim] is None and entry != slice(None):
            raise ShapeError(f"dim {dim} is indexed by {entry}, expected its size to be known")
        elif isinstance(entry, slice):
            ranges.append(None if entry == slice(None) else range(shape[dim])[entry] or range(0))
            dims.append(dim)
        elif -shape[dim] <= entry < shape[dim]:
            ranges.append(range(entry % shape[dim], entry % shape[dim] + 1))
        else:
            raise IndexError(
                f"index {entry} is out of range for dim {dim}, which has size {shape[dim]}"
            )
    return ranges, dims


def sliced(spec: Spec, ranges: Sequence[range | None]) -> tuple[Spec, int]:
    """The layout of a part, and the bytes from the array's pointer to the part's."""
    parts = [range(n) if part is None else part for part, n in zip(ranges, spec.shape, strict=True)]
    pairs = list(zip(parts, spec.strides, strict=True))
    strides = tuple(part.step * stride for part, stride in pairs)
    offset = sum(part.start * stride for part, stride in pairs)
    return spec._replace(shape=tuple(map(len, parts)), strides=strides), offset


def indexed(spec: Spec, key: Any) -> tuple[Spec, int]:
    ranges, dims = selection(spec.shape, key)
    part, offset = sliced(spec, ranges)
    return with_dims(part, dims), offset


def reshaped(spec: Spec, shape: tuple[int, ...]) -> Spec | None:
    """The layout of the same elements in another shape, unless that takes a copy."""
    # NumPy only does arithmetic on the strides, so no memory need lie behind them.
    layout = np.lib.stride_tricks.as_strided(
        np.empty(0, f"V{spec.dtype.itemsize}"), spec.shape, spec.strides
    )
    try:
        return spec._replace(shape=shape, strides=layout.reshape(shape, copy=False).strides)
    except ValueError:
        return None


def _spelled_out(key: Any, rank: int) -> list[int | slice | None]:
    """`key` with an entry for every dim, and no ellipsis."""
    entries = [_checked(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    if ... not in entries:
        entries.append(...)
    given = sum(entry is not None and entry is not ... for entry in entries)
    if given > rank or entries.count(...) > 1:
        raise IndexError(f"index is {key}, expected at most {rank} entries and one '...'")
    at = entries.index(...)
    return [*entries[:at], *[slice(None)] * (rank - given), *entries[at + 1 :]]


def _checked(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    # NumPy takes a bool as a mask, and an array as a list of positions. Neither gives a view.
    rank = getattr(entry, "ndim", 0)
    if isinstance(entry, bool) or rank or not hasattr(entry, "__index__"):
        raise ArgumentError(
            f"index is of type {type(entry).__name__}, expected integers, slices, '...' or None"
        )
    return operator.index(entry)
