"""A traced function. A graph is a plain value, so equal ones share a plan."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from phikit.dtypes import DType
from phikit.meta.tensor import MetaTensor, Shape
from phikit.meta.views import View

# The nodes that are not ops, and what their `detail` is.
INPUT = "<input>"
"""Its number among the graph's inputs."""
LITERAL = "<literal>"
"""The repr of a number that is compiled in."""
INDEX = "<index>"
"""A weight for each dim. An element is the weighted sum of its own coordinates."""
DIMS = "<dims>"
"""For each dim, the argument's dim that it is, or None for a new one along which values repeat.

The argument's other dims have size 1.
"""
SLICE = "<slice>"
"""For each dim, the `range` that is taken, or None for all."""
RESHAPE = "<reshape>"
VIEWS = (DIMS, SLICE, RESHAPE)
RESULT = "<result>"
"""Which result it is of its argument, the call of a library op."""


class LibraryCall(NamedTuple):
    """The `detail` of a library op's node, which has no value of its own but only `RESULT`s."""

    form: tuple[int | tuple[int, ...] | None, ...]
    """For each operand, its index in the node's arguments, or several for a list, or None."""
    attributes: tuple[tuple[str, Any], ...]
    results: tuple[MetaTensor, ...]
    numbers: tuple[int, ...] = ()
    """The indices of the arguments that were Python numbers, and so had no dtype of their own."""
    spelling: Any = None
    """Keeps apart attributes that are equal but not the same, such as 0.0 and -0.0."""

    def operands_from(self, arguments: Sequence[Any]) -> list[Any]:
        # No closure that calls itself: it would hold the arrays until the next garbage collection.
        def taken(at: Any) -> Any:
            return None if at is None else arguments[at]

        return [[*map(taken, at)] if type(at) is tuple else taken(at) for at in self.form]


class Node(NamedTuple):
    op: str
    arguments: tuple[int, ...]
    """Positions of earlier nodes."""
    shape: Shape
    dtype: DType
    detail: Any = None
    """For an op, its `Inference` or `LibraryCall`."""

    @property
    def view(self) -> View:
        """What a node that is one of the `VIEWS` takes of its argument."""
        if self.op == SLICE:
            return View(self.shape, tuple(range(len(self.shape))), self.detail)
        return View(self.shape, self.detail if self.op == DIMS else None)


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @property
    def has_library_ops(self) -> bool:
        return any(type(node.detail) is LibraryCall for node in self.nodes)

    def needed_for(self, roots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """These nodes and all that they need, in order. Those that are `known` need nothing."""
        found = set(roots)
        pending = list(found)
        while pending:
            position = pending.pop()
            if position not in known:
                new = set(self.nodes[position].arguments) - found
                found |= new
                pending += new
        return sorted(found)
