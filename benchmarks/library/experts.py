"""Mixture-of-experts routing. PyTorch has no such ops, so these are the usual few lines of it."""

from typing import Any

import numpy as np
from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


@workload
def moe_gate_dispatch(make: Maker) -> Workload:
    (tokens, width), experts, k = make.shape(2), 8, 2
    capacity = tokens * k // experts + 1

    def by_torch(x: Any, gates: Any) -> Any:
        weights, chosen = gates.topk(k)
        wishes = chosen.T.reshape(-1, 1)
        place = functional.one_hot(wishes[:, 0], experts).cumsum(0).gather(1, wishes) - 1
        place = place.reshape(k, -1).T
        fits, rows = place < capacity, chosen * capacity + place
        y = x.new_zeros(experts * capacity + 1, width)
        y[rows.where(fits, -1)] = x[:, None]
        return y[:-1], weights * fits, rows * fits

    # No ties, which topk may break either way.
    gates = np.argsort(make.rng.random((tokens, experts))).astype(make.dtype)
    return Workload(
        [make.floats(tokens, width), gates],
        lambda x, gates: pk.moe_gate_dispatch(x, gates, k=k, capacity=capacity),
        by_torch,
    )


@workload
def moe_combine(make: Maker) -> Workload:
    rows, width = make.shape(2)
    routes = (rows // 2 + 1, 2)
    return Workload(
        [make.floats(rows, width), make.floats(*routes), make.integers(rows, *routes)],
        pk.moe_combine,
        lambda x, weights, index: functional.embedding_bag(
            index, x, mode="sum", per_sample_weights=weights
        ),
    )
