"""The error function and the gamma function, and their relatives."""

import math
from fractions import Fraction

from phikit.dtypes import FLOAT32
from phikit.kernels.lanes import Lanes, fma, patched, rint, sqrt, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.floats import at_most, odd_polynomial, polynomial, split, times_sign
from phikit.kernels.scalar.logarithm import decompose, log, natural_log
from phikit.kernels.scalar.registry import scalar

_ZERO_OF_DIGAMMA = Fraction("1.4616321449683623412626595423257213284681962")
_ASYMPTOTIC = 4
"""Where the polynomials in 1 / x take over."""


@scalar(cost=26)
def erf(x: Lanes) -> Lanes:
    size = abs(x)
    small = fma(size, polynomial(x * x, polynomials.ERF), size)
    # The fourth root of 1 - erf is smooth enough for a short polynomial, and needs no exp.
    root = polynomial(at_most(size, 4 if x.dtype == FLOAT32 else 6) - 1, polynomials.ERFC)
    square = root * root
    return times_sign(where(size < 1, small, fma(-square, square, 1.0)), x)


@scalar(cost=40)
def erfinv(x: Lanes) -> Lanes:
    w = -log(fma(-x, x, 1.0))

    def in_the_tails() -> Lanes:
        return where(w == math.inf, w, polynomial(sqrt(w) - 3.5, polynomials.ERFINV_TAIL))

    return x * patched(polynomial(w - 2, polynomials.ERFINV), w > 6.25, in_the_tails)


@scalar(cost=110)
def lgamma(x: Lanes) -> Lanes:
    size = abs(x)
    e, m = decompose(size, may_be_subnormal=True)
    log_size, inverse = natural_log(e, m - 1), 1 / size
    small = fma(size, polynomial(size, polynomials.LGAMMA_SMALL), -log_size)
    middle = (1 - size) * (2 - size) * polynomial(log_size, polynomials.LGAMMA) + 0.0
    series = polynomial(inverse * inverse, polynomials.LGAMMA_LARGE)
    rest = fma(series, inverse, (math.log(2 * math.pi) - 1) / 2)
    large = fma(size - 0.5, natural_log(e, m - 1, offset=-1), rest)
    result = where(size < 0.5, small, where(size < _ASYMPTOTIC, middle, large))

    def reflected() -> Lanes:
        """From gamma(x) gamma(-x) = -pi / (x sin(pi x))."""
        sine = odd_polynomial(abs(x - rint(x)), polynomials.SIN_PI)
        return where(sine == 0, math.inf, -log(sine) - (result + log_size))

    return where((x == 0) | (size == math.inf), math.inf, patched(result, x < 0, reflected))


@scalar(cost=90)
def digamma(x: Lanes) -> Lanes:
    y = where(x < 0, 1 - x, x)
    zero, zero_low = split(x, _ZERO_OF_DIGAMMA)
    factor = polynomial(y / (y + 3) - 0.25, polynomials.DIGAMMA)
    small = fma(y - zero, factor, factor * -zero_low) / y
    inverse = 1 / y
    series = polynomial(inverse * inverse, polynomials.DIGAMMA_LARGE)
    result = where(y < _ASYMPTOTIC, small, fma(fma(series, inverse, -0.5), inverse, log(y)))

    def reflected() -> Lanes:
        """From digamma(1 - x) - digamma(x) = pi / tan(pi x)."""
        offset = x - rint(x)
        factor, double = polynomial(offset * offset, polynomials.COT_PI), offset + offset
        pole = fma(-double, double, 1.0) * factor / offset
        return where(offset == 0, math.nan, result - pole)

    return patched(result, x < 0, reflected)
