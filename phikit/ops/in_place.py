"""Ops that write their results over their arguments, all of them or none."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from phikit.arrays.adopt import adopt
from phikit.errors import OutputError, raised_by
from phikit.meta import MetaTensor
from phikit.ops.rows import written_to

_Function = TypeVar("_Function", bound=Callable[..., Any])


def in_place(function: _Function, *targets: str) -> _Function:
    """`function`, with its first results written over those of these arguments that are given.

    A target "xs[]" is a list of arrays.
    """
    name, parameters = f"{function.__name__}_", list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def update(*arguments: Any, **keywords: Any) -> Any:
        with raised_by(name):
            results = function(*arguments, **keywords)
        given, arrays = dict(zip(parameters, arguments, strict=False), **keywords), {}
        for target in targets:
            if target.endswith("[]"):
                arrays |= {f"{target[:-2]}[{i}]": x for i, x in enumerate(given[target[:-2]])}
            elif given.get(target) is not None:
                arrays[target] = given[target]
        if not isinstance(results, tuple):
            return write_back(name, arrays, [results])[0]
        return *write_back(name, arrays, results[: len(arrays)]), *results[len(arrays) :]

    update.__name__ = update.__qualname__ = name
    listed = ", ".join(target.rstrip("[]") for target in targets)
    update.__doc__ = f"`{function.__name__}`, with the results written over {listed}."
    return update  # type: ignore[return-value]


def write_back(op: str, targets: Mapping[str, Any], results: Sequence[Any]) -> list[Any]:
    """Copy each result into its target, by name. None is written unless all can be."""
    writes = [(x, new, op, name) for (name, x), new in zip(targets.items(), results, strict=True)]
    for write in writes:
        written_to(*write, only_checks=True)
    with raised_by(op):
        _check_distinct(targets)
    return [written_to(*write) for write in writes]


def _check_distinct(targets: Mapping[str, Any]) -> None:
    names: dict[int, str] = {}
    for name, target in targets.items():
        if not isinstance(target, MetaTensor) and 0 not in target.shape:
            first = names.setdefault(adopt(target, name).pointer, name)
            if first != name:
                raise OutputError(
                    f"argument '{name}' shares its memory with '{first}', expected an array of "
                    "its own, as both are written"
                )
