"""add, subtract, multiply, divide, maximum and minimum."""

import operator
from collections.abc import Callable

from phikit.kernels.lanes import Lanes, make_complex, where
from phikit.kernels.scalar.registry import scalar


@scalar(cost=0)
def copy(x: Lanes) -> Lanes:
    return x


@scalar()
def add(x: Lanes, y: Lanes) -> Lanes:
    return x | y if x.kind == "b" else x + y


@scalar()
def subtract(x: Lanes, y: Lanes) -> Lanes:
    return x - y


def conjugate(x: Lanes) -> Lanes:
    return _negate_part(x, 1) if x.kind == "c" else x


def _negate_part(x: Lanes, part: int) -> Lanes:
    bits = x.bits()
    sign = 1 << (8 * bits.dtype.itemsize - 1)
    signs = bits.constant([sign * (lane % 2 == part) for lane in range(bits.width)])
    return (bits ^ signs).view(x.dtype)


@scalar(complex_factor=4)
def multiply(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "b":
        return x & y
    if x.kind != "c":
        return x * y
    # The parts stay interleaved, which takes fewer shuffles than separating them.
    a, b, lanes = x.parts(), y.parts(), range(2 * x.width)
    by_real = a.pick(lane & ~1 for lane in lanes) * b
    by_imag = a.pick(lane | 1 for lane in lanes) * b.pick(lane ^ 1 for lane in lanes)
    return by_real.view(x.dtype) + _negate_part(by_imag.view(x.dtype), 0)


@scalar(cost=8, complex_factor=4)
def divide(x: Lanes, y: Lanes) -> Lanes:
    if x.kind != "c":
        return x / y
    # Smith's method, as in NumPy: scaling by the larger part of y keeps |y|^2 from overflowing.
    a, b, c, d = x.real, x.imag, y.real, y.imag
    is_wide = abs(c) >= abs(d)
    larger, smaller = where(is_wide, c, d), where(is_wide, d, c)
    is_zero = (c == 0) & (d == 0)
    ratio = smaller / larger
    scale = 1 / where(is_zero, 0, larger + smaller * ratio)
    real = where(is_wide, a + b * ratio, a * ratio + b)
    imag = where(is_wide, b - a * ratio, b * ratio - a)
    return make_complex(where(is_zero, a, real) * scale, where(is_zero, b, imag) * scale, x.dtype)


@scalar(cost=4, aliases=["clip_below"])
def maximum(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "c":
        return _choose_complex(x, y, operator.gt, maximum)
    larger = where(x > y, x, y)
    if x.kind != "f":
        return larger
    # The two choices differ only for NaN and for zeros of opposite sign, where +0 must win.
    either = (larger.bits() & where(y > x, y, x).bits()).view(x.dtype)
    return where((x != x) | (y != y), float("nan"), either)


@scalar(cost=4, aliases=["clip_above"])
def minimum(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "c":
        return _choose_complex(x, y, operator.lt, minimum)
    smaller = where(x < y, x, y)
    if x.kind != "f":
        return smaller
    either = (smaller.bits() | where(y < x, y, x).bits()).view(x.dtype)
    return where((x != x) | (y != y), float("nan"), either)


def _choose_complex(
    x: Lanes,
    y: Lanes,
    beats: Callable[[Lanes, Lanes], Lanes],
    choose_real: Callable[[Lanes, Lanes], Lanes],
) -> Lanes:
    """Order by real part, then by imaginary part. A NaN in either part wins."""
    a, b, c, d = x.real, x.imag, y.real, y.imag
    x_wins = (a != a) | (b != b) | ((beats(a, c) | ((a == c) & beats(b, d))) & (d == d))
    with_best_zeros = choose_real(x.parts(), y.parts()).view(x.dtype)
    return where((a == c) & (b == d), with_best_zeros, where(x_wins, x, y))
