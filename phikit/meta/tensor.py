"""An array without its data, and what shape inference says about a call."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.dtypes import BOOL, DType, as_dtype, name_of
from phikit.errors import ArgumentError, ShapeError, TooLargeError, raised_by
from phikit.meta.manners import Manners

Shape = tuple[int | None, ...]
MAX_RANK = 64
MAX_SIZE = 2**63 - 1


class MetaTensor(Manners):
    """A shape and a dtype. Every op takes these and computes nothing. None is an unknown size.

    >>> import phikit as pk
    >>> pk.sum(pk.MetaTensor((None, 128), "bfloat16"), axis=1)
    MetaTensor((None,), 'bfloat16')
    """

    __slots__ = ("__weakref__", "_dtype", "_shape", "_truth")

    _truth: bool

    @raised_by("MetaTensor")
    def __init__(self, shape: Iterable[int | None], dtype: Any) -> None:
        try:
            sizes = tuple(None if size is None else operator.index(size) for size in shape)
        except TypeError:
            raise ArgumentError(
                f"argument 'shape' is {shape!r}, expected a sequence of integers or None"
            ) from None
        if len(sizes) > MAX_RANK:
            raise ShapeError(f"argument 'shape' has {len(sizes)} dims, expected at most {MAX_RANK}")
        if any(size is not None and size < 0 for size in sizes):
            raise ShapeError(
                f"argument 'shape' is {sizes}, expected sizes of at least 0, or None if unknown"
            )
        self._shape = sizes
        self._dtype = as_dtype(dtype)

    @classmethod
    def trusted(cls, shape: Shape, dtype: DType) -> "MetaTensor":
        """Skip the checks, for a shape and dtype that have been through them."""
        tensor = object.__new__(cls)
        tensor._shape, tensor._dtype = shape, dtype
        return tensor

    @staticmethod
    @raised_by("MetaTensor.like")
    def like(array: Any) -> "MetaTensor":
        """The shape and dtype of any library's array, or of a list or number."""
        is_described = hasattr(array, "shape") and (
            isinstance(dtype := getattr(array, "dtype", None), np.dtype)
            or type(dtype).__module__ == "torch"
        )
        if not is_described:  # Only its protocols can tell, and they belong to a later layer.
            array = by_name.meta_of(array, "array")
        return MetaTensor(array.shape, as_dtype(array.dtype, "array"))

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int | None:
        known = [size for size in self._shape if size is not None]
        return math.prod(known) if len(known) == self.ndim or 0 in known else None

    def __eq__(self, other: object) -> Any:
        """The op `equal`. Of two MetaTensors, its truth value says if they describe the same."""
        if type(self) in _DESCRIPTIONS and type(other) in _DESCRIPTIONS:
            return self._compared(other, when_alike=True)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        if type(self) in _DESCRIPTIONS and type(other) in _DESCRIPTIONS:
            return self._compared(other, when_alike=False)
        return super().__ne__(other)

    def _compared(self, other: Any, *, when_alike: bool) -> Any:
        """A model's `labels == guesses` wants a shape. A dict wants a truth value, and no error."""
        shape = self._shape
        truth = when_alike == (shape == other._shape and self._dtype == other._dtype)
        if shape != other._shape:
            try:
                shape = super().__eq__(other).shape
            except ShapeError:
                return truth
        result = MetaTensor.trusted(shape, BOOL)
        result._truth = truth
        return result

    def __hash__(self) -> int:
        return hash((self._shape, self._dtype)) if type(self) in _DESCRIPTIONS else id(self)

    def __bool__(self) -> bool:
        truth = getattr(self, "_truth", None)
        return self.item() if truth is None else truth

    def item(self) -> Any:
        raise ArgumentError(f"the value of {self!r} was asked for, expected an array with data")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(MetaTensor.item(self))

    def _update(self, op: Callable[..., Any], other: Any) -> Any:
        result = op(self, other)
        return op(self, other, out=self) if type(self) is type(result) is MetaTensor else result

    def __repr__(self) -> str:
        return f"MetaTensor({self._shape}, {name_of(self._dtype)!r})"

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self._shape)
        return f"{name_of(self._dtype)}[{sizes}]"


class Number(MetaTensor):
    """A Python int, float or complex. It takes the dtype of the array beside it (NEP 50)."""

    __slots__ = ("python_type",)

    def __init__(self, python_type: type) -> None:
        self._shape, self._dtype = (), as_dtype(python_type)
        self.python_type = python_type


_DESCRIPTIONS = (MetaTensor, Number)
"""These are values. A subclass stands for one particular array, and is hashed as itself."""


def shown(number: Any) -> str:
    """Python refuses to print the longest integers."""
    is_long = isinstance(number, int) and number.bit_length() > 128
    return f"an integer of {number.bit_length()} bits" if is_long else repr(number)


def checked_result(shape: Shape, dtype: DType) -> MetaTensor:
    """A result whose shape may be one that no array can have."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"the result would have {len(shape)} dims, expected at most {MAX_RANK}")
    if math.prod(filter(None, shape)) * dtype.itemsize > MAX_SIZE:
        raise TooLargeError(
            f"the result would be {name_of(dtype)}[{', '.join(map(shown, shape))}], "
            "which no memory can hold; expected under 2**63 bytes"
        )
    return MetaTensor.trusted(shape, dtype)


def as_axis(axis: Any) -> int:
    """Any kind of integer as an int, or else a TypeError."""
    if isinstance(axis, bool):  # Most likely a `keepdims` passed by position.
        raise TypeError
    return operator.index(axis)


def as_flag(value: Any, argument: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_):
        raise ArgumentError(f"argument '{argument}' is {value!r}, expected True or False")
    return bool(value)


class Inference(NamedTuple):
    """A checked call, seen as a loop over `space` in which the dims in `reduced` are summed up."""

    result: MetaTensor
    dtype: DType
    """That of the op's own result, whatever `out` may have."""
    casts: tuple[DType, ...]
    """What each operand of an elementwise op is cast to. For a reduction, its operand's dtype."""
    space: Shape
    first_dims: tuple[int, ...]
    """For each operand, the dim of `space` that its dim 0 lines up with."""
    reduced: tuple[int, ...] | None = None
    """None for an elementwise op."""
    widens: bool = False
    """Whether `dtype` gives way to the dtype of a more precise `out`."""
    functions: tuple[Any, ...] = ()
    """What a user's op does, in turn. phikit's own are known by name."""


class Checked(NamedTuple):
    """A checked call of a library op: one whose kernel is no loop of phikit's own."""

    results: Any
    """A MetaTensor, or a tuple or list of them."""
    attributes: Mapping[str, Any] = MappingProxyType({})
    """All of the meta function's own, in order, hashable and spelled one way only.

    The kernel and the sharding rule get them by name, and the meta function takes them back.
    """
    casts: Mapping[str, DType] = MappingProxyType({})
    """What operands are converted to for the kernel, by name. Its results are converted back."""

    @property
    def listed(self) -> Sequence[MetaTensor]:
        return [self.results] if isinstance(self.results, MetaTensor) else self.results

    def packed(self, results: Iterable[Any]) -> Any:
        """Other results in the place of these."""
        is_single = isinstance(self.results, MetaTensor)
        return next(iter(results)) if is_single else type(self.results)(results)
