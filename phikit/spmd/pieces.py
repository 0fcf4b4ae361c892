"""Builds a sharded array from its shards, so that no process ever holds the whole."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit.arrays.adopt import meta_of
from phikit.dtypes import name_of
from phikit.errors import ArgumentError, DTypeError, ShapeError, raised_by
from phikit.meta.arguments import as_integers
from phikit.meta.tensor import MetaTensor
from phikit.spmd import buffers
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Block, Sharding, check_mesh
from phikit.spmd.tensor import ShardedArray, check_pending
from phikit.spmd.transport import HEADER_WORDS, as_header, from_header


@raised_by("from_local")
def from_local(
    pieces: Any, mesh: Mesh, spec: Any = None, *, partial: Any = None, shape: Any = None
) -> ShardedArray:
    """The array whose shards are copies of these. Replicas are trusted to be equal.

    Args:
        pieces: A list with an array for each of `mesh.devices`. On MPI, the rank's array will do.
        partial: The reductions that give the value from the pieces, as in `{"mp": "sum"}`.
        shape: That of the whole. Without it the ranks tell each other their pieces' shapes.
    """
    count = len(check_mesh(mesh).devices_with_data)
    listed = pieces if isinstance(pieces, list | tuple) else [pieces]
    if len(listed) != count:
        raise ArgumentError(
            f"argument 'pieces' has {len(listed)} arrays, "
            f"expected a list of {count}, one for each device of this process"
        )
    shards = [buffers.copied(buffers.sliceable(x, f"pieces[{i}]")) for i, x in enumerate(listed)]
    metas = {device: meta_of(x, "pieces") for device, x in zip(mesh.devices, shards, strict=True)}
    if shape is not None:
        shape = as_integers(shape, "shape", least=0)
        return _checked(shape, mesh, Sharding.parse(mesh, len(shape), spec, partial), shards, metas)
    if count < mesh.size:
        metas = _of_all_ranks(mesh, *shards)
    sharding = Sharding.parse(mesh, metas[0].ndim, spec, partial)
    shape = tuple(
        sum(size or 0 for each in mesh.group(0, axes) for size in metas[each].shape[dim : dim + 1])
        for dim, axes in enumerate(sharding.dims)
    )
    return _checked(shape, mesh, sharding, shards, metas)


@raised_by("from_blocks")
def from_blocks(
    function: Callable[[Block], Any], shape: Any, mesh: Mesh, spec: Any = None
) -> ShardedArray:
    """The array whose shards are `function(block)`, where `block` is a slice for each dim.

    It is called once for each different block that this process holds, empty ones too. An array
    that it returns becomes the shard, unless it is a view or is returned again: those are copied.
    """
    shape = as_integers(shape, "shape", least=0)
    sharding = Sharding.parse(mesh, len(shape), spec)
    made: dict[Any, Any] = {}
    shards, taken = [], set()
    for device in mesh.devices_with_data:
        block = sharding.block(shape, mesh, device)
        key = tuple((each.start, each.stop) for each in block)
        if key not in made:
            made[key] = buffers.sliceable(function(block), "function(block)")
        is_own = id(made[key]) not in taken and not buffers.is_view(made[key])
        shards.append(made[key] if is_own else buffers.copied(made[key]))
        taken.add(id(made[key]))
    metas = {device: meta_of(x, "shard") for device, x in zip(mesh.devices, shards, strict=True)}
    return _checked(shape, mesh, sharding, shards, metas)


def _checked(
    shape: tuple[int, ...],
    mesh: Mesh,
    sharding: Sharding,
    shards: Sequence[Any],
    metas: dict[int, MetaTensor],
) -> ShardedArray:
    dtype = next(iter(metas.values())).dtype
    for device, meta in metas.items():
        if meta.dtype != dtype:
            raise DTypeError(f"the piece of device {device} is {meta}, expected {name_of(dtype)}")
        if meta.shape != (expected := sharding.local_shape(shape, mesh, device)):
            raise ShapeError(
                f"the piece of device {device} is {meta}, expected shape {expected} for a whole "
                f"of shape {shape} sharded as {sharding}: each axis cuts ceil(size / count) a piece"
            )
    check_pending(dtype, sharding)
    return ShardedArray(shape, dtype, mesh, sharding, shards)


def _of_all_ranks(mesh: Mesh, own: Any) -> dict[int, MetaTensor]:
    (rank,), everyone = mesh.devices, range(mesh.size)
    header, table = as_header(own), np.empty((mesh.size, HEADER_WORDS), np.int64)
    sent = {(rank, peer): header for peer in everyone}
    mesh.transport.exchange(mesh.names, sent, {(peer, rank): table[peer] for peer in everyone})
    return dict(enumerate(map(from_header, table)))
