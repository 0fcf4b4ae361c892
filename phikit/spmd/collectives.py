"""Carries out the steps of a route on the shards that this process holds."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.dtypes import FLOAT_FORMATS, DType, kind_of, name_of
from phikit.spmd import buffers
from phikit.spmd.mesh import Mesh
from phikit.spmd.resharding import Step
from phikit.spmd.sharding import Axes, Block, Sharding, bounds, shape_of

Shards = Sequence[Any]
"""One for each of `mesh.devices`."""
Blocks = Callable[[int], Block]

_OF_TWO = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class _Part(NamedTuple):
    """One device's part in an exchange."""

    device: int
    shape: tuple[int, ...]
    """Of the block that it wants."""
    outgoing: list[tuple[int, Block]]
    """Each receiver, and what it gets of the block that this device has."""
    incoming: list[tuple[int, Block]]
    """Each sender, in order, and where its parcel lies in the block that this device wants."""


def run(step: Step, shape: tuple[int, ...], dtype: DType, mesh: Mesh, shards: Shards) -> Shards:
    """The shards after a step. Those of a slice are views, and all others are new."""
    if step.kind == "all_reduce":
        return _all_reduce(step, shape, mesh, shards)
    if step.kind == "make_partial":
        return _make_partial(step, shape, dtype, mesh, shards)
    if step.kind == "slice":
        return [*map(buffers.part, shards, _within(shape, mesh, step.source, step.target))]
    parts = _parts_in(step, shape, mesh)
    results = [buffers.empty(shard, part.shape) for shard, part in zip(shards, parts, strict=True)]
    if step.kind == "reduce_scatter":
        _reduce(step, mesh, parts, shards, results)
    else:
        _move(step.axes, mesh, parts, shards, results)
    return results


def assemble(step: Step, shape: tuple[int, ...], mesh: Mesh, shards: Shards) -> Any:
    """What an all-gather to the whole array gives device 0, in a process that has all shards."""
    whole = buffers.empty(shards[0], shape)
    for device in mesh.group(0, step.axes):
        buffers.copy(whole[step.source.block(shape, mesh, device)], shards[device])
    return whole


def _move(axes: Axes, mesh: Mesh, parts: Sequence[_Part], shards: Shards, results: Shards) -> None:
    sent, received = {}, {}
    for (device, _, outgoing, incoming), shard, result in zip(parts, shards, results, strict=True):
        for peer, index in outgoing:
            sent[device, peer] = shard[index]
        for peer, index in incoming:
            received[peer, device] = result[index]
    mesh.transport.exchange(axes, sent, received)


def _reduce(
    step: Step, mesh: Mesh, parts: Sequence[_Part], shards: Shards, results: Shards
) -> None:
    """Each element is reduced once, by one device and in the devices' order, so all runs agree."""
    kind = dict(step.source.partial)[step.axes[0]]
    count = mesh.count(step.axes)
    # Two terms need no stack: one is read where it lies, and the other arrives in the result.
    is_pair = count == 2 and kind in _OF_TWO
    sent, received, stacks = {}, {}, []
    for (device, shape, outgoing, incoming), x, result in zip(parts, shards, results, strict=True):
        for peer, index in outgoing:
            sent[device, peer] = x[index]
        if is_pair:
            stack = [sent.pop((peer, peer)) if peer == device else result for peer, _ in incoming]
        else:
            stack = buffers.empty(x, (count, *shape))
        for position, (peer, _) in enumerate(incoming):
            if not (is_pair and peer == device):
                received[peer, device] = stack[position]
        if incoming:
            stacks.append((stack, result))
    mesh.transport.exchange(step.axes, sent, received)
    for stack, result in stacks:
        if is_pair:
            getattr(by_name, _OF_TWO[kind])(*stack, out=result)
        elif kind in ("sum", "prod"):
            getattr(by_name, kind)(stack, 0, dtype=result.dtype, out=result)
        else:
            getattr(by_name, "mean" if kind == "avg" else kind)(stack, 0, out=result)


def _all_reduce(step: Step, shape: tuple[int, ...], mesh: Mesh, shards: Shards) -> Shards:
    """Each device of a group reduces a chunk of the block, and then they swap chunks."""
    results = [buffers.empty(shard, tuple(shard.shape)) for shard in shards]
    wholes = results
    if not shape:
        shape, shards, wholes = (1,), [x[None] for x in shards], [x[None] for x in results]
    chunks, scatter, gather = _all_reduce_parts(step, shape, mesh)
    reduced = [*map(buffers.part, wholes, chunks)]
    _reduce(step, mesh, scatter, shards, reduced)
    _move(step.axes, mesh, gather, reduced, wholes)
    return results


