"""The sharding rules, a module for each family of ops."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from phikit import dispatch, loading
from phikit.errors import ShardingError
from phikit.meta.tensor import Inference, MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.facts import Rule
from phikit.trace.graph import LibraryCall, Node

LOOP = "<loop>"
"""Stands for all pointwise ops and reductions."""

_declared: dict[str, Callable[..., Factors]] = {}


def rule[Function: Callable[..., Factors]](*ops: str) -> Callable[[Function], Function]:
    """Decorates a function from a library op's operands and checked attributes to its `Factors`."""

    def declare(function: Function) -> Function:
        _declared.update(dict.fromkeys(ops, function))
        return function

    return declare


def replace(op: str, function: Callable[..., Factors] | None) -> None:
    """Give a user's op this rule, or none."""
    _declared.pop(op, None)
    if function is not None:
        _declared[op] = function


@functools.cache
def declared() -> dict[str, Callable[..., Factors]]:
    for module in pkgutil.iter_modules(__path__):
        loading.load(f"{__name__}.{module.name}:")
    return _declared


def rule_of(node: Node, arguments: Sequence[MetaTensor]) -> Rule:
    """Rules for nodes other than library ops take the node, and name its arguments "0", "1", ..."""
    detail = node.detail
    function = declared().get(LOOP if type(detail) is Inference else node.op)
    if function is None:
        raise ShardingError(f"{node.op} has no sharding rule, expected one given to pk.custom_op")
    if type(detail) is not LibraryCall:
        named: dict[str, Any] = {str(index): x for index, x in enumerate(arguments)}
        return function(node, *arguments).bind(named, [MetaTensor.trusted(node.shape, node.dtype)])
    operands = detail.operands_from(arguments)
    named = dict(zip(dispatch.ops[node.op].operands, operands, strict=True))
    return function(*operands, **dict(detail.attributes)).bind(named, detail.results)
