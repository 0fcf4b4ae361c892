"""The steps that the maths functions are made of. Each serves float32 and float64 alike.

No function's result may depend on the other lanes, as it then would on the number of threads.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from phikit.dtypes import FLOAT_FORMATS, FloatFormat, name_of
from phikit.kernels.lanes import Lanes, fma, where

LN2 = sum((Fraction(1, n * 2**n) for n in range(1, 120)), Fraction())
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")

Table = Mapping[str, Sequence[float]]
"""A polynomial's coefficients for each dtype."""

_LONGEST_CHAIN = 8


def format_of(x: Lanes) -> FloatFormat:
    return FLOAT_FORMATS[name_of(x.dtype)]


def split(like: Lanes, number: Fraction, parts: int = 2, spare_bits: int = 0) -> list[float]:
    """A number as a sum of floats of `like`'s dtype. The first ends in `spare_bits` zeros."""
    if not parts:
        return []
    digits = format_of(like).mantissa_bits + 1 - spare_bits
    last_bit = Fraction(2) ** (math.frexp(number)[1] - digits)
    high = round(number / last_bit) * last_bit
    return [float(high), *split(like, number - high, parts - 1)]


def at_most(x: Lanes, high: Lanes | float) -> Lanes:
    """One instruction, unlike `minimum`. A NaN in x stays."""
    return where(x > high, high, x)


def at_least(x: Lanes, low: Lanes | float) -> Lanes:
    return where(x < low, low, x)


def clamped(x: Lanes, low: Lanes | float, high: Lanes | float) -> Lanes:
    return at_most(at_least(x, low), high)


def times_sign(x: Lanes, other: Lanes) -> Lanes:
    """x, negated where the sign bit of `other` is set."""
    return (x.bits() ^ (other.bits() & format_of(x).sign_bit)).view(x.dtype)


def anchor_of(x: Lanes) -> float:
    """Adding this rounds a smaller number to a whole one, and leaves that in the last bits."""
    return 1.5 * 2.0 ** format_of(x).mantissa_bits


def nearest_whole(x: Lanes, factor: float) -> Lanes:
    """The whole number nearest to x * factor."""
    return fma(x, factor, anchor_of(x)) - anchor_of(x)


def power_of_two(k: Lanes) -> Lanes:
    """2**k for a whole k, where that is a normal number."""
    form = format_of(k)
    return ((k + (anchor_of(k) + form.bias)).bits() << form.mantissa_bits).view(k.dtype)


def scale(x: Lanes, k: Lanes) -> Lanes:
    """x * 2**k, which may overflow or underflow."""
    return x.target.scale(x, k)


def horner(x: Lanes, terms: Sequence[float | Lanes]) -> Lanes:
    *lower, highest = terms
    total = highest if isinstance(highest, Lanes) else x.constant(highest)
    for term in reversed(lower):
        total = fma(total, x, term)
    return total


def horner_in_pairs(x: Lanes, terms: Sequence[float]) -> Lanes:
    """Even and odd terms are summed apart, which halves the chain of dependent steps."""
    square = x * x
    return fma(horner(square, terms[1::2]), x, horner(square, terms[0::2]))


def polynomial(x: Lanes, table: Table, factor: float = 1) -> Lanes:
    """The table's polynomial, times a power of two."""
    terms = [factor * term for term in table[name_of(x.dtype)]]
    if len(terms) <= _LONGEST_CHAIN:
        return horner(x, terms)
    # The largest terms still come one by one, which rounds less.
    return horner(x, [*terms[:3], horner_in_pairs(x, terms[3:])])


def odd_polynomial(x: Lanes, table: Table) -> Lanes:
    """x + x^3 P(x^2)."""
    square = x * x
    return fma(x * square, polynomial(square, table), x)
