"""Sorts and selections, each along the last dim of its keys."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.dtypes import FLOAT32, FLOAT64, INT64
from phikit.kernels.cpu import walks
from phikit.kernels.library.indexing import around, lanes_at
from phikit.kernels.library.ordering import (
    is_not_zero,
    keys_of,
    order_of_rows,
    run_numbers,
    sorted_keys,
    stable_order,
    starts_a_run,
    values_of,
)

_FEW = 2048
"""Elements. Under this, making keys takes longer than sorting the floats themselves."""


def sort(xp: Any, x: Any, *, axis: int | None, descending: bool) -> Any:
    lanes = _as_last(x, axis)
    if x.dtype.kind == "c":
        order = _order(xp, lanes, descending)
        return _put_back(xp, lanes_at(xp, lanes, order, lanes.ndim - 1), axis)
    keys = sorted_keys(keys_of(xp, lanes, zeros_tie=False))
    values = values_of(keys, x.dtype)
    return _put_back(xp, values[..., ::-1].copy() if descending else values, axis)


def argsort(xp: Any, x: Any, *, axis: int | None, descending: bool) -> Any:
    return _put_back(xp, _order(xp, _as_last(x, axis), descending), axis)


def topk(xp: Any, x: Any, *, k: int, axis: int, largest: bool) -> tuple[Any, Any]:
    if 0 < k <= walks.MAX_K and walks.serves(xp, x):
        shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
        values, order = np.empty(shape, x.dtype), np.empty(shape, INT64)
        operands = around(x, axis), around(values, axis), around(order, axis)
        walks.walk("top", x.dtype, operands, largest)
        return values, order
    lanes = xp.ascontiguousarray(_as_last(x, axis))
    size = lanes.shape[-1]
    # CuPy selects by sorting, so there nothing is saved.
    if xp is np and 0 < 4 * k <= size and x.size and x.dtype.kind != "c":
        order = _first_in_order(lanes.reshape(-1, size), k, largest).reshape(*lanes.shape[:-1], k)
    else:
        order = _order(xp, lanes, largest)[..., :k].copy()
    values = lanes_at(xp, lanes, order, lanes.ndim - 1)
    return _put_back(xp, values, axis), _put_back(xp, order, axis)


def unique(
    xp: Any,
    x: Any,
    *,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    axis: int | None,
) -> Any:
    items = x.ravel() if axis is None else xp.moveaxis(x, axis, 0)
    if xp is np and axis is None and not return_index and (counted := _counted(items)):
        values, counts, inverse = counted
        extras = [inverse().reshape(x.shape)] if return_inverse else []
        extras += [counts] * return_counts
        return (values, *extras) if extras else values
    keys, extras = keys_of(xp, items), []
    if items.ndim == 1 and x.dtype.kind in "iu" and not (return_index or return_inverse):
        keys = sorted_keys(keys)  # Equal integers are alike, so it is no matter which came first.
        firsts = xp.flatnonzero(starts_a_run(xp, keys))
        values = keys[firsts]
    else:
        keys = keys.reshape(len(items), math.prod(items.shape[1:]))
        order = order_of_rows(xp, keys)
        starts = starts_a_run(xp, keys.take(order, 0))
        firsts = xp.flatnonzero(starts)
        values = x.take(order[firsts], axis)
        if return_index:
            extras.append(order[firsts])
        if return_inverse:
            extras.append(run_numbers(xp, order, starts).reshape(x.shape if axis is None else -1))
    if return_counts:
        ends = xp.full(len(firsts), len(items), INT64)
        ends[:-1] = firsts[1:]
        extras.append(ends - firsts)
    return (values, *extras) if extras else values


def _counted(x: np.ndarray) -> tuple[Any, Any, Callable[[], Any]] | None:
    """Labels and ids lie so close together that counting them beats sorting them."""
    if x.dtype.kind not in "iu" or not x.size or int(x.max()) - int(least := x.min()) > x.size:
        return None
    # Differences wrap round in the dtype of `x`, but are right as unsigned numbers.
    offsets = (x - least).view(f"u{x.itemsize}").astype(INT64)
    counts = np.bincount(offsets)
    found = counts.nonzero()[0]
    values = found.astype(x.dtype) + least
    return values, counts[found], lambda: ((counts > 0).cumsum() - 1).take(offsets)


def nonzero(xp: Any, x: Any, *, as_tuple: bool) -> Any:
    # NumPy searches a flat mask several times quicker than anything else.
    places, coordinates = is_not_zero(x).ravel().nonzero()[0], []
    for size in x.shape[:0:-1]:
        outer = places // (size or 1)
        places -= outer * size
        coordinates.append(places)
        places = outer
    coordinates = [places, *reversed(coordinates)]
    return coordinates if as_tuple else xp.stack(coordinates, axis=1)


def _order(xp: Any, lanes: Any, descending: bool) -> Any:
    if xp is np and lanes.size < _FEW and not descending and lanes.dtype in (FLOAT32, FLOAT64):
        return lanes.argsort(kind="stable")  # Which also puts NaNs last and lets zeros tie.
    keys = keys_of(xp, lanes)
    return stable_order(xp, ~keys if descending else keys)


def _first_in_order(rows: np.ndarray, k: int, largest: bool) -> np.ndarray:
    """The first `k` columns of `_order`, from sorting only the elements that could be there."""
    count, size = rows.shape
    rank = size - k if largest else k - 1
    cut = np.partition(rows, rank)[:, rank, None]
    is_out = rows < cut if largest else rows > cut
    places = np.logical_not(is_out, out=is_out).ravel().nonzero()[0]
    if len(places) == count * k:
        kept = places.reshape(count, k)
        return lanes_at(np, kept, _order(np, rows.take(kept), largest), 1) % size
    # Some rows have NaNs or ties at the cut, and so more than k candidates.
    row_of = places // size
    order = _order(np, rows.take(places), largest)
    order = order[stable_order(np, row_of[order])]
    firsts = row_of.searchsorted(np.arange(count))
    return places[order[firsts[:, None] + np.arange(k)]] % size


def _as_last(x: Any, axis: int | None) -> Any:
    return x.ravel() if axis is None else x.swapaxes(axis, -1)


def _put_back(xp: Any, lanes: Any, axis: int | None) -> Any:
    return lanes if axis is None else xp.ascontiguousarray(lanes.swapaxes(axis, -1))
