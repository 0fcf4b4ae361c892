"""The seam between phikit and a GPU. Everything above it runs without one."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from phikit import loading
from phikit.errors import DeviceError, MissingExtraError

Dim3 = tuple[int, int, int]

DEFAULT_STREAM = 0
"""CUDA's legacy default stream, by the handle that PyTorch and CuPy give it."""
LEGACY_STREAM = 1
"""The same stream, as DLPack, the array interface and the driver API name it."""


def stream_named(handle: int) -> int:
    """One handle for each stream, so that no stream is made to wait for itself."""
    return DEFAULT_STREAM if handle == LEGACY_STREAM else int(handle)


class Binary(NamedTuple):
    """A compiled kernel. A GPU loads the cubin; the PTX is what it was assembled from."""

    name: str
    ptx: str
    cubin: bytes


class Addresses(NamedTuple):
    """What compiled code needs to launch a kernel: the context, and three of CUDA's functions."""

    context: int
    push_context: int
    pop_context: int
    launch_kernel: int


class Driver(Protocol):
    """One GPU. Streams are raw handles. Only the two copies wait for the device."""

    name: str
    compute_capability: tuple[int, int]
    addresses: Addresses | None

    def load(self, binary: Binary) -> Any: ...

    def launch(
        self, kernel: Any, grid: Dim3, block: Dim3, arguments: Sequence[bytes], stream: int
    ) -> None:
        """Queue a kernel from `load`, given the bytes of each of its parameters."""

    def allocate(self, nbytes: int, stream: int) -> int:
        """256-byte aligned memory from a pool, usable in the order of `stream`."""

    def free(self, pointer: int, stream: int) -> None:
        """Give memory back to the pool once the work queued on `stream` is done."""

    def copy_to_device(self, pointer: int, source: np.ndarray, stream: int) -> None: ...

    def copy_to_host(self, destination: np.ndarray, pointer: int, stream: int) -> None: ...

    def wait(self, stream: int, other: int) -> None:
        """Make later work on `stream` wait for the work queued on `other` so far."""

    def keep_alive(self, owner: object, stream: int) -> None:
        """Hold a reference to `owner` at least until the work queued on `stream` is done."""


def _open_cuda_driver(ordinal: int) -> Driver:
    return loading.load("phikit.arrays.cuda_driver:CudaDriver")(ordinal)


def device_of(pointer: int) -> int:
    """The GPU that holds an address, or the current one for the null pointer of an empty array."""
    return loading.load("phikit.arrays.cuda_driver:device_of")(pointer)


open_driver: Callable[[int], Driver] = _open_cuda_driver
drivers: dict[int, Driver] = {}


def driver_for(ordinal: int) -> Driver:
    if ordinal not in drivers:
        drivers.setdefault(ordinal, open_driver(ordinal))
    return drivers[ordinal]


def has_gpu() -> bool:
    """Whether an NVIDIA GPU can be used. If not, `to_device` raises an error that says why."""
    try:
        driver_for(0)
    except (DeviceError, MissingExtraError):
        return False
    return True


def nvidia_driver_present() -> bool:
    """Whether NVIDIA's driver library is installed. Needs no extra, and starts no GPU."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
