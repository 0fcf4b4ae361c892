"""Arrays known only by a protocol: DLPack or `__cuda_array_interface__`.

They have no allocator to offer, so their results are NumPy arrays or phikit's device arrays.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.arrays import dlpack, driver, host
from phikit.arrays.device_array import DEVICE_ARRAYS
from phikit.arrays.driver import DEFAULT_STREAM, LEGACY_STREAM, Driver, driver_for, stream_named
from phikit.arrays.operand import CPU, VECTOR_BYTES, Device, Operand, Spec, dense_strides
from phikit.dtypes import as_dtype
from phikit.errors import ArgumentError, DeviceError

_REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)
"""What producers raise for an array that they will not export."""


def describe(array: Any, argument: str) -> Operand:
    """View an object of no known library by the best protocol that it has."""
    # DLPack comes first: it has more dtypes, and older array interfaces name no stream.
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return _from_dlpack(array, argument)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return _from_interface(array, interface, argument)
    return host.VALUES.describe(array, argument)


class _Loan:
    """Holds memory for the length of a call, and then until the call's kernels have run.

    The lender's stream is unknown and so cannot be made to wait. If the user dropped the array,
    the lender would be free to reuse the memory under a kernel that is still queued.
    """

    __slots__ = ("_driver", "_owner")

    def __init__(self, device: Driver, owner: object) -> None:
        self._driver, self._owner = device, owner

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            self._driver.keep_alive(self._owner, DEFAULT_STREAM)


def _on_gpu(spec: Spec, pointer: int, owner: object, writable: bool, stream: int | None) -> Operand:
    if stream is None:
        owner, stream = _Loan(driver_for(spec.device.ordinal), owner), DEFAULT_STREAM
    spec = spec._replace(misalignment=pointer % VECTOR_BYTES)
    return Operand(spec, pointer, owner, DEVICE_ARRAYS, writable, stream)


def _from_dlpack(array: Any, argument: str) -> Operand:
    try:
        device_type, device_id = array.__dlpack_device__()
    except _REFUSALS as error:
        # Arrow refuses its bit-packed booleans, say. Only a GPU library's copy would surprise.
        if hasattr(array, "__array__") and not hasattr(type(array), "__cuda_array_interface__"):
            return host.VALUES.describe(array, argument)
        raise _refused(array, argument, error) from error
    on_host = dlpack.device_named(device_type, device_id, argument) == CPU
    # The producer makes this stream wait for the work that it has queued.
    stream = {} if on_host else {"stream": LEGACY_STREAM}
    try:
        try:
            capsule = array.__dlpack__(**stream, max_version=dlpack.VERSION)
        except TypeError:  # It predates versions.
            capsule = array.__dlpack__(**stream)
    except _REFUSALS as error:
        raise _refused(array, argument, error) from error
    spec, pointer, writable = dlpack.unpack(capsule, argument)
    if spec.device != CPU:
        return _on_gpu(spec, pointer, capsule, writable, None)
    memory = Operand(spec, pointer, capsule, host.NUMPY)
    return host.NUMPY.describe(host.view_of(spec, memory, writable=writable), argument)


def _refused(array: Any, argument: str, error: Exception) -> ArgumentError:
    return ArgumentError(
        f"argument '{argument}' is of type {type(array).__name__}, which refused to share its "
        f"memory ({error}); expected an array that DLPack can export"
    )


def _from_interface(array: Any, interface: Any, argument: str) -> Operand:
    try:
        shape, typestr = tuple(map(int, interface["shape"])), interface["typestr"]
        address, read_only = interface["data"]
        strides = interface.get("strides")
        if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
            raise ValueError(f"shape {shape} with strides {strides}")
    except (KeyError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"argument '{argument}' has a malformed __cuda_array_interface__ ({error!r}), "
            "expected a dict with 'shape', 'typestr' and 'data'"
        ) from None
    if interface.get("mask") is not None:
        raise ArgumentError(
            f"argument '{argument}' has a mask, which would be ignored; expected a plain array"
        )
    dtype, pointer = as_dtype(typestr, argument), int(address or 0)
    if not np.dtype(typestr).isnative:
        dtype = dtype.newbyteorder()
    strides = dense_strides(shape, dtype.itemsize) if strides is None else tuple(map(int, strides))
    if not pointer and 0 not in shape:
        raise ArgumentError(f"argument '{argument}' has no memory, expected an array with data")
    try:
        device = Device("cuda", driver.device_of(pointer))
    except DeviceError as error:
        raise DeviceError(
            f"argument '{argument}' is at {pointer:#x}, expected an address on a GPU: {error}"
        ) from error
    stream = interface.get("stream")
    stream = None if stream is None else stream_named(stream)
    return _on_gpu(Spec(shape, strides, dtype, device), pointer, array, not read_only, stream)
