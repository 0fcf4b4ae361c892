"""The supported dtypes. They are NumPy's own objects; ml_dtypes loads when one of its is named."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from phikit import loading
from phikit.errors import DTypeError

DType = np.dtype[Any]


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def sign_bit(self) -> int:
        return 2 ** (self.exponent_bits + self.mantissa_bits)

    @property
    def largest_bits(self) -> int:
        """The bits of the largest value. All patterns from there to the sign bit are NaN."""
        return self.sign_bit - (2**self.mantissa_bits if self.has_infinity else 2)


FLOAT_FORMATS = {
    "float8_e4m3fn": FloatFormat(4, 3, has_infinity=False),
    "float8_e5m2": FloatFormat(5, 2),
    "float16": FloatFormat(5, 10),
    "bfloat16": FloatFormat(8, 7),
    "float32": FloatFormat(8, 23),
    "float64": FloatFormat(11, 52),
}
NUMBERS = (int, float, complex)
"""The Python types that take the dtype of the array beside them (NEP 50)."""
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
NAMES = ("bool", *INTEGERS, *FLOAT_FORMATS, "complex64", "complex128")
_FROM_ML_DTYPES = ("float8_e4m3fn", "float8_e5m2", "bfloat16")

BOOL: DType = np.dtype(bool)
UINT8: DType = np.dtype("uint8")
INT32: DType = np.dtype("int32")
UINT32: DType = np.dtype("uint32")
INT64: DType = np.dtype("int64")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")


@functools.lru_cache(maxsize=256)
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy takes microseconds to work out each time."""
    return dtype.name


_by_class: dict[type, DType] = {}
"""Each dtype has a class of its own, which its other byte order shares."""


@functools.cache
def _named(name: str) -> DType:
    if name in _FROM_ML_DTYPES:
        loading.load("ml_dtypes:")
    dtype = np.dtype(name)
    _by_class[type(dtype)] = dtype
    return dtype


def as_dtype(dtype: Any, argument: str = "dtype") -> DType:
    """The supported dtype, in native byte order, that a name, type or library's dtype means."""
    if type(dtype) in _by_class:
        return _by_class[type(dtype)]
    if isinstance(dtype, np.dtype):
        name = name_of(dtype)
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    elif dtype is None or (isinstance(dtype, str) and dtype in NAMES):
        name = str(dtype)  # NumPy would read None as float64.
    else:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in NAMES:
        raise DTypeError(
            f"argument '{argument}' has dtype {name}, expected one of {', '.join(NAMES)}"
        )
    return _named(name)


def as_dtypes(dtypes: Any) -> list[DType]:
    """The value of an argument `dtypes`, which is one or several."""
    is_one = isinstance(dtypes, str | type) or not isinstance(dtypes, Iterable)
    return [as_dtype(each, "dtypes") for each in ([dtypes] if is_one else dtypes)]


@functools.cache
def kind_of(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u, f or c), with "f" for the ml_dtypes floats too."""
    return "f" if name_of(dtype) in FLOAT_FORMATS else dtype.kind


def same_kind_or_wider(source: DType, target: DType) -> bool:
    return "buifc".index(kind_of(source)) <= "buifc".index(kind_of(target))


def is_narrow(dtype: DType) -> bool:
    """Whether this is a float that is stored in under 32 bits and computed in float32."""
    return dtype.itemsize < 4 and kind_of(dtype) == "f"


def compute_dtype(dtype: DType) -> DType:
    return FLOAT32 if is_narrow(dtype) else dtype


def part_dtype(dtype: DType) -> DType:
    """The dtype of each half of a complex number; any other dtype is its own part."""
    return _named(f"float{4 * dtype.itemsize}") if dtype.kind == "c" else dtype


def integer_dtype(itemsize: int, *, signed: bool) -> DType:
    return _named(f"{'' if signed else 'u'}int{8 * itemsize}")
