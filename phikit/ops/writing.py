"""Copies a finished result into an array that the user has given."""

from typing import Any

from phikit.arrays.adopt import meta_of
from phikit.errors import PhikitError, ShapeError
from phikit.meta.tensor import Shape
from phikit.ops.call import Caller
from phikit.ops.registry import COPY
from phikit.ops.replaying import observer

copier = Caller(COPY)


def written_to(
    out: Any, result: Any, op: str, argument: str = "out", *, only_checks: bool = False
) -> Any:
    """Copy a finished result into `out`. Results of rows are small, so this costs little."""
    if observer.get():
        return result
    token = observer.set((lambda plan: None) if only_checks else None)
    try:
        shape, given = meta_of(result, "result").shape, meta_of(out, "out").shape
        if not shapes_match(shape, given):  # A copy would broadcast.
            raise ShapeError(f"argument 'out' has shape {given}, expected {shape}")
        return copier.run(result, out)
    except PhikitError as error:
        error.op, error.args = op, (error.args[0].replace("'out'", f"'{argument}'"),)
        raise
    finally:
        observer.reset(token)


def shapes_match(shape: Shape, other: Shape) -> bool:
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(m == n or None in (m, n) for m, n in pairs)
