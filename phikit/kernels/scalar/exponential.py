"""exp and expm1, by way of exp(x) = 2**k exp(r) with |r| <= log(2) / 2."""

import math
from fractions import Fraction

from phikit.kernels.lanes import Lanes, fma, make_complex, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.floats import (
    LN2,
    at_most,
    clamped,
    format_of,
    nearest_whole,
    polynomial,
    power_of_two,
    scale,
    split,
)
from phikit.kernels.scalar.registry import scalar
from phikit.kernels.scalar.trigonometry import cos, sin

NEGLIGIBLE = 40
"""exp(-40) is lost beside 1, even in float64."""


def saturation(like: Lanes) -> float:
    """From here on exp(x) is infinite, and even x exp(-x) is zero."""
    return 1.25 * format_of(like).bias * math.log(2)


def reduced(x: Lanes, low: Lanes | None = None, rate: Fraction | int = 1) -> tuple[Lanes, Lanes]:
    """k and r for exp(rate * (x + low)), where that exponent is at most `saturation` or so."""
    k = nearest_whole(x, float(rate / LN2))
    step, step_low = split(x, LN2 / rate)
    exact = fma(k, -step, x)
    r = fma(k, -step_low, exact) if low is None else exact + fma(k, -step_low, low)
    return k, r if rate == 1 else r * float(rate)


def slope(r: Lanes) -> Lanes:
    """(exp(r) - 1) / r."""
    return fma(polynomial(r, polynomials.EXP), r, 1.0)


def exp_near_zero(r: Lanes) -> Lanes:
    return fma(slope(r), r, 1.0)


def exp_in_range(x: Lanes, low: Lanes | None = None) -> Lanes:
    k, r = reduced(x, low)
    return scale(exp_near_zero(r), k)


@scalar(cost=14, complex_factor=6)
def exp(x: Lanes) -> Lanes:
    if x.kind == "c":
        return _complex_exp(x)
    return exp_in_range(clamped(x, -saturation(x), saturation(x)))


@scalar(cost=20)
def expm1(x: Lanes) -> Lanes:
    k, r = reduced(clamped(x, -NEGLIGIBLE, saturation(x)))
    # 2**k (exp(r) - 2**-k), in which the terms that cancel do so before any rounding.
    linear = (1 - power_of_two(-at_most(k, 64))) + r
    return scale(fma(r * r, polynomial(r, polynomials.EXP), linear), k).with_sign_of(x)


def _complex_exp(z: Lanes) -> Lanes:
    x, angle = z.real, z.imag
    # Most of the scaling comes last, since a part can be finite where exp(x) is not.
    limit = 1.5 * saturation(x)
    k, r = reduced(clamped(x, -limit, limit))
    early = clamped(k, 0, 64)  # Enough that the product with a subnormal sine is normal.
    size, overflows = exp_near_zero(r) * power_of_two(early), x > limit
    real, imag = (
        where(overflows, math.inf * part, scale(size * part, k - early))
        for part in (cos(angle), sin(angle))
    )
    has_no_angle = ~(abs(angle) < math.inf)
    real = where(has_no_angle & (x == math.inf), x, real)
    result = make_complex(real, where(angle == 0, angle, imag), z.dtype)
    return where(has_no_angle & (x == -math.inf), 0, result)
