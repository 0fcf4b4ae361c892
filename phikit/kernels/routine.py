"""Turns the graph of a user's function of scalars into something that a kernel can call."""

from phikit.dtypes import DType, compute_dtype
from phikit.errors import TraceError
from phikit.kernels.expression import Builder, Routine
from phikit.trace.graph import INPUT, LITERAL, Graph


def routine_of(name: str, graph: Graph) -> tuple[Routine, DType]:
    """The routine, and the dtype of its result."""
    nodes, (output,) = graph
    builder = Builder([compute_dtype(node.dtype) for node in nodes if node.op == INPUT])
    values: list[int] = []
    for node in nodes:
        if node.op == INPUT:
            values.append(node.detail)
        elif node.op == LITERAL:
            values.append(builder.literal(node.detail, node.dtype))
        elif node.shape or getattr(node.detail, "reduced", ()) is not None:
            raise TraceError("the function treats a number as an array, expected pointwise ops")
        else:
            # Each lane has operands of its own, so only a literal is the same in all.
            is_scalar = [nodes[each].op == LITERAL for each in node.arguments]
            arguments = [values[each] for each in node.arguments]
            values.append(builder.apply(node.op, node.detail, arguments, is_scalar))
    return Routine(name, builder.expression([values[output]])), nodes[output].dtype
