"""Shapes and dtypes of the ops that sort and select."""

from typing import Any

from phikit.dtypes import INT64, compute_dtype
from phikit.errors import RangeError
from phikit.meta.arguments import as_dim, as_integer, check_array, check_rank
from phikit.meta.tensor import Checked, MetaTensor, Shape, as_flag


def sort(x: MetaTensor, axis: Any, descending: Any) -> Checked:
    result, attributes, _ = argsort(x, axis, descending)
    if axis is not None:
        as_dim(axis, x)  # Unlike the others, NumPy's sort finds no axis in a 0-d array.
    return Checked(MetaTensor.trusted(result.shape, x.dtype), attributes)


def argsort(x: MetaTensor, axis: Any, descending: Any) -> Checked:
    dim, shape = dim_or_flat(x, axis)
    attributes = {"axis": dim, "descending": as_flag(descending, "descending")}
    return Checked(MetaTensor.trusted(shape, INT64), attributes)


def topk(x: MetaTensor, k: Any, axis: Any, largest: Any) -> Checked:
    k, dim = as_integer(k, "k", least=0), as_dim(axis, x)
    size = x.shape[dim]
    if size is not None and k > size:
        raise RangeError(
            f"argument 'k' is {k}, expected at most {size}, the size of dim {dim} of {x}"
        )
    shape = (*x.shape[:dim], k, *x.shape[dim + 1 :])
    results = MetaTensor.trusted(shape, x.dtype), MetaTensor.trusted(shape, INT64)
    attributes = {"k": k, "axis": dim, "largest": as_flag(largest, "largest")}
    return Checked(results, attributes, {"x": compute_dtype(x.dtype)})


def unique(
    x: MetaTensor, return_index: Any, return_inverse: Any, return_counts: Any, axis: Any
) -> Checked:
    dim, shape = dim_or_flat(x, axis)
    at = dim or 0
    values = MetaTensor.trusted((*shape[:at], None, *shape[at + 1 :]), x.dtype)
    wanted = {
        "return_index": as_flag(return_index, "return_index"),
        "return_inverse": as_flag(return_inverse, "return_inverse"),
        "return_counts": as_flag(return_counts, "return_counts"),
    }
    shapes = (None,), x.shape if dim is None else (shape[dim],), (None,)
    extras = [
        MetaTensor.trusted(each, INT64)
        for each, is_wanted in zip(shapes, wanted.values(), strict=True)
        if is_wanted
    ]
    return Checked((values, *extras) if extras else values, {**wanted, "axis": dim})


def nonzero(x: MetaTensor, as_tuple: Any) -> Checked:
    check_rank("x", x, 1)
    if as_flag(as_tuple, "as_tuple"):
        return Checked((MetaTensor.trusted((None,), INT64),) * x.ndim, {"as_tuple": True})
    return Checked(MetaTensor.trusted((None, x.ndim), INT64), {"as_tuple": False})


def dim_or_flat(x: MetaTensor, axis: Any) -> tuple[int | None, Shape]:
    """The dim that an op works along and the shape that it sees. None flattens `x`."""
    check_array("x", x)
    dim = None if axis is None else as_dim(axis, x, added=not x.ndim)  # NumPy takes 0-d as 1-d.
    return (None, (x.size,)) if dim is None or not x.ndim else (dim, x.shape)
