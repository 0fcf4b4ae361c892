"""log and exp on pairs of floats, precise enough for `pow` without a wider dtype.

A pair (high, low) stands for the unrounded sum of its members. The same code serves float32 and
float64; only the number of series terms differs.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from phikit.dtypes import FLOAT32, FLOAT_FORMATS, name_of
from phikit.kernels.lanes import Lanes, fma, where

Pair = tuple[Lanes, Lanes]

_LN2 = sum((Fraction(1, n * 2**n) for n in range(1, 120)), Fraction())


def _split(like: Lanes, number: Fraction, spare_bits: int = 0) -> tuple[float, float]:
    """A number in [0.5, 1) as a pair, whose high part ends in `spare_bits` zeros."""
    scale = 2 ** (FLOAT_FORMATS[name_of(like.dtype)].mantissa_bits + 1 - spare_bits)
    high = Fraction(round(number * scale), scale)
    return float(high), float(number - high)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Even and odd terms are summed apart, which halves the chain of dependent steps."""

    def horner(terms: Sequence[float]) -> Lanes:
        return x.constant(terms[0]) if len(terms) == 1 else fma(horner(terms[1:]), square, terms[0])

    square = x * x
    return fma(horner(coefficients[1::2]), x, horner(coefficients[0::2]))


def _add_exactly(larger: Lanes, smaller: Lanes) -> Pair:
    high = larger + smaller
    return high, smaller - (high - larger)


def log_pair(x: Lanes, exponent_offset: Lanes | None = None) -> Pair:
    """log(x * 2**exponent_offset) for positive, finite, normal x."""
    form = FLOAT_FORMATS[name_of(x.dtype)]
    # x = m * 2**e with m between sqrt(1/2) and sqrt(2).
    one, lowest = (x.constant(each).bits() for each in (1.0, math.sqrt(0.5)))
    shifted = x.bits() + (one - lowest)
    m = ((shifted & (2**form.mantissa_bits - 1)) + lowest).view(x.dtype)
    anchor = 2.0**form.mantissa_bits
    biased = ((shifted >> form.mantissa_bits) | x.constant(anchor).bits()).view(x.dtype)
    e = biased - (anchor + form.bias)
    if exponent_offset is not None:
        e = e + exponent_offset

    # log m = 2 s + s^3 (2/3 + 2/5 s^2 + ...), where s = (m - 1) / (m + 1).
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2.0, f)) * inverse
    square = s * s
    square_low = fma(s, s, -square)
    cube = square * s
    cube_low = fma(square, fma(s_low, 3.0, 0.0), fma(square_low, s, fma(square, s, -cube)))
    third, third_low = _split(x, Fraction(2, 3))
    series = [2 / (2 * n + 5) for n in range(5 if x.dtype == FLOAT32 else 11)]
    factor, factor_low = _add_exactly(x.constant(third), square * _polynomial(square, series))
    tail = cube * factor
    tail_low = fma(cube, factor_low + third_low, fma(cube_low, factor, fma(cube, factor, -tail)))

    ln2, ln2_low = _split(x, _LN2, spare_bits=form.exponent_bits + 1)
    high, first_error = _add_exactly(e * ln2, s + s)
    high, second_error = _add_exactly(high, tail)
    return _add_exactly(
        high, fma(e, ln2_low, fma(s_low, 2.0, tail_low) + first_error + second_error)
    )


def exp_pair(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low), overflowing and underflowing as it should. `high` may be infinite."""
    form = FLOAT_FORMATS[name_of(high.dtype)]
    limit = 1.25 * form.bias * math.log(2)
    low = where(abs(high) < limit, low, 0)
    high = where(high > limit, limit, high)
    high = where(high < -limit, -limit, high)

    # exp(z) = 2**k exp(r). Adding the anchor rounds k and leaves it in the last bits.
    anchor = 1.5 * 2.0**form.mantissa_bits
    anchored = fma(high, 1 / math.log(2), anchor)
    k = anchored - anchor
    ln2, ln2_low = _split(high, _LN2)
    r_high, r_low = fma(k, -ln2, high), fma(k, -ln2_low, low)
    r = r_high + r_low
    series = [1 / math.factorial(n + 2) for n in range(6 if high.dtype == FLOAT32 else 12)]
    # Only the last sum loses much, so a power that a float can hold, such as 7**3, is exact.
    linear, linear_low = _add_exactly(high.constant(1), r_high)
    near_one = linear + fma(r * r, _polynomial(r, series), r_low + linear_low)

    # 2**k is applied in two halves, each of which is a normal number.
    doubly_biased = anchored.bits() - high.constant(anchor - 2 * form.bias).bits()
    first = doubly_biased >> 1
    halves = [
        (half << form.mantissa_bits).view(high.dtype) for half in (first, doubly_biased - first)
    ]
    return near_one * halves[0] * halves[1]
