"""Attention, a block of queries at a time, so that scores stay in cache and never all exist.

Here scores are (batch, key heads, query heads of each, queries, keys), and masks broadcast to that.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.kernels.library.formulas import blocks, formula
from phikit.kernels.library.products import product

_SCRATCH = 1 << 19
"""The scores in a block, unless that would be under `_LEAST_QUERIES` queries."""
_LEAST_QUERIES = 64
_MOST_MASKED_QUERIES = 128
"""The fewer queries a block has, the more keys none of them sees, which are then skipped."""
_KEY_STEP = 64
"""Where a mask's values decide the keys of a block, they go by this, so that few shapes occur."""

Masking = Callable[[slice, slice, slice, slice], tuple[slice, Any]]
"""From a block's samples, key heads, queries and keys to the keys that matter, and their mask."""


class _Band(NamedTuple):
    """Query i sees the keys from i + low to i + high."""

    low: int
    high: int

    def keys_of(self, queries: slice, count: int) -> slice:
        return slice(max(queries.start + self.low, 0), min(queries.stop + self.high, count))

    def hide_the_rest(self, xp: Any, scores: Any, queries: slice, keys: slice) -> None:
        """Only keys near the band's two edges are seen by some of the queries and not by all."""
        rows, columns = scores.shape[-2:]
        corner = queries.start - keys.start
        if (width := min(corner + self.low + rows - 1, columns)) > 0:
            hidden = xp.tri(rows, width, corner + self.low - 1, dtype=bool)
            xp.copyto(scores[..., :width], -math.inf, where=hidden)
        if (first := max(corner + self.high + 1, 0)) < columns:
            seen = xp.tri(rows, columns - first, corner + self.high - first, dtype=bool)
            xp.copyto(scores[..., first:], -math.inf, where=~seen)


def flash_attn(
    xp: Any, query: Any, key: Any, value: Any, attn_mask: Any, seed: Any, **attributes: Any
) -> Any:
    masking = None
    if attn_mask is not None:
        mask = attn_mask.reshape((1,) * (4 - attn_mask.ndim) + attn_mask.shape)
        masking = functools.partial(_dense_mask, _by_key_head(mask, key.shape[2]))
    return _attend(xp, query, key, value, seed, masking, False, window_size=None, **attributes)


def flashmask_attention(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    startend_row_indices: Any,
    seed: Any,
    **attributes: Any,
) -> Any:
    masking = None
    if startend_row_indices is not None:
        first, count = (attributes["offsets"] or (0, 0))[1], query.shape[1]
        narrowest = np.min_scalar_type(-count - 1)
        bounds = (startend_row_indices.clip(first, first + count) - first).astype(narrowest)
        bounds = xp.ascontiguousarray(_by_key_head(bounds.swapaxes(2, 3), key.shape[2]))
        masking = functools.partial(_sparse_mask, xp, bounds, attributes["causal"])
    return _attend(xp, query, key, value, seed, masking, masking is not None, **attributes)


