"""Logarithms, by way of x = 2**e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction

from phikit.kernels.lanes import Lanes, fma, make_complex, patched, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.algebra import hypot
from phikit.kernels.scalar.floats import (
    LN2,
    Table,
    anchor_of,
    at_least,
    at_most,
    clamped,
    format_of,
    polynomial,
    scale,
    split,
)
from phikit.kernels.scalar.registry import scalar
from phikit.kernels.scalar.trigonometry import phase

_LN10 = Fraction(Context(prec=40).ln(10))


def decompose(x: Lanes, *, may_be_subnormal: bool = False) -> tuple[Lanes, Lanes]:
    """e and 1 + f, for a positive and finite x."""
    form = format_of(x)
    if may_be_subnormal:
        is_subnormal = x < 2.0 ** (1 - form.bias)
        e, m = decompose(where(is_subnormal, x * 2.0**form.mantissa_bits, x))
        return where(is_subnormal, e - form.mantissa_bits, e), m
    lowest, anchor = (x.constant(each).bits(signed=True) for each in (math.sqrt(0.5), anchor_of(x)))
    above = x.bits(signed=True) - lowest
    e = ((above >> form.mantissa_bits) + anchor).view(x.dtype) - anchor_of(x)
    return e, ((above & (2**form.mantissa_bits - 1)) + lowest).view(x.dtype)


def excess(f: Lanes, table: Table = polynomials.LOG) -> tuple[Lanes, Lanes]:
    """Two factors of log(1 + f) - f."""
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f. So the errors of s reach only the smaller term.
    s = f / (f + 2)
    square = s * s
    return s, fma(square, polynomial(square, table, 2), -f)


def natural_log(e: Lanes, f: Lanes, offset: float = 0) -> Lanes:
    """log(2**e (1 + f)) + offset."""
    ln2, ln2_low = split(f, LN2, spare_bits=format_of(f).exponent_bits + 1)
    rest = f + fma(*excess(f), e * ln2_low)
    return fma(e, ln2, offset) + rest if offset else fma(e, ln2, rest)


def _to_base(log_of_base: Fraction) -> Callable[[Lanes, Lanes], Lanes]:
    def combine(e: Lanes, f: Lanes) -> Lanes:
        octave, octave_low = split(f, LN2 / log_of_base)
        unit, unit_low = split(f, 1 / log_of_base)
        s, rest = excess(f)
        low = fma(f, unit_low, e * octave_low) if octave_low else f * unit_low
        return fma(e, octave, fma(f, unit, fma(s * rest, unit, low)))

    return combine


def _at_the_edges(x: Lanes) -> Lanes:
    """The logarithm of what is not positive and finite."""
    return where(x == 0, -math.inf, where(x < 0, math.nan, x))


def _logarithm(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    def of_the_rest() -> Lanes:
        e, m = decompose(x, may_be_subnormal=True)
        return patched(_at_the_edges(x), (x > 0) & (x < math.inf), lambda: combine(e, m - 1))

    form, (e, m) = format_of(x), decompose(x)
    smallest = 2**form.mantissa_bits
    is_rare = x.bits() - smallest >= form.largest_bits - smallest
    return patched(combine(e, m - 1), is_rare, of_the_rest)


@scalar(cost=20, complex_factor=20)
def log(x: Lanes) -> Lanes:
    return _complex_log(x) if x.kind == "c" else _logarithm(x, natural_log)


@scalar(cost=24)
def log2(x: Lanes) -> Lanes:
    return _logarithm(x, _to_base(LN2))


@scalar(cost=24)
def log10(x: Lanes) -> Lanes:
    return _logarithm(x, _to_base(_LN10))


def log1p_in_range(x: Lanes, doublings: Lanes | None = None) -> Lanes:
    """log((1 + x) * 2**doublings) for finite x above -1."""
    e, _ = decompose(x + 1)
    shrink = scale(x.constant(1), -e)
    # f comes from x itself, of which 1 + x has lost the last bits.
    return natural_log(e if doublings is None else e + doublings, fma(x, shrink, shrink - 1))


@scalar(cost=28)
def log1p(x: Lanes) -> Lanes:
    is_usual = (x > -1) & (x < math.inf)
    return where(is_usual, log1p_in_range(x).with_sign_of(x), _at_the_edges(x + 1))


@scalar(cost=40)
def logit(x: Lanes, eps: Lanes) -> Lanes:
    x = clamped(x, eps, 1 - eps)
    # The odds less 1, since their own rounding would swamp a result near zero.
    centred, nearer_end = fma(x, 2.0, -1.0), at_most(x, 1 - x)
    size = log1p_in_range(abs(centred) / nearer_end)
    is_extreme = ~(nearer_end >= 2.0 ** (1 - format_of(x).bias))
    return patched(size, is_extreme, lambda: log(nearer_end)).with_sign_of(centred)


def _complex_log(z: Lanes) -> Lanes:
    a, b = abs(z.real), abs(z.imag)
    larger, smaller = at_least(a, b), at_most(b, a)
    # |z| itself could overflow, or be subnormal and so imprecise.
    digits = format_of(a).mantissa_bits + 1
    shift = where(larger > 2, -1, where(larger < 2.0**-digits, a.constant(digits), 0))
    far = fma(shift, -math.log(2), log(hypot(scale(a, shift), scale(b, shift))))
    near = 0.5 * log1p(fma(smaller, smaller, fma(larger, larger, -1.0)))
    real = where((larger > 0.5) & (larger < 2), near, far)
    return make_complex(real, phase(z), z.dtype)
