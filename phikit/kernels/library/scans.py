"""Running sums and extremes, each along the middle dim of an array of three."""

from typing import Any

import numpy as np

from phikit.dtypes import BOOL, INT64, DType
from phikit.kernels.cpu import walks
from phikit.kernels.library.indexing import around, lanes_at
from phikit.kernels.library.ordering import keys_of

_WIDE = 2048
"""Elements. From here it is quicker to go slice by slice than to walk down each column."""


def cumsum(
    xp: Any, x: Any, *, axis: int | None, dtype: DType, exclusive: bool, reverse: bool
) -> Any:
    terms = around(x, axis)
    sums = running = xp.empty(terms.shape, x.dtype)
    if reverse:
        terms, running = terms[:, ::-1], sums[:, ::-1]
    if exclusive:
        running[:, :1] = 0
        terms, running = terms[:, :-1], running[:, 1:]
    if _is_walked(xp, terms) and x.dtype != BOOL:
        walks.walk("running_sum", x.dtype, (terms, running))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            running[...] = _scanned(xp, xp.add, terms.astype(doubled(x.dtype)))
    return sums.reshape(-1 if axis is None else x.shape)


def cummax(xp: Any, x: Any, *, axis: int | None, dtype: DType) -> tuple[Any, Any]:
    return _running_extremes(xp, x, axis, is_max=True)


def cummin(xp: Any, x: Any, *, axis: int | None, dtype: DType) -> tuple[Any, Any]:
    return _running_extremes(xp, x, axis, is_max=False)


def doubled(dtype: DType) -> DType:
    """The dtype in which a long chain of sums does not drift."""
    return np.promote_types(dtype, "float64") if dtype.kind in "fc" else dtype


def _running_extremes(xp: Any, x: Any, axis: int | None, *, is_max: bool) -> tuple[Any, Any]:
    values = around(x, axis)
    if _is_walked(xp, values):
        extremes, indices = np.empty(values.shape, x.dtype), np.empty(values.shape, INT64)
        walks.walk("running_extreme", x.dtype, (values, extremes, indices), is_max)
    else:
        keys = keys_of(xp, values, zeros_tie=False, nan_is_least=not is_max)
        is_best = keys == _scanned(xp, xp.maximum if is_max else xp.minimum, keys.copy())
        indices = _scanned(xp, xp.maximum, is_best * xp.arange(keys.shape[1])[:, None])
        extremes = lanes_at(xp, values, indices, 1)
    shape = -1 if axis is None else x.shape
    return extremes.reshape(shape), indices.reshape(shape)


def _is_walked(xp: Any, x: Any) -> bool:
    return walks.serves(xp, x) and (x.shape[2] < _WIDE or x.shape[1] < 32)


def _scanned(xp: Any, combine: Any, x: Any) -> Any:
    """Each element combined with all before it. `x` is used up."""
    if xp is np and x.shape[2] >= _WIDE:
        for at in range(1, x.shape[1]):
            combine(x[:, at - 1], x[:, at], out=x[:, at])
    elif xp is np or combine is xp.add:
        return combine.accumulate(x, axis=1, dtype=x.dtype)
    else:  # CuPy accumulates only sums and products.
        for doubling in range((x.shape[1] - 1).bit_length()):
            step = 1 << doubling
            x[:, step:] = combine(x[:, :-step], x[:, step:])
    return x
