"""Attention and rotary embeddings."""

from typing import Any

import phikit as pk
from benchmarks.paddle_ops import translates


@translates("flash_attn")
def flash_attn(
    q: Any,
    k: Any,
    v: Any,
    fixed_seed_offset: Any = None,
    attn_mask: Any = None,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> Any:
    out, lse = pk.flash_attn(
        q, k, v, attn_mask, dropout, causal, training=not is_test, return_softmax_lse=True
    )
    return out, None, lse, None


def _positions(
    draw: Any, q: Any, k: Any, v: Any, sin: Any, cos: Any, position_ids: Any, **attributes: Any
) -> dict[str, Any]:
    if position_ids is None:
        return {}
    count = position_ids.shape[1] if sin is None else sin.shape[sin.ndim // 4]
    return {"position_ids": draw.integers(0, count, position_ids.shape)}


@translates("fused_rotary_position_embedding", values=_positions)
def fused_rotary_position_embedding(
    q: Any,
    k: Any,
    v: Any,
    sin: Any,
    cos: Any,
    position_ids: Any,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> Any:
    options = use_neox_rotary_style, time_major, rotary_emb_base
    turned = pk.fused_rotary_position_embedding(q, k, v, sin, cos, position_ids, *options)
    results = iter(turned if isinstance(turned, tuple) else [turned])
    return [None if x is None else next(results) for x in (q, k, v)]
