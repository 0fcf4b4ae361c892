"""CuPy arrays. Only imported once the user has passed one."""

import operator
from collections.abc import Callable
from typing import Any

import cupy

from phikit.arrays.driver import stream_named
from phikit.arrays.operand import VECTOR_BYTES, Describer, Device, DirectLibrary, Operand, Spec
from phikit.dtypes import as_dtype
from phikit.errors import DeviceError


class CuPy(DirectLibrary):
    describer = Describer(
        cupy.ndarray, operator.attrgetter("data.ptr", "shape", "strides", "dtype", "data.device_id")
    )

    def describe(self, array: Any, argument: str) -> Operand:
        if cupy.cuda.runtime.is_hip:
            raise DeviceError(f"argument '{argument}' is on a ROCm device, expected cpu or cuda")
        as_dtype(array.dtype, argument)
        pointer, device = array.data.ptr, Device("cuda", array.device.id)
        spec = Spec(array.shape, array.strides, array.dtype, device, pointer % VECTOR_BYTES)
        stream = stream_named(self.current_stream(device.ordinal)())
        return Operand(spec, pointer, array, self, stream=stream)

    def current_stream(self, ordinal: int) -> Callable[[], int]:
        stream_of = cupy.cuda.get_current_stream
        return lambda: stream_of(ordinal).ptr

    def factory(self, spec: Spec) -> Callable[[], Any]:
        shape, strides, dtype, (_, ordinal) = spec[:4]
        nbytes, alloc = spec.size * dtype.itemsize, cupy.cuda.alloc
        current_device = cupy.cuda.runtime.getDevice

        def new_array() -> Any:
            # CuPy's pool serves the device's current stream, which is the one `describe` gave.
            if current_device() == ordinal:
                return cupy.ndarray(shape, dtype, alloc(nbytes), strides)
            with cupy.cuda.Device(ordinal):
                return cupy.ndarray(shape, dtype, alloc(nbytes), strides)

        return new_array

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        new_array = self.factory(spec)

        def allocate(stream: int) -> Operand:
            array = new_array()
            return Operand(spec, array.data.ptr, array, self, stream=stream)

        return allocate


CUPY = CuPy()
