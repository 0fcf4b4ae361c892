"""Attention and rotary embeddings. Their arrays are (batch, sequence, heads, head_dim)."""

from collections.abc import Sequence
from typing import Any

from phikit.errors import raised_by
from phikit.meta import MetaTensor, attention, rotary
from phikit.meta.arguments import as_float
from phikit.meta.random import as_seed
from phikit.meta.tensor import as_flag
from phikit.ops import seeds
from phikit.ops.library import library_op
from phikit.ops.registry import public
from phikit.trace.scope import current_recorder

__all__ = ["flash_attn", "flashmask_attention", "fused_rotary_position_embedding"]

_flash = library_op(attention.flash_attn, "query", "key", "value", "attn_mask?", "seed?")
_flashmask = library_op(
    attention.flashmask_attention, "query", "key", "value", "startend_row_indices?", "seed?"
)
_rotary = library_op(
    rotary.fused_rotary_position_embedding, "q", "k?", "v?", "sin?", "cos?", "position_ids?"
)


def _seed_for(op: str, arrays: Any, seed: Any, dropout: Any, training: Any) -> Any:
    """An operand, not an attribute, so that one plan or trace serves every seed."""
    if seed is not None:
        with raised_by(op):
            seed = as_seed(seed)
        return seed - 2**64 if type(seed) is int and seed >= 2**63 else seed  # As an int64.
    if type(dropout) is float and not dropout:
        return None
    with raised_by(op):
        if not (as_float(dropout, "dropout") and as_flag(training, "training")):
            return None
    if recorder := current_recorder.get():
        return seeds.traced_seed(recorder)
    return 0 if type(arrays[0]) is MetaTensor else seeds.seed_for(*arrays)


@public
def flash_attn(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    training: bool = True,
    softmax_scale: float | None = None,
    return_softmax_lse: bool = False,
    seed: int | None = None,
    offsets: Sequence[int] | None = None,
    global_shape: Sequence[int] | None = None,
) -> Any:
    """softmax(query @ key.T * softmax_scale + attn_mask) @ value, for each head.

    Scores are made a block of queries at a time, so memory grows linearly with the sequence.
    A query that sees no key gives zeros.

    Args:
        query: Of shape (batch, queries, heads, head_dim).
        key, value: Of shape (batch, keys, key_heads, head_dim). Each key head serves a run of
            heads / key_heads query heads. `value` may have a last dim of its own.
        attn_mask: Broadcasts to (batch, heads, queries, keys). Floats are added to the scores,
            and bools say which keys a query sees.
        dropout: The share of the weights that is dropped, if `training`.
        causal: Whether a query sees no later keys. The last query lines up with the last key.
        softmax_scale: By default, 1 / sqrt(head_dim).
        return_softmax_lse: Whether to return the scores' logsumexp too, as (batch, heads, queries).
        seed: As in `dropout`, which this applies to weights of shape (batch, heads, queries, keys).
        offsets, global_shape: Where `query` starts in a larger array, as a shard does, and the
            shape of that. `causal` and `dropout` then act as they would there.
    """
    seed = _seed_for(_flash.name, (query, key, value), seed, dropout, training)
    options = training, softmax_scale, return_softmax_lse, offsets, global_shape
    return _flash.run(query, key, value, attn_mask, seed, dropout, causal, *options)


@public
def flashmask_attention(
    query: Any,
    key: Any,
    value: Any,
    startend_row_indices: Any = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: int | Sequence[int] | None = None,
    training: bool = True,
    softmax_scale: float | None = None,
    return_softmax_lse: bool = False,
    seed: int | None = None,
    offsets: Sequence[int] | None = None,
    global_shape: Sequence[int] | None = None,
) -> Any:
    """`flash_attn`, with a mask that names for each key the runs of queries that do not see it.

    Args:
        startend_row_indices: Integers of shape (batch or 1, heads or key_heads or 1, keys, n).
            If `causal`, a row (a,) hides the key from queries a and on, and (a, b) from a to b - 1.
            If not, (a, d) hides it from a and on and from those before d, and (a, b, c, d) from
            a to b - 1 and from c to d - 1.
        window_size: How many keys a query sees before and after its own: one number, or a pair.
    """
    seed = _seed_for(_flashmask.name, (query, key, value), seed, dropout, training)
    options = training, softmax_scale, return_softmax_lse, offsets, global_shape, window_size
    return _flashmask.run(query, key, value, startend_row_indices, seed, dropout, causal, *options)


@public
def fused_rotary_position_embedding(
    q: Any,
    k: Any = None,
    v: Any = None,
    sin: Any = None,
    cos: Any = None,
    position_ids: Any = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
    *,
    first_position: int = 0,
) -> Any:
    """Turn pairs of each head's elements by angles that grow with the position in the sequence.

    Args:
        q, k, v: Of shape (batch, sequence, heads, head_dim). Their numbers of heads may differ.
        sin, cos: Tables of shape (positions, head_dim) or (1, positions, 1, head_dim). Without
            them, pair i turns by position * rotary_emb_base ** (-2 * i / head_dim).
        position_ids: Of shape (batch or 1, sequence). By default, positions count up.
        use_neox_rotary_style: As in Paddle, True pairs neighbours, and False pairs each element of
            a head's first half with its match in the second.
        time_major: Whether `q`, `k` and `v` have the sequence first and the batch second.
        first_position: Where positions count up from, as after a cache of that length.

    Returns:
        A tuple of those of `q`, `k` and `v` that were given, or `q` if it is alone.
    """
    options = use_neox_rotary_style, time_major, rotary_emb_base, first_position
    return _rotary.run(q, k, v, sin, cos, position_ids, *options)
