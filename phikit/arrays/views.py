"""The layouts of sliced and transposed views, by NumPy's rules."""

import operator
from typing import Any

from phikit.arrays.operand import Spec
from phikit.errors import ArgumentError, AxisError


def transposed(spec: Spec, axes: tuple[Any, ...]) -> Spec:
    """`axes` are the arguments of `ndarray.transpose`: none, a sequence, or the dims themselves."""
    rank = len(spec.shape)
    if len(axes) == 1 and not hasattr(axes[0], "__index__"):
        axes = () if axes[0] is None else tuple(axes[0])
    order = [dim + rank if dim < 0 else dim for dim in map(operator.index, axes)]
    order = order or list(reversed(range(rank)))
    if sorted(order) != list(range(rank)):
        raise AxisError(f"transpose: argument 'axes' is {axes}, expected each of {rank} dims once")
    return spec._replace(
        shape=tuple(spec.shape[dim] for dim in order),
        strides=tuple(spec.strides[dim] for dim in order),
    )


def indexed(spec: Spec, key: Any) -> tuple[Spec, int]:
    """The layout of `array[key]`, and the bytes from the array's pointer to the view's."""
    dims = enumerate(zip(spec.shape, spec.strides, strict=True))
    shape, strides, offset = [], [], 0
    for entry in _spelled_out(key, len(spec.shape)):
        if entry is None:
            shape.append(1)
            strides.append(0)
            continue
        dim, (size, stride) = next(dims)
        if isinstance(entry, slice):
            picked = range(size)[entry] or range(0)
            shape.append(len(picked))
            strides.append(picked.step * stride)
            offset += picked.start * stride
        elif -size <= entry < size:
            offset += entry % size * stride
        else:
            raise IndexError(f"index {entry} is out of range for dim {dim}, which has size {size}")
    return spec._replace(shape=tuple(shape), strides=tuple(strides)), offset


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
