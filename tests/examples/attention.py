"""Attention and rotary embeddings."""

import math

import numpy as np
import torch
from torch.nn import functional

from tests.examples import call, example
from tests.examples.linalg import in_torch


def dense_attention(
    query, key, value, mask, causal=False, softmax_scale=None, return_softmax_lse=False, span=None
):
    """`span` is (first, total), if the queries are a run out of more."""
    first, total = span or (0, query.shape[1])
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    bias = query.new_zeros((*query.shape[:3], key.shape[2]))
    if mask is not None:
        bias = bias.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else bias + mask
    if causal:
        later = torch.ones(bias.shape[2:], dtype=bool).triu(bias.shape[3] - total + first + 1)
        bias = bias.masked_fill(later, -math.inf)
    scale = softmax_scale or query.shape[3] ** -0.5
    out = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    # Filling, unlike adding -inf, leaves no NaN in the gradient of a query that sees no key.
    lse = (query @ key.mT * scale + bias).masked_fill(bias.isinf(), -math.inf).logsumexp(3)
    return (out.transpose(1, 2), lse) if return_softmax_lse else out.transpose(1, 2)


def masked_attention(query, key, value, indices, window_size=None, span=None, **options):
    (batch, count, heads, _), keys = query.shape, key.shape[1]
    first, queries = span or (0, count)
    seen = np.ones((batch, heads, queries, keys), bool)
    if indices is not None:
        bounds = np.repeat(np.asarray(indices), heads // indices.shape[1], 1)
        for sample, head, column in np.ndindex(batch, heads, keys):
            row = bounds[sample % len(bounds), head, column].tolist()
            if len(row) == (1 if options["causal"] else 2):
                row[1:1] = [queries] if options["causal"] else [queries, 0]
            for start, end in zip(row[::2], row[1::2], strict=True):
                seen[sample, head, start:end, column] = False
    if window_size is not None:
        ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
        seen &= (-window_size[0] <= ahead) & (ahead <= window_size[1])
    seen = torch.tensor(seen[:, :, first : first + count])
    return dense_attention(query, key, value, seen, span=span, **options)


def _attention(draw):
    """A query, a key and a value, and the options that both ops take."""
    batch, queries, keys, depth = draw.shape(4, 4)
    key_heads, width = draw.size(1, 3), draw.choice([depth, draw.size()])
    heads = key_heads * draw.size(1, 3)
    shapes = (queries, heads, depth), (keys, key_heads, depth), (keys, key_heads, width)
    options = {
        "causal": draw.flag(),
        "softmax_scale": draw.choice([None, 0.25]),
        "return_softmax_lse": draw.random() < 0.3,
    }
    return [draw.array((batch, *shape)) for shape in shapes], options


@example()
def flash_attn(draw):
    (query, key, value), options = _attention(draw)
    scores = len(query), query.shape[2], query.shape[1], key.shape[1]
    shape = [draw.choice([1, size, size]) for size in scores][draw.choice([0, 0, 2]) :]
    mask = draw.choice([None, draw.array(shape), draw.array(shape, "bool")])
    answer = in_torch(lambda *operands: dense_attention(*operands, **options))
    return call(answer, query, key, value, mask, **options)


@example()
def flashmask_attention(draw):
    (query, key, value), options = _attention(draw)
    batch, heads = draw.choice([1, len(query)]), draw.choice([1, query.shape[2], key.shape[2]])
    shape = batch, heads, key.shape[1], draw.choice([1, 2] if options["causal"] else [2, 4])
    indices = draw.integers(shape, 0, query.shape[1] + 2, "int32") if draw.random() < 0.8 else None
    options["window_size"] = (draw.size(0, 3), draw.size(0, 3)) if draw.flag() else None
    answer = in_torch(lambda *operands: masked_attention(*operands, **options))
    return call(answer, query, key, value, indices, **options)


def rotary_by_matrix(q, k, v, sin, cos, ids, is_neox, time_major, base, first_position=0):
    depth, length = q.shape[3], q.shape[0 if time_major else 1]
    ids = torch.arange(length)[None] + first_position if ids is None else ids
    quarter_turn, speeds = q.new_zeros((depth, depth)), q.new_zeros(depth)
    for pair in range(depth // 2):
        i, j = (2 * pair, 2 * pair + 1) if is_neox else (pair, pair + depth // 2)
        quarter_turn[i, j], quarter_turn[j, i] = 1, -1
        speeds[i] = speeds[j] = base ** (-2 * pair / depth)
    if sin is None:
        tables = (ids[..., None] * speeds).sin(), (ids[..., None] * speeds).cos()
    else:
        tables = sin.reshape(-1, depth)[ids], cos.reshape(-1, depth)[ids]
    sin, cos = (each.transpose(0, int(time_major))[:, :, None] for each in tables)
    results = tuple(x * cos + x @ quarter_turn * sin for x in (q, k, v) if x is not None)
    return results if len(results) > 1 else results[0]


@example()
def fused_rotary_position_embedding(draw):
    (batch, length), depth, time_major = draw.shape(2, 2), 2 * draw.size(1, 4), draw.flag()
    leading = (length, batch) if time_major else (batch, length)
    q, k, v = (draw.array((*leading, draw.size(1, 4), depth)) for _ in "qkv")
    rows = length + draw.choice([0, 0, 3])
    shape = draw.choice([(rows, depth), (1, rows, 1, depth)])
    tables = (draw.array(shape), draw.array(shape)) if draw.random() < 0.7 else (None, None)
    ids = draw.integers((draw.choice([1, batch]), length), 0, rows) if draw.flag() else None
    first = draw.size(0, rows - length) if ids is None else 0
    operands = q, draw.choice([k, k, None]), draw.choice([v, None]), *tables, ids
    attributes = draw.flag(), time_major, draw.choice([10000.0, 50.0])
    answer = in_torch(lambda *arguments: rotary_by_matrix(*arguments, first))
    return call(answer, *operands, *attributes, first_position=first)
