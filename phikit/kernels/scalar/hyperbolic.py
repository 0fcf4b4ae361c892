"""sinh, cosh, tanh and their inverses."""

import math

from phikit.dtypes import name_of
from phikit.kernels.lanes import Lanes, fma, sqrt, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.exponential import NEGLIGIBLE, exp_near_zero, reduced, saturation
from phikit.kernels.scalar.floats import (
    at_most,
    horner,
    odd_polynomial,
    power_of_two,
    scale,
    times_sign,
)
from phikit.kernels.scalar.logarithm import log1p_in_range
from phikit.kernels.scalar.registry import scalar

_LARGE = 2.0**28
"""From here on sqrt(x^2 + 1) is x, even in float64."""


def _half_sum(x: Lanes, sign: int) -> Lanes:
    """(exp(|x|) + sign * exp(-|x|)) / 2, from the even and odd terms of one polynomial."""
    k, r = reduced(at_most(abs(x), saturation(x)))
    square, terms = r * r, polynomials.EXP[name_of(x.dtype)]
    other = power_of_two(-2 * at_most(k, 32))
    even, odd = fma(other, sign, 1.0), fma(other, -sign, 1.0)
    rest = fma(even, horner(square, terms[0::2]), odd * r * horner(square, terms[1::2]))
    return scale(fma(square, rest, fma(odd, r, even)), k - 1)


@scalar(cost=24)
def sinh(x: Lanes) -> Lanes:
    return times_sign(_half_sum(x, -1), x)


@scalar(cost=24)
def cosh(x: Lanes) -> Lanes:
    return _half_sum(x, 1)


def tanh_deficit(size: Lanes) -> Lanes:
    """1 - tanh(size), as a term to add to numbers of size 1 or so."""
    k, r = reduced(at_most(size, NEGLIGIBLE / 2), rate=2)
    return 2 / fma(exp_near_zero(r), power_of_two(k), 1.0)


@scalar(cost=28)
def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    small = odd_polynomial(size, polynomials.TANH)
    return times_sign(where(size < 0.625, small, 1 - tanh_deficit(size)), x)


def _log_of_sum(size: Lanes, less_one: Lanes) -> Lanes:
    """log(size + root), given that sum less 1, which overflows where the root is just the size."""
    is_large = size > _LARGE
    result = log1p_in_range(where(is_large, size - 1, less_one), is_large.convert(size.dtype))
    return where(size < math.inf, result, size)


@scalar(cost=48)
def asinh(x: Lanes) -> Lanes:
    size = abs(x)
    less_one = fma(size, size / (1 + sqrt(fma(size, size, 1.0))), size)
    return times_sign(_log_of_sum(size, less_one), x)


@scalar(cost=40)
def acosh(x: Lanes) -> Lanes:
    return where(x < 1, math.nan, _log_of_sum(x, (x - 1) + sqrt(fma(x, x, -1.0))))


@scalar(cost=36)
def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    inside = 0.5 * log1p_in_range((size + size) / (1 - size))
    return times_sign(where(size < 1, inside, where(size == 1, x.constant(math.inf), math.nan)), x)
