"""Matrix products."""

from typing import Any

from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("matmul")
def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Factors:
    left = "k" if x.ndim == 1 else "... k m" if transpose_x else "... m k"
    right = "k" if y.ndim == 1 else "... n k" if transpose_y else "... k n"
    result = "..." + " m" * (x.ndim > 1) + " n" * (y.ndim > 1)
    # Splitting k leaves every device with one term of the sum.
    return Factors(f"{left}, {right} -> {result}", reduced={"k": "sum"}, linear=["x", "y"])
