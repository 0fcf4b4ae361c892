"""Ops that write their results over their arguments, all of them or none."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.operand import Operand
from phikit.arrays.overlap import may_overlap_itself
from phikit.errors import OutputError, PhikitError, raised_by
from phikit.meta import MetaTensor
from phikit.ops.replaying import observer
from phikit.ops.writing import copier, written_to

_OWN = 0x404
"""NumPy's flags WRITEABLE and OWNDATA."""


def in_place[Function: Callable[..., Any]](function: Function, *targets: str) -> Function:
    """`function`, with its first results written over those of these arguments that are given.

    A target "xs[]" is a list of arrays.
    """
    name, parameters = f"{function.__name__}_", list(inspect.signature(function).parameters)
    names = [target.rstrip("[]") for target in targets]
    places = [(each, parameters.index(each), each not in targets) for each in names]

    @functools.wraps(function)
    def update(*arguments: Any, **keywords: Any) -> Any:
        try:
            results = function(*arguments, **keywords)
        except PhikitError as error:
            error.op = name
            raise
        if observer.get():
            return results
        arrays: dict[str, Any] = {}
        for target, position, is_list in places:
            given: Any = arguments[position] if position < len(arguments) else keywords.get(target)
            if is_list:
                arrays |= {f"{target}[{index}]": x for index, x in enumerate(given)}
            elif given is not None:
                arrays[target] = given
        if type(results) is not tuple:
            return write_back(name, arrays, [results])[0]
        return *write_back(name, arrays, results[: len(arrays)]), *results[len(arrays) :]

    update.__name__ = update.__qualname__ = name
    update.__doc__ = f"`{function.__name__}`, with the results written over {', '.join(names)}."
    return update  # type: ignore[return-value]


def write_back(op: str, targets: Mapping[str, Any], results: Sequence[Any]) -> list[Any]:
    """Copy each result into the target of its shape. None is written unless all can be."""
    arrays = targets.values()
    if not isinstance(next(iter(results), None), MetaTensor) and _can_be_written(op, targets):
        return list(map(copier.run, results, arrays))
    # The copy's own checks take longer, and say what is wrong.
    writes = [(x, new, op, name) for (name, x), new in zip(targets.items(), results, strict=True)]
    for write in writes:
        written_to(*write, only_checks=True)
    return [written_to(*write) for write in writes]


def _can_be_written(op: str, targets: Mapping[str, Any]) -> bool:
    owners = {
        id(x) for x in targets.values() if type(x) is np.ndarray and x.flags.num & _OWN == _OWN
    }
    if len(owners) == len(targets):
        return True
    with raised_by(op):
        operands = {name: adopt(x, name) for name, x in targets.items()}
        for x in operands.values():
            if not x.writable or x.library is host.VALUES or may_overlap_itself(x.spec):
                return False
        _check_disjoint(operands)
    return len({x.spec.device for x in operands.values()}) == 1


def _check_disjoint(operands: Mapping[str, Operand]) -> None:
    """Only those whose spans meet are compared, as a model may have thousands of gradients."""
    spans = []
    for name, x in operands.items():
        low, high = x.spec.byte_range()
        spans.append((x.pointer + low, x.pointer + high, name))
    open_spans: list[tuple[int, str]] = []
    for start, end, name in sorted(spans):
        open_spans = [each for each in open_spans if each[0] > start]
        for _, other in open_spans:
            if _share_memory(operands[name], operands[other]):
                raise OutputError(
                    f"argument '{name}' shares memory with '{other}', expected an array of its "
                    "own, as both are written"
                )
        open_spans.append((end, name))


def _share_memory(*pair: Operand) -> bool:
    # NumPy only works with the addresses, so they may be a GPU's.
    first, second = (host.view_of(x.spec, x, writable=False) for x in pair)
    return np.shares_memory(first, second)
