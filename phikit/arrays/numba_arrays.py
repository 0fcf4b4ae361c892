"""Numba's device arrays. Only imported once the user has passed one."""

import weakref
from collections.abc import Callable
from typing import Any

from numba import cuda

from phikit.arrays import driver
from phikit.arrays.driver import stream_named
from phikit.arrays.operand import VECTOR_BYTES, Device, Library, Operand, Spec
from phikit.dtypes import as_dtype


class Numba(Library):
    def __init__(self) -> None:
        # A result holds its input's stream object, since Numba destroys a stream that none holds.
        self._streams: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def describe(self, array: Any, argument: str) -> Operand:
        as_dtype(array.dtype, argument)
        pointer, stream = array.device_ctypes_pointer.value or 0, stream_named(int(array.stream))
        if stream:
            self._streams[stream] = array.stream
        device = Device("cuda", driver.device_of(pointer))
        shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
        spec = Spec(shape, strides, array.dtype, device, pointer % VECTOR_BYTES)
        return Operand(spec, pointer, array, self, stream=stream)

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        def allocate(stream: int) -> Operand:
            bound = stream and (self._streams.get(stream) or cuda.external_stream(stream))
            with cuda.gpus[spec.device.ordinal]:
                array = cuda.device_array(spec.shape, spec.dtype, spec.strides, stream=bound)
            return Operand(spec, array.device_ctypes_pointer.value or 0, array, self, stream=stream)

        return allocate

    def laid_over(self, block: Operand, spec: Spec) -> Any:
        layout, owner = (spec.shape, spec.strides, spec.dtype), block.array
        return type(owner)(*layout, stream=owner.stream, gpu_data=owner.gpu_data)


NUMBA = Numba()
