"""Attention and rotary embeddings."""

import functools

import numpy as np
import torch
from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _heads(make: Maker) -> list[np.ndarray]:
    """A query, and a key and a value with half as many heads."""
    heads, depth = (4, 16) if make.count < 100_000 else (12, 64)
    tokens = max(make.count // (heads * depth), 2)
    batch = 1 + tokens // 1024
    return [make.floats(batch, tokens // batch, n, depth) for n in (heads, heads // 2, heads // 2)]


def _torch_attention(*operands, **options):
    operands = [x.transpose(1, 2) for x in operands]
    out = functional.scaled_dot_product_attention(*operands, enable_gqa=True, **options)
    return out.transpose(1, 2)


@workload
def flash_attn(make: Maker) -> Workload:
    ours = functools.partial(pk.flash_attn, causal=True)
    return Workload(_heads(make), ours, functools.partial(_torch_attention, is_causal=True))


@workload
def flashmask_attention(make: Maker) -> Workload:
    """Four documents, packed into one sequence."""
    operands = _heads(make)
    length = operands[0].shape[1]
    ends = np.sort(np.append(make.integers(length, 3), length))
    hidden_from = ends[np.searchsorted(ends, np.arange(length), side="right")]

    def with_dense_mask(query, key, value, indices):
        rows = torch.arange(length, device=query.device)
        mask = (rows[:, None] >= rows) & (rows[:, None] < indices.mT)
        return _torch_attention(query, key, value, attn_mask=mask)

    ours = functools.partial(pk.flashmask_attention, causal=True)
    return Workload([*operands, hidden_from.reshape(1, 1, -1, 1)], ours, with_dense_mask)


@workload
def fused_rotary_position_embedding(make: Maker) -> Workload:
    q, k, _ = _heads(make)
    tables = [make.floats(1, q.shape[1], 1, q.shape[3]) for _ in ("sin", "cos")]

    def ours(q, k, sin, cos):
        return pk.fused_rotary_position_embedding(q, k, None, sin, cos, None, False)

    def turned(x):
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)

    return Workload(
        [q, k, *tables], ours, lambda q, k, sin, cos: [x * cos + turned(x) * sin for x in (q, k)]
    )
