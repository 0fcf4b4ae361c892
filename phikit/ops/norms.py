"""Vector norms, which neither overflow nor underflow unless the result does."""

import math
from typing import Any

from phikit.dtypes import FLOAT_FORMATS, name_of
from phikit.errors import RangeError
from phikit.meta.reduction import normalize_axes
from phikit.meta.tensor import as_flag
from phikit.ops.algebra import sqrt
from phikit.ops.fuse import fused_op
from phikit.ops.logic import where
from phikit.ops.reduction import Axes
from phikit.ops.registry import public
from phikit.ops.rows import Array, as_float, as_real, squared, traced

__all__ = ["frobenius_norm", "p_norm", "squared_l2_norm"]


@public
def p_norm(x: Any, ord: float = 2, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """sum(abs(x) ** ord) ** (1 / ord), as `numpy.linalg.vector_norm` gives it.

    Args:
        x: An array of any supported library, or a MetaTensor. Integers give float64, and complex
            numbers a real result.
        ord: The order. 0 counts the elements that are not zero, and inf and -inf give the largest
            and the smallest magnitude.
        axis: The dim or dims to reduce. None means all of them.
        keepdims: Whether the reduced dims stay, with size 1.
    """
    return _p_norm.run(x, ord, axis, keepdims)


@public
def frobenius_norm(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The square root of the sum of squared magnitudes: `p_norm` of order 2."""
    return _frobenius_norm.run(x, 2, axis, keepdims)


@public
def squared_l2_norm(x: Any) -> Any:
    """The sum of the squared magnitudes of all elements."""
    return _squared_l2_norm.run(x)


@traced()
def _squared_l2_norm(x: Array) -> Array:
    return squared(as_float(x, takes_complex=True)).sum()


def _norm(x: Array, order: Any, axis: Any, keepdims: Any) -> Array:
    x, dims = as_float(x, takes_complex=True), normalize_axes(axis, x)
    order, size = as_real(order, "ord"), abs(x)
    if math.isnan(order):
        raise RangeError("argument 'ord' is nan, expected a number or an infinity")
    if order == 0:
        norm = (x != 0).sum(dims, dtype=size.dtype, keepdims=True)
    elif order == 1 or (x.size == 0 and order > 0):
        norm = size.sum(dims, keepdims=True)
    elif order == 2:
        norm = _length(size if x.dtype.kind == "c" else x, dims)
    else:
        norm = (size.max if order > 0 else size.min)(dims, keepdims=True)
        if math.isfinite(order):
            # In units of the element that counts for most, no power is above 1.
            unit = where((norm > 0) & (norm < math.inf), norm, 1)
            norm = ((size / unit) ** order).sum(dims, keepdims=True) ** (1 / order) * unit
    return norm if as_flag(keepdims, "keepdims") else norm.squeeze(dims)


_p_norm, _frobenius_norm = fused_op("p_norm", _norm), fused_op("frobenius_norm", _norm)


def _length(x: Array, dims: tuple[int, ...]) -> Array:
    """One pass sums the squares at three scales, of which at least one keeps them in range."""
    plain, form = (x * x).sum(dims, keepdims=True), FLOAT_FORMATS[name_of(x.dtype)]
    if form.exponent_bits < FLOAT_FORMATS["float32"].exponent_bits:
        return sqrt(plain)  # These are computed in float32, which holds all their squares.
    reach = form.bias + 1
    up, down = 2.0 ** (reach * 3 // 4), 2.0 ** -(reach // 2 + 1)
    # A product that underflows is slow. The floor is lost beside any sum for which `huge` is used.
    floor = 2.0 ** -(reach * 3 // 8)
    huge, tiny = (squared(y).sum(dims, keepdims=True) for y in (x * down + floor, x * up))
    small = where(plain < 1 / up, sqrt(tiny) * (1 / up), sqrt(plain))
    return where(plain < math.inf, small, sqrt(huge) * (1 / down))
