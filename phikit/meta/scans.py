"""Shapes and dtypes of running sums and extremes."""

from typing import Any

from phikit.dtypes import INT32, INT64, as_dtype, compute_dtype, name_of
from phikit.errors import DTypeError
from phikit.meta.reduction import TOTAL, infer_reduction
from phikit.meta.sorting import dim_or_flat
from phikit.meta.tensor import Checked, MetaTensor, as_flag


def cumsum(x: MetaTensor, axis: Any, dtype: Any, exclusive: Any, reverse: Any) -> Checked:
    dim, shape = dim_or_flat(x, axis)
    dtype = infer_reduction(TOTAL, x, (), False, dtype).dtype
    attributes = {
        "axis": dim,
        "dtype": dtype,
        "exclusive": as_flag(exclusive, "exclusive"),
        "reverse": as_flag(reverse, "reverse"),
    }
    return Checked(MetaTensor.trusted(shape, dtype), attributes, {"x": compute_dtype(dtype)})


def cummax(x: MetaTensor, axis: Any, dtype: Any) -> Checked:
    dim, shape = dim_or_flat(x, axis)
    dtype = as_dtype(dtype)
    if dtype != INT64 and (dtype != INT32 or (shape[dim or 0] or 0) > 2**31):
        raise DTypeError(
            f"argument 'dtype' is {name_of(dtype)}, expected int64, "
            "or int32 for the indices of at most 2**31 elements"
        )
    results = MetaTensor.trusted(shape, x.dtype), MetaTensor.trusted(shape, dtype)
    return Checked(results, {"axis": dim, "dtype": dtype})


def cummin(x: MetaTensor, axis: Any, dtype: Any) -> Checked:
    return cummax(x, axis, dtype)
