"""softmax and its relatives. Each takes a row's maximum from it first, so that no exp overflows."""

from typing import Any

from phikit.errors import ArgumentError
from phikit.meta.reduction import normalize_axes
from phikit.meta.tensor import as_flag
from phikit.ops.logic import isfinite, where
from phikit.ops.reduction import Axes
from phikit.ops.registry import public
from phikit.ops.rows import Array, as_float, traced
from phikit.ops.transcendental import exp, log

__all__ = ["log_softmax", "logsumexp", "softmax"]


@public
def softmax(x: Any, dim: Axes = None, dtype: Any = None, *, axis: Axes = None) -> Any:
    """exp(x) over its sum along a dim. As in PyTorch, a row that is all -inf gives NaN.

    Args:
        x: An array of any supported library, or a MetaTensor. Integers give float64.
        dim: The dim or dims along which the result sums to 1. By default, the last.
        dtype: What `x` is cast to first, and so the dtype of the result.
        axis: Another name for `dim`.
    """
    return _softmax.run(x, dim, dtype, axis)


@traced()
def _softmax(x: Array, dim: Any, dtype: Any, axis: Any) -> Array:
    shifted, dims = _below_the_maximum(x, dim, dtype, axis)
    weights = exp(shifted)
    return weights * (1 / weights.sum(dims, keepdims=True))


@public
def log_softmax(x: Any, dim: Axes = None, dtype: Any = None, *, axis: Axes = None) -> Any:
    """The log of `softmax`, which stays finite where that underflows.

    Args:
        x: An array of any supported library, or a MetaTensor. Integers give float64.
        dim: The dim or dims along which the result's exp sums to 1. By default, the last.
        dtype: What `x` is cast to first, and so the dtype of the result.
        axis: Another name for `dim`.
    """
    return _log_softmax.run(x, dim, dtype, axis)


@traced()
def _log_softmax(x: Array, dim: Any, dtype: Any, axis: Any) -> Array:
    shifted, dims = _below_the_maximum(x, dim, dtype, axis)
    return shifted - log(exp(shifted).sum(dims, keepdims=True))


@public
def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow. A row that is empty or all -inf gives -inf.

    Args:
        x: An array of any supported library, or a MetaTensor. Integers give float64.
        axis: The dim or dims to reduce. None means all of them.
        keepdims: Whether the reduced dims stay, with size 1.
    """
    return _logsumexp.run(x, axis, keepdims)


@traced()
def _logsumexp(x: Array, axis: Any, keepdims: Any) -> Array:
    x, dims = as_float(x), normalize_axes(axis, x)
    top = row_maximum(x, dims)
    top = where(isfinite(top), top, 0)  # Taking an infinity from itself would give NaN.
    result = log(exp(x - top).sum(dims, keepdims=True)) + top
    return result if as_flag(keepdims, "keepdims") else result.squeeze(dims)


def _below_the_maximum(x: Array, dim: Any, dtype: Any, axis: Any) -> tuple[Array, tuple[int, ...]]:
    if axis is None:
        dims = normalize_axes(-1 if dim is None else dim, x, "dim")
    elif dim is None:
        dims = normalize_axes(axis, x)
    else:
        raise ArgumentError("arguments 'dim' and 'axis' are both given, expected one of them")
    x = as_float(x, dtype)
    return x - row_maximum(x, dims), dims


def row_maximum(x: Array, dims: tuple[int, ...]) -> Array:
    """Empty rows have none, and any number will do for them."""
    return (x.sum if x.size == 0 else x.max)(dims, keepdims=True)
