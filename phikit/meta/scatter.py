"""Shapes and dtypes of the ops that write elements by index, into a copy."""

from collections.abc import Sequence
from typing import Any

from phikit.dtypes import BOOL, DType, compute_dtype, kind_of, name_of, same_kind_or_wider
from phikit.errors import DTypeError, ShapeError
from phikit.meta.arguments import as_choice, check_integers, check_rank, same_size
from phikit.meta.elementwise import broadcast_shape
from phikit.meta.indexing import shape_along_axis, shape_at_coordinates
from phikit.meta.tensor import Checked, MetaTensor, Number, Shape, as_flag

REDUCES = ("assign", "add", "mul", "multiply", "mean", "amax", "amin")


def put_along_axis(
    arr: MetaTensor,
    indices: MetaTensor,
    values: MetaTensor,
    axis: Any,
    reduce: Any,
    include_self: Any,
    broadcast: Any,
) -> Checked:
    reduce = as_choice(reduce, "reduce", REDUCES).replace("multiply", "mul")
    if kind_of(arr.dtype) == {"mean": "b", "amax": "c", "amin": "c"}.get(reduce):
        raise DTypeError(
            f"argument 'arr' has dtype {name_of(arr.dtype)}, expected "
            f"{'numbers' if reduce == 'mean' else 'a real dtype'} for reduce={reduce!r}"
        )
    broadcast = as_flag(broadcast, "broadcast")
    dim, shape = shape_along_axis(arr, indices, axis, broadcast)
    attributes = {
        "axis": dim,
        "reduce": reduce,
        "include_self": as_flag(include_self, "include_self"),
        "broadcast": broadcast,
    }
    dtype = _written_as(arr, "values", values, shape, rounds=reduce in ("add", "mul", "mean"))
    return Checked(arr, attributes, {"arr": dtype, "values": dtype})


def index_put(
    x: MetaTensor, indices: Sequence[MetaTensor], value: MetaTensor, accumulate: Any
) -> Checked:
    accumulate = as_flag(accumulate, "accumulate")
    picked, depth = indexed_dims(x, indices)
    dtype = _written_as(x, "value", value, (*picked, *x.shape[depth:]), rounds=accumulate)
    return Checked(x, {"accumulate": accumulate}, {"x": dtype, "value": dtype})


def scatter(x: MetaTensor, index: MetaTensor, updates: MetaTensor, overwrite: Any) -> Checked:
    check_integers("index", index)
    check_rank("x", x, 1)
    overwrite = as_flag(overwrite, "overwrite")
    dtype = _written_as(x, "updates", updates, (*index.shape, *x.shape[1:]), rounds=not overwrite)
    return Checked(x, {"overwrite": overwrite}, {"x": dtype, "updates": dtype})


def scatter_nd_add(x: MetaTensor, index: MetaTensor, updates: MetaTensor) -> Checked:
    dtype = _written_as(x, "updates", updates, shape_at_coordinates(x, index), rounds=True)
    return Checked(x, {}, {"x": dtype, "updates": dtype})


def indexed_dims(x: MetaTensor, indices: Sequence[MetaTensor]) -> tuple[Shape, int]:
    """What index arrays and masks broadcast to, and how many leading dims of `x` they stand for."""
    is_mask = [index.dtype == BOOL for index in indices]
    depth = sum(index.ndim if mask else 1 for index, mask in zip(indices, is_mask, strict=True))
    if not 1 <= depth <= x.ndim:
        raise ShapeError(
            f"argument 'indices' stands for {depth} dims, "
            f"expected at least 1 and no more than those of x: {x}"
        )
    coordinates, dim = {}, 0
    for at, index in enumerate(indices):
        name = f"indices[{at}]"
        if is_mask[at]:
            check_rank(name, index, 1)
            for own in range(index.ndim):
                same_size({"x": (x, dim + own), name: (index, own)})
            coordinates[name], dim = MetaTensor.trusted((None,), index.dtype), dim + index.ndim
        else:
            check_integers(name, index)
            coordinates[name], dim = index, dim + 1
    return broadcast_shape(coordinates), depth


def _written_as(
    x: MetaTensor, name: str, values: MetaTensor, shape: Shape, *, rounds: bool
) -> DType:
    """The dtype in which `values` meet the elements of `x`, of which `shape` are picked."""
    is_integer = isinstance(values, Number) and values.python_type is int
    if not same_kind_or_wider(values.dtype, x.dtype) and not (
        is_integer and kind_of(x.dtype) == "u"
    ):
        raise DTypeError(
            f"argument '{name}' has dtype {name_of(values.dtype)}, expected one that converts "
            f"to {name_of(x.dtype)} within its kind"
        )
    sizes = zip(reversed(values.shape), reversed(shape), strict=False)
    if values.ndim > len(shape) or any(
        wanted is not None and size not in (1, None, wanted) for size, wanted in sizes
    ):
        raise ShapeError(
            f"argument '{name}' is {values}, expected it to broadcast to the elements that are "
            f"indexed: {MetaTensor.trusted(shape, x.dtype)}"
        )
    return compute_dtype(x.dtype) if rounds else x.dtype
