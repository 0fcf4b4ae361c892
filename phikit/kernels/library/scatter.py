"""Writes by index. Each op becomes rows of updates, and for each the place of its row in a copy.

CuPy's own scatters let duplicates race, so there the updates of a row are first merged into one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.arrays.host import number_as_array
from phikit.dtypes import INT64, NUMBERS, UINT64, DType
from phikit.errors import BoundsError
from phikit.kernels.library.bounds import within
from phikit.kernels.library.indexing import places_along, places_in, places_of
from phikit.kernels.library.ordering import (
    keys_of,
    run_lengths,
    stable_order,
    starts_a_run,
    values_of,
)
from phikit.kernels.library.scans import doubled

_WIDE = 16
"""Elements. From here rows are moved whole, and sorting their places costs little beside that."""
_SPARSE = 16
"""With this many rows for each update, sorting those costs less than converting all rows."""
_UFUNCS = {"add": "add", "mean": "add", "mul": "multiply", "amax": "maximum", "amin": "minimum"}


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
    rows, updates = x.reshape(-1, *row), updates.reshape(-1, *row)
    if reduce == "assign":
        rows = _assigned(xp, rows, places.ravel(), updates)
    elif reduce in ("amax", "amin"):
        rows = _extremes(xp, rows, places.ravel(), updates, reduce, with_self)
    else:
        rows = _combined(xp, rows, places.ravel(), updates, reduce, with_self)
    return rows.reshape(x.shape)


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


@np.errstate(over="ignore", invalid="ignore")
def _combined(xp: Any, rows: Any, places: Any, updates: Any, reduce: str, with_self: bool) -> Any:
    combine, width = getattr(xp, _UFUNCS[reduce]), rows.size // len(rows)
    # Added one by one, floats need double precision. Added in pairs, they do not drift.
    dtype = doubled(rows.dtype) if width < _WIDE else rows.dtype
    if reduce == "mean" and dtype.kind in "iu":
        dtype = INT64 if dtype.kind == "i" else UINT64
    if xp is np and width < _WIDE and len(rows) < _SPARSE * max(len(places), 256):
        result = rows.astype(dtype, order="C")
        if not with_self:
            result[places] = {np.add: 0, np.multiply: 1}.get(combine, updates)
        elements = places if width == 1 else (places[:, None] * width + np.arange(width)).ravel()
        combine.at(result.ravel(), elements, updates.astype(dtype, copy=False).ravel())
        if reduce == "mean":
            counts = np.bincount(places, minlength=len(rows)) + with_self
            result = _divided(result, np.maximum(counts, 1))
        return result.astype(rows.dtype, copy=False)

    places, totals, counts = _merged(xp, combine, places, updates, dtype)
    if with_self:
        combine(totals, rows.take(places, 0), out=totals)
    result = rows.copy()
    result[places] = _divided(totals, counts + with_self) if reduce == "mean" else totals
    return result


def _merged(xp: Any, combine: Any, places: Any, updates: Any, dtype: DType) -> tuple[Any, ...]:
    """The distinct places, the updates of each combined as a balanced tree, and their counts."""
    order = stable_order(xp, places)
    places = places[order]
    starts = starts_a_run(xp, places)
    firsts = xp.flatnonzero(starts)
    counts = run_lengths(xp, firsts, len(places))
    terms = updates.take(order, 0).astype(dtype, copy=False)
    if len(firsts) == len(places):
        return places, terms, counts
    # In each round a term takes in the one `step` after it, if that is in the same run.
    ranks = xp.arange(len(places)) - firsts.take(starts.cumsum() - 1)
    waiting, step = xp.flatnonzero(ranks), 1
    while len(waiting):
        is_due = ranks[waiting] & step != 0
        due, waiting = waiting[is_due], waiting[~is_due]
        pairs = terms.take(due - step, 0)
        terms[due - step] = combine(pairs, terms.take(due, 0), out=pairs)
        step *= 2
    return places[firsts], terms.take(firsts, 0), counts


def _divided(totals: Any, counts: Any) -> Any:
    counts = counts.astype(totals.dtype)
    return totals // counts if totals.dtype.kind in "iu" else totals / counts
