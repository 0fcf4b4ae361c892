"""The one cost model: the steps from one sharding to another, and the bytes that they move.

Bytes are those that devices receive from other devices, summed over the mesh.

Without pending reductions one exchange does it, in which each device receives just what it lacks,
and nothing can move less. Reductions come before that exchange, on blocks that are first cut as
small as the target allows. New pending reductions come after it, and move nothing. Devices never
talk along an axis that neither sharding names.
"""

import functools
import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from phikit.meta.tensor import Shape
from phikit.spmd.mesh import Mesh
from phikit.spmd.overlap import Dims, lacking
from phikit.spmd.sharding import REDUCTIONS, Axes, Sharding

UNKNOWN_SIZE = 1024
"""What an unknown size counts as, once rounded up so that it divides evenly."""
LOCAL_KINDS = ("slice", "make_partial")


class Step(NamedTuple):
    kind: str
    """all_gather, all_to_all, permute, reduce_scatter, all_reduce, or one of `LOCAL_KINDS`."""
    axes: Axes
    """The mesh axes along which devices talk, in the mesh's order."""
    source: Sharding
    target: Sharding
    bytes: int


@functools.lru_cache(maxsize=1 << 14)
def cost(shape: Shape, itemsize: int, mesh: Mesh, source: Sharding, target: Sharding) -> int:
    """The bytes that `route` moves."""
    if source == target:
        return 0
    if source.partial == target.partial:
        return itemsize * lacking(with_known_sizes(shape, mesh), mesh, source.dims, target.dims)
    return sum(step.bytes for step in route(shape, itemsize, mesh, source, target))


@functools.lru_cache(maxsize=1 << 12)
def route(
    shape: Shape, itemsize: int, mesh: Mesh, source: Sharding, target: Sharding
) -> tuple[Step, ...]:
    """The steps from `source` to `target`. Their shardings leave out axes of size 1."""
    if 1 in mesh.shape:
        source, target = _without_unit_axes(source, mesh), _without_unit_axes(target, mesh)
    router = _Router(with_known_sizes(shape, mesh), itemsize, mesh)
    kept = _kept(source, target)
    added = [pair for pair in target.partial if pair not in kept]
    goal = Sharding(router.before_adding(source, target, added) if added else target.dims, kept)
    steps = router.reduce(source, goal) if source.partial != kept else router.move(source, goal)
    # The reduction that applies last is made pending first.
    for kind in reversed(REDUCTIONS) if added else ():
        if axes := [axis for axis, each in added if each == kind]:
            dims = tuple(tuple(axis for axis in dim if axis not in axes) for dim in goal.dims)
            start, goal = goal, Sharding(dims, (*goal.partial, *((axis, kind) for axis in axes)))
            steps.append(Step("make_partial", (), start, goal, 0))
    return tuple(steps)


def with_known_sizes(shape: Shape, mesh: Mesh) -> tuple[int, ...]:
    if None not in shape:
        return shape  # type: ignore[return-value]
    stand_in = UNKNOWN_SIZE + -UNKNOWN_SIZE % mesh.size
    return tuple([stand_in if size is None else size for size in shape])


def _without_unit_axes(sharding: Sharding, mesh: Mesh) -> Sharding:
    return Sharding(
        [tuple([axis for axis in axes if mesh.axes[axis] > 1]) for axes in sharding.dims],
        [(axis, kind) for axis, kind in sharding.partial if mesh.axes[axis] > 1],
    )


def _kept(source: Sharding, target: Sharding) -> tuple[tuple[str, str], ...]:
    """The reductions that stay pending: those of both that apply after all that change."""
    common = [pair for pair in source.partial if pair in target.partial]
    if not common:
        return ()
    changed = {*source.partial, *target.partial}.difference(common)
    last = max((REDUCTIONS.index(kind) for _, kind in changed), default=0)
    return tuple([pair for pair in common if REDUCTIONS.index(pair[1]) >= last])


def _refines(fine: Dims, coarse: Dims) -> bool:
    return all(new[: len(old)] == old for new, old in zip(fine, coarse, strict=True))


