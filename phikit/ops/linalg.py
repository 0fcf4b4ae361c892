"""Matrix products."""

from typing import Any

from phikit.meta import linalg
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = ["matmul"]

_matmul = library_op(linalg.matmul, "x", "y")


@public
def matmul(x: Any, y: Any) -> Any:
    """x @ y. Dims before the last two broadcast, and a vector is a row of x or a column of y."""
    return _matmul.run(x, y)
