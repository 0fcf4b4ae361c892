"""Mixture-of-experts routing: a sort of the choices by expert, and gathers of whole rows."""

from typing import Any

import numpy as np

from phikit.dispatch import by_name
from phikit.kernels.cpu import walks
from phikit.kernels.library.bounds import within


def moe_gate_dispatch(
    xp: Any,
    x: Any,
    gate_logits: Any,
    corr_bias: Any,
    k: int,
    capacity: int | None,
    return_experts: bool,
) -> tuple[Any, ...]:
    tokens, experts = gate_logits.shape
    with np.errstate(over="ignore", invalid="ignore"):
        scores = gate_logits if corr_bias is None else gate_logits + corr_bias
    expert_id = xp.argsort(-scores, axis=1, kind="stable")[:, :k].copy()
    weights = gate_logits[xp.arange(tokens)[:, None], expert_id]

    # Copy j of token t is number j * tokens + t. NumPy sorts short integers by radix.
    wishes = expert_id.T.astype(np.min_scalar_type(experts), order="C").ravel()
    order = xp.argsort(wishes, kind="stable")
    queue = wishes[order].astype("int64")
    bounds = xp.searchsorted(queue, xp.arange(experts + 1))
    rows = xp.empty_like(order)
    rows[order] = xp.arange(order.size)
    rows, sources = rows.reshape(k, tokens).T.copy(), order % max(tokens, 1)

    if capacity is None:
        y = x.take(sources, axis=0)
    else:
        place = rows - bounds[expert_id]
        fits = place < capacity
        rows, weights = (expert_id * capacity + place) * fits, xp.where(fits, weights, 0)
        y = _padded(xp, x, sources, bounds, capacity)
    return (y, weights, rows, bounds[1:], expert_id) if return_experts else (y, weights, rows)


def _padded(xp: Any, x: Any, sources: Any, bounds: Any, capacity: int) -> Any:
    """For each run of `sources` between two bounds, `capacity` rows: those of `x`, then zeros."""
    if not x.size:
        return xp.zeros(((len(bounds) - 1) * capacity, x.shape[1]), x.dtype)
    slots = bounds[:-1, None] + xp.arange(capacity)
    is_spare = slots >= bounds[1:, None]
    y = x.take(sources[xp.where(is_spare, 0, slots).ravel()], axis=0)
    y[is_spare.ravel()] = 0
    return y


def moe_combine(
    xp: Any, x: Any, combine_weights: Any, scatter_index: Any, start: int, rows: int | None
) -> Any:
    index = within(xp, scatter_index, len(x) if rows is None else rows, "scatter_index")
    if rows is not None:
        own = (index - start).clip(0, len(x) - 1)
        index, combine_weights = own, xp.where(own + start == index, combine_weights, 0)
    if walks.serves(xp, x) and index.size:
        totals = np.empty((len(index), x.shape[1]), combine_weights.dtype)
        lanes = (each[..., None] for each in (totals, index, combine_weights))
        walks.walk("weighted_rows", x.dtype, (*lanes, x[...]))
        return totals  # The caller rounds them.
    return _weighted_sum(x.take(index, axis=0), combine_weights)


@by_name.fuse
def _weighted_sum(rows: Any, weights: Any) -> Any:
    weights = weights[..., None]
    return by_name.where(weights == 0, 0, weights * rows).sum(1).astype(rows.dtype)
