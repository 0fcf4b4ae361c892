"""Two rules that know nothing about an op, for users to choose. No op of phikit's has either."""

from typing import Any

from phikit.spmd.factors import Factors


def replicated(*operands: Any, **attributes: Any) -> Factors:
    """Every device runs the op on whole operands. That is right for any op."""
    return Factors(["..."] * len(operands), ["..."], whole="...")


def default_data_parallel(*operands: Any, **attributes: Any) -> Factors:
    """Dim 0 of all arrays and results is one batch of independent samples, and alone is split."""
    arrays = [x for each in operands for x in (each if type(each) is list else [each])]
    terms = ["batch ..." if x is not None and x.ndim else "..." for x in arrays]
    if len(arrays) != len(operands):
        terms = [term for term, x in zip(terms, arrays, strict=True) if x is not None]
    return Factors(terms, ["batch ..."], whole="...")
