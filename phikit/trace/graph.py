"""A traced function. A graph is a plain value, so equal ones share a plan."""

from typing import Any, NamedTuple

from phikit.dtypes import DType
from phikit.meta.tensor import Shape

# The nodes that are not ops, and what their `detail` is.
INPUT = "<input>"
"""Its number among the graph's inputs."""
LITERAL = "<literal>"
"""The repr of a number that is compiled in."""
INDEX = "<index>"
"""A weight for each dim. An element is the weighted sum of its own coordinates."""
DIMS = "<dims>"
"""For each dim, the argument's dim that it is, or None for a new one of size 1."""
SLICE = "<slice>"
"""For each dim, the `range` that is taken, or None for all."""
RESHAPE = "<reshape>"


class Node(NamedTuple):
    op: str
    arguments: tuple[int, ...]
    """Positions of earlier nodes."""
    shape: Shape
    dtype: DType
    detail: Any = None
    """For an op, its `Inference`."""


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
