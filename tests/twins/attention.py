"""Attention and rotary embeddings."""

from tests.examples.attention import dense_attention, masked_attention, rotary_by_matrix
from tests.twins import twin


def _attend(attention, query, key, value, mask, seed, *, dropout, training, **options):
    assert not dropout
    offsets, global_shape = options.pop("offsets"), options.pop("global_shape")
    span = offsets and (offsets[1], global_shape[1])
    return attention(query, key, value, mask, span=span, **options)


@twin
def flash_attn(*operands, **attributes):
    return _attend(dense_attention, *operands, **attributes)


@twin
def flashmask_attention(*operands, **attributes):
    return _attend(masked_attention, *operands, **attributes)


@twin
def fused_rotary_position_embedding(
    *operands, use_neox_rotary_style, time_major, rotary_emb_base, first_position
):
    options = use_neox_rotary_style, time_major, rotary_emb_base, first_position
    return rotary_by_matrix(*operands, *options)
