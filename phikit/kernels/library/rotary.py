"""Rotary position embeddings: each element times a cosine, plus its partner times a sine."""

from typing import Any

import numpy as np

from phikit.kernels.library.bounds import within
from phikit.kernels.library.formulas import formula


@np.errstate(all="ignore")
def fused_rotary_position_embedding(
    xp: Any,
    q: Any,
    k: Any,
    v: Any,
    sin: Any,
    cos: Any,
    position_ids: Any,
    use_neox_rotary_style: bool,
    time_major: bool,
    rotary_emb_base: float,
    first_position: int,
) -> Any:
    half, end = q.shape[3] // 2, first_position + q.shape[0 if time_major else 1]
    pairs, pair_dim = ((half, 2), 4) if use_neox_rotary_style else ((2, half), 3)
    if sin is None:
        positions = xp.arange(first_position, end)[None] if position_ids is None else position_ids
        # In float32, the angle at position 100,000 would be off by a hundredth.
        angles = positions[..., None] * rotary_emb_base ** (xp.arange(half) / -max(half, 1))
        tables = [xp.stack([f(angles).astype(q.dtype)] * 2, pair_dim - 1) for f in (xp.sin, xp.cos)]
    else:
        tables = [each.reshape(each.shape[each.ndim // 4], *pairs) for each in (sin, cos)]
        if position_ids is None:
            tables = [each[None, first_position:end] for each in tables]
        else:
            rows = within(xp, position_ids, len(tables[0]), "position_ids")
            tables = [each[rows] for each in tables]
    sin, cos = ((each.swapaxes(0, 1) if time_major else each)[:, :, None] for each in tables)
    sin = sin.copy()
    first_of_pair = sin[(slice(None),) * pair_dim + (0,)]
    xp.negative(first_of_pair, out=first_of_pair)
    results = [
        _rotated(xp, x.reshape(*x.shape[:3], *pairs), sin, cos, pair_dim).reshape(x.shape)
        for x in (q, k, v)
        if x is not None
    ]
    return results if len(results) > 1 else results[0]


@formula
def _rotated(xp: Any, x: Any, signed_sin: Any, cos: Any, pair_dim: int) -> Any:
    partners = x[..., ::-1] if pair_dim == 4 else x[..., ::-1, :]
    return x * cos + partners * signed_sin
