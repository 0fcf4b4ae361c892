"""Ops that read and write elements by index."""

from collections.abc import Sequence
from typing import Any

from phikit.meta import indexing
from phikit.meta import scatter as writing
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = [
    "c_embedding",
    "embedding",
    "gather",
    "gather_nd",
    "index_put",
    "index_select",
    "one_hot",
    "put_along_axis",
    "scatter",
    "scatter_nd_add",
    "take_along_axis",
]

_gather = library_op(indexing.gather, "x", "index")
_index_select = library_op(indexing.index_select, "x", "index")
_gather_nd = library_op(indexing.gather_nd, "x", "index")
_take_along_axis = library_op(indexing.take_along_axis, "arr", "indices")
_embedding = library_op(indexing.embedding, "x", "weight")
_c_embedding = library_op(indexing.c_embedding, "weight", "x")
_one_hot = library_op(indexing.one_hot, "x")
_put_along_axis = library_op(writing.put_along_axis, "arr", "indices", "values")
_index_put = library_op(writing.index_put, "x", "indices[]", "value")
_scatter = library_op(writing.scatter, "x", "index", "updates")
_scatter_nd_add = library_op(writing.scatter_nd_add, "x", "index", "updates")


@public
def gather(x: Any, index: Any, axis: int = 0) -> Any:
    """The slices of `x` at `index`, as in `numpy.take`: the dims of `index` replace `axis`."""
    return _gather.run(x, index, axis)


@public
def index_select(x: Any, index: Any, axis: int = 0) -> Any:
    """`gather` with an `index` of one dim, so that the result has the rank of `x`."""
    return _index_select.run(x, index, axis)


@public
def gather_nd(x: Any, index: Any) -> Any:
    """The slices of `x` whose leading coordinates lie along the last dim of `index`."""
    return _gather_nd.run(x, index)


@public
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1, broadcast: bool = True) -> Any:
    """From each lane of `arr` along `axis`, the elements at the matching lane of `indices`.

    Args:
        indices: Integers of the rank of `arr`.
        axis: None flattens `arr`, and takes indices of one dim.
        broadcast: Whether the other dims broadcast. If not, `indices` may be smaller in them and
            then reads the leading corner of `arr`, as in `torch.gather`.
    """
    return _take_along_axis.run(arr, indices, axis, broadcast)


@public
def embedding(
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    *,
    start_index: int = 0,
    vocab_size: int | None = None,
) -> Any:
    """The row of `weight` for each id in `x`. An id outside the vocabulary is refused.

    Args:
        padding_idx: An id that gives zeros. A negative one counts from the vocabulary's end.
        start_index: The id of the first row, where `weight` is a part of the table. The ids that
            belong to other parts give zeros.
        vocab_size: The rows in the whole table. None means that it ends where `weight` does.
    """
    return _embedding.run(x, weight, padding_idx, start_index, vocab_size)


@public
def c_embedding(weight: Any, x: Any, start_index: int = 0, vocab_size: int | None = None) -> Any:
    """One device's term of an embedding: the rows that `weight` has, and zeros for other ids.

    Args:
        start_index: The id of the first row of `weight`.
        vocab_size: Ids from here on are refused. With None, only negative ones are.
    """
    return _c_embedding.run(weight, x, start_index, vocab_size)


@public
def one_hot(x: Any, num_classes: int = -1, *, dtype: Any = None) -> Any:
    """Zeros with a new last dim, and a one at each class in `x`.

    Args:
        num_classes: The size of that dim. -1 means one more than the largest class in `x`.
        dtype: That of the result. None means int64.
    """
    return _one_hot.run(x, num_classes, dtype)


@public
def put_along_axis(
    arr: Any,
    indices: Any,
    values: Any,
    axis: int | None,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Any:
    """A copy of `arr` with `values` at the elements that `take_along_axis` would read.

    Args:
        reduce: How the values for one element combine: "add", "mul" (or "multiply"), "mean",
            "amax", "amin", or "assign", where the last one stays.
        include_self: Whether the element itself is combined with them.
    """
    return _put_along_axis.run(arr, indices, values, axis, reduce, include_self, broadcast)


@public
def index_put(x: Any, indices: Sequence[Any], value: Any, accumulate: bool = False) -> Any:
    """A copy of `x` after `x[*indices] = value`.

    Args:
        indices: Integer arrays or boolean masks, for the leading dims of `x`.
        accumulate: Whether all the values for an element are added to it. If not, the last stays.
    """
    return _index_put.run(x, indices, value, accumulate)


@public
def scatter(x: Any, index: Any, updates: Any, overwrite: bool = True) -> Any:
    """A copy of `x` whose rows at `index` are replaced by those of `updates`.

    Args:
        overwrite: Whether a row gets the last of its updates. If not, it gets their sum.
    """
    return _scatter.run(x, index, updates, overwrite)


@public
def scatter_nd_add(x: Any, index: Any, updates: Any) -> Any:
    """A copy of `x` with `updates` added to the slices that `gather_nd` would read."""
    return _scatter_nd_add.run(x, index, updates)
