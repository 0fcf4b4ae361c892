"""Tells whether a function would still do what it did when it was traced."""

import builtins
import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from phikit import dispatch

_CONSTANTS = (
    *(types.NoneType, types.EllipsisType, bool, int, float, complex, str, range),
    *(np.bool_, np.number, np.dtype, np.ufunc),
)
_PURE_BUILTINS = (
    *(abs, all, any, bool, complex, dict, divmod, enumerate, float, int, isinstance, len, list),
    *(map, max, min, pow, print, range, reversed, round, slice, sorted, str, sum, tuple, type, zip),
    *(np.finfo, np.iinfo, functools.reduce),
)
_PURE_MODULES = ("math", "cmath", "operator", "_operator")
_CONSTANT_MODULES = (*_PURE_MODULES, "phikit", "numpy", "ml_dtypes")
_UNFOLLOWED = ("IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_UNBOUND = (LookupError, AttributeError, ValueError)


class _OutOfSight(Exception):
    """The function can reach something whose changes no check would notice."""


class Watch:
    """Follows the globals, closures and defaults that functions read, and those of their callees.

    If all are constants or plain functions, a change can only be a name bound anew, which
    `is_unchanged` looks for. Anything else (an array, a list, a method) can change from within, and
    then `is_blind` is set: only tracing again can tell.
    """

    def __init__(self, *functions: Any) -> None:
        self._checks: list[tuple[Callable[[], Any], Any]] = []
        self._followed: set[Any] = set()
        self.is_blind = False
        self._check(getattr, dispatch, "version")  # A user's op may have been defined anew.
        try:
            self._follow(functions)
        except (_OutOfSight, *_UNBOUND):
            self.is_blind = True

    def is_unchanged(self) -> bool:
        try:
            for read, value in self._checks:
                if read() is not value:
                    return False
        except _UNBOUND:
            return False
        return True

    def _check(self, getter: Callable[..., Any], *arguments: Any) -> Any:
        read = functools.partial(getter, *arguments)
        value = read()
        if read() is not value:  # A method, or a property that computes its value.
            raise _OutOfSight
        self._checks.append((read, value))
        return value

    def _follow(self, value: Any) -> None:
        if type(value) is tuple:
            for each in value:
                self._follow(each)
        elif not is_constant(value):
            if type(value) is not types.FunctionType:
                raise _OutOfSight
            if value not in self._followed:
                self._followed.add(value)
                self._follow_function(value)

    def _follow_function(self, function: Any) -> None:
        if _is_ours(function):
            self._follow(function.python_functions)
            return
        code = self._check(getattr, function, "__code__")
        self._follow(self._check(getattr, function, "__defaults__"))
        if function.__kwdefaults__:
            self._follow_items(self._check(getattr, function, "__kwdefaults__"))
        self._follow_items(vars(function))
        for names in dict.fromkeys(_names_read(code)):
            self._follow_names(function, *names)

    def _follow_items(self, mapping: dict[str, Any]) -> None:
        for key in mapping:
            self._follow(self._check(mapping.__getitem__, key))

    def _follow_names(self, function: Any, how: str, name: str, *attributes: str) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if how in _UNFOLLOWED or (how == "STORE_DEREF" and name in cells):
            raise _OutOfSight
        if how == "METHOD":
            self._follow(dispatch.functions.get(name))
            return
        if how.endswith("DEREF"):
            if name not in cells:
                return
            value = self._check(getattr, cells[name], "cell_contents")
        else:
            value = self._check(function.__globals__.get, name, builtins)
            value = getattr(builtins, name) if value is builtins else value
        for attribute in attributes:
            if is_constant(value) or type(value) is tuple:
                break
            is_library = inspect.ismodule(value) and value.__name__ in _CONSTANT_MODULES
            value = (
                getattr(value, attribute) if is_library else self._check(getattr, value, attribute)
            )
        self._follow(value)


def is_constant(value: Any) -> bool:
    """Whether an object means the same for ever, so that its identity says it all."""
    if isinstance(value, _CONSTANTS) or any(value is each for each in _PURE_BUILTINS):
        return True
    if isinstance(value, np.generic):  # A record is a view of its array.
        return value.dtype.names is None
    if isinstance(value, type):
        return issubclass(value, np.generic | BaseException) or _is_plain_namedtuple(value)
    if isinstance(value, types.BuiltinFunctionType):
        return value.__module__ in _PURE_MODULES
    if isinstance(value, types.FunctionType):
        return _is_ours(value) and not hasattr(value, "python_functions")
    return type(value).__module__ == "torch" and type(value).__name__ == "dtype"


def _is_ours(function: types.FunctionType) -> bool:
    """Whether phikit wrote it. `functools.wraps` lends out `__module__`, but not the globals."""
    return str(function.__globals__.get("__name__")).startswith("phikit.")


def _is_plain_namedtuple(kind: type) -> bool:
    fields = getattr(kind, "_fields", ())
    has_only_fields = all(name in fields or name.startswith("_") for name in vars(kind))
    return kind.__bases__ == (tuple,) and bool(fields) and has_only_fields


def _names_read(code: types.CodeType) -> Iterator[tuple[str, ...]]:
    """The instruction, the name, and the attributes that are then taken of it in a row.

    Any attribute may also be an op, called as a method of a traced array.
    """
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        how = instruction.opname
        if how == "EXTENDED_ARG" and not instruction.is_jump_target:
            continue
        if how == "LOAD_ATTR":
            yield "METHOD", instruction.argval
            if names and not instruction.is_jump_target:
                names.append(instruction.argval)
                continue
        if names:
            yield tuple(names)
        is_outside = how in ("LOAD_GLOBAL", "LOAD_NAME", *_UNFOLLOWED) or how.endswith("DEREF")
        names = [how, instruction.argval] if is_outside else []
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_read(constant)
