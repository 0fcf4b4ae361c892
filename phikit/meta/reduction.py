"""Shapes and dtypes of reductions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phikit.dtypes import BOOL, FLOAT64, INT64, UINT64, DType, as_dtype, kind_of, name_of
from phikit.errors import ArgumentError, AxisError, DTypeError, ShapeError
from phikit.meta.tensor import Inference, MetaTensor, as_axis, as_flag


class ReductionRule(NamedTuple):
    result_dtype: Callable[[DType], DType]
    has_identity: bool = True
    rounds: bool = False


_TOTAL_DTYPES = {"b": INT64, "i": INT64, "u": UINT64}

TOTAL = ReductionRule(lambda x: _TOTAL_DTYPES.get(kind_of(x), x), rounds=True)
AVERAGE = ReductionRule(lambda x: FLOAT64 if kind_of(x) in "biu" else x, rounds=True)
EXTREME = ReductionRule(lambda x: x, has_identity=False)
TRUTH = ReductionRule(lambda x: BOOL)


def infer_reduction(
    rule: ReductionRule, x: MetaTensor, axis: Any, keepdims: Any, dtype: Any = None
) -> Inference:
    reduced = normalize_axes(axis, x)
    keepdims = as_flag(keepdims, "keepdims")
    if not rule.has_identity:
        for dim in reduced:
            if x.shape[dim] == 0:
                raise ShapeError(
                    f"argument 'x' is empty along axis {dim}, expected at least one element "
                    f"because this reduction has no identity\n  x: {x}"
                )
    if keepdims:
        shape = tuple([1 if dim in reduced else size for dim, size in enumerate(x.shape)])
    else:
        shape = tuple([size for dim, size in enumerate(x.shape) if dim not in reduced])
    result_dtype = rule.result_dtype(x.dtype) if dtype is None else _asked_dtype(dtype, x)
    result = MetaTensor.trusted(shape, result_dtype)
    return Inference(
        result, result_dtype, (x.dtype,), x.shape, (0,), reduced, rule.rounds and dtype is None
    )


def widened(dtype: DType, out: DType) -> DType:
    """What a sum or product in `dtype` is done in for the sake of `out`, as in NumPy."""
    if kind_of(out) not in "fc":
        return dtype  # Integers wrap to the same bits at whichever step they are narrowed.
    return as_dtype(np.add.resolve_dtypes((dtype, out, None))[-1])


def _asked_dtype(dtype: Any, x: MetaTensor) -> DType:
    asked = as_dtype(dtype)
    if x.dtype.kind == "c" and asked.kind not in "cb":
        raise DTypeError(
            f"argument 'dtype' is {name_of(asked)}, expected a complex dtype for x: {x}, "
            "whose imaginary parts would be lost"
        )
    return asked


def normalize_axes(axis: Any, x: MetaTensor, argument: str = "axis") -> tuple[int, ...]:
    """The reduced dims, sorted and counted from the front."""
    rank = x.ndim
    if axis is None:
        return tuple(range(rank))
    if isinstance(axis, list) and not axis:
        raise ArgumentError(
            f"argument '{argument}' is [], expected None to reduce every dim or () to reduce none"
        )
    is_sequence = isinstance(axis, tuple | list)
    try:
        listed = [as_axis(each) for each in (axis if is_sequence else (axis,))]
    except TypeError:
        raise ArgumentError(
            f"argument '{argument}' is {axis!r}, expected an integer, a tuple of integers or None"
        ) from None
    if rank == 0 and not is_sequence and listed[0] in (0, -1):
        return ()  # NumPy and Paddle both let a scalar be reduced over axis 0.
    if not all(-rank <= each < rank for each in listed):
        expected = f"{-rank} to {rank - 1}" if rank else "None or ()"
        raise AxisError(f"argument '{argument}' is {axis}, expected {expected} for x: {x}")
    dims = sorted({each % rank for each in listed})
    if len(dims) < len(listed):
        raise AxisError(
            f"argument '{argument}' is {axis}, expected each dim at most once for x: {x}"
        )
    return tuple(dims)
