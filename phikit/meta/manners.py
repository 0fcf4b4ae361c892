"""The operators and methods that all of phikit's own kinds of array have."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from phikit.dispatch import functions
from phikit.errors import ArgumentError, PhikitError

_NUMPY_NAMES = {
    "power": "pow",
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_not",
    "rint": "round",
    "less": "less_than",
    "greater": "greater_than",
}

_Binary = Callable[[Any, Any], Any]


def _unary(op: str) -> Callable[[Any], Any]:
    return lambda x: functions[op](x)


def _binary(op: str) -> _Binary:
    return lambda x, y: functions[op](x, y)


def _arithmetic(op: str) -> tuple[_Binary, _Binary, _Binary]:
    """An operator as in `self + y`, `x + self` and `self += y`."""
    return _binary(op), lambda y, x: functions[op](x, y), lambda x, y: x._update(functions[op], y)


def _is_comparable(thing: Any) -> bool:
    """As with any Python object, `x == None` is simply False."""
    return isinstance(thing, int | float | complex | list) or hasattr(thing, "shape")


class Convertible:
    """For a kind of array that has data: one of a single element converts to a Python number."""

    __slots__ = ()

    item: Callable[[], Any]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())


class Manners:
    """Makes a class with a `shape` behave as an array. Each op is also a method: `x.sum(0)`.

    All of it calls the public function of that name, which knows what to do with the class.
    """

    __slots__ = ()

    _refusal: ClassVar[type[PhikitError]] = ArgumentError
    _refused_verb: ClassVar[str] = "called"

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __matmul__, __rmatmul__ = _arithmetic("matmul")[:2]
    __lt__, __le__ = _binary("less_than"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater_than"), _binary("greater_equal")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("bitwise_not")
    __getitem__ = _binary("getitem")

    def __eq__(self, other: object) -> Any:
        return functions["equal"](self, other) if _is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return functions["not_equal"](self, other) if _is_comparable(other) else NotImplemented

    __hash__ = object.__hash__

    def _update(self, op: Callable[..., Any], other: Any) -> Any:
        """What `self += other` binds. A kind of array that can be written updates itself."""
        return op(self, other)

    def __getattr__(self, name: str) -> Any:
        if name not in functions:
            raise AttributeError(
                f"a {type(self).__name__} has no '{name}', and phikit has no such op"
            )
        return functools.partial(functions[name], self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """This is also how `ndarray + self` gets here."""
        name = _NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
        if name not in functions or method != "__call__" or options:
            raise self._refusal(
                f"numpy.{ufunc.__name__} cannot be {self._refused_verb} so on {self!r}; "
                "expected phikit's ops"
            )
        return functions[name](*inputs)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"len: {self} has no length, expected at least one dim of known size")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __pos__(self) -> Any:
        return self.copy()

    def copy(self) -> Any:
        return functions["assign"](self)

    def astype(self, dtype: Any) -> Any:
        return functions["cast"](self, dtype)

    def reshape(self, *shape: Any, copy_zero: bool = False) -> Any:
        """`pk.reshape`, of a sequence of sizes or of the sizes themselves."""
        is_sequence = len(shape) == 1 and shape[0] is not None
        return functions["reshape"](self, shape[0] if is_sequence else shape, copy_zero=copy_zero)

    def transpose(self, *axes: Any) -> Any:
        """`pk.transpose`, of a sequence of dims or of the dims themselves."""
        return functions["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Any:
        """The dims in reverse."""
        return functions["transpose"](self)

    @property
    def mT(self) -> Any:
        """Each matrix in the last two dims transposed."""
        return functions["transpose"](self, (*range(len(self.shape) - 2), -1, -2))
