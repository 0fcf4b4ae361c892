"""Random sizes and values, and the many ways in which users hold an array."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tests import examples
from tests.samples import edge_values, random_values

MARGIN = 2
"""Elements of the parent array that lie beyond each end of a view."""
_POOL = 1 << 12


@functools.cache
def _pool(dtype, flavour):
    """Picking from these is quicker than making values for each case."""
    ordinary, edges = random_values(dtype, _POOL), edge_values(dtype)
    if flavour == "tame" and edges.dtype.kind not in "biu":
        # What overflows on the way to a sum depends on the order, which is left open.
        size = abs(edges.astype(np.complex128))
        edges = edges[~np.isfinite(size) | (size == 0) | ((size > 0.05) & (size < 8))]
    rare = np.where(np.arange(_POOL) % 50, ordinary, np.resize(edges, _POOL))
    return ordinary, rare, edges


class Draw(examples.Draw):
    def values(self, shape, dtype, flavour="any"):
        """Ordinary values, a few edge values among those, or only edge values."""
        pool = self.choice(_pool(dtype, flavour))
        picks = np.frombuffer(self.randbytes(2 * math.prod(shape)), np.uint16)
        return pool[picks % len(pool)].reshape(shape)

    def sizes(self, rank, most=1500):
        """A function that draws shapes of one kind: a short dim has a kernel for each length."""
        fixed = [self.choice([1, 2, 3, self.randint(1, 17), None, None]) for _ in range(rank)]
        while math.prod(size or 18 for size in fixed) > 2 * most:
            fixed[self.randrange(rank)] = self.randint(1, 3)
        room = most / math.prod(filter(None, fixed))
        longest = max(round(room ** (1 / max(fixed.count(None), 1))), 20)

        def shape_of(draw):
            shape = [size or draw.randint(17, longest) for size in fixed]
            if draw.random() < 0.01:
                shape[-1:] = [0] * bool(rank)
            elif draw.random() < 0.003 and None in fixed:  # Enough for threads, and for blocks.
                shape[fixed.index(None)] *= 150
            return tuple(shape)

        return shape_of

    def holding(self, rank):
        if self.random() < 0.3:
            return Holding(tuple(range(rank)), (1,) * rank, 0, 0, False)
        return Holding(
            order=tuple(self.sample(range(rank), rank)),
            steps=tuple(self.choice([1, 1, 1, -1, 2, -2, 3]) for _ in range(rank)),
            margin=self.choice([0, MARGIN]),
            misalignment=self.choice([0, 0, 0, 1, 4, 8]),
            is_swapped=self.random() < 0.15,
        )


class Holding(NamedTuple):
    """An array as a view of a parent, whose dims lie in memory in the given `order`."""

    order: tuple
    steps: tuple
    margin: int
    misalignment: int
    is_swapped: bool

    def parent(self, shape, dtype):
        dtype = np.dtype(dtype)
        if self.is_swapped and dtype.type.__module__ == "numpy":
            dtype = dtype.newbyteorder()
        sizes = [n * abs(step) + 2 * self.margin for n, step in zip(shape, self.steps, strict=True)]
        memory = np.ones(math.prod(sizes) * dtype.itemsize + self.misalignment, np.uint8)
        stored = memory[self.misalignment :].view(dtype).reshape([sizes[d] for d in self.order])
        return stored.transpose(np.argsort(self.order).tolist())

    def key(self, shape, shifts=None):
        """The view's index in the parent, moved by up to `margin` along each dim."""
        key = []
        for n, step, shift in zip(shape, self.steps, shifts or [0] * len(shape), strict=True):
            low = self.margin + shift
            high = low + n * abs(step)
            backward = slice(high - 1, low - 1 if low else None, step) if n else slice(0, 0)
            key.append(slice(low, high, step) if step > 0 else backward)
        return (*key, ...)

    def hold(self, target, values):
        view = self.parent(values.shape, values.dtype)[self.key(values.shape)]
        view[...] = values
        return view if target.name == "cpu" else target.put(view)


def native(x):
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())
