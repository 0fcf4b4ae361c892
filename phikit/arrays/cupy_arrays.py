"""CuPy arrays. Only imported once the user has passed one."""

from collections.abc import Callable
from typing import Any

import cupy

from phikit.arrays.driver import stream_named
from phikit.arrays.operand import VECTOR_BYTES, Device, Library, Operand, Spec
from phikit.dtypes import as_dtype
from phikit.errors import DeviceError


class CuPy(Library):
    def describe(self, array: Any, argument: str) -> Operand:
        if cupy.cuda.runtime.is_hip:
            raise DeviceError(f"argument '{argument}' is on a ROCm device, expected cpu or cuda")
        as_dtype(array.dtype, argument)
        pointer, device = array.data.ptr, Device("cuda", array.device.id)
        spec = Spec(array.shape, array.strides, array.dtype, device, pointer % VECTOR_BYTES)
        stream = stream_named(cupy.cuda.get_current_stream(device.ordinal).ptr)
        return Operand(spec, pointer, array, self, stream=stream)

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        nbytes, ordinal = spec.size * spec.dtype.itemsize, spec.device.ordinal

        def allocate(stream: int) -> Operand:
            # CuPy's pool serves the device's current stream, which is the one `describe` gave.
            with cupy.cuda.Device(ordinal):
                memory = cupy.cuda.alloc(nbytes)
                array = cupy.ndarray(spec.shape, spec.dtype, memory, spec.strides)
            return Operand(spec, memory.ptr, array, self, stream=stream)

        return allocate


CUPY = CuPy()