class _Router(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int
    mesh: Mesh

    def move(self, source: Sharding, target: Sharding) -> list[Step]:
        """The exchange between shardings that have the same pending reductions."""
        if source == target:
            return []
        leaving = [
            axis
            for old, new in zip(source.dims, target.dims, strict=True)
            for position, axis in enumerate(old, 1)
            if old[:position] != new[:position]
        ]
        if not leaving:
            return [Step("slice", (), source, target, 0)]
        if self._grid(source) == self._grid(target):
            kind = "permute"
        else:
            kind = "all_gather" if set(leaving).isdisjoint(target.split_axes) else "all_to_all"
        moved = self.itemsize * lacking(self.shape, self.mesh, source.dims, target.dims)
        return [Step(kind, self._ordered(leaving), source, target, moved)]

    def reduce(self, source: Sharding, target: Sharding) -> list[Step]:
        """Steps to a target that has some of the source's pending reductions, and no others."""
        split = source.split_axes
        dims = []
        for old, new in zip(source.dims, target.dims, strict=True):
            if new[: len(old)] == old:
                while len(old) < len(new) and new[len(old)] not in split:
                    old = new[: len(old) + 1]
            dims.append(old)
        near = tuple(dims)
        plain = self._reduce_on(near, source, target)
        # Spreading a reduction over all its devices shrinks whatever has to move after it.
        placed = sum(near, ())
        resolved = [pair[0] for pair in source.partial if pair not in target.partial]
        spare = [x for x in dict.fromkeys((*target.split_axes, *resolved)) if x not in placed]
        if not spare or (near == target.dims and len(spare) == len(resolved)):
            return plain
        scattered = self._reduce_on(self._spread(near, spare), source, target)
        return min(plain, scattered, key=lambda steps: sum([step.bytes for step in steps]))

    def before_adding(
        self, source: Sharding, target: Sharding, added: list[tuple[str, str]]
    ) -> Dims:
        """Along an axis that becomes pending one device is enough to hold each element."""
        order = {axis: REDUCTIONS.index(kind) for axis, kind in added if kind != "avg"}
        dims = tuple(
            (*new, *(axis for axis in old if axis in order))
            for old, new in zip(source.dims, target.dims, strict=True)
        )
        if dims and not (_refines(dims, source.dims) and {*source.partial} <= {*target.partial}):
            dims = self._spread(dims, [axis for axis in order if axis not in source.split_axes])
        # Blocks grow from the innermost axis outward, as `route` makes each kind pending.
        return tuple(tuple(sorted(axes, key=lambda axis: order.get(axis, -1))) for axes in dims)

    def _reduce_on(self, dims: Dims, source: Sharding, target: Sharding) -> list[Step]:
        """Cut the source's blocks down to `dims` while reducing them, then move them.

        Each kind of reduction takes one step, so that narrow floats are rounded once.
        """
        steps = []
        resolved = [pair for pair in source.partial if pair not in target.partial]
        for kind in sorted({kind for _, kind in resolved}, key=REDUCTIONS.index):
            axes = self._ordered([axis for axis, each in resolved if each == kind])
            waiting = [pair for pair in source.partial if pair[0] not in axes]
            cut = _up_to_first(dims, dict(waiting)) if waiting else dims
            count, split = self.mesh.count(axes), sum(cut, ())
            if all(axis in split for axis in axes):
                done, moved = Sharding(cut, waiting), (count - 1) * self._held(split)
                steps.append(Step("reduce_scatter", axes, source, done, moved))
            else:
                cut = _up_to_first(cut, axes)
                sliced, done = Sharding(cut, source.partial), Sharding(cut, waiting)
                moved = 2 * (count - 1) * self._held(sum(cut, ())) // count
                steps += [*self.move(source, sliced), Step("all_reduce", axes, sliced, done, moved)]
            source = done
        return steps + self.move(source, target)

    def _held(self, split: Axes) -> int:
        """The bytes on all devices together."""
        return self.itemsize * math.prod(self.shape) * (self.mesh.size // self.mesh.count(split))

    def _spread(self, dims: Dims, axes: list[str]) -> Dims:
        """Let each of these axes split the dim whose blocks are then the longest."""
        spread = list(dims)
        for axis in axes:
            lengths = [n / self.mesh.count(x) for n, x in zip(self.shape, spread, strict=True)]
            spread[lengths.index(max(lengths))] += (axis,)
        return tuple(spread)

    def _grid(self, sharding: Sharding) -> list[list[int]]:
        """Equal for shardings that cut the same blocks."""
        return [
            [self.mesh.axes[axis] for axis in axes]
            if size % self.mesh.count(axes)
            else [self.mesh.count(axes)]
            for size, axes in zip(self.shape, sharding.dims, strict=True)
        ]

    def _ordered(self, axes: Iterable[str]) -> Axes:
        return tuple(sorted(axes, key=self.mesh.names.index))


def _up_to_first(dims: Dims, excluded: Container[str]) -> Dims:
    return tuple(
        next((axes[:i] for i, axis in enumerate(axes) if axis in excluded), axes) for axes in dims
    )
