"""Signs, roots, rounding and clipping."""

import math
from collections.abc import Callable

from phikit.kernels.lanes import Lanes, floor, fma, make_complex, patched, rint, sqrt, trunc, where
from phikit.kernels.scalar.arithmetic import (
    add,
    conjugate,
    divide,
    maximum,
    minimum,
    multiply,
)
from phikit.kernels.scalar.division import floor_divide
from phikit.kernels.scalar.floats import format_of
from phikit.kernels.scalar.logic import isinf, isnan
from phikit.kernels.scalar.registry import scalar


@scalar()
def negative(x: Lanes) -> Lanes:
    return -x


@scalar()
def conj(x: Lanes) -> Lanes:
    return conjugate(x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    size = sqrt(fma(x, x, y * y))
    is_safe = (size > 2.0 ** -(format_of(x).bias // 3)) & (size < math.inf)
    return patched(size, ~is_safe & ((x != 0) | (y != 0)), lambda: x.target.library("hypot", x, y))


@scalar()
def abs_(x: Lanes) -> Lanes:
    if x.kind == "c":
        return hypot(x.real, x.imag)
    return x if x.kind in "bu" else abs(x)


def _well_scaled(z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The parts over the square of a power of two, far from either end of the range, and that."""
    a, b = z.real, z.imag
    size = abs(a) + abs(b)
    root = where(size > 2.0**64, 2.0, where(size < 2.0**-64, a.constant(2.0**-30), 1))
    shrink = 1 / (root * root)
    return a * shrink, b * shrink, root


@scalar(cost=4, complex_factor=10)
def sign(x: Lanes) -> Lanes:
    if x.kind != "c":
        return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))
    a, b, _ = _well_scaled(x)
    size = hypot(a, b)
    # As in NumPy, an infinite part alone gives the direction.
    along_real = where(isinf(b), math.nan, sign(a))
    real = where(isinf(a), along_real, where(isinf(b), 0, a / size))
    imag = where(isinf(b), where(isinf(a), math.nan, sign(b)), where(isinf(a), 0, b / size))
    return where(size == 0, 0, make_complex(real, imag, x.dtype))


@scalar(cost=4)
def heaviside(x: Lanes, y: Lanes) -> Lanes:
    return where(x > 0, 1, where(x < 0, 0, where(x == 0, y, x)))


@scalar(complex_factor=4)
def square(x: Lanes) -> Lanes:
    return multiply(x, x)


@scalar(cost=8, complex_factor=4)
def reciprocal(x: Lanes) -> Lanes:
    if x.kind in "fc":
        return divide(x.constant(1), x)
    x.target.report_zero_division(x == 0)
    return where(abs_(x) == 1, x, 0)


@scalar(cost=8, complex_factor=8)
def sqrt_(x: Lanes) -> Lanes:
    if x.kind != "c":
        return sqrt(x)
    # The larger part of the root has no cancellation, and the smaller follows from it.
    a, b, root = _well_scaled(x)
    larger = sqrt(0.5 * (abs(a) + hypot(a, b))) * root
    smaller = where(larger == 0, 0, abs(x.imag) / (larger + larger))
    real, imag = where(a < 0, smaller, larger), where(a < 0, larger, smaller)
    real, imag = (where(isinf(b), math.inf, part) for part in (real, imag))
    return make_complex(real, imag.with_sign_of(b), x.dtype)


@scalar(cost=16)
def rsqrt(x: Lanes) -> Lanes:
    return 1 / sqrt(x)


def _in_each_float(rounding: Callable[[Lanes], Lanes], x: Lanes) -> Lanes:
    return rounding(x.parts()).view(x.dtype) if x.kind in "fc" else x


@scalar()
def floor_(x: Lanes) -> Lanes:
    return _in_each_float(floor, x)


@scalar()
def ceil(x: Lanes) -> Lanes:
    return _in_each_float(lambda part: -floor(-part), x)


@scalar()
def trunc_(x: Lanes) -> Lanes:
    return _in_each_float(trunc, x)


@scalar()
def round_(x: Lanes) -> Lanes:
    return _in_each_float(rint, x)


@scalar(cost=20)
def round_decimals(x: Lanes, up: Lanes, down: Lanes) -> Lanes:
    """To a multiple of down / up, one of which is 1. These are NumPy's steps."""
    if x.kind == "c":
        real, imag = (round_decimals(part, up.real, down.real) for part in (x.real, x.imag))
        return make_complex(real, imag, x.dtype)
    count = rint(x * up / down)
    return where(abs(count) < math.inf, count / up * down, x)


@scalar(cost=24)
def trunc_divide(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "f":
        return trunc(x / y)
    quotient = floor_divide(x, y)
    return where((quotient < 0) & (quotient * y != x), quotient + 1, quotient)


@scalar(cost=6)
def fmax(x: Lanes, y: Lanes) -> Lanes:
    return where(isnan(x), y, where(isnan(y), x, maximum(x, y)))


@scalar(cost=6)
def fmin(x: Lanes, y: Lanes) -> Lanes:
    return where(isnan(x), y, where(isnan(y), x, minimum(x, y)))


@scalar(cost=8)
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


@scalar(cost=2, complex_factor=3)
def scale(x: Lanes, factor: Lanes, bias: Lanes) -> Lanes:
    return add(multiply(x, factor), bias)


@scalar(cost=2, complex_factor=3)
def scale_after_bias(x: Lanes, factor: Lanes, bias: Lanes) -> Lanes:
    return multiply(add(x, bias), factor)
