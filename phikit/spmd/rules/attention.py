"""Attention and rotary embeddings: b samples of s positions."""

import operator
from typing import Any

from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("flash_attn")
def flash_attn(query: Any, key: Any, value: Any, mask: Any, seed: Any, **options: Any) -> Factors:
    term = ["b", ("g", "r"), "s", None][-mask.ndim :] if mask is not None else []
    return _attention(query, key, term, options)


@rule("flashmask_attention")
def flashmask_attention(
    query: Any, key: Any, value: Any, indices: Any, seed: Any, **options: Any
) -> Factors:
    is_by_key_head = indices is not None and indices.shape[1] == key.shape[2]
    return _attention(query, key, "b g _ _" if is_by_key_head else "b (g r) _ _", options)


def _attention(query: Any, key: Any, mask: Any, options: dict[str, Any]) -> Factors:
    """Each of g key heads serves r query heads. A query needs all keys, but not all of a value."""
    heads, key_heads = query.shape[2], key.shape[2]

    def place(shard: Any) -> dict[str, Any]:
        offsets = map(operator.add, options["offsets"] or (0,) * 4, shard.offsets())
        return {"offsets": (*offsets,), "global_shape": options["global_shape"] or query.shape}

    return Factors(
        ["b s (g r) _", "b _ g _", "b _ g w", mask, ""],
        ["b s (g r) w", "b (g r) s"],
        sizes={"g": key_heads, "r": heads // key_heads if heads and key_heads else None},
        linear=[] if options["return_softmax_lse"] else ["value"],
        attributes=place,
    )


@rule("fused_rotary_position_embedding")
def fused_rotary_position_embedding(
    q: Any, k: Any, v: Any, sin: Any, cos: Any, position_ids: Any, **options: Any
) -> Factors:
    first, time_dim = options["first_position"], int(not options["time_major"])
    # Tables that have a row for each position are split with them. Others are read from an offset.
    is_aligned = sin is not None and position_ids is None and not first
    is_aligned = is_aligned and sin.shape[sin.ndim // 4] == q.shape[time_dim]
    # Neighbours turn together. Without tables, a pair's angle depends on where it is in its head.
    depth = "(p two)" if sin is not None and options["use_neox_rotary_style"] else "_"
    rows, leading = "s" if is_aligned else "_", "b s" if time_dim else "s b"
    rotated = {name: f"{leading} {name} {depth}" for name in "qkv"}
    tables = [
        f"{rows} {depth}" if x is not None and x.ndim == 2 else f"_ {rows} _ {depth}"
        for x in (sin, cos)
    ]
    is_counted = position_ids is None and not is_aligned
    return Factors(
        [*rotated.values(), *tables, "b s"],
        [rotated[name] for name, x in zip("qkv", (q, k, v), strict=True) if x is not None],
        whole="two",
        sizes={"two": 2},
        linear=["q k v", "sin cos"],
        apart=True,
        attributes=lambda shard: {"first_position": first + shard.start("s") * is_counted},
    )
