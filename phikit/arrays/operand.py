"""How phikit sees any library's array: a pointer, and a description of what lies behind it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from phikit.dtypes import DType

VECTOR_BYTES = 16
"""The widest access that a GPU thread makes, and so the alignment that matters there."""


class Device(NamedTuple):
    backend: str
    ordinal: int = 0

    def __str__(self) -> str:
        return "cpu" if self.backend == "cpu" else f"{self.backend}:{self.ordinal}"


CPU = Device("cpu")


class Spec(NamedTuple):
    """Everything about an array that a plan may depend on."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    dtype: DType
    """In the byte order of the memory."""
    device: Device = CPU
    misalignment: int = 0
    """The pointer modulo `VECTOR_BYTES`. Always 0 on the CPU, whose kernels take any address."""
    conjugate: bool = False
    negative: bool = False
    """PyTorch's lazy views: memory holds the conjugate, or the negative, of the values."""

    @classmethod
    def dense(
        cls, shape: Any, dtype: DType, device: Device = CPU, order: Iterable[int] | None = None
    ) -> "Spec":
        """That of new memory. `order` is as for `dense_strides`."""
        return cls(shape, dense_strides(shape, dtype.itemsize, order), dtype, device)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_row_major(self) -> bool:
        expected = self.dtype.itemsize
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    @property
    def is_plain(self) -> bool:
        """Whether memory holds the values themselves, in native byte order."""
        return self.dtype.isnative and not self.conjugate and not self.negative

    def byte_range(self) -> tuple[int, int]:
        """Offsets from the pointer of the first byte and of the one past the last."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        below = sum(reach for reach in reaches if reach < 0)
        return below, sum(reaches) - below + self.dtype.itemsize


def dense_strides(
    shape: tuple[int, ...], itemsize: int, order: Iterable[int] | None = None
) -> tuple[int, ...]:
    """Gapless strides with the dims in `order`, innermost first. Row-major by default."""
    strides = [0] * len(shape)
    for dim in reversed(range(len(shape))) if order is None else order:
        strides[dim] = itemsize
        itemsize *= shape[dim] or 1
    return tuple(strides)


class Operand(NamedTuple):
    spec: Spec
    pointer: int
    array: Any
    """The library's own object, which keeps the memory alive."""
    library: "Library"
    writable: bool = True
    stream: int = 0
    """On a GPU, the stream on which the library orders its work on this array."""


class Library(ABC):
    """One kind of array: how to look inside it, and how to make a new one."""

    @abstractmethod
    def describe(self, array: Any, argument: str) -> Operand:
        """View `array` without copying, or raise an error that names `argument`."""

    @abstractmethod
    def allocator(self, spec: Spec) -> Callable[[int], Operand]:
        """A function that makes an uninitialised, aligned array like `spec`, for use on a stream.

        The strides are those of `dense_strides`, in any order. Plans keep the function, so
        whatever does not change from call to call is worked out here.
        """

    def present(self, result: Any) -> Any:
        """What the user gets for an array from `allocator`, once it is filled."""
        return result

    def take_over(self, array: Any) -> Any:
        """What the user gets for a new NumPy array. It is not copied."""
        return array

    def laid_over(self, block: Operand, spec: Spec) -> Any:
        """An array like `spec` that starts where these bytes from `allocator` do, on a GPU."""
        raise NotImplementedError

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that a kernel wrote into the user's array."""


class TensorLayout(NamedTuple):
    """Where a tensor keeps the one word that says whether it is conjugated, sparse and so on."""

    types: tuple[Any, ...]
    implementation: int
    """The word of the Python object that points to the C++ one."""
    keys: int
    """The word of that which holds its dispatch keys."""
    offset: int
    storage: int
    """And those that hold its storage offset, and point to its storage."""
    capacity: int
    """The word of the storage that holds its bytes."""


class Describer(NamedTuple):
    """For arrays of exactly this type, whose memory layout compiled code does not know."""

    type: type
    describe: Callable[[Any], tuple[Any, ...]]
    """Gives the pointer, the shape, the strides, and up to six more things that a plan rests on."""


class DirectLibrary(Library):
    """One whose arrays a repeated call can take and make without running phikit's Python."""

    describer: Describer | None = None

    @property
    def tensor_layout(self) -> TensorLayout | None:
        return None

    @abstractmethod
    def factory(self, spec: Spec) -> Callable[[], Any]:
        """The quickest way to what `allocator` makes."""

    def current_stream(self, ordinal: int) -> Callable[[], int]:
        """The quickest way to the stream that `describe` gives for any array on this GPU."""
        return lambda: 0

    def viewer(self, spec: Spec) -> Callable[[Any], Any] | None:
        """A quick way to a NumPy view of such an array, valid while the caller holds that."""
        return None

    def guard(self, array: Any, *, is_output: bool) -> Callable[[Any], bool] | None:
        """What is left to check, and to do, for each array of the same kind and layout."""
        return None
