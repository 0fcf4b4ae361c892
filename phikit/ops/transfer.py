"""Copies between host and GPU memory: the only calls that move data from one device to another."""

import operator
from typing import Any

import numpy as np

from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.device_array import DEVICE_ARRAYS, DeviceArray
from phikit.arrays.driver import DEFAULT_STREAM, driver_for
from phikit.arrays.operand import CPU, Device, Operand, Spec
from phikit.arrays.overlap import is_gapless
from phikit.dtypes import as_dtype
from phikit.errors import ArgumentError, raised_by
from phikit.ops.call import copy_into, plain_copy
from phikit.ops.plan import plain


def to_device(x: Any, device: int = 0) -> DeviceArray:
    """Copy an array, list or scalar to new memory on the GPU numbered `device`.

    A host array keeps its memory order, so that a transposed one goes up as it lies.
    """
    with raised_by("to_device"):
        if isinstance(device, bool) or not hasattr(device, "__index__"):
            raise ArgumentError(f"argument 'device' is {device!r}, expected a GPU's number")
        destination = Device("cuda", operator.index(device))
        driver, source = driver_for(destination.ordinal), adopt(x, "x")
        if source.spec.device == destination:
            result = DEVICE_ARRAYS.allocator(plain(source.spec))(DEFAULT_STREAM)
            return copy_into(result, source).array
        values = _gapless_values(source)
        spec = Spec.dense(values.shape, values.dtype, destination, _innermost_first(values))
        result = DEVICE_ARRAYS.allocator(spec)(DEFAULT_STREAM)
        if values.size:
            driver.copy_to_device(result.pointer, values.ravel(order="K"), result.stream)
        return result.array


def to_host(x: Any) -> np.ndarray:
    """Copy any library's array, from any device, to a new NumPy array. Waits for the GPU."""
    with raised_by("to_host"):
        values = _gapless_values(adopt(x, "x"))
        return values if values.flags.writeable else values.copy(order="K")


def _gapless_values(source: Operand) -> np.ndarray:
    """Plain values that fill one stretch of host memory: a read-only view, if `source` will do."""
    spec = source.spec
    if not spec.size:
        return np.empty(spec.shape, as_dtype(spec.dtype))
    if spec.device != CPU:
        # A kernel packs a view far faster than the bus would carry its gaps.
        source = source if is_gapless(spec) else plain_copy(source)
        spec = source.spec
        memory = np.empty(spec.size * spec.dtype.itemsize, np.uint8)
        driver_for(spec.device.ordinal).copy_to_host(memory, source.pointer, source.stream)
        values = np.ndarray(spec.shape, spec.dtype, memory, 0, spec.strides)
    else:
        values = host.view_of(spec, source, writable=False)
    if not (is_gapless(spec) and spec.dtype.isnative):
        values = values.astype(as_dtype(spec.dtype), order="K")
    if spec.conjugate:
        values = np.conjugate(values, out=np.empty_like(values))
    if spec.negative:
        values = np.negative(values, out=np.empty_like(values))
    return values


def _innermost_first(array: np.ndarray) -> list[int]:
    return sorted(range(array.ndim), key=lambda dim: (array.strides[dim], -dim))
