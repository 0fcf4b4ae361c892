"""Matrix products, by BLAS."""

from typing import Any


def matmul(xp: Any, x: Any, y: Any) -> Any:
    return xp.matmul(x, y)
