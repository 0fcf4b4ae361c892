"""Ops that sort, select and scan."""

from typing import Any

from phikit.meta import scans, sorting
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = ["argsort", "cummax", "cummin", "cumsum", "nonzero", "sort", "topk", "unique"]

_sort = library_op(sorting.sort, "x")
_argsort = library_op(sorting.argsort, "x")
_topk = library_op(sorting.topk, "x")
_unique = library_op(sorting.unique, "x")
_nonzero = library_op(sorting.nonzero, "x")
_cumsum = library_op(scans.cumsum, "x")
_cummax = library_op(scans.cummax, "x")
_cummin = library_op(scans.cummin, "x")


@public
def sort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Any:
    """The elements in order along `axis`. NaN is above all numbers, and +0 above -0.

    Args:
        axis: None flattens `x`.
        stable: Accepted as in NumPy and PyTorch. The result is the same either way.
    """
    return _sort.run(x, axis, descending)


@public
def argsort(x: Any, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Any:
    """The int64 indices that sort `x`, with the arguments of `sort`.

    Equal elements stay in their order in either direction. The zeros are equal, as are all NaNs.
    """
    return _argsort.run(x, axis, descending)


@public
def topk(x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The `k` largest or smallest elements and their indices, as the start of `argsort` has them.

    Args:
        sorted: Accepted as in Paddle and PyTorch. The results are in order either way.
    """
    return _topk.run(x, k, axis, largest)


@public
def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements in ascending order, followed in a tuple by what else is asked for.

    Args:
        return_index: Where each first occurs.
        return_inverse: The indices into them that rebuild `x`.
        return_counts: How often each occurs.
        axis: A dim whose whole slices are compared, in the place of single elements.
    """
    return _unique.run(x, return_index, return_inverse, return_counts, axis)


@public
def nonzero(x: Any, *, as_tuple: bool = True) -> Any:
    """The int64 coordinates of the elements that are not zero, in row-major order.

    Args:
        as_tuple: Whether to return an array for each dim, or one with a row for each element.
    """
    return _nonzero.run(x, as_tuple)


@public
def cumsum(
    x: Any,
    axis: int | None = None,
    dtype: Any = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Any:
    """The running sum. Floats are added up in double precision, so float32 does not drift.

    Args:
        axis: None flattens `x`.
        dtype: That of the result, by default as in `sum`.
        exclusive: Whether each sum stops short of its own element.
        reverse: Whether the sums run from the end.
    """
    return _cumsum.run(x, axis, dtype, exclusive, reverse)


@public
def cummax(x: Any, axis: int | None = None, dtype: Any = "int64") -> Any:
    """The running `maximum`, and the index at which each last occurred.

    Args:
        axis: None flattens `x`.
        dtype: That of the indices: int64 or int32.
    """
    return _cummax.run(x, axis, dtype)


@public
def cummin(x: Any, axis: int | None = None, dtype: Any = "int64") -> Any:
    """The running `minimum`, and the index at which each last occurred. See `cummax`."""
    return _cummin.run(x, axis, dtype)
