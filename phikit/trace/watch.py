"""Tells whether a function would still do what it did when it was traced."""

import builtins
import dis
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_CONSTANTS = (type(None), bool, int, float, complex, str, range, np.generic, np.dtype, np.ufunc)
_PURE_BUILTINS = (
    *(abs, all, any, bool, complex, divmod, enumerate, float, int, isinstance, len, list, map),
    *(max, min, pow, print, range, reversed, round, slice, sorted, sum, tuple, type, zip),
    *(np.finfo, np.iinfo, functools.reduce),
)
_CONSTANT_MODULES = ("phikit", "math", "cmath", "operator", "_operator", "numpy", "ml_dtypes")
_UNFOLLOWED = ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")


class Watch:
    """Follows the globals, closures and defaults that a function reads, and those of its callees.

    If all are constants or plain functions, a change can only be a name bound anew, which
    `is_unchanged` looks for. Anything else (an array, a list, a method) can change from within, and
    then `is_blind` is set: only tracing again can tell.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._checks: list[tuple[Callable[[], Any], Any]] = []
        self._followed: set[Any] = set()
        self.is_blind = not self._follow(function)

    def is_unchanged(self) -> bool:
        try:
            for read, value in self._checks:
                if read() is not value:
                    return False
        except (LookupError, AttributeError, ValueError):
            return False
        return True

    def _check(self, read: Callable[[], Any]) -> Any:
        value = read()
        self._checks.append((read, value))
        return value

    def _follow(self, value: Any) -> bool:
        if is_constant(value):
            return True
        if type(value) is tuple:
            return all(map(self._follow, value))
        if type(value) is not types.FunctionType:
            return False
        if value in self._followed:
            return True
        self._followed.add(value)
        if hasattr(value, "python_function"):  # Made by one of phikit's decorators.
            return self._follow(value.python_function)
        code = self._check(functools.partial(getattr, value, "__code__"))
        defaults = value.__defaults__ and self._check(
            functools.partial(getattr, value, "__defaults__")
        )
        try:
            return self._follow((defaults, *(value.__kwdefaults__ or {}).values())) and all(
                self._follow_names(value, *names) for names in dict.fromkeys(_names_read(code))
            )
        except (LookupError, AttributeError, ValueError):  # Not bound yet.
            return False

    def _follow_names(self, function: Any, how: str, name: str, *attributes: str) -> bool:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if how in _UNFOLLOWED or (how == "STORE_DEREF" and name in cells):
            return False
        if how.endswith("DEREF"):
            if name not in cells:
                return True
            value = self._check(functools.partial(getattr, cells[name], "cell_contents"))
        else:
            value = self._check(functools.partial(function.__globals__.get, name, builtins))
            value = getattr(builtins, name) if value is builtins else value
        for attribute in attributes:
            if is_constant(value) or type(value) is tuple:
                break
            read = functools.partial(getattr, value, attribute)
            is_library = inspect.ismodule(value) and value.__name__ in _CONSTANT_MODULES
            value = read() if is_library else self._check(read)
        return self._follow(value)


def is_constant(value: Any) -> bool:
    """Whether an object means the same for ever, so that its identity says it all."""
    if isinstance(value, _CONSTANTS) or any(value is each for each in _PURE_BUILTINS):
        return True
    if isinstance(value, type) and issubclass(value, np.generic | BaseException):
        return True
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return True
    home = str(getattr(value, "__module__", None)).partition(".")[0]
    is_pure = home in ("phikit", math.__name__, "cmath", operator.add.__module__)
    return is_pure and inspect.isroutine(value) and not hasattr(value, "python_function")


def _names_read(code: types.CodeType) -> Iterator[tuple[str, ...]]:
    """The instruction, the name, and the attributes that are then taken of it in a row."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        how = instruction.opname
        if how == "EXTENDED_ARG":
            continue
        if names and how in ("LOAD_ATTR", "LOAD_METHOD") and not instruction.is_jump_target:
            names.append(instruction.argval)
            continue
        if names:
            yield tuple(names)
        is_outside = how in ("LOAD_GLOBAL", "LOAD_NAME", *_UNFOLLOWED) or how.endswith("DEREF")
        names = [how, instruction.argval] if is_outside else []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_read(constant)
