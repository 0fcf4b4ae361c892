"""NumPy arrays, and whatever NumPy can turn into one."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from phikit.arrays.operand import DirectLibrary, Operand, Spec
from phikit.dtypes import DType, as_dtype, name_of
from phikit.errors import ArgumentError, RangeError, ShapeError
from phikit.meta.tensor import shown

RECYCLED_FROM = 1 << 20
"""The bytes from which a result's memory is worth keeping for the next one."""
DATA_OFFSET = object.__basicsize__
"""Where an ndarray keeps its data pointer: first after the object header, by NumPy's C ABI."""


def pointer_of(array: np.ndarray) -> int:
    # Several times quicker than `array.ctypes.data`.
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


def view_of(spec: Spec, owner: Operand, *, writable: bool) -> np.ndarray:
    """The host memory of `owner` as an array laid out like `spec`, which keeps it alive."""
    low, high = spec.byte_range()
    memory: Any = (ctypes.c_char * (high - low)).from_address(owner.pointer + low)
    memory.owner = owner.array
    view = np.ndarray(spec.shape, spec.dtype, memory, -low, spec.strides)
    view.flags.writeable = writable
    return view


@functools.cache
def all_memory() -> memoryview:
    """The address space from address 1 on, read-only. A buffer cannot start at null."""
    return memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1)).toreadonly()


def number_as_array(number: complex, dtype: DType, argument: str) -> np.ndarray:
    try:
        return np.array(float(number) if dtype.kind == "V" else number, dtype)  # type: ignore[arg-type]
    except OverflowError:
        raise RangeError(
            f"argument '{argument}' is {shown(number)}, "
            f"expected a number that fits in {name_of(dtype)}"
        ) from None


def refuse_masked(array: Any, argument: str) -> NoReturn:
    raise ArgumentError(
        f"argument '{argument}' is a masked array, whose mask would be ignored; "
        f"expected a plain array such as {argument}.filled(value)"
    )


class NumPy(DirectLibrary):
    def describe(self, array: Any, argument: str) -> Operand:
        as_dtype(array.dtype, argument)
        spec = Spec(array.shape, array.strides, array.dtype)
        # The flag's bit, as asking for `writeable` warns on the results of np.broadcast_arrays.
        return Operand(spec, pointer_of(array), array, self, bool(array.flags.num & 0x400))

    def factory(self, spec: Spec) -> Callable[[], Any]:
        if spec.is_row_major:
            return functools.partial(np.empty, spec.shape, spec.dtype)
        new_array: Any = np.ndarray
        return functools.partial(new_array, spec.shape, spec.dtype, None, 0, spec.strides)

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        new_array = self.factory(spec)

        def allocate(stream: int) -> Operand:
            array = new_array()
            return Operand(spec, pointer_of(array), array, self)

        return allocate

    def present(self, result: Any) -> Any:
        return result if result.ndim else result[()]

    def take_over(self, array: Any) -> Any:
        return array if array.ndim else array[()]


class Values(NumPy):
    """Scalars, lists and objects with `__array__`. They go along with any library's arrays."""

    def describe(self, array: Any, argument: str) -> Operand:
        try:
            converted = np.asanyarray(array)
        except ValueError as error:
            raise ShapeError(f"argument '{argument}' is not rectangular: {error}") from None
        if type(converted) is not np.ndarray and np.ma.isMaskedArray(converted):
            refuse_masked(converted, argument)
        if converted.dtype == object and converted.ndim == 0:
            raise ArgumentError(
                f"argument '{argument}' is of type {type(array).__name__}, "
                "expected an array, a list or a number that fits in 64 bits"
            )
        return super().describe(converted, argument)


NUMPY, VALUES = NumPy(), Values()
