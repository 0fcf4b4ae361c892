"""phikit's own GPU array, for those who have neither CuPy nor PyTorch."""

from collections.abc import Callable
from typing import Any, NoReturn

from phikit.arrays import views
from phikit.arrays.driver import DEFAULT_STREAM, Driver, driver_for
from phikit.arrays.operand import VECTOR_BYTES, Device, Library, Operand, Spec
from phikit.dtypes import DType, name_of
from phikit.errors import DeviceError


class Allocation:
    """Pooled memory that goes back when the last view of it is dropped."""

    __slots__ = ("_driver", "pointer")

    def __init__(self, driver: Driver, nbytes: int) -> None:
        self._driver, self.pointer = driver, 0
        if nbytes:
            self.pointer = driver.allocate(nbytes, DEFAULT_STREAM)

    def __del__(self) -> None:
        if self.pointer:
            self._driver.free(self.pointer, DEFAULT_STREAM)


class DeviceArray:
    """An array in GPU memory, from `pk.to_device` or from an op. `pk.to_host` gives its values.

    Slicing and transposing make views. All work on it is ordered on CUDA's default stream, which,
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

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    def transpose(self, *axes: Any) -> "DeviceArray":
        """A view with its dims in the order of `axes`, or reversed."""
        return self._view(views.transposed(self._spec, axes), 0)

    def __getitem__(self, key: Any) -> "DeviceArray":
        """A view, by integers, slices, `...` and None."""
        return self._view(*views.indexed(self._spec, key))

    def _view(self, spec: Spec, offset: int) -> "DeviceArray":
        return DeviceArray(spec, self._pointer + offset, self._owner, writable=self._writable)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"len: {self} is 0-d, expected at least one dim")
        return self.shape[0]

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.shape))
        return f"DeviceArray({name_of(self.dtype)}[{sizes}] on {self.device})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise DeviceError(f"{self} is not in host memory; copy it there with pk.to_host")


class DeviceArrays(Library):
    def describe(self, array: Any, argument: str) -> Operand:
        return Operand(array._spec, array._pointer, array, self, array._writable, DEFAULT_STREAM)

    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        nbytes = spec.size * spec.dtype.itemsize

        def allocate(stream: int) -> Operand:
            memory = Allocation(driver_for(spec.device.ordinal), nbytes)
            array = DeviceArray(spec, memory.pointer, memory)
            return Operand(spec, memory.pointer, array, DEVICE_ARRAYS, stream=DEFAULT_STREAM)

        return allocate


DEVICE_ARRAYS = DeviceArrays()
