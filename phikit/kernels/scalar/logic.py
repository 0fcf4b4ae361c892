"""Comparisons, tests, logic on truth values and on bits, and `where`."""

import math
import operator
from collections.abc import Callable

from phikit.dtypes import BOOL
from phikit.kernels.lanes import Lanes, where
from phikit.kernels.scalar.registry import scalar


def _compare(holds: Callable[[Lanes, Lanes], Lanes], x: Lanes, y: Lanes) -> Lanes:
    """Whether `x < y` or `x <= y` holds."""
    if x.kind == "c":
        # By real part, then by imaginary part, as in NumPy.
        a, b, c, d = x.real, x.imag, y.real, y.imag
        return ((a < c) & (b == b) & (d == d)) | ((a == c) & holds(b, d))
    if x.dtype == y.dtype:
        return holds(x, y)
    return (x < 0) | holds(x.bits(), y) if x.kind == "i" else (y >= 0) & holds(x, y.bits())


@scalar(complex_factor=6)
def equal(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "c":
        return (x.real == y.real) & (x.imag == y.imag)
    if x.dtype == y.dtype:
        return x == y
    return (x.bits() == y.bits()) & (x.bits(signed=True) >= 0)


@scalar(complex_factor=6)
def not_equal(x: Lanes, y: Lanes) -> Lanes:
    return ~equal(x, y)


@scalar(complex_factor=12)
def less_than(x: Lanes, y: Lanes) -> Lanes:
    return _compare(operator.lt, x, y)


@scalar(complex_factor=12)
def less_equal(x: Lanes, y: Lanes) -> Lanes:
    return _compare(operator.le, x, y)


@scalar(complex_factor=12)
def greater_than(x: Lanes, y: Lanes) -> Lanes:
    return less_than(y, x)


@scalar(complex_factor=12)
def greater_equal(x: Lanes, y: Lanes) -> Lanes:
    return less_equal(y, x)


def _in_any_part(test: Callable[[Lanes], Lanes], x: Lanes) -> Lanes:
    """A test that only floats can pass."""
    if x.kind == "c":
        return test(x.real) | test(x.imag)
    return test(x) if x.kind == "f" else x.target.constant(False, BOOL, x.width)


@scalar()
def isnan(x: Lanes) -> Lanes:
    return _in_any_part(lambda part: part != part, x)


@scalar()
def isinf(x: Lanes) -> Lanes:
    return _in_any_part(lambda part: abs(part) == math.inf, x)


@scalar()
def isfinite(x: Lanes) -> Lanes:
    return ~_in_any_part(lambda part: ~(abs(part) < math.inf), x)


@scalar(aliases=["logical_and"])
def bitwise_and(x: Lanes, y: Lanes) -> Lanes:
    return x & y


@scalar(aliases=["logical_or"])
def bitwise_or(x: Lanes, y: Lanes) -> Lanes:
    return x | y


@scalar(aliases=["logical_xor"])
def bitwise_xor(x: Lanes, y: Lanes) -> Lanes:
    return x ^ y


@scalar(aliases=["logical_not"])
def bitwise_not(x: Lanes) -> Lanes:
    return ~x


@scalar()
def where_(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return where(condition, x, y)
