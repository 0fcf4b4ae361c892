"""Joins, repeats, shifts, pads and masks."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.dispatch import by_name
from phikit.kernels.library.copies import as_bits, copy_into, is_large
from phikit.meta.shapes import coalesced_starts

_FILLED_WHOLE_UNDER = 1 << 14
"""Elements. Under this one fill of a padded array is quicker than one for each border."""

_ALL = slice(None)
_size_of = operator.attrgetter("size")


def concat(xp: Any, arrays: Sequence[Any], axis: int | None) -> Any:
    if axis is None:
        return concat(xp, [xp.asarray(x).ravel() for x in arrays], 0)
    # Dtypes differ only where a Python number was given.
    if not is_large(xp, max(map(_size_of, arrays))) or len({x.dtype for x in arrays}) > 1:
        return xp.concatenate(arrays, axis)
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    out, start = xp.empty(shape, arrays[0].dtype), 0
    for x in arrays:
        copy_into(xp, out[_along(axis, start, start := start + x.shape[axis])], x)
    return out


def stack(xp: Any, arrays: Sequence[Any], axis: int) -> Any:
    shape = getattr(arrays[0], "shape", ())
    if axis == len(shape):
        return concat(xp, [xp.asarray(x)[..., None] for x in arrays], axis)
    return concat(xp, arrays, axis).reshape(*shape[:axis], len(arrays), *shape[axis:])


def tile(xp: Any, x: Any, reps: tuple[int, ...]) -> Any:
    x = xp.asarray(x)
    shape, repeated, own = _tiling(x.shape, reps)
    if not is_large(xp, math.prod(shape)) and own:
        # Each `repeat` moves whole blocks, where a broadcast would move one short row at a time.
        tiled = x.reshape(own)
        for dim in reversed(range(len(own))):
            if own[dim] != repeated[dim]:
                tiled = tiled.repeat(repeated[dim], dim)
        return (tiled.copy() if own == repeated else tiled).reshape(shape)
    out = xp.empty(shape, x.dtype)
    if out.size:
        copy_into(xp, out.reshape(repeated), x.reshape(own))
    return out


@functools.lru_cache(maxsize=256)
def _tiling(shape: tuple[int, ...], reps: tuple[int, ...]) -> Sequence[tuple[int, ...]]:
    """The result's shape; the same with each dim split in two; and the operand's, to match that."""
    pairs = list(zip(reps, (1,) * (len(reps) - len(shape)) + shape, strict=True))
    result = tuple([count * size for count, size in pairs])
    dims = [dim for count, size in pairs for dim in ((count, 1), (size, size)) if dim[0] != 1]
    return result, *(zip(*dims, strict=True) if dims and all(result) else [(), ()])


def roll(xp: Any, x: Any, shift: Any, axis: tuple[int, ...] | None) -> Any:
    x = xp.asarray(x)
    if axis is None:
        return roll(xp, x.ravel(), (shift,), (0,)).reshape(x.shape)
    for places, dim in zip(shift, axis, strict=True):
        x = concat(xp, (x[_along(dim, -places, None)], x[_along(dim, None, -places)]), dim)
    return x if axis else x.copy()


def pad(
    xp: Any, x: Any, pad_width: tuple[tuple[int, int], ...], mode: str, constant_values: Any
) -> Any:
    x = xp.asarray(x)
    layout = _padding(x.shape, pad_width, mode)
    if layout is None:
        return xp.pad(x, pad_width, mode)
    shape, middle, borders = layout
    out = xp.empty(shape, x.dtype)
    if mode == "constant" and out.size < _FILLED_WHOLE_UNDER:
        out.fill(constant_values)
        out[middle] = x
        return out
    copy_into(xp, out[middle], x)
    for border, source in borders:
        out[border] = constant_values if mode == "constant" else out[source]
    return out


@functools.lru_cache(maxsize=256)
def _padding(shape: tuple[int, ...], widths: tuple[tuple[int, int], ...], mode: str) -> Any:
    """The result's shape, the index of the operand in it, and each border's with its source's.

    A border spans the earlier dims whole, and so fills the corners. None if one is wider than
    the stretch of the operand that it copies.
    """
    middle = [slice(before, before + n) for n, (before, _) in zip(shape, widths, strict=True)]
    borders = []
    for dim, (size, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        end, skipped = before + size, int(mode == "reflect")
        if mode not in ("constant", "edge") and max(before, after) > size - skipped:
            return None
        if mode == "wrap":
            sources = slice(size, end), slice(before, before + after)
        elif mode in ("reflect", "symmetric"):
            last, stop = end - 1 - skipped, end - 1 - skipped - after
            sources = (
                slice(2 * before - 1 + skipped, before - 1 + skipped, -1),
                slice(last, stop if stop >= 0 else None, -1),
            )
        else:
            sources = slice(before, before + 1), slice(end - 1, end)
        places = slice(0, before), slice(end, end + after)
        borders += [
            [(*[_ALL] * dim, part, *middle[dim + 1 :]) for part in (place, source)]
            for place, source in zip(places, sources, strict=True)
            if place.start < place.stop
        ]
    return tuple([n + sum(w) for n, w in zip(shape, widths, strict=True)]), (*middle, ...), borders


def triu(xp: Any, x: Any, k: int) -> Any:
    return _masked(xp, x, k, is_upper=True)


def tril(xp: Any, x: Any, k: int) -> Any:
    return _masked(xp, x, k, is_upper=False)


def _masked(xp: Any, x: Any, k: int, *, is_upper: bool) -> Any:
    if not x.size:
        return x.copy()
    rows, columns = x.shape[-2:]
    if is_large(xp, x.size):
        out, kept = np.empty(x.shape, x.dtype), _triangle(np, rows, columns, k, is_upper, "bool")
        by_name.where(kept, as_bits(x), 0, out=as_bits(out))
        return out
    if xp is np and x.itemsize <= 8:  # NumPy's `&` is vectorised, and its `where` is not.
        kept = _dense_triangle(rows, columns, k, is_upper, x.itemsize)
        return (x.view(kept.dtype) & kept).view(x.dtype)
    return xp.where(_triangle(xp, rows, columns, k, is_upper, "bool"), x, xp.zeros((), x.dtype))


def _triangle(xp: Any, rows: int, columns: int, k: int, is_upper: bool, dtype: str) -> Any:
    """A mask of all bits or none, stored once for each diagonal. Each row starts one earlier."""
    k, kept = min(max(k, -rows), columns), xp.zeros(rows + columns - 1, dtype)
    part = slice(max(rows - 1 + k, 0), None) if is_upper else slice(rows + k)
    kept[part] = ~kept[part]
    return xp.lib.stride_tricks.as_strided(kept, (rows, columns), kept.strides * 2)[::-1]


@functools.lru_cache(maxsize=8)
def _dense_triangle(rows: int, columns: int, k: int, is_upper: bool, itemsize: int) -> np.ndarray:
    return _triangle(np, rows, columns, k, is_upper, f"u{itemsize}").copy()


def numel(xp: Any, x: Any) -> Any:
    return xp.full((), getattr(x, "size", 1), "int64")


def coalesce_tensor(xp: Any, arrays: Sequence[Any], alignment: int, fill_value: Any) -> Any:
    arrays = [xp.asarray(x) for x in arrays]
    dtype = xp.result_type(*{x.dtype for x in arrays})
    starts = coalesced_starts(tuple([x.size for x in arrays]), dtype.itemsize, alignment)
    if fill_value is not None:
        return xp.full(starts[-1], fill_value, dtype)
    pieces = []
    for x, (start, stop) in zip(arrays, itertools.pairwise(starts), strict=True):
        pieces.append(x.ravel())
        if gap := stop - start - x.size:
            pieces.append(xp.zeros(gap, dtype))
    return concat(xp, pieces, 0)


def _along(dim: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (_ALL,) * dim + (slice(start, stop),)
