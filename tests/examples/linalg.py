"""Matrix products."""

import torch

from tests.examples import call, example


@example("int32", "complex64")
def matmul(draw):
    batch, (m, k, n) = draw.shape(0, 2), draw.shape(3, 3, least=0)
    shapes = [
        (k,) if draw.random() < 0.2 else (*[draw.choice([1, b]) for b in batch], *last)
        for last in ((m, k), (k, n))
    ]
    return call(lambda x, y: torch.tensor(x) @ torch.tensor(y), *map(draw.array, shapes))
