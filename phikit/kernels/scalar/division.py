"""floor_divide and remainder. Both are exact: on floats they give NumPy's bits."""

from phikit.dtypes import FLOAT32, FLOAT64, FLOAT_FORMATS, INT32, name_of
from phikit.kernels.lanes import Lanes, branch, floor, fma, trunc, where
from phikit.kernels.scalar.arithmetic import divide, multiply
from phikit.kernels.scalar.registry import scalar


@scalar(cost=40)
def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    if x.kind != "f":
        return where(y == 0, 0, _floor_quotient(x, y))
    left_over = _fmod(x, y)
    quotient = (x - left_over) / y
    quotient = where(_opposes(left_over, y), quotient - 1, quotient)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    true_quotient = x / y
    whole = where(quotient == 0, x.constant(0).with_sign_of(true_quotient), whole)
    return where(y == 0, true_quotient, whole)


@scalar(cost=24)
def remainder(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "c":
        nearest = _round_half_away(divide(x, y).parts()).view(x.dtype)
        return x - multiply(y, nearest)
    if x.kind != "f":
        return where(y == 0, 0, x - _floor_quotient(x, y) * y)
    left_over = _fmod(x, y)
    return where(_opposes(left_over, y), left_over + y, left_over).with_sign_of(y)


def _opposes(left_over: Lanes, y: Lanes) -> Lanes:
    """Whether truncating went the wrong way: the remainder must have the divisor's sign."""
    return (left_over != 0) & ((left_over < 0) ^ (y < 0))


def _round_half_away(x: Lanes) -> Lanes:
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + x.constant(1).with_sign_of(x), whole)


def _fmod(x: Lanes, y: Lanes) -> Lanes:
    """C's fmod, but for the sign of a zero."""
    size, step = abs(x), abs(y)
    count = trunc(size / step)

    def by_fma() -> Lanes:
        # The count is right or, where the division rounded up, one too many. Either way what is
        # left is smaller than the step and a multiple of its last bit, so the fma is exact.
        left_over = fma(-count, step, size)
        return where(left_over < 0, left_over + step, left_over).with_sign_of(x)

    largest_count = 2.0 ** FLOAT_FORMATS[name_of(x.dtype)].mantissa_bits
    is_hard = ~((count < largest_count) & (step < float("inf")))
    return branch(is_hard.any(), lambda: x.target.library("fmod", x, y), by_fma)


def _floor_quotient(x: Lanes, y: Lanes) -> Lanes:
    """x // y, wrapping for the minimum over -1. Lanes that divide by 0 are only reported."""
    x.target.report_zero_division(y == 0)
    if x.dtype.itemsize < 4:
        divisor = where(y == 0, 1, y).convert(FLOAT32)
        return floor(x.convert(FLOAT32) / divisor).convert(INT32).convert(x.dtype)
    if x.kind == "u":
        return _divide_safe(x, where(y == 0, 1, y))
    return where(y == -1, -x, _divide_safe(x, where((y == 0) | (y == -1), 1, y)))


def _divide_safe(x: Lanes, y: Lanes) -> Lanes:
    """x // y where it cannot trap.

    Processors have no vector integer division, but a float quotient never rounds across a whole
    number as long as the dividend fits in the float's mantissa.
    """

    def by_integers() -> Lanes:
        quotient = x.quotient(y)
        if x.kind == "u":
            return quotient
        return where(_opposes(x - quotient * y, y), quotient - 1, quotient)

    def by_floats() -> Lanes:
        # Near this anchor a float64 counts whole numbers in its last bits, so adding converts.
        anchor = x.target.constant(1.5 * 2.0**52, FLOAT64, x.width)
        anchor_bits = anchor.view(x.dtype)
        dividend, divisor = ((each + anchor_bits).view(FLOAT64) - anchor for each in (x, y))
        return (floor(dividend / divisor) + anchor).view(x.dtype) - anchor_bits

    if not x.target.divides_in_float64:
        return by_integers()
    if x.dtype.itemsize == 4:
        return floor(x.convert(FLOAT64) / y.convert(FLOAT64)).convert(x.dtype)
    shift = 2**50 if x.kind == "i" else 0
    is_large = ((x + shift) | (y + shift)).bits() >> 51 != 0
    return branch(is_large.any(), by_integers, by_floats)
