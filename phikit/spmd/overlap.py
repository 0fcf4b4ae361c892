"""How much of their blocks under one sharding the devices already hold under another."""

import functools
import math

import numpy as np

from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Axes

Dims = tuple[Axes, ...]
Cut = tuple[int, Axes, Axes]
"""A dim's size, and the axes that split it before and after."""


def lacking(shape: tuple[int, ...], mesh: Mesh, source: Dims, target: Dims) -> int:
    """The elements, summed over devices, that are in a target block and not in the source block.

    A device holds an element both times if each axis of both shardings sends the element to the
    same coordinate both times. That is certain for the axes with which a dim's two lists start.
    """
    before, after = sum(source, ()), sum(target, ())
    size = math.prod(shape)
    cuts = list(zip(shape, source, target, strict=True))
    moved = {
        axis
        for _, old, new in cuts
        for position, axis in enumerate(new, 1)
        if axis in before and old[:position] != new[:position]
    }
    staying = _staying(size, cuts, moved, mesh) if moved and size else size
    copies = mesh.size // mesh.count(after)
    return size * copies - staying * (mesh.size // mesh.count({*before, *after}))


def _staying(size: int, cuts: list[Cut], moved: set[str], mesh: Mesh) -> int:
    """The elements that each of the `moved` axes sends to the same coordinate both times."""
    # Where a dim divides evenly and has moved axes on one side only, their coordinates are
    # uniform and independent of all else, so they match once in as many times as there are.
    settled = True
    while moved and settled:
        settled = False
        for length, old, new in cuts:
            if moved.isdisjoint(old) != moved.isdisjoint(new):
                axes = new if moved.isdisjoint(old) else old
                if length % mesh.count(axes) == 0:
                    size //= mesh.count(moved.intersection(axes))
                    moved, settled = moved.difference(axes), True
    if not moved:
        return size
    tangled = []
    for length, old, new in cuts:
        if not moved.isdisjoint(old + new):
            old, new = _up_to_last(old, moved), _up_to_last(new, moved)
            # All even cuts of a dim agree in the same share of it, and so share a cache entry.
            period = math.lcm(mesh.count(old), mesh.count(new))
            tangled.append((length if length % period else period, old, new))
    whole = math.prod(length for length, _, _ in tangled)
    return size * _count_staying(tuple(tangled), frozenset(moved), mesh) // whole


def _up_to_last(axes: Axes, wanted: set[str]) -> Axes:
    while axes and axes[-1] not in wanted:
        axes = axes[:-1]
    return axes


@functools.lru_cache(maxsize=4096)
def _count_staying(cuts: tuple[Cut, ...], moved: frozenset[str], mesh: Mesh) -> int:
    """`_staying` by intersecting blocks, for all coordinates of the moved axes at once."""
    is_huge = math.prod(length for length, _, _ in cuts) >= 2**62
    order = sorted(moved)
    total = 1
    for length, old, new in cuts:
        # Any other axis is summed over: once if both lists start with it, else once for each.
        sides = [
            tuple(
                axis if axis in moved else (side * (old[:i] != new[:i]), i)
                for i, axis in enumerate(axes, 1)
            )
            for side, axes in ((1, old), (2, new))
        ]
        labels = [*order, *dict.fromkeys(x for x in sides[0] + sides[1] if x not in moved)]
        (start, stop), (other_start, other_stop) = (
            _all_bounds(
                length,
                tuple((labels.index(x), mesh.axes[a]) for x, a in zip(side, axes, strict=True)),
                len(labels),
            )
            for side, axes in zip(sides, (old, new), strict=True)
        )
        common = np.maximum(np.minimum(stop, other_stop) - np.maximum(start, other_start), 0)
        common = common.sum(tuple(range(len(order), len(labels))))
        total = total * (common.astype(object) if is_huge else common)
    return int(np.sum(total))


@functools.lru_cache(maxsize=1024)
def _all_bounds(
    length: int, axes: tuple[tuple[int, int], ...], ndim: int
) -> tuple[np.ndarray, np.ndarray]:
    """`sharding.bounds` for all coordinates. An axis is its dim in the results, and its size."""
    start, stop = np.zeros((1,) * ndim, np.int64), np.full((1,) * ndim, length)
    for dim, count in axes:
        piece = -((start - stop) // count)
        at = np.arange(count).reshape(-1, *(1,) * (ndim - dim - 1))
        start = np.minimum(start + at * piece, stop)
        stop = np.minimum(start + piece, stop)
    return start, stop
