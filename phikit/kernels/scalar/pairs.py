"""log and exp on pairs of floats, precise enough for `pow` without a wider dtype.

A pair (high, low) stands for the unrounded sum of its members. The same code serves float32 and
float64; only the number of series terms differs.
"""

import math
from fractions import Fraction

from phikit.dtypes import FLOAT32
from phikit.kernels.lanes import Lanes, fma, where
from phikit.kernels.scalar.exponential import saturation
from phikit.kernels.scalar.floats import (
    LN2,
    clamped,
    format_of,
    horner_in_pairs,
    nearest_whole,
    scale,
    split,
)
from phikit.kernels.scalar.logarithm import decompose

Pair = tuple[Lanes, Lanes]


def _add_exactly(larger: Lanes, smaller: Lanes) -> Pair:
    high = larger + smaller
    return high, smaller - (high - larger)


def log_pair(x: Lanes) -> Pair:
    """log(x) for positive, finite x."""
    e, m = decompose(x, may_be_subnormal=True)

    # log m = 2 s + s^3 (2/3 + 2/5 s^2 + ...), where s = (m - 1) / (m + 1).
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2.0, f)) * inverse
    square = s * s
    square_low = fma(s, s, -square)
    cube = square * s
    cube_low = fma(square, fma(s_low, 3.0, 0.0), fma(square_low, s, fma(square, s, -cube)))
    third, third_low = split(x, Fraction(2, 3))
    series = [2 / (2 * n + 5) for n in range(5 if x.dtype == FLOAT32 else 11)]
    factor, factor_low = _add_exactly(x.constant(third), square * horner_in_pairs(square, series))
    tail = cube * factor
    tail_low = fma(cube, factor_low + third_low, fma(cube_low, factor, fma(cube, factor, -tail)))

    ln2, ln2_low = split(x, LN2, spare_bits=format_of(x).exponent_bits + 1)
    high, first_error = _add_exactly(e * ln2, s + s)
    high, second_error = _add_exactly(high, tail)
    return _add_exactly(
        high, fma(e, ln2_low, fma(s_low, 2.0, tail_low) + first_error + second_error)
    )


def exp_pair(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low), overflowing and underflowing as it should. `high` may be infinite."""
    limit = saturation(high)
    low, high = where(abs(high) < limit, low, 0), clamped(high, -limit, limit)

    # exp(z) = 2**k exp(r).
    k = nearest_whole(high, 1 / math.log(2))
    ln2, ln2_low = split(high, LN2)
    r_high, r_low = fma(k, -ln2, high), fma(k, -ln2_low, low)
    r = r_high + r_low
    series = [1 / math.factorial(n + 2) for n in range(6 if high.dtype == FLOAT32 else 12)]
    # Only the last sum loses much, so a power that a float can hold, such as 7**3, is exact.
    linear, linear_low = _add_exactly(high.constant(1), r_high)
    near_one = linear + fma(r * r, horner_in_pairs(r, series), r_low + linear_low)
    return scale(near_one, k)
