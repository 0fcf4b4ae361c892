"""Stands in for a number that was passed to a traced function, so that any value will do."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from phikit.dtypes import NUMBERS
from phikit.meta import MetaTensor, Number

if TYPE_CHECKING:
    from phikit.trace.recorder import Recorder

MAX_STEPS = 64
"""Of the arithmetic that is redone on every call. Shared terms count each time, so it can swell."""


def _by_value(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: "TracedNumber", *others: Any) -> Any:
        if any(map(_is_traced_array, others)):
            return NotImplemented
        return function(*pinned((*others, self) if reflected else (self, *others)))

    return method


def _arithmetic(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    by_value = _by_value(function, reflected=reflected)

    def method(self: "TracedNumber", *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        traced = [x for x in operands if type(x) is TracedNumber]
        steps = 1 + sum(x.steps for x in traced)
        if steps > MAX_STEPS or any(type(x) not in (*NUMBERS, bool, TracedNumber) for x in others):
            return by_value(self, *others)
        values = [x.value if type(x) is TracedNumber else x for x in operands]
        value = function(*values)
        if function is operator.pow and not _is_always_a_float(operands, values):
            return by_value(self, *others)
        positions = frozenset().union(*(x.positions for x in traced))
        parts = [x.compute if type(x) is TracedNumber else _always(x) for x in operands]
        return TracedNumber(self.recorder, value, positions, _applying(function, *parts), steps)

    return method


def _is_always_a_float(operands: tuple[Any, ...], values: list[Any]) -> bool:
    """Whether a power is an int, a float or complex can depend on the signs of its operands."""
    base, exponent = map(type, values)
    has_fixed_positive_base = base in (int, float) and type(operands[0]) is base and values[0] > 0
    return (base, exponent) == (float, int) or (exponent is float and has_fixed_positive_base)


def _is_traced_array(thing: Any) -> bool:
    return type(thing) is not TracedNumber and isinstance(thing, MetaTensor)


def _always(value: Any) -> Callable[..., Any]:
    return lambda *arguments: value


def _applying(function: Any, x: Callable[..., Any], y: Any = None) -> Callable[..., Any]:
    if y is None:
        return lambda *arguments: function(x(*arguments))
    return lambda *arguments: function(x(*arguments), y(*arguments))


class TracedNumber(Number):
    """Arithmetic with other numbers is done by Python, on every call.

    Any use that needs the value (an axis, an `if`) pins the arguments behind it: from then on,
    each of their values selects a trace of its own.
    """

    __slots__ = ("compute", "positions", "recorder", "steps", "value")

    def __init__(
        self,
        recorder: "Recorder",
        value: Any,
        positions: frozenset[int],
        compute: Callable[..., Any],
        steps: int = 0,
    ) -> None:
        super().__init__(type(value))
        self.recorder, self.value, self.positions, self.steps = recorder, value, positions, steps
        self.compute = compute
        """Gives the value from all the arguments of a call."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. A real subclass of float would let C read the value unnoticed."""
        return self.python_type

    def __getattr__(self, name: str) -> Any:
        getattr(self.python_type, name)  # Asking for what numbers lack pins nothing.
        return getattr(pinned(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(_is_traced_array, inputs)):
            return NotImplemented
        return getattr(ufunc, method)(*pinned(inputs), **options)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _function = getattr(operator, _name)
    setattr(TracedNumber, f"__{_name}__", _arithmetic(_function))
    setattr(TracedNumber, f"__r{_name}__", _arithmetic(_function, reflected=True))
for _name in ("neg", "pos", "abs"):
    setattr(TracedNumber, f"__{_name}__", _arithmetic(getattr(operator, _name)))
for _name in ("lshift", "rshift", "and", "or", "xor", "divmod"):
    _function = getattr(operator, f"__{_name}__", divmod)
    setattr(TracedNumber, f"__{_name}__", _by_value(_function))
    setattr(TracedNumber, f"__r{_name}__", _by_value(_function, reflected=True))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "index", "invert"):
    setattr(TracedNumber, f"__{_name}__", _by_value(getattr(operator, _name)))
for _function in (bool, int, float, complex, hash, round, format, repr, str, math.trunc):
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
