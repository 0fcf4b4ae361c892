"""Shapes and dtypes of the ops that read elements by index."""

from typing import Any

from phikit.dtypes import INT64, as_dtype
from phikit.errors import RangeError, ShapeError
from phikit.meta.arguments import as_dim, as_integer, check_array, check_integers, check_rank
from phikit.meta.elementwise import broadcast_shape
from phikit.meta.tensor import (
    MAX_RANK,
    MAX_SIZE,
    Checked,
    MetaTensor,
    Shape,
    as_flag,
    checked_result,
)


def gather(x: MetaTensor, index: MetaTensor, axis: Any) -> Checked:
    check_integers("index", index)
    dim = as_dim(axis, x)
    return Checked(_result((*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]), x), {"axis": dim})


def index_select(x: MetaTensor, index: MetaTensor, axis: Any) -> Checked:
    check_rank("index", index, 1, 1)
    return gather(x, index, axis)


def gather_nd(x: MetaTensor, index: MetaTensor) -> Checked:
    return Checked(_result(shape_at_coordinates(x, index), x))


def take_along_axis(arr: MetaTensor, indices: MetaTensor, axis: Any, broadcast: Any) -> Checked:
    broadcast = as_flag(broadcast, "broadcast")
    dim, shape = shape_along_axis(arr, indices, axis, broadcast)
    return Checked(MetaTensor.trusted(shape, arr.dtype), {"axis": dim, "broadcast": broadcast})


def embedding(
    x: MetaTensor, weight: MetaTensor, padding_idx: Any, start_index: Any, vocab_size: Any
) -> Checked:
    result, window, _ = c_embedding(weight, x, start_index, vocab_size)
    if padding_idx is not None:
        padding_idx, count = as_integer(padding_idx, "padding_idx"), window["vocab_size"]
        if count is None and weight.shape[0] is not None:
            count = window["start_index"] + weight.shape[0]
        if count is not None:
            if not -count <= padding_idx < count:
                raise RangeError(
                    f"argument 'padding_idx' is {padding_idx}, expected None or one of the "
                    f"{count} ids of the vocabulary, counted from either end"
                )
            padding_idx %= count
    return Checked(result, {"padding_idx": padding_idx, **window})


def c_embedding(weight: MetaTensor, x: MetaTensor, start_index: Any, vocab_size: Any) -> Checked:
    check_integers("x", x)
    check_rank("weight", weight, 2, 2)
    start_index = _as_size(start_index, "start_index")
    if vocab_size is not None:
        vocab_size = _as_size(vocab_size, "vocab_size")
    result = _result((*x.shape, weight.shape[1]), weight)
    return Checked(result, {"start_index": start_index, "vocab_size": vocab_size})


def one_hot(x: MetaTensor, num_classes: Any, dtype: Any) -> Checked:
    check_integers("x", x)
    check_rank("x", x, 0, MAX_RANK - 1)
    num_classes = _as_size(num_classes, "num_classes", least=-1)
    dtype = INT64 if dtype is None else as_dtype(dtype)
    result = MetaTensor.trusted((*x.shape, None if num_classes < 0 else num_classes), dtype)
    return Checked(result, {"num_classes": num_classes, "dtype": dtype})


def shape_at_coordinates(x: MetaTensor, index: MetaTensor) -> Shape:
    """The shape of the slices of `x` whose coordinates lie along the last dim of `index`."""
    check_integers("index", index)
    check_rank("x", x, 1)
    check_rank("index", index, 1)
    depth = index.shape[-1]
    if depth is None or depth > x.ndim:
        raise ShapeError(
            f"argument 'index' is {index}, expected a known last size of at most {x.ndim}: "
            f"one coordinate for each leading dim of x: {x}"
        )
    return (*index.shape[:-1], *x.shape[depth:])


def shape_along_axis(
    arr: MetaTensor, indices: MetaTensor, axis: Any, broadcast: bool
) -> tuple[int | None, Shape]:
    """The dim that `indices` counts along, and the shape of the elements that it picks."""
    check_integers("indices", indices)
    if axis is None:
        check_array("arr", arr)
        check_rank("indices", indices, 1, 1)
        return None, indices.shape
    dim = as_dim(axis, arr)
    check_rank("indices", indices, arr.ndim, arr.ndim)
    if broadcast:
        try:
            lanes = MetaTensor.trusted((*arr.shape[:dim], 1, *arr.shape[dim + 1 :]), arr.dtype)
            return dim, broadcast_shape({"arr": lanes, "indices": indices})
        except ShapeError:
            expected = "to broadcast against"
    else:
        pairs = enumerate(zip(indices.shape, arr.shape, strict=True))
        if all(at == dim or most is None or (size or 0) <= most for at, (size, most) in pairs):
            return dim, indices.shape
        expected = "to be no larger than"
    raise ShapeError(
        f"argument 'indices' is {indices}, expected it {expected} arr: {arr} in every dim but {dim}"
    )


def _as_size(value: Any, argument: str, least: int = 0) -> int:
    size = as_integer(value, argument, least=least)
    if size > MAX_SIZE:
        raise RangeError(f"argument '{argument}' is {size}, expected at most {MAX_SIZE}")
    return size


def _result(shape: Shape, source: MetaTensor) -> MetaTensor:
    return checked_result(shape, source.dtype)
