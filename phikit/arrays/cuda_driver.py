"""A real GPU, through CUDA's driver API. No call here is newer than CUDA 11.3."""

import collections
import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from phikit.arrays.driver import LEGACY_STREAM, Addresses, Binary, Dim3
from phikit.errors import DeviceError, MissingExtraError

try:
    from cuda.bindings import driver as cu

    metadata.distribution("numba-cuda")  # PyTorch brings the bindings, but no compiler.
except ImportError as error:
    raise MissingExtraError(
        "GPU arrays need the 'cuda' extra, which is not installed; run "
        "pip install 'phikit[cuda]', or 'phikit[cuda12]' if the NVIDIA driver is older than 580"
    ) from error

_SUCCESS = cu.CUresult.CUDA_SUCCESS
_ABI = 11030
"""The version of CUDA whose signatures compiled code assumes."""


def _check(function: Callable[..., Any], *arguments: Any) -> Any:
    """What a call returns after its status, or None if that is all."""
    status, *results = function(*arguments)
    if status == _SUCCESS:
        return results[0] if results else None
    kind = MemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
    raise kind(f"{function.__name__} failed with {status.name}")


@functools.cache
def _count_devices() -> int:
    try:
        _check(cu.cuInit, 0)
    except RuntimeError as error:  # Also what the bindings raise if they find no driver.
        raise DeviceError(f"found no usable NVIDIA GPU and driver: {error}") from error
    return _check(cu.cuDeviceGetCount)


def device_of(pointer: int) -> int:
    _count_devices()
    if pointer:
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return _check(cu.cuPointerGetAttribute, ordinal, pointer)
    status, device = cu.cuCtxGetDevice()
    return int(device) if status == _SUCCESS else 0


class CudaDriver:
    """A `Driver` in the device's primary context, which PyTorch, CuPy and Numba also use.

    The handle 0 means the per-thread stream if the bindings are so configured, so the default
    stream is always passed as `LEGACY_STREAM`.
    """

    def __init__(self, ordinal: int) -> None:
        if not 0 <= ordinal < (count := _count_devices()):
            raise DeviceError(f"there is no cuda:{ordinal}, expected cuda:0 to cuda:{count - 1}")
        device, names = _check(cu.cuDeviceGet, ordinal), cu.CUdevice_attribute
        major, minor = (
            _check(cu.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.compute_capability = major, minor
        self.name = _check(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self._ordinal = ordinal
        self._context = _check(cu.cuDevicePrimaryCtxRetain, device)
        legacy = int(cu.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        push, pop, launch = (
            int(_check(cu.cuGetProcAddress, name, _ABI, legacy))
            for name in (b"cuCtxPushCurrent", b"cuCtxPopCurrent", b"cuLaunchKernel")
        )
        self.addresses: Addresses | None = Addresses(int(self._context), push, pop, launch)
        self._pool = self._create_pool()
        self._held: collections.deque[tuple[Any, object]] = collections.deque()
        self._releasing = threading.Lock()

    def load(self, binary: Binary) -> Any:
        module = self._call(cu.cuModuleLoadData, binary.cubin)
        return self._call(cu.cuModuleGetFunction, module, binary.name.encode())

    def launch(
        self, kernel: Any, grid: Dim3, block: Dim3, arguments: Sequence[bytes], stream: int
    ) -> None:
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        shared_bytes, table = 0, ctypes.addressof(pointers)
        stream = stream or LEGACY_STREAM
        self._call(cu.cuLaunchKernel, kernel, *grid, *block, shared_bytes, stream, table, 0)

    def allocate(self, nbytes: int, stream: int) -> int:
        if self._held:
            self._release_finished()
        try:
            pointer = self._call(
                cu.cuMemAllocFromPoolAsync, nbytes, self._pool, stream or LEGACY_STREAM
            )
        except MemoryError:
            raise MemoryError(f"cuda:{self._ordinal} has no room for {nbytes} bytes") from None
        return int(pointer)

    def free(self, pointer: int, stream: int) -> None:
        # Finalizers call this, also in a forked child or after a fault has ended the context.
        # The memory is gone then, and the next call that matters reports why.
        with contextlib.suppress(DeviceError):
            self._call(cu.cuMemFreeAsync, pointer, stream or LEGACY_STREAM)

    def copy_to_device(self, pointer: int, source: np.ndarray, stream: int) -> None:
        self._copy(cu.cuMemcpyHtoDAsync, pointer, source.ctypes.data, source.nbytes, stream)

    def copy_to_host(self, destination: np.ndarray, pointer: int, stream: int) -> None:
        address, nbytes = destination.ctypes.data, destination.nbytes
        self._copy(cu.cuMemcpyDtoHAsync, address, pointer, nbytes, stream)

    def wait(self, stream: int, other: int) -> None:
        event = self._record(other)
        try:
            self._call(cu.cuStreamWaitEvent, stream or LEGACY_STREAM, event, 0)
        finally:
            self._call(cu.cuEventDestroy, event)  # CUDA keeps it until it has happened.

    def keep_alive(self, owner: object, stream: int) -> None:
        with contextlib.suppress(DeviceError):  # As in `free`.
            self._held.append((self._record(stream), owner))
            self._release_finished()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call in this device's context, and leave the thread's own as it was."""
        _check(cu.cuCtxPushCurrent, self._context)
        try:
            return _check(function, *arguments)
        finally:
            cu.cuCtxPopCurrent()

    def _create_pool(self) -> Any:
        """A pool of our own, as the settings of the device's default one are shared."""
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self._ordinal
        pool = self._call(cu.cuMemPoolCreate, properties)
        # By default a pool gives its free memory back at every synchronisation.
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(2**64 - 1))
        return pool

    def _copy(self, copy: Any, destination: int, source: int, nbytes: int, stream: int) -> None:
        # Uploads wait too: pinned memory is read late, when its owner may have changed it.
        self._call(copy, destination, source, nbytes, stream or LEGACY_STREAM)
        self._call(cu.cuStreamSynchronize, stream or LEGACY_STREAM)
        self._release_finished()

    def _record(self, stream: int) -> Any:
        event = self._call(cu.cuEventCreate, int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self._call(cu.cuEventRecord, event, stream or LEGACY_STREAM)
        return event

    def _release_finished(self) -> None:
        # Never blocks, since dropping an owner can run a finalizer that comes back here.
        if self._releasing.acquire(blocking=False):
            try:
                while self._held and self._has_happened(self._held[0][0]):
                    self._call(cu.cuEventDestroy, self._held.popleft()[0])
            finally:
                self._releasing.release()

    def _has_happened(self, event: Any) -> bool:
        return cu.cuEventQuery(event)[0] != cu.CUresult.CUDA_ERROR_NOT_READY