def _make_partial(
    step: Step, shape: tuple[int, ...], dtype: DType, mesh: Mesh, shards: Shards
) -> Shards:
    """One device of a group keeps each element, and the others hold the reduction's identity."""
    added = dict(pair for pair in step.target.partial if pair not in step.source.partial)
    (kind,) = set(added.values())
    if kind == "avg":
        return [*map(buffers.copied, shards)]
    copies = added.keys() - step.source.split_axes
    results = []
    places = _within(shape, mesh, step.target, step.source)
    for device, shard, place in zip(mesh.devices, shards, places, strict=True):
        result = buffers.empty(shard, shape_of(step.target.block(shape, mesh, device)))
        buffers.fill(result, identity_of(kind, dtype))
        at = mesh.coordinates(device)
        if not any(at[axis] for axis in copies):
            buffers.copy(buffers.part(result, place), shard)
        results.append(result)
    return results


def identity_of(kind: str, dtype: DType) -> Any:
    """The value that changes nothing in a reduction, not even the sign of a zero."""
    letter = kind_of(dtype)
    if letter == "b":
        return kind in ("prod", "min", "all")
    if kind == "prod":
        return 1
    if letter in "iu":
        limits = np.iinfo(dtype)
        return {"sum": 0, "max": limits.min, "min": limits.max}[kind]
    top = np.inf
    if letter == "f" and not (layout := FLOAT_FORMATS[name_of(dtype)]).has_infinity:
        top = float(np.array(layout.largest_bits, np.uint8).view(dtype))
    value = {"sum": -0.0, "max": -top, "min": top}[kind]
    return complex(value, value) if letter == "c" else value


@functools.lru_cache(maxsize=1024)
def _within(shape: tuple[int, ...], mesh: Mesh, outer: Sharding, inner: Sharding) -> list[Block]:
    """Where each device's block under one sharding lies in its block under a coarser one."""
    return [
        _relative(inner.block(shape, mesh, device), outer.block(shape, mesh, device))
        for device in mesh.devices
    ]


@functools.lru_cache(maxsize=256)
def _parts_in(step: Step, shape: tuple[int, ...], mesh: Mesh) -> list[_Part]:
    has, wants = (functools.partial(x.block, shape, mesh) for x in (step.source, step.target))
    return _parts(mesh, step.axes, has, wants)


@functools.lru_cache(maxsize=256)
def _all_reduce_parts(
    step: Step, shape: tuple[int, ...], mesh: Mesh
) -> tuple[list[Block], list[_Part], list[_Part]]:
    sharding = step.source if step.source.dims else Sharding.replicated(1)
    count = mesh.count(step.axes)

    def whole(device: int) -> Block:
        return tuple(slice(0, size) for size in sharding.local_shape(shape, mesh, device))

    def chunk(device: int) -> Block:
        block = whole(device)
        sizes = shape_of(block)
        # The outermost dim that cuts about evenly, so that chunks lie in long runs.
        is_fit = [size % count == 0 or size >= 8 * count for size in sizes]
        dim = is_fit.index(True) if any(is_fit) else sizes.index(max(sizes))
        cut = slice(*bounds(sizes[dim], step.axes, mesh, mesh.coordinates(device)))
        return (*block[:dim], cut, *block[dim + 1 :])

    # A device's own chunk is in place already.
    gather = [
        _Part(device, size, *([x for x in side if x[0] != device] for side in sides))
        for device, size, *sides in _parts(mesh, step.axes, chunk, whole)
    ]
    return [*map(chunk, mesh.devices)], _parts(mesh, step.axes, whole, chunk), gather


def _parts(mesh: Mesh, axes: Axes, has: Blocks, wants: Blocks) -> list[_Part]:
    """Each device sends each of its group all that it has of what that one wants."""
    has, wants = functools.cache(has), functools.cache(wants)

    def shared(mine: Block, theirs: Blocks, group: list[int]) -> list[tuple[int, Block]]:
        common = [(peer, _intersection(mine, theirs(peer))) for peer in group]
        return [(peer, _relative(block, mine)) for peer, block in common if all(shape_of(block))]

    parts = []
    for device in mesh.devices:
        group = mesh.group(device, axes)
        sides = shared(has(device), wants, group), shared(wants(device), has, group)
        parts.append(_Part(device, shape_of(wants(device)), *sides))
    return parts


def _intersection(first: Block, second: Block) -> Block:
    return tuple(
        slice(start := max(x.start, y.start), max(start, min(x.stop, y.stop)))
        for x, y in zip(first, second, strict=True)
    )


def _relative(block: Block, outer: Block) -> Block:
    return tuple(
        slice(x.start - y.start, x.stop - y.start) for x, y in zip(block, outer, strict=True)
    )
