"""Attention and rotary embeddings beyond the small examples: blocks, extremes, and refusals."""

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import ArgumentError, BoundsError, DTypeError, RangeError, ShapeError
from phikit.kernels.library import attention
from tests.examples.attention import masked_attention, rotary_by_matrix
from tests.test_convolution import assert_right_in_float64, peak_bytes
from tests.test_products import floats, meta


def heads(queries, keys, depth=4):
    """A query with four heads, and a key and a value with two."""
    shapes = (queries, 4, depth), (keys, 2, depth), (keys, 2, depth)
    return [floats(2, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def shrink_blocks(monkeypatch, queries):
    for name, value in {"_SCRATCH": 1, "_LEAST_QUERIES": queries, "_KEY_STEP": 2}.items():
        monkeypatch.setattr(attention, name, value)


@pytest.mark.parametrize("op", ["flash_attn", "flashmask_attention"])
@pytest.mark.parametrize("queries", [1, 6])
def test_blocks_join_up(op, queries, monkeypatch):
    shrink_blocks(monkeypatch, queries)
    assert_right_in_float64(op, 25)


@pytest.mark.parametrize("causal", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
def test_long_sequences_of_packed_documents(causal):
    operands, sizes = heads(300, 300), [130, 170]
    bounds = np.repeat([[130, 0], [300, 130]], sizes, axis=0)[None, None, :, : 2 - causal]
    options = {"causal": causal, "return_softmax_lse": True}
    answers = masked_attention(*map(torch.tensor, operands), bounds, **options)
    results = pk.flashmask_attention(*operands, bounds, **options)
    for result, answer in zip(results, answers, strict=True):
        np.testing.assert_allclose(result, answer, atol=1e-10)


@pytest.mark.exhaustive
def test_scores_never_all_exist():
    x = np.ones((1, 8192, 1, 8), np.float32)
    assert peak_bytes(pk.flash_attn, x, x, x) < 8192**2 * x.itemsize / 16


@pytest.mark.parametrize("keys", [0, 3])
def test_a_query_that_sees_no_key_gives_zeros(keys):
    out, lse = pk.flash_attn(*heads(2, keys), np.zeros(keys, bool), return_softmax_lse=True)
    assert not out.any()
    assert np.isneginf(lse).all()


def test_huge_scores_pick_the_best_key():
    key = np.float32([1e4, 3e4, -1e4]).reshape(1, 3, 1, 1)
    assert pk.flash_attn(key[:, :1], key, key).item() == 3e4


def test_a_nan_reaches_only_the_queries_that_see_its_key():
    query, key, value = heads(3, 3)
    key[:, 1] = np.nan
    out = pk.flash_attn(query, key, value, causal=True)
    assert np.isnan(out).any(axis=(0, 2, 3)).tolist() == [False, True, True]


def test_dropout_is_that_of_the_weights_whatever_the_blocks(monkeypatch):
    query, key, value = heads(2, 2)
    one_hot = np.broadcast_to(np.eye(2)[:, None], (2, 2, 2, 2))
    weights = pk.flash_attn(query, key, one_hot).swapaxes(1, 2).copy()
    seed = 2**64 - 1
    dropped = pk.dropout(weights, 0.5, seed=seed)
    answer = np.einsum("bhqk,bkhd->bqhd", dropped, value.repeat(2, axis=2))
    np.testing.assert_allclose(pk.flash_attn(query, key, value, None, 0.5, seed=seed), answer)
    shrink_blocks(monkeypatch, 1)
    np.testing.assert_allclose(pk.flash_attn(query, key, value, None, 0.5, seed=seed), answer)


@pytest.mark.parametrize("wrap", [lambda function: function, pk.fuse], ids=["plain", "fused"])
def test_each_call_with_dropout_takes_one_seed(wrap):
    operands, attend = heads(2, 2), wrap(lambda *qkv: pk.flash_attn(*qkv, dropout=0.5))
    pk.seed(3)
    first, second = attend(*operands), attend(*operands)
    assert not np.array_equal(first, second)
    pk.seed(3)
    pk.flash_attn(*map(pk.MetaTensor.like, operands), dropout=0.5)
    unchanged = pk.flash_attn(*operands, dropout=0.5, training=False)
    np.testing.assert_array_equal(unchanged, pk.flash_attn(*operands))
    np.testing.assert_array_equal(attend(*operands), first)


def test_a_large_rotary_embedding():
    arguments = floats(2, 70, 4, 32), None, None, None, None, None, False, False, 10000.0
    answer = rotary_by_matrix(torch.tensor(arguments[0]), *arguments[1:])
    np.testing.assert_allclose(pk.fused_rotary_position_embedding(*arguments), answer, atol=1e-10)


def test_far_positions_keep_their_angles_in_float32():
    q, position = np.float32([0, 0, 1, 0]).reshape(1, 1, 1, 4), 12_345_677
    result = pk.fused_rotary_position_embedding(q, first_position=position).ravel()
    np.testing.assert_allclose(result[2:], [np.cos(position / 100), np.sin(position / 100)], 1e-6)


def test_a_position_past_the_tables_is_refused():
    table = floats(3, 2)
    with pytest.raises(BoundsError, match="'position_ids' holds 3, expected 0 to 2"):
        pk.fused_rotary_position_embedding(
            floats(1, 1, 1, 2), sin=table, cos=table, position_ids=np.array([[3]])
        )


@pytest.mark.parametrize(
    "op, changes, error, message",
    [
        ("flash_attn", {"key": meta(2, 6, 2, 7)}, ShapeError, "'key' has size 7 in dim 3"),
        ("flash_attn", {"query": meta(2, 5, 3, 8)}, ShapeError, "a divisor of the 3 of 'query'"),
        ("flash_attn", {"attn_mask": meta(6, 5)}, ShapeError, "'attn_mask' .* to broadcast"),
        ("flash_attn", {"attn_mask": meta(5, 6, dtype="int8")}, DTypeError, "bool or floats"),
        ("flash_attn", {"dropout": 1.5}, RangeError, "'dropout' is 1.5, expected 0 to 1"),
        ("flash_attn", {"softmax_scale": np.nan}, RangeError, "'softmax_scale' is nan"),
        ("flashmask_attention", {"window_size": -1}, RangeError, "'window_size' is -1"),
        (
            "flashmask_attention",
            {"startend_row_indices": meta(1, 1, 6, 1, dtype="int32")},
            ShapeError,
            "keys, 2 or 4",
        ),
    ],
)
def test_bad_attention_is_refused_by_name(op, changes, error, message):
    operands = {"query": meta(2, 5, 4, 8), "key": meta(2, 6, 2, 8), "value": meta(2, 6, 2, 8)}
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        getattr(pk, op)(**operands | changes)


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"q": meta(2, 5, 4, 7)}, ShapeError, "a last dim of even size"),
        ({"k": meta(2, 6, 4, 8)}, ShapeError, "'k' has size 6 in dim 1, expected 5"),
        ({"sin": meta(5, 8)}, ArgumentError, "both or neither"),
        ({"sin": meta(4, 8), "cos": meta(4, 8)}, ShapeError, "expected 5 positions or more"),
        ({"sin": meta(1, 5, 8), "cos": meta(5, 8)}, ShapeError, r"expected \(positions, head_dim"),
        ({"position_ids": meta(2, 5)}, DTypeError, "expected integers"),
        ({"position_ids": meta(2, 5), "first_position": 1}, ArgumentError, "are both given"),
        ({"rotary_emb_base": 0}, RangeError, "expected a positive number"),
    ],
)
def test_bad_rotations_are_refused_by_name(changes, error, message):
    with pytest.raises(error, match=f"^fused_rotary_position_embedding: .*{message}"):
        pk.fused_rotary_position_embedding(**{"q": meta(2, 5, 4, 8)} | changes)
