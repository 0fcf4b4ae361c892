"""Paddle's two spellings of a sharding: an entry for each dim, and one for each mesh axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phikit.errors import ArgumentError, ShardingError
from phikit.meta.arguments import as_integer, as_integers
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Sharding


@dataclass(frozen=True)
class Shard:
    """The axis splits `dim`. Of several that do, the lowest `shard_order` is the outermost."""

    dim: int
    shard_order: int = 0


@dataclass(frozen=True)
class Replicate:
    """Devices along the axis hold copies."""


@dataclass(frozen=True)
class Partial:
    """Devices along the axis hold parts of the value."""

    reduction: str = "sum"


Placement = Shard | Replicate | Partial


def from_dims_mapping(
    mesh: Mesh, dims_mapping: Sequence[Any], partial: Mapping[Any, str] | None = None
) -> Sharding:
    """For each dim a mesh dim, -1 for none, or a list. `partial` is keyed by mesh dim."""

    def name_of(index: int, argument: str) -> str:
        if not 0 <= index < mesh.ndim:
            raise ShardingError(
                f"argument '{argument}' names mesh dim {index}, "
                f"expected 0 to {mesh.ndim - 1} for {mesh}"
            )
        return mesh.names[index]

    spec = [
        [name_of(i, "dims_mapping") for i in as_integers(entry, "dims_mapping") if i != -1]
        for entry in dims_mapping
    ]
    # JSON turns the keys into strings.
    pending = {name_of(int(i), "partial"): kind for i, kind in (partial or {}).items()}
    return Sharding.parse(mesh, len(spec), spec, pending)


def to_dims_mapping(mesh: Mesh, sharding: Sharding) -> tuple[list[Any], dict[int, str]]:
    """The arguments of `from_dims_mapping`. Entries are lists if any dim has several axes."""
    lists = [[mesh.names.index(axis) for axis in axes] for axes in sharding.dims]
    partial = {mesh.names.index(axis): kind for axis, kind in sharding.partial}
    if any(len(entry) > 1 for entry in lists):
        return lists, partial
    return [entry[0] if entry else -1 for entry in lists], partial


def from_placements(mesh: Mesh, placements: Sequence[Any], ndim: int) -> Sharding:
    """For each mesh axis a `Shard`, `Replicate` or `Partial`: this module's or Paddle's."""
    if len(placements) != mesh.ndim:
        raise ShardingError(
            f"argument 'placements' has {len(placements)} entries, "
            f"expected one for each axis of {mesh}"
        )
    named = dict(zip(mesh.names, map(_as_placement, placements), strict=True))
    shards = {axis: each for axis, each in named.items() if isinstance(each, Shard)}
    spec: list[list[str]] = [[] for _ in range(ndim)]
    for axis in sorted(shards, key=lambda axis: shards[axis].shard_order):
        dim = as_integer(shards[axis].dim, "dim")
        if not -ndim <= dim < ndim:
            raise ShardingError(f"the axis {axis!r} splits dim {dim}, expected one of {ndim} dims")
        spec[dim].append(axis)
    partial = {axis: each.reduction for axis, each in named.items() if isinstance(each, Partial)}
    return Sharding.parse(mesh, ndim, spec, partial)


def to_placements(mesh: Mesh, sharding: Sharding) -> list[Placement]:
    placements: dict[str, Placement] = dict.fromkeys(mesh.names, Replicate())
    for dim, axes in enumerate(sharding.dims):
        placements.update({axis: Shard(dim, order) for order, axis in enumerate(axes)})
    placements.update({axis: Partial(kind) for axis, kind in sharding.partial})
    return list(placements.values())


def _as_placement(placement: Any) -> Placement:
    if isinstance(placement, Placement):
        return placement
    if not hasattr(placement, "is_replicated"):
        raise ArgumentError(
            f"argument 'placements' holds {placement!r}, expected Shard, Replicate or Partial"
        )
    if placement.is_shard():
        return Shard(placement.get_dim(), placement.get_co_shard_order())
    if placement.is_partial():
        return Partial(placement.reduce_type().name.removeprefix("kRed").lower())
    return Replicate()
