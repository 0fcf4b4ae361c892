"""Running sums and extremes, each along the middle dim of an array of three."""

import math
from typing import Any

import numpy as np

from phikit.dtypes import DType
from phikit.kernels.library.indexing import lanes_at
from phikit.kernels.library.ordering import keys_of

_WIDE = 256
"""Elements. From here a slice is worth a call of its own."""


@np.errstate(over="ignore", invalid="ignore")
def cumsum(
    xp: Any, x: Any, *, axis: int | None, dtype: DType, exclusive: bool, reverse: bool
) -> Any:
    terms = _around(x, axis)
    sums = xp.empty(terms.shape, doubled(x.dtype))
    running = sums
    if reverse:
        terms, running = terms[:, ::-1], sums[:, ::-1]
    if exclusive:
        running[:, :1] = 0
        terms, running = terms[:, :-1], running[:, 1:]
    running[...] = terms
    _scan(xp, xp.add, running)
    return sums.reshape(-1 if axis is None else x.shape)


def cummax(xp: Any, x: Any, *, axis: int | None, dtype: DType) -> tuple[Any, Any]:
    return _running_extremes(xp, xp.maximum, x, axis)


def cummin(xp: Any, x: Any, *, axis: int | None, dtype: DType) -> tuple[Any, Any]:
    return _running_extremes(xp, xp.minimum, x, axis)


def doubled(dtype: DType) -> DType:
    """The dtype in which a long chain of sums does not drift."""
    return np.promote_types(dtype, "float64") if dtype.kind in "fc" else dtype


def _running_extremes(xp: Any, extreme: Any, x: Any, axis: int | None) -> tuple[Any, Any]:
    values = _around(x, axis)
    keys = keys_of(xp, values, zeros_tie=False, nan_is_least=extreme is xp.minimum)
    best = keys.copy()
    _scan(xp, extreme, best)
    indices = xp.multiply(keys == best, xp.arange(keys.shape[1])[:, None])
    _scan(xp, xp.maximum, indices)
    shape = -1 if axis is None else x.shape
    return lanes_at(xp, values, indices, 1).reshape(shape), indices.reshape(shape)


def _around(x: Any, axis: int | None) -> Any:
    if axis is None:
        return x.reshape(1, x.size, 1)
    return x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))


def _scan(xp: Any, combine: Any, x: Any) -> None:
    """Combine each element with all before it, in place."""
    size = x.shape[1]
    if xp is not np and combine is xp.add:
        x[...] = x.cumsum(axis=1, dtype=x.dtype)
    elif xp is not np:  # CuPy has no other scan.
        for doubling in range((size - 1).bit_length()):
            step = 1 << doubling
            x[:, step:] = combine(x[:, :-step], x[:, step:])
    elif x.shape[2] >= _WIDE:  # NumPy would walk down one column at a time.
        for at in range(1, size):
            combine(x[:, at - 1], x[:, at], out=x[:, at])
    else:
        combine.accumulate(x, axis=1, dtype=x.dtype, out=x)
