"""phikit's own GPU array, for those who have neither CuPy nor PyTorch."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from phikit.arrays import dlpack, views
from phikit.arrays.driver import DEFAULT_STREAM, LEGACY_STREAM, Driver, driver_for
from phikit.arrays.operand import VECTOR_BYTES, Describer, Device, DirectLibrary, Operand, Spec
from phikit.dispatch import by_name
from phikit.dtypes import DType, name_of
from phikit.errors import DeviceError, ShapeError
from phikit.meta.manners import Convertible, Manners
from phikit.meta.views import View

_NO_STREAM = -1
"""How a DLPack consumer says that it will do the ordering itself."""


class Allocation:
    """Pooled memory that goes back when the last view of it is dropped."""

    __slots__ = ("__weakref__", "_driver", "pointer")

    def __init__(self, driver: Driver, nbytes: int) -> None:
        self._driver, self.pointer = driver, 0
        if nbytes:
            self.pointer = driver.allocate(nbytes, DEFAULT_STREAM)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.pointer and not is_finalizing():
            self._driver.free(self.pointer, DEFAULT_STREAM)


class DeviceArray(Convertible, Manners):
    """An array in GPU memory, from `pk.to_device` or from an op. `pk.to_host` gives its values.

    It has an array's operators and views. Work on it is ordered on CUDA's default stream, which,
    unlike another library's stream, is sure to outlive it.
    """

    __slots__ = ("__weakref__", "_owner", "_pointer", "_spec", "_writable")

    def __init__(self, spec: Spec, pointer: int, owner: object, *, writable: bool = True) -> None:
        """View the memory at `pointer`, which `owner` keeps alive."""
        if spec.misalignment != pointer % VECTOR_BYTES:
            spec = spec._replace(misalignment=pointer % VECTOR_BYTES)
        self._spec, self._pointer, self._owner, self._writable = spec, pointer, owner, writable

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._spec.strides

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def device(self) -> Device:
        return self._spec.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def viewed(self, view: View) -> "DeviceArray | None":
        """One result of a view op, unless that takes a copy."""
        spec, offset = views.viewed(self._spec, view)
        if spec is None:
            return None
        writable = self._writable and not view.repeats
        return DeviceArray(spec, self._pointer + offset, self._owner, writable=writable)

    def __setitem__(self, key: Any, value: Any) -> None:
        by_name.assign(value, out=self[key])

    def _update(self, op: Callable[..., Any], other: Any) -> "DeviceArray":
        return op(self, other, out=self)

    def item(self) -> Any:
        """The only element, as a Python number. Waits for the GPU."""
        if self.size != 1:
            raise ShapeError(f"item: {self} has {self.size} elements, expected 1")
        value = np.empty((), self.dtype)
        driver_for(self.device.ordinal).copy_to_host(value, self._pointer, DEFAULT_STREAM)
        return value.item()

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.shape))
        return f"DeviceArray({name_of(self.dtype)}[{sizes}] on {self.device})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise DeviceError(f"{self} is not in host memory; copy it there with pk.to_host")

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self} cannot be pickled or copied so; use pk.to_host or pk.to_device")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype.type.__module__ != "numpy":
            # So that `hasattr` says no, and consumers turn to DLPack.
            raise AttributeError(f"__cuda_array_interface__ has no name for {name_of(self.dtype)}")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self._spec.is_row_major else self.strides,
            "typestr": self.dtype.str,
            "data": (self._pointer if self.size else 0, not self._writable),
            "stream": LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Share the memory, and make the consumer's `stream` wait for the work queued on it."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self} is only shared in place; copy with pk.to_host or to_device")
        if stream is not None and (not isinstance(stream, int) or stream < _NO_STREAM):
            raise ValueError(f"argument 'stream' is {stream!r}, expected a handle, -1 or None")
        versioned = max_version is not None and max_version[0] >= 1
        capsule = dlpack.pack(
            self._spec, self._pointer, self._owner, writable=self._writable, versioned=versioned
        )
        if stream is not None and stream not in (_NO_STREAM, DEFAULT_STREAM, LEGACY_STREAM):
            driver_for(self.device.ordinal).wait(stream, DEFAULT_STREAM)
        return capsule


class DeviceArrays(DirectLibrary):
    describer = Describer(
        DeviceArray,
        operator.attrgetter(
            *("_pointer", "_spec.shape", "_spec.strides", "_spec.dtype", "_spec.device.ordinal"),
            *("_spec.conjugate", "_spec.negative", "_writable"),
        ),
    )

    def describe(self, array: Any, argument: str) -> Operand:
        return Operand(array._spec, array._pointer, array, self, array._writable, DEFAULT_STREAM)

    def factory(self, spec: Spec) -> Callable[[], Any]:
        nbytes, ordinal = spec.size * spec.dtype.itemsize, spec.device.ordinal

        def new_array() -> DeviceArray:
            memory = Allocation(driver_for(ordinal), nbytes)
            return DeviceArray(spec, memory.pointer, memory)

        return new_array

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        new_array = self.factory(spec)

        def allocate(stream: int) -> Operand:
            array = new_array()
            return Operand(spec, array._pointer, array, DEVICE_ARRAYS, stream=DEFAULT_STREAM)

        return allocate

    def laid_over(self, block: Operand, spec: Spec) -> Any:
        return DeviceArray(spec, block.pointer, block.array)


DEVICE_ARRAYS = DeviceArrays()
