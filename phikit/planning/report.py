"""What `pk.plan` returns."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from phikit.errors import ArgumentError, RangeError
from phikit.planning import tables, timeline
from phikit.planning.program import Line, Move, Part, Program, shard_bytes
from phikit.spmd.mesh import Mesh
from phikit.spmd.resharding import LOCAL_KINDS, Step
from phikit.spmd.sharding import Axes, Sharding
from phikit.spmd.tensor import ShardedTensor

PerAxis = float | Mapping[str, float]


class Collective(NamedTuple):
    kind: str
    """all_gather, all_reduce, all_to_all, permute or reduce_scatter."""
    axes: Axes
    bytes: int
    """What devices receive from other devices, summed over the mesh."""
    op: str
    argument: str
    line: Line
    tensor: ShardedTensor
    """As it is sharded before."""
    target: Sharding
    seconds: float | None


class Operation(NamedTuple):
    op: str
    line: Line
    inputs: tuple[ShardedTensor, ...]
    """As the op needs them."""
    outputs: tuple[ShardedTensor, ...]
    collectives: tuple[Collective, ...]
    memory: int
    """The most bytes that a device holds meanwhile."""


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What a sharded program would do. It prints as a table, and draws itself in a notebook.

    Attributes:
        inputs: The arguments' arrays, by names such as "x" and "weights['bias']".
        outputs: What the function returns.
        gradients: With `backward`, one for each of `inputs` that has any.
        operations: Every op in order, and then those of the backward pass.
        peak_memory: The most bytes that any device holds at once.
    """

    name: str
    mesh: Mesh
    inputs: Mapping[str, ShardedTensor]
    outputs: Any
    gradients: Mapping[str, ShardedTensor]
    operations: Sequence[Operation]
    peak_memory: int
    is_timed: bool

    @property
    def collectives(self) -> list[Collective]:
        return [each for operation in self.operations for each in operation.collectives]

    @property
    def bytes_moved(self) -> int:
        """What devices receive from other devices, summed over the mesh."""
        return sum(each.bytes for each in self.collectives)

    @property
    def seconds(self) -> float | None:
        """The time of all collectives, one after another. None if no bandwidth was given."""
        return math.fsum(each.seconds or 0 for each in self.collectives) if self.is_timed else None

    def __repr__(self) -> str:
        return tables.as_text(self)

    def _repr_html_(self) -> str:
        return tables.as_html(self, timeline.picture_of(self))


class Links:
    """The connections along each axis of a mesh."""

    def __init__(self, mesh: Mesh, bandwidth: PerAxis, latency: PerAxis) -> None:
        self._bandwidth = _for_each_axis(mesh, bandwidth, "bandwidth", may_be_zero=False)
        self._latency = _for_each_axis(mesh, latency, "latency", may_be_zero=True)

    def seconds(self, step: Step, x: ShardedTensor) -> float:
        """As on a ring of the slowest links among the axes, with all groups at work at once."""
        mesh = x.mesh
        if step.kind == "permute":  # Some devices may keep their block, but wait for the others.
            rounds, received = 1, float(shard_bytes(x.shape, x.dtype.itemsize, mesh, step.target))
        else:
            rounds = (mesh.count(step.axes) - 1) * (2 if step.kind == "all_reduce" else 1)
            received = step.bytes / mesh.size
        bandwidth = min(self._bandwidth[axis] for axis in step.axes)
        return received / bandwidth + rounds * max(self._latency[axis] for axis in step.axes)


def _for_each_axis(mesh: Mesh, given: Any, argument: str, *, may_be_zero: bool) -> dict[str, float]:
    values = dict(given) if isinstance(given, Mapping) else dict.fromkeys(mesh.names, given)
    if {*values} != {*mesh.names} or not all(isinstance(x, numbers.Real) for x in values.values()):
        raise ArgumentError(
            f"argument '{argument}' is {given!r}, expected a number, "
            f"or a dict with one for each axis of {mesh}"
        )
    if not all(x > 0 or (may_be_zero and x == 0) for x in values.values()):
        expected = "at least 0" if may_be_zero else "more than 0"
        raise RangeError(f"argument '{argument}' is {given!r}, expected {expected}")
    return values


def operations_of(program: Program, links: Links | None) -> list[Operation]:
    """A program's steps, with each move that an op makes as part of that op."""
    operations: list[Operation] = []
    collectives: tuple[Collective, ...] = ()
    most = 0
    for step, held in zip(program.steps, program.memory()[1:], strict=True):
        part, most = Part.OWN, max(most, held)
        if isinstance(step, Move):
            part, collectives = step.part, (*collectives, *_collectives_of(step, links))
        if part is Part.OF_NEXT:
            continue
        if part is Part.OWN:
            inputs, outputs = (tuple([x.tensor for x in xs]) for xs in (step.inputs, step.outputs))
            operations.append(Operation(step.op, step.line, inputs, outputs, collectives, most))
        else:
            last = operations[-1]
            operations[-1] = last._replace(
                collectives=last.collectives + collectives, memory=max(last.memory, most)
            )
        collectives, most = (), 0
    return operations


def _collectives_of(move: Move, links: Links | None) -> list[Collective]:
    x = move.inputs[0].tensor
    return [
        Collective(
            step.kind,
            step.axes,
            step.bytes,
            move.op,
            move.argument,
            move.line,
            ShardedTensor(x.shape, x.dtype, x.mesh, step.source),
            step.target,
            links.seconds(step, x) if links else None,
        )
        for step in move.route
        if step.kind not in LOCAL_KINDS
    ]
