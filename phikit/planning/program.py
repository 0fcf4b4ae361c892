"""A sharded program as a list of steps, and the memory that its values take."""

import functools
import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import NamedTuple

from phikit.meta.tensor import Shape
from phikit.spmd import resharding
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import Answer
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedTensor

FOREVER = sys.maxsize


class Line(NamedTuple):
    """A place in the user's code."""

    file: str
    number: int
    function: str

    def __str__(self) -> str:
        path = PurePath(self.file)  # That of a notebook's cell is only a hash.
        return f"{self.function if path.stem.isdigit() else path.name}:{self.number}"


@dataclass(slots=True, eq=False)
class Buffer:
    """Memory on the fullest device, and the first and last step during which it is held."""

    nbytes: int
    first: int
    last: int


@dataclass(slots=True, eq=False)
class Value:
    """One array at one time. A view shares its buffer with another."""

    tensor: ShardedTensor
    buffer: Buffer
    name: str = ""
    """An argument's, such as "weights['bias']"."""


class Part(Enum):
    """Which op's work a move is."""

    OWN = "own"
    OF_NEXT = "next"
    OF_PREVIOUS = "previous"


@dataclass(slots=True, eq=False)
class Move:
    """A value takes another sharding."""

    op: str
    line: Line
    inputs: tuple[Value]
    outputs: tuple[Value]
    argument: str
    route: Sequence[resharding.Step]
    part: Part = Part.OWN


@dataclass(slots=True, eq=False)
class Compute:
    """An op runs on inputs that are sharded as it needs them."""

    op: str
    line: Line
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    answer: Answer | None = None
    """None if the op makes an array from numbers, or is part of a backward pass."""
    is_view: bool = False


@dataclass(eq=False)
class Program:
    steps: list[Move | Compute] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    """The arguments, and then the sharded arrays that the function reads and is not given."""
    results: list[Value] = field(default_factory=list)
    gathered: dict[Value, Line] = field(default_factory=dict)
    """What became a plain array, after which nothing is known of it."""

    def new(self, like: ShardedTensor, sharding: Sharding, base: Value | None = None) -> Value:
        """A value that the next step makes, in new memory or in that of `base`."""
        tensor = ShardedTensor(like.shape, like.dtype, like.mesh, sharding)
        if base is not None:
            return Value(tensor, base.buffer)
        nbytes = shard_bytes(like.shape, like.dtype.itemsize, like.mesh, sharding)
        self.buffers.append(Buffer(nbytes, len(self.steps), len(self.steps)))
        return Value(tensor, self.buffers[-1])

    def add(self, step: Move | Compute) -> None:
        self.steps.append(step)
        for value in step.inputs:
            self.hold(value)

    def hold(self, value: Value) -> None:
        """Keep a value's memory at least until the latest step has ended."""
        value.buffer.last = max(value.buffer.last, len(self.steps) - 1)

    def move(self, source: Value, target: Sharding, op: str, argument: str, line: Line) -> Move:
        tensor = source.tensor
        route = tensor.route_to(target)
        for step in route[:-1]:
            if step.kind != "slice":
                self.new(tensor, step.target)
        move = Move(op, line, (source,), (self.new(tensor, target),), argument, route)
        self.add(move)
        return move

    def make_implicit(self, move: Move, part: Part) -> None:
        """An op is content with a view of what a device already holds."""
        move.part = part
        if all(step.kind == "slice" for step in move.route):
            (source,), (result,) = move.inputs, move.outputs
            source.buffer.last = max(source.buffer.last, result.buffer.last)
            result.buffer.nbytes, result.buffer = 0, source.buffer

    @property
    def bytes_moved(self) -> int:
        return sum(each.bytes for x in self.steps if isinstance(x, Move) for each in x.route)

    def memory(self) -> list[int]:
        """The bytes that are held before the first step, and then during each."""
        count = len(self.steps)
        changes = [0] * (count + 2)
        for buffer in self.buffers:
            changes[buffer.first + 1] += buffer.nbytes
            changes[min(buffer.last + 2, count + 1)] -= buffer.nbytes
        return [*itertools.accumulate(changes[:-1])]


@functools.lru_cache(maxsize=1024)
def shard_bytes(shape: Shape, itemsize: int, mesh: Mesh, sharding: Sharding) -> int:
    """Those of the largest shard, which is device 0's."""
    sizes = sharding.local_shape(resharding.with_known_sizes(shape, mesh), mesh)
    return itemsize * math.prod(sizes)  # type: ignore[arg-type]
