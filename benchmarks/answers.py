"""Whether a result is right, judged by NumPy working in double precision."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from benchmarks.cases import BINARY, Case

_BLOCK = 1 << 18
PEER_SLACK = 100
"""A peer may be this many times less precise than phikit promises, but never beyond 2%."""


def is_right(
    case: Case, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], peer: bool
) -> bool:
    """A peer is judged in its own result dtype, which may be narrower than NumPy's."""
    function, (result,) = getattr(np, case.op), results
    if case.op not in BINARY:
        wide = widened(inputs[0])
        expected, scale = function(wide, axis=case.axis), None
        if case.op in ("sum", "nansum", "mean") and wide.dtype.kind in "fc":
            scale = function(np.abs(wide), axis=case.axis)
        return np.shape(expected) == result.shape and _agrees(result, expected, scale, peer)
    x, y = np.broadcast_arrays(*inputs)
    if result.shape != x.shape:
        return False
    rows = max(1, _BLOCK * len(x) // x.size)
    blocks = (slice(start, start + rows) for start in range(0, len(x), rows))
    return all(
        _agrees(result[block], function(widened(x[block]), widened(y[block])), None, peer)
        for block in blocks
    )


def all_close(results: Sequence[np.ndarray], expected: Sequence[np.ndarray], peer: bool) -> bool:
    """For formulas, whose errors add up and cancel: relative to the largest value."""
    for result, exact in zip(results, expected, strict=True):
        if result.shape != exact.shape:
            return False
        if result.dtype.kind in "biu":
            if not np.array_equal(result, exact):
                return False
        elif not _agrees(result, exact, np.abs(exact).max(), peer):
            return False
    return True


def widened(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "biu" else array.astype(np.result_type(array, np.float64))


def _agrees(result: np.ndarray, expected: np.ndarray, scale: np.ndarray | None, peer: bool) -> bool:
    if result.dtype.kind in "biu":
        return bool(np.array_equal(result, expected))
    epsilon = float(ml_dtypes.finfo(result.dtype).eps)
    # Complex pow loses a few bits in its logarithm; the narrow floats round once.
    tolerance = epsilon * (16 if result.dtype.kind == "c" else 8 if epsilon < 1e-6 else 1)
    if peer:
        tolerance = min(tolerance * PEER_SLACK, 0.02)
    scale = np.abs(expected) if scale is None else scale
    smallest = float(ml_dtypes.finfo(result.dtype).smallest_subnormal)
    return bool(np.all(np.abs(widened(result) - expected) <= tolerance * scale + smallest))
