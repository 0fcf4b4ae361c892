"""var, std, mean_all, argmax and argmin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.dtypes import INT64, kind_of
from phikit.errors import ArgumentError
from phikit.meta.reduction import normalize_axes
from phikit.meta.tensor import as_flag
from phikit.ops.algebra import sqrt
from phikit.ops.fuse import fused_op
from phikit.ops.logic import where
from phikit.ops.reduction import Axes, max, min
from phikit.ops.registry import public
from phikit.ops.rows import Array, as_float, as_real, count_of, moments_of, traced, unbiased
from phikit.ops.writing import written_to

__all__ = ["argmax", "argmin", "mean_all", "std", "var"]


@public
def var(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The variance, accurate however far the mean is from 0.

    Args:
        x: An array of any supported library, or a MetaTensor. Integers give float64, and complex
            numbers a real result.
        axis: The dim or dims to reduce. None means all of them.
        dtype: What `x` is cast to first.
        ddof: The squared deviations are divided by their count less this.
        keepdims: Whether the reduced dims stay, with size 1.
        out: An array to fill and return.
    """
    result = _var.run(x, axis, dtype, ddof, keepdims)
    return result if out is None else written_to(out, result, "var")


@public
def std(
    x: Any,
    axis: Axes = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The standard deviation: the square root of `var`, whose arguments it takes."""
    result = _std.run(x, axis, dtype, ddof, keepdims)
    return result if out is None else written_to(out, result, "std")


def _variance(x: Array, axis: Any, dtype: Any, ddof: Any, keepdims: Any) -> Array:
    x, dims = as_float(x, dtype, takes_complex=True), normalize_axes(axis, x)
    variance = unbiased(moments_of(x, dims).variance, count_of(x, dims), as_real(ddof, "ddof"))
    return variance if as_flag(keepdims, "keepdims") else variance.squeeze(dims)


_var = fused_op("var", _variance)


@traced()
def _std(x: Array, *options: Any) -> Array:
    return sqrt(_variance(x, *options))


@public
def mean_all(x: Any) -> Any:
    """The mean of all elements, as `mean` gives it."""
    return _mean_all.run(x)


@traced()
def _mean_all(x: Array) -> Array:
    return x.mean()


@public
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """The index, as int64, of the first largest element, or of the first NaN.

    Args:
        x: An array of any supported library, or a MetaTensor.
        axis: The dim to search along. None means all elements, counted in row-major order.
        keepdims: Whether the searched dims stay, with size 1.
        out: An array to fill and return.
    """
    result = _argmax.run(x, axis, keepdims)
    return result if out is None else written_to(out, result, "argmax")


@traced()
def _argmax(x: Array, axis: Any, keepdims: Any) -> Array:
    return _index_of(max, x, axis, keepdims)


@public
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False, out: Any = None) -> Any:
    """The index, as int64, of the first smallest element, or of the first NaN. See `argmax`."""
    result = _argmin.run(x, axis, keepdims)
    return result if out is None else written_to(out, result, "argmin")


@traced()
def _argmin(x: Array, axis: Any, keepdims: Any) -> Array:
    return _index_of(min, x, axis, keepdims)


def _index_of(extreme: Callable[..., Array], x: Array, axis: Any, keepdims: Any) -> Array:
    if isinstance(axis, tuple | list):
        raise ArgumentError(f"argument 'axis' is {axis!r}, expected an integer or None")
    dims = normalize_axes(axis, x)
    is_best = x == extreme(x, dims, keepdims=True)
    if kind_of(x.dtype) in "fc":
        is_best = is_best | (x != x)  # Where there is a NaN it is the extreme, and equals nothing.
    index = x.flat_index(dims)
    candidates = where(is_best, index, int(np.iinfo(index.dtype).max))
    return candidates.min(dims, keepdims=keepdims).astype(INT64)
