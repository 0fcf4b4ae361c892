"""Correct rounding, in every mode, on top of float64 arithmetic that rounds to nearest."""

import functools
from fractions import Fraction

import ml_dtypes
import numpy as np

from .table import bits

TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum, and what it lacks of the exact one."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    return total, np.where(np.isfinite(total), error, 0.0)


def round_to(dtype: np.dtype, mode: str, nearest: np.ndarray, error=None) -> np.ndarray:
    """Round `nearest + error` once. `nearest` is float64; only the sign of `error` matters."""
    if error is not None:
        neighbour = np.nextafter(nearest, np.copysign(np.inf, error))
        if dtype == np.float64:
            return np.where(_rounds_towards(mode, nearest, error), neighbour, nearest)
        # An odd last bit stands for the lost ones, so the second rounding sees no false tie.
        nearest = np.where((error != 0) & (bits(nearest) & 1 == 0), neighbour, nearest)
    if dtype == np.float64 or (dtype == np.float32 and mode == "rn"):
        return nearest.astype(dtype)
    info = ml_dtypes.finfo(dtype)
    last_place = np.maximum(np.frexp(nearest)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(nearest, -last_place)), last_place)
    # Rounding towards zero never overflows.
    stays_finite = np.isfinite(nearest) & _rounds_towards(mode, nearest, -nearest)
    largest = float(info.max)
    return np.where(stays_finite, np.clip(rounded, -largest, largest), rounded).astype(dtype)


def _rounds_towards(mode: str, value: np.ndarray, direction: np.ndarray):
    if mode == "rz":
        return np.sign(value) * np.sign(direction) < 0
    return {"rn": False, "rm": direction < 0, "rp": direction > 0}[mode]


def fused_multiply_add(dtype: np.dtype, mode: str, a, b, c) -> np.ndarray:
    """`a * b + c` with one rounding."""
    a, b, c = (x.astype(np.float64, copy=False) for x in (a, b, c))
    if mode == "rm":
        # By symmetry, which also makes terms that cancel give -0, as this mode requires.
        return -fused_multiply_add(dtype, "rp", -a, b, -c)
    if dtype != np.float64:
        return round_to(dtype, mode, *two_sum(a * b, c))  # The product is exact.
    a, b, c = (np.array(x) for x in np.broadcast_arrays(a, b, c))
    nearest = np.empty_like(a)
    _compiled_fma()(a, b, c, nearest)
    if mode == "rn":
        return nearest
    return round_to(dtype, mode, nearest, _fma_error(a, b, c, nearest))


def _fma_error(a, b, c, nearest):
    """The sign of the rounding error. Slow, but directed rounding of float64 is rare."""
    finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
    error = np.where(finite & np.isinf(nearest), -np.sign(nearest), 0.0)
    for i in np.flatnonzero(finite & np.isfinite(nearest)):
        lack = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i]) - Fraction(nearest[i])
        error[i] = (lack > 0) - (lack < 0)
    return error


@functools.cache
def _compiled_fma():
    """NumPy has no fma. Compiled on first use, as most kernels never need it."""
    import numba
    from numba.extending import intrinsic

    @intrinsic
    def fma(typing_context, a, b, c):
        return a(a, b, c), lambda context, builder, signature, values: builder.fma(*values)

    @numba.njit
    def fma_loop(a, b, c, out):
        for i in range(out.size):
            out[i] = fma(a[i], b[i], c[i])

    return fma_loop
