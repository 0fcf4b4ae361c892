"""Signs, roots, rounding, clipping, scaling and conversion."""

import functools
import operator
from typing import Any

import numpy as np

from phikit.arrays.adopt import meta_of
from phikit.errors import ArgumentError, RangeError
from phikit.meta.elementwise import infer_binary, infer_copy
from phikit.meta.pointwise import (
    ARITHMETIC,
    FLOAT,
    FLOAT_OR_COMPLEX,
    MAGNITUDE,
    REAL,
    REAL_ARITHMETIC,
    ROUNDING,
    SIGNED,
    infer_cast,
    infer_fill,
    infer_round_decimals,
    infer_scale,
)
from phikit.ops.pointwise import caller_of, of_one, of_two, published

__all__ = [
    "abs",
    "assign",
    "cast",
    "ceil",
    "clip",
    "conj",
    "elementwise_pow",
    "fill",
    "floor",
    "fmax",
    "fmin",
    "heaviside",
    "negative",
    "reciprocal",
    "round",
    "rsqrt",
    "scale",
    "sign",
    "sqrt",
    "square",
    "trunc",
    "trunc_divide",
]

MAX_DECIMALS = 308

negative = of_one("negative", SIGNED, "-x. Unsigned integers wrap.")
abs = of_one("abs", MAGNITUDE, "|x|. That of a complex number is real.")
sign = of_one("sign", SIGNED, "-1, 0 or 1, or NaN for NaN. For a complex number, x / |x|.")
conj = of_one("conj", ARITHMETIC, "The complex conjugate of x.")
square = of_one("square", ARITHMETIC, "x * x.")
reciprocal = of_one("reciprocal", ARITHMETIC, "1 / x. On integers it truncates, as in NumPy.")
sqrt = of_one("sqrt", FLOAT_OR_COMPLEX, "The square root of x.")
rsqrt = of_one("rsqrt", FLOAT, "1 / sqrt(x).")
floor = of_one("floor", REAL, "x, rounded down.")
ceil = of_one("ceil", REAL, "x, rounded up.")
trunc = of_one("trunc", REAL, "x, rounded towards zero.")
assign = of_one("assign", infer_copy, "A copy of x.")

fmax = of_two("fmax", REAL, "The larger of x and y. A number beats NaN, and +0 beats -0.")
fmin = of_two("fmin", REAL, "The smaller of x and y. A number beats NaN, and -0 beats +0.")
heaviside = of_two("heaviside", FLOAT, "0 where x is negative, 1 where positive, and y at zero.")
trunc_divide = of_two(
    "trunc_divide", REAL_ARITHMETIC, "x / y, rounded towards zero. An integer over zero gives 0."
)
elementwise_pow = of_two(
    "elementwise_pow", functools.partial(infer_binary, np.power, axis=None), "x ** y, as pow."
)

_cast = caller_of("cast", infer_cast)
_fill = caller_of("fill", infer_fill, ("x", "value"))
_round = caller_of("round", ROUNDING)
_round_decimals = caller_of(
    "round_decimals", infer_round_decimals, ("x", "up", "down"), form_of="round"
)
_clip = caller_of("clip", REAL, ("x", "min", "max"))
_clip_below = caller_of("clip_below", REAL, ("x", "min"), form_of="clip")
_clip_above = caller_of("clip_above", REAL, ("x", "max"), form_of="clip")
_scale = caller_of("scale", infer_scale, ("x", "scale", "bias"))
_scale_after_bias = caller_of(
    "scale_after_bias", infer_scale, ("x", "scale", "bias"), form_of="scale"
)


@published
def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """A copy of x in another dtype, with the values of NumPy's `astype`."""
    return _cast.run(x, out, dtype)


@published
def fill(x: Any, value: Any, *, out: Any = None) -> Any:
    """An array like x that has `value` everywhere. With `out=x`, it fills x itself."""
    return _fill.run(x, value, out)


@published
def round(x: Any, decimals: int = 0, *, out: Any = None) -> Any:
    """x, rounded to `decimals` places, which may be negative. Ties go to even."""
    try:
        places = operator.index(decimals)
    except TypeError:
        places = None
    if places is None or not -MAX_DECIMALS <= places <= MAX_DECIMALS:
        raise ArgumentError(
            f"round: argument 'decimals' is {decimals!r}, "
            f"expected an integer from {-MAX_DECIMALS} to {MAX_DECIMALS}"
        )
    if places < 0:
        return _round_decimals.run(x, 1.0, 10.0**-places, out)
    if places == 0 or meta_of(x, "x").dtype.kind in "biu":
        return _round.run(x, out)
    return _round_decimals.run(x, 10.0**places, 1.0, out)


@published
def clip(x: Any, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """minimum(maximum(x, min), max). A bound may be None, or a Python int that x cannot reach."""
    try:
        if min is None:
            return assign(x, out=out) if max is None else _clip_above.run(x, max, out)
        return _clip_below.run(x, min, out) if max is None else _clip.run(x, min, max, out)
    except RangeError:
        dtype = meta_of(x, "x").dtype
        if dtype.kind in "iu" and type(min) is int and min < np.iinfo(dtype).min:
            min = None
        elif dtype.kind in "iu" and type(max) is int and max > np.iinfo(dtype).max:
            max = None
        else:
            raise
    return clip(x, min, max, out=out)


@published
def scale(
    x: Any, scale: Any = 1, bias: Any = 0, bias_after_scale: bool = True, *, out: Any = None
) -> Any:
    """x * scale + bias, or (x + bias) * scale if not `bias_after_scale`."""
    return (_scale if bias_after_scale else _scale_after_bias).run(x, scale, bias, out)
