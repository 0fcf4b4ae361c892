"""Stands in for a number that was passed to a traced function, so that any value will do."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from phikit.dtypes import NUMBERS
from phikit.meta import Number

if TYPE_CHECKING:
    from phikit.trace.recorder import Recorder


def _arithmetic(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: "TracedNumber", *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if not all(type(each) in (*NUMBERS, bool, TracedNumber) for each in others):
            return NotImplemented
        value = function(*(x.value if type(x) is TracedNumber else x for x in operands))
        traced = [x for x in operands if type(x) is TracedNumber]
        if function is operator.pow and type(value) is not float:
            # Whether this power is an int, a float or complex depends on the values.
            return function(*map(pinned, operands))
        positions = frozenset().union(*(x.positions for x in traced))
        parts = [x.compute if type(x) is TracedNumber else _always(x) for x in operands]
        return TracedNumber(self.recorder, value, positions, _applying(function, *parts))

    return method


def _always(value: Any) -> Callable[..., Any]:
    return lambda *arguments: value


def _applying(function: Any, x: Callable[..., Any], y: Any = None) -> Callable[..., Any]:
    if y is None:
        return lambda *arguments: function(x(*arguments))
    return lambda *arguments: function(x(*arguments), y(*arguments))


def _by_value(function: Callable[..., Any]) -> Any:
    def method(self: "TracedNumber", *others: Any) -> Any:
        if not all(type(each) in (*NUMBERS, bool, str, TracedNumber) for each in others):
            return NotImplemented
        return function(pinned(self), *map(pinned, others))

    return method


class TracedNumber(Number):
    """Arithmetic with other numbers is done by Python, on every call.

    Any use that needs the value (an axis, an `if`) pins the arguments behind it: from then on,
    each of their values selects a trace of its own.
    """

    __slots__ = ("compute", "positions", "recorder", "value")
    __array_ufunc__ = None

    def __init__(
        self,
        recorder: "Recorder",
        value: Any,
        positions: frozenset[int],
        compute: Callable[..., Any],
    ) -> None:
        super().__init__(type(value))
        self.recorder, self.value, self.positions = recorder, value, positions
        self.compute = compute
        """Gives the value from all the arguments of a call."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. A real subclass of float would let C read the value unnoticed."""
        return self.python_type

    def __repr__(self) -> str:
        return repr(pinned(self))

    __str__ = __repr__


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _function = getattr(operator, _name)
    setattr(TracedNumber, f"__{_name}__", _arithmetic(_function))
    setattr(TracedNumber, f"__r{_name}__", _arithmetic(_function, reflected=True))
for _name in ("neg", "pos", "abs"):
    setattr(TracedNumber, f"__{_name}__", _arithmetic(getattr(operator, _name)))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "index", "lshift", "rshift"):
    setattr(TracedNumber, f"__{_name}__", _by_value(getattr(operator, _name)))
for _function in (bool, int, float, complex, hash, round, format, divmod):
    setattr(TracedNumber, f"__{_function.__name__}__", _by_value(_function))


def pinned(value: Any) -> Any:
    """`value`, with plain numbers for any traced ones in it."""
    if type(value) in (tuple, list):
        return type(value)(map(pinned, value))
    if type(value) is slice:
        return slice(*pinned([value.start, value.stop, value.step]))
    if type(value) is not TracedNumber:
        return value
    value.recorder.pinned |= value.positions
    return value.value
