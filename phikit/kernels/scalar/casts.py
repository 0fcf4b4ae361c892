"""Conversions between any two supported dtypes, with NumPy's results."""

from phikit.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOAT_FORMATS,
    INT32,
    INT64,
    UINT64,
    DType,
    integer_dtype,
    is_narrow,
    name_of,
    part_dtype,
)
from phikit.kernels.lanes import Lanes, make_complex, patched, where

_SINGLE = FLOAT_FORMATS["float32"]


def cast(x: Lanes, dtype: DType) -> Lanes:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return _is_nonzero(x)
    if is_narrow(x.dtype):
        return cast(_widen(x), dtype)
    if x.kind == "c":
        return cast(x.parts(), part_dtype(dtype)).view(dtype)
    if dtype.kind == "c":
        return make_complex(cast(x, part_dtype(dtype)), 0.0, dtype)
    if is_narrow(dtype):
        return _narrow(_round_to_odd(x), dtype)
    if x.kind == "f" and dtype.kind in "iu":
        return _truncate(x, dtype)
    return x.convert(dtype)


def _is_nonzero(x: Lanes) -> Lanes:
    if x.kind == "c":
        return (x.real != 0) | (x.imag != 0)
    return abs(x).bits() != 0 if is_narrow(x.dtype) else x != 0


def _truncate(x: Lanes, dtype: DType) -> Lanes:
    if dtype.itemsize < 8:
        is_large = ~(abs(x) < 2.0**31)
        return patched(
            x.convert(INT32).convert(dtype), is_large, lambda: _truncate(x, INT64).convert(dtype)
        )
    # Out of range, C leaves the result open and machines differ. Here it is 0 beyond 64 bits
    # and for NaN, and wraps below that.
    signed = where((x >= -(2.0**63)) & (x < 2.0**63), x, 0).convert(INT64)
    if dtype != UINT64:
        return signed
    is_large = (x >= 2.0**63) & (x < 2.0**64)
    return where(is_large, where(is_large, x, 0).convert(UINT64), signed.view(UINT64))


def _round_to_odd(x: Lanes) -> Lanes:
    """To float32, such that rounding again, to fewer bits, is as good as rounding once."""
    if x.dtype == FLOAT32 or x.dtype.itemsize < 4:
        return x.convert(FLOAT32)
    if x.dtype in (INT64, UINT64):
        x = where(abs(x).bits() >> 53 != 0, _sticky(x, 11), x)  # A float64 has no room for those.
    # The 13 bits that stay fit in a float32 even where it, like a bfloat16, is subnormal.
    return _sticky(x.convert(FLOAT64).view(INT64), 52 - 13).view(FLOAT64).convert(FLOAT32)


def _sticky(x: Lanes, bits: int) -> Lanes:
    """Clear the last `bits`, and set the one above them if any was set."""
    mask = 2**bits - 1
    return (x | ((x & mask) + mask)) & ~mask


def _widen(x: Lanes) -> Lanes:
    """A narrow float as float32, exactly."""
    if x.dtype == FLOAT16 and x.target.converts_float16:
        return x.target.widen_float16(x)
    form = FLOAT_FORMATS[name_of(x.dtype)]
    shift = _SINGLE.mantissa_bits - form.mantissa_bits
    bits = x.bits().convert(INT32)
    if form.exponent_bits == _SINGLE.exponent_bits:
        return (bits << shift).view(FLOAT32)
    magnitude = bits & (form.sign_bit - 1)
    normal = (magnitude << shift) + ((_SINGLE.bias - form.bias) << _SINGLE.mantissa_bits)
    first_special = form.largest_bits + (not form.has_infinity)
    normal = where(magnitude >= first_special, normal | _SINGLE.largest_bits, normal)
    subnormal = magnitude.convert(FLOAT32) * 2.0 ** (1 - form.bias - form.mantissa_bits)
    value = where(magnitude < 2**form.mantissa_bits, subnormal.view(INT32), normal)
    sign = (bits ^ magnitude) << (32 - 8 * x.dtype.itemsize)
    return (value | sign).view(FLOAT32)


def _narrow(x: Lanes, dtype: DType) -> Lanes:
    """float32 to a narrow float, rounded to nearest even."""
    if dtype == FLOAT16 and x.target.converts_float16:
        return x.target.narrow_float16(x)
    if name_of(dtype) == "bfloat16":
        return x.target.narrow_bfloat16(x, dtype, lambda: _narrow_by_bits(x, dtype))
    return _narrow_by_bits(x, dtype)


def _narrow_by_bits(x: Lanes, dtype: DType) -> Lanes:
    form = FLOAT_FORMATS[name_of(dtype)]
    shift = _SINGLE.mantissa_bits - form.mantissa_bits
    nan = form.sign_bit - 1

    def rounded(bits: Lanes) -> Lanes:
        return (bits + (2 ** (shift - 1) - 1) + ((bits >> shift) & 1)) >> shift

    if form.exponent_bits == _SINGLE.exponent_bits:
        code = where(x != x, nan, rounded(x.view(INT32)))
    else:
        magnitude = abs(x)
        rebias = (_SINGLE.bias - form.bias) << _SINGLE.mantissa_bits
        normal = rounded(magnitude.view(INT32) - rebias)
        overflow = form.largest_bits if form.has_infinity else nan
        normal = where(normal < overflow, normal, overflow)
        # Adding a number whose last bit is worth the smallest subnormal does the rounding.
        anchor = x.constant(2.0 ** (1 - form.bias + shift))
        subnormal = (magnitude + anchor).view(INT32) - anchor.view(INT32)
        code = where(x != x, nan, where(magnitude < 2.0 ** (1 - form.bias), subnormal, normal))
        code = code | ((x.view(INT32) >> 31) & form.sign_bit)
    return code.convert(integer_dtype(dtype.itemsize, signed=False)).view(dtype)