@np.errstate(all="ignore")
def _attend(
    xp: Any,
    query: Any,
    key: Any,
    value: Any,
    seed: Any,
    masking: Masking | None,
    is_sparse: bool,
    *,
    dropout: float,
    causal: bool,
    training: bool,
    softmax_scale: float | None,
    return_softmax_lse: bool,
    offsets: Sequence[int] | None,
    global_shape: Sequence[int] | None,
    window_size: Sequence[int] | None,
) -> Any:
    (batch, count, heads, depth), (_, length, key_heads, width) = query.shape, value.shape
    out = xp.zeros((batch, count, heads, width), query.dtype)
    lse = xp.full((batch, heads, count), -math.inf, query.dtype) if return_softmax_lse else None
    if not heads:
        return out if lse is None else (out, lse)
    scale = max(depth, 1) ** -0.5 if softmax_scale is None else softmax_scale
    first_sample, first, first_head, _ = offsets or (0, 0, 0, 0)
    all_samples, total, all_heads, _ = global_shape or query.shape
    before, after = window_size or (total + length, total + length)
    own = first + length - total
    band = _Band(own - before, own if causal else own + after)

    group = heads // key_heads
    queries, results = (_by_key_head(x.swapaxes(1, 2), key_heads) for x in (query, out))
    keys, values = key.transpose(0, 2, 3, 1), value.swapaxes(1, 2)
    most = max(_SCRATCH // max(length, 1), _LEAST_QUERIES) // group
    if causal or window_size or is_sparse:
        most = min(most, _MOST_MASKED_QUERIES)
    for (rows,) in blocks((count,), most):
        near = band.keys_of(rows, length)
        if near.start >= near.stop:
            continue
        height = rows.stop - rows.start
        per_head = group * height * max(near.stop - near.start, depth, width)
        for samples, some in blocks((batch, key_heads), _SCRATCH // per_head):
            seen, mask = masking(samples, some, rows, near) if masking else (near, None)
            if seen.start >= seen.stop:
                continue
            asking = queries[samples, some, :, rows]
            scaled = xp.multiply(asking, scale, out=xp.empty(asking.shape, asking.dtype))
            # The query heads that share a key head are the rows of one matrix.
            apart, joined = scaled.shape[:4], (*scaled.shape[:2], group * height)
            scores = product(xp, scaled.reshape(*joined, depth), keys[samples, some, :, seen])
            scores = scores.reshape(*apart, -1)
            band.hide_the_rest(xp, scores, rows, seen)
            weights, top, sums = _exponentials(xp, scores, mask)
            if dropout:
                head = first_head + some.start * group
                weights = by_name.dropout(
                    weights.reshape(apart[0], apart[1] * group, height, -1),
                    dropout,
                    seed=int(seed) % 2**64,
                    offsets=(first_sample + samples.start, head, first + rows.start, seen.start),
                    global_shape=(all_samples, all_heads, total, length),
                )
            mixed = product(xp, weights.reshape(*joined, -1), values[samples, some, seen])
            # A sum is at least its largest weight, which is 1, unless the query sees no key.
            shares = 1 / xp.maximum(sums, 1)
            xp.multiply(mixed.reshape(*apart, width), shares, out=results[samples, some, :, rows])
            if lse is not None:
                _by_key_head(lse, key_heads)[samples, some, :, rows] = (top + xp.log(sums))[..., 0]
    return out if lse is None else (out, lse)


@formula
def _exponentials(xp: Any, scores: Any, mask: Any) -> tuple[Any, Any, Any]:
    """The softmax before its division, each row's largest score, and each row's sum."""
    if mask is not None:
        scores = xp.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
    top = xp.maximum(scores.max(-1, keepdims=True), float(np.finfo(scores.dtype).min))
    weights = xp.exp(scores - top)
    return weights, top, weights.sum(-1, keepdims=True)


def _dense_mask(
    mask: Any, samples: slice, heads: slice, queries: slice, keys: slice
) -> tuple[slice, Any]:
    return keys, _part(mask, samples, heads, slice(None), queries, keys)


def _sparse_mask(
    xp: Any, bounds: Any, causal: bool, samples: slice, heads: slice, queries: slice, keys: slice
) -> tuple[slice, Any]:
    """`bounds` has the starts and ends of each key's hidden runs where scores have the queries."""
    bounds = _part(bounds, samples, heads)[..., keys]
    start, *others = (bounds[:, :, :, i : i + 1] for i in range(bounds.shape[3]))
    rows = xp.arange(queries.start, queries.stop, dtype=bounds.dtype)[:, None]
    seen = rows < start
    if len(others) == 1 and not causal:
        seen &= rows >= others[0]
    elif others:
        seen |= rows >= others[0]
    if len(others) == 3:
        seen &= (rows < others[1]) | (rows >= others[2])
    if xp is not np or seen.shape[-1] <= _KEY_STEP:  # A GPU would have to be waited for.
        return keys, seen
    steps = np.flatnonzero(seen.any(axis=(0, 1, 2, 3))) // _KEY_STEP
    low, high = (
        (int(steps[0]) * _KEY_STEP, int(steps[-1] + 1) * _KEY_STEP) if len(steps) else (0, 0)
    )
    return slice(keys.start + low, min(keys.start + high, keys.stop)), seen[..., low:high]


def _by_key_head(x: Any, key_heads: int) -> Any:
    """Dim 1 split into key heads and the query heads of each, unless it broadcasts."""
    outer = 1 if x.shape[1] == 1 else key_heads or 1
    return x.reshape(x.shape[0], outer, x.shape[1] // outer, *x.shape[2:])


def _part(x: Any, *box: slice) -> Any:
    """A block of an array that broadcasts."""
    return x[tuple(slice(None) if n == 1 else s for s, n in zip(box, x.shape, strict=False))]
