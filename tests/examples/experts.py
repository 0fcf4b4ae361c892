"""Mixture-of-experts routing."""

import numpy as np

from tests.examples import call, example


@example()
def moe_gate_dispatch(draw):
    tokens, width, experts = draw.size(0, 8), draw.size(), draw.size()
    k, capacity, more = draw.size(1, experts), draw.choice([None, 1, 2, 5]), draw.flag()

    def answer(x, gates, bias):
        scores = gates if bias is None else gates + bias
        ids = [sorted(range(experts), key=lambda e: -row[e])[:k] for row in scores]
        y, ends, weights, rows = [], [], np.zeros((tokens, k)), np.zeros((tokens, k), int)
        for expert in range(experts):
            queue = [(t, j) for j in range(k) for t in range(tokens) if ids[t][j] == expert]
            for t, j in queue[:capacity]:
                weights[t, j], rows[t, j] = gates[t, expert], len(y)
                y.append(x[t])
            y += [np.zeros(width)] * ((capacity or 0) - len(queue))
            ends.append(len(queue))
        results = np.reshape(y, (-1, width)), weights, rows
        return (*results, np.cumsum(ends), np.reshape(ids, (tokens, k))) if more else results

    # Small whole numbers, so that there are ties and no rounding.
    gates = draw.integers((tokens, experts), 1, 9).astype(draw.dtype)
    bias = draw.integers(experts, -3, 3).astype(draw.dtype) if draw.flag() else None
    options = {"k": k, "capacity": capacity, "return_experts": more}
    return call(answer, draw.array((tokens, width)), gates, bias, **options)


@example(on_data=1)
def moe_combine(draw):
    rows, width, tokens, k = draw.shape(4, 4)
    index = draw.integers((tokens, k), 0, rows, draw.choice(["int64", "int32"]))
    return call(
        lambda x, weights, index: np.einsum("tk,tkh->th", weights, x[index]),
        *(draw.array((rows, width)), draw.array((tokens, k)), index),
    )
