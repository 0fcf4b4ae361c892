"""Writes by index. Each op becomes rows of updates, and for each the place of its row in a copy.

CuPy's own scatters let duplicates race, so the updates of a row are first merged into one. On the
CPU, a compiled walk makes them in turn, unless they are too few to pay for widening the array.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.arrays.host import number_as_array
from phikit.dtypes import FLOAT32, INT64, NUMBERS, UINT64
from phikit.errors import BoundsError
from phikit.kernels.cpu import walks
from phikit.kernels.library.bounds import within
from phikit.kernels.library.indexing import (
    around,
    bits_of,
    lines_up,
    places_along,
    places_in,
    places_of,
)
from phikit.kernels.library.ordering import (
    keys_of,
    stable_order,
    starts_a_run,
    values_of,
)
from phikit.kernels.library.scans import doubled

_CACHED = 1 << 16
"""Elements. Up to here an array is widened for next to nothing."""
_SORTING = 32
"""To sort one place costs about as much as to widen this many elements."""
_UFUNCS = {"add": "add", "mul": "multiply", "amax": "maximum", "amin": "minimum"}


def put_along_axis(
    xp: Any,
    arr: Any,
    indices: Any,
    values: Any,
    *,
    axis: int | None,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Any:
    shape, axis = ((arr.size,), 0) if axis is None else (arr.shape, axis)
    if (
        reduce in ("assign", "add", "mul")
        and shape == arr.shape
        and getattr(values, "shape", None) == indices.shape
        and lines_up(xp, arr, indices, axis)
        and _is_walked(xp, arr, values, indices.size)
    ):  # The walk can then find the places itself.
        lanes = around(indices.astype(INT64, copy=False), axis)
        result = _walked(lanes, around(values, axis), around(arr, axis), reduce, include_self)
        if result is not None:
            return result.reshape(shape)
    indices = within(xp, indices, shape[axis], "indices", from_end=True)
    places = places_along(xp, shape, indices, axis, broadcast)
    return _written(xp, arr, arr.ndim, places, values, "values", reduce, include_self)


def index_put(xp: Any, x: Any, indices: Sequence[Any], value: Any, *, accumulate: bool) -> Any:
    coordinates: list[Any] = []
    has_mask = False
    for at, index in enumerate(indices):
        if type(index) is not int and index.dtype.kind == "b":
            coordinates += index.nonzero()
            has_mask = True
        else:
            size = x.shape[len(coordinates)]
            coordinates.append(within(xp, index, size, f"indices[{at}]", from_end=True))
    depth = len(coordinates)
    if has_mask:
        _check_selection(coordinates, x.shape[depth:], getattr(value, "shape", ()))
    places = places_of(coordinates, x.shape)
    return _written(xp, x, depth, places, value, "value", "add" if accumulate else "assign", True)


def scatter(xp: Any, x: Any, index: Any, updates: Any, *, overwrite: bool) -> Any:
    places = within(xp, index, x.shape[0], "index", from_end=True)
    return _written(xp, x, 1, places, updates, "updates", "assign" if overwrite else "add", False)


def scatter_nd_add(xp: Any, x: Any, index: Any, updates: Any) -> Any:
    places = places_in(xp, x, index)
    return _written(xp, x, index.shape[-1], places, updates, "updates", "add", True)


def _check_selection(coordinates: Sequence[Any], row: tuple[int, ...], given: Any) -> None:
    """What the meta function cannot check: that the count of a mask fits the other arguments."""
    shapes = [each.shape for each in coordinates]
    try:
        selected = np.broadcast_shapes(*shapes) + row
        if np.broadcast_shapes(selected, given) == selected:
            return
    except ValueError:
        pass
    raise BoundsError(
        f"argument 'indices' selects coordinates of shapes {', '.join(map(str, shapes))}, expected "
        f"them to broadcast together and, with rows of shape {row}, to fit a 'value' of {given}"
    )


def _written(
    xp: Any, x: Any, depth: int, places: Any, updates: Any, name: str, reduce: str, with_self: bool
) -> Any:
    """A copy of `x`, with `updates` at the `places` among its first `depth` dims."""
    if type(updates) in NUMBERS:
        with np.errstate(over="ignore"):
            updates = xp.asarray(number_as_array(updates, x.dtype, name))
    shape = places.shape + x.shape[depth:]
    if updates.shape != shape:
        updates = xp.broadcast_to(updates, shape)
    if not updates.size:
        return x.copy()
    row = (math.prod(x.shape[depth:]),) if depth < x.ndim else ()
    rows, places, updates = x.reshape(-1, *row), places.ravel(), updates.reshape(-1, *row)
    if reduce == "assign":
        return _assigned(xp, rows, places, updates).reshape(x.shape)
    reduced = {"mean": _means, "amax": _extremes, "amin": _extremes}.get(reduce, _combined)
    return reduced(xp, rows, places, updates, reduce, with_self).reshape(x.shape)


def _assigned(xp: Any, rows: Any, places: Any, updates: Any) -> Any:
    if xp is not np:  # Have all that race for a row write the last update.
        last = xp.zeros(len(rows), UINT64)
        xp.maximum.at(last, places, xp.arange(len(places), dtype=UINT64))
        updates = updates[last[places].view(INT64)]
    result = rows.copy()
    result[places] = updates
    return result


def _extremes(xp: Any, rows: Any, places: Any, updates: Any, reduce: str, with_self: bool) -> Any:
    options = {"zeros_tie": False, "nan_is_least": reduce == "amin"}
    keys = keys_of(xp, rows, **options), keys_of(xp, updates, **options)
    return values_of(_combined(xp, keys[0], places, keys[1], reduce, with_self), rows.dtype)


@np.errstate(invalid="ignore")
def _means(xp: Any, x: Any, places: Any, updates: Any, reduce: str, with_self: bool) -> Any:
    wide = {"i": INT64, "u": UINT64}.get(x.dtype.kind, doubled(x.dtype))
    totals = _combined(xp, x.astype(wide), places, updates.astype(wide), "add", with_self)
    counts = xp.maximum(xp.bincount(places, minlength=len(x)) + with_self, 1)
    if wide.kind in "iu":
        return (totals // counts.astype(wide)).astype(x.dtype)
    return xp.where(counts > 1, totals / counts, totals).astype(x.dtype)


def _combined(xp: Any, rows: Any, places: Any, updates: Any, reduce: str, with_self: bool) -> Any:
    """Rows are single elements, or else they are added."""
    if _is_walked(xp, rows, updates, len(places)):
        lane = places.reshape(1, -1, 1)
        if rows.ndim == 1:
            return _walked(lane, around(updates, 0), around(rows, 0), reduce, with_self).ravel()
        totals = rows.astype(doubled(rows.dtype), order="C")
        if not with_self:
            totals[places] = -0.0
        walks.walk("add_rows", rows.dtype, (lane, updates, totals))
        return totals  # The caller rounds them.
    result, combine = rows.copy(), getattr(xp, _UFUNCS[reduce])
    with np.errstate(over="ignore", invalid="ignore"):
        places, totals = _merged(xp, combine, places, updates)
        result[places] = combine(totals, rows.take(places, 0), out=totals) if with_self else totals
    return result


def _walked(indices: Any, updates: Any, x: Any, reduce: str, with_self: bool) -> Any:
    """A copy of `x` with the updates, or None if an index is out of range."""
    if reduce != "assign" and x.dtype == FLOAT32:
        rows, size, columns = x.shape
        result, totals = np.empty(x.shape, FLOAT32), np.empty((rows, columns, size)).swapaxes(1, 2)
        operands = indices, updates, result, x, totals
        return result if walks.walk("put", FLOAT32, operands, reduce, with_self, True) else None
    result, dtype = x.copy(), bits_of(x.dtype) if reduce == "assign" else x.dtype
    options = reduce, with_self or reduce == "assign", False
    return result if walks.walk("put", dtype, (indices, updates, result), *options) else None


def _is_walked(xp: Any, x: Any, updates: Any, places: int) -> bool:
    is_sparse = x.size > _SORTING * places + 4 * updates.size + _CACHED and x.dtype == FLOAT32
    return walks.serves(xp, updates) and x.dtype.kind != "b" and not is_sparse


def _merged(xp: Any, combine: Any, places: Any, updates: Any) -> tuple[Any, Any]:
    """The distinct places, and the updates of each combined as a balanced tree."""
    order = stable_order(xp, places)
    places = places[order]
    starts = starts_a_run(xp, places)
    firsts = xp.flatnonzero(starts)
    # In the precision of the walks, so that a GPU agrees with them.
    terms = updates.take(order, 0).astype(doubled(updates.dtype), copy=False)
    if len(firsts) == len(places):
        return places, terms
    # In each round a term takes in the one `step` after it, if that is in the same run.
    ranks = xp.arange(len(places)) - firsts.take(starts.cumsum() - 1)
    waiting, step = xp.flatnonzero(ranks), 1
    while len(waiting):
        is_due = ranks[waiting] & step != 0
        due, waiting = waiting[is_due], waiting[~is_due]
        pairs = terms.take(due - step, 0)
        terms[due - step] = combine(pairs, terms.take(due, 0), out=pairs)
        step *= 2
    return places[firsts], terms.take(firsts, 0)
