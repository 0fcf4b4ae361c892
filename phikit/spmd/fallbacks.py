"""Two rules that know nothing about an op, for users to choose. No op of phikit's has either."""

from typing import Any

from phikit.spmd.factors import Factors


def replicated(*operands: Any, **attributes: Any) -> Factors:
    """Every device runs the op on whole operands. That is right for any op."""
    return Factors(["..."] * len(operands), ["..."], whole="...")


def default_data_parallel(*operands: Any, **attributes: Any) -> Factors:
    """Dim 0 of all arrays and results is one batch of independent samples, and alone is split."""
    terms = ["batch ..." if x.ndim else "..." for x in operands]
    return Factors(terms, ["batch ..."], whole="...")
