"""sin, cos, tan and their inverses."""

import math
from typing import NamedTuple

from phikit.kernels.lanes import Lanes, fma, patched, sqrt, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.floats import (
    PI,
    anchor_of,
    format_of,
    odd_polynomial,
    polynomial,
    split,
    times_sign,
)
from phikit.kernels.scalar.registry import scalar


class _Angle(NamedTuple):
    """A number of quarter turns, and the sine and cosine of what is left."""

    quarters: Lanes
    """Only the last two bits count."""
    sine_of_rest: Lanes
    cosine_of_rest: Lanes

    @classmethod
    def of(cls, size: Lanes) -> "_Angle":
        """For a size that is not negative, and not huge."""
        anchored = fma(size, float(2 / PI), anchor_of(size))
        k = anchored - anchor_of(size)
        # The first step is exact, and the third only matters to a sine that is nearly zero.
        first, second, third = split(size, -PI / 2, parts=3)
        r = fma(k, second, fma(k, first, size))
        square = r * r
        sine = r + fma(r * square, polynomial(square, polynomials.SIN), k * third)
        return cls(anchored.bits(), sine, fma(square, polynomial(square, polynomials.COS), 1.0))

    def sine(self, more_quarters: int = 0) -> Lanes:
        quarters = self.quarters + more_quarters
        size = where(quarters & 1 != 0, self.cosine_of_rest, self.sine_of_rest)
        return times_sign(size, (quarters << 8 * size.dtype.itemsize - 2).view(size.dtype))

    def tangent(self) -> Lanes:
        is_odd, sine, cosine = self.quarters & 1 != 0, self.sine_of_rest, self.cosine_of_rest
        return where(is_odd, -cosine, sine) / where(is_odd, sine, cosine)


def _unless_huge(name: str, x: Lanes, usual: Lanes) -> Lanes:
    """Reducing a huge angle takes up to a thousand bits of pi, which the C library has."""
    is_huge = abs(x) > 2.0 ** (format_of(x).mantissa_bits - 4)
    return patched(usual, is_huge, lambda: x.target.library(name, x))


@scalar(cost=24)
def sin(x: Lanes) -> Lanes:
    return _unless_huge("sin", x, times_sign(_Angle.of(abs(x)).sine(), x))


@scalar(cost=24)
def cos(x: Lanes) -> Lanes:
    return _unless_huge("cos", x, _Angle.of(abs(x)).sine(more_quarters=1))


@scalar(cost=30)
def tan(x: Lanes) -> Lanes:
    return _unless_huge("tan", x, times_sign(_Angle.of(abs(x)).tangent(), x))


def _folded_arcsine(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Whether |x| is over 1/2, and two terms of asin(|x|) if not, or of acos(|x|) / 2 if so."""
    is_steep = abs(x) > 0.5
    square = where(is_steep, fma(abs(x), -0.5, 0.5), x * x)
    s = where(is_steep, sqrt(square), abs(x))
    return is_steep, s, s * square * polynomial(square, polynomials.ASIN)


def _from_right_angle(factor: Lanes | float, high: Lanes, low: Lanes) -> Lanes:
    """pi / 2 + factor * (high + low)."""
    right, right_low = split(high, PI / 2)
    return fma(high, factor, right) + fma(low, factor, right_low)


@scalar(cost=24)
def asin(x: Lanes) -> Lanes:
    is_steep, high, low = _folded_arcsine(x)
    return times_sign(where(is_steep, _from_right_angle(-2.0, high, low), high + low), x)


@scalar(cost=26)
def acos(x: Lanes) -> Lanes:
    is_steep, high, low = _folded_arcsine(x)
    # Below -1/2 this is half of pi - acos(|x|).
    usual = _from_right_angle(where(x < -0.5, -1, times_sign(x.constant(-1), x)), high, low)
    angle = where(x > 0.5, high + low, usual)
    return where(is_steep, angle + angle, angle)


@scalar(cost=24)
def atan(x: Lanes) -> Lanes:
    size = abs(x)
    angle = odd_polynomial(where(size > 1, 1 / size, size), polynomials.ATAN)
    right, right_low = split(x, PI / 2)
    return times_sign(where(size > 1, right - (angle - right_low), angle), x)


def phase(z: Lanes) -> Lanes:
    """The angle of a complex number, as C's atan2 gives it."""
    x, y = abs(z.real), abs(z.imag)
    is_steep = y > x
    slope = where(is_steep, x, y) / where(is_steep, y, x)
    angle = atan(where(x == y, where(x == 0, x, 1), slope))  # Not 0 / 0, nor inf / inf.
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return where(z.real.bits(signed=True) < 0, math.pi - angle, angle).with_sign_of(z.imag)
