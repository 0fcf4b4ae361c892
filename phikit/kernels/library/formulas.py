"""Steps of a kernel that run on NumPy or CuPy while small, and on phikit's loops when large."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from phikit.dispatch import by_name

FUSED_FROM = 1 << 14
"""Elements. Under this a fused kernel gains too little to be worth compiling."""


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(xp, x, ...)`, fused if `x` is large. It then gets phikit's ops as its `xp`."""

    @functools.cache
    def fused() -> Callable[..., Any]:
        return by_name.fuse(lambda *arguments: function(by_name, *arguments))

    def run(xp: Any, x: Any, *others: Any) -> Any:
        return function(xp, x, *others) if x.size < FUSED_FROM else fused()(x, *others)

    return run


def total(xp: Any, x: Any, dims: tuple[int, ...]) -> Any:
    """A sum in the dtype of `x` that does not drift, as NumPy's does along outer dims."""
    if x.size >= FUSED_FROM:
        return xp.asarray(by_name.sum(x, dims, dtype=x.dtype))
    wide = {"f": "float64", "c": "complex128"}.get(x.dtype.kind, x.dtype)
    return xp.asarray(x.sum(dims, wide), x.dtype)


def blocks(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of `most` elements or fewer, but at least one, that cover a shape. Last dims first."""
    cuts = []
    for size in reversed(shape):
        count = -(-size // max(most, 1))
        cuts.append([slice(size * i // count, size * (i + 1) // count) for i in range(count)])
        most //= max(size, 1)
    return itertools.product(*reversed(cuts))
