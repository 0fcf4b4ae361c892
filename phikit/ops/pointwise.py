"""What the modules of pointwise ops declare them with."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol

from phikit.meta import Inference
from phikit.meta.pointwise import Rule
from phikit.ops.call import Caller
from phikit.ops.registry import define, publish

_OPERANDS = """

Operands are arrays of any supported library, Python numbers or MetaTensors, and broadcast.
`out` is an array to fill and return. It may overlap them."""


class OfOne(Protocol):
    __name__: str

    def __call__(self, x: Any, *, out: Any = None) -> Any: ...


class OfTwo(Protocol):
    __name__: str

    def __call__(self, x: Any, y: Any, *, out: Any = None) -> Any: ...


def caller_of(
    name: str,
    rule: Rule | Callable[..., Inference],
    operands: tuple[str, ...] = ("x",),
    parameters: tuple[str, ...] = (),
    *,
    form_of: str | None = None,
) -> Caller:
    """Define an op. Its parameters are operands too, so that a new value compiles nothing.

    An op that is one form of a public function goes by that function's name in errors.
    """
    if isinstance(rule, Rule):
        rule = functools.partial(rule.infer, operands, parameters)
    caller = Caller(define(name, (*operands, *parameters), rule))
    caller.name = form_of or name
    return caller


def published[Function: Callable[..., Any]](
    function: Function, name: str = "", summary: str = ""
) -> Function:
    """Make a function public, with what all these ops have in common added to its docstring."""
    function.__module__ = "phikit"  # For pickle, which would look here for what a factory made.
    summary = summary or inspect.cleandoc(function.__doc__ or "")
    return publish(function, name or function.__name__, summary + _OPERANDS)


def of_one(name: str, rule: Rule | Callable[..., Inference], summary: str) -> OfOne:
    caller = caller_of(name, rule)

    def function(x: Any, *, out: Any = None) -> Any:
        return caller.run(x, out)

    return published(function, name, summary)


def of_two(name: str, rule: Rule | Callable[..., Inference], summary: str) -> OfTwo:
    caller = caller_of(name, rule, ("x", "y"))

    def function(x: Any, y: Any, *, out: Any = None) -> Any:
        return caller.run(x, y, out)

    return published(function, name, summary)
