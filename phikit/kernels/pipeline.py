"""Several calls that together do one job, and the runs of them that can work row by row."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from phikit.arrays.operand import Operand, Spec
from phikit.dtypes import UINT8
from phikit.kernels.call import Call, Program, Step

ALIGNMENT = 256


class Place(NamedTuple):
    """Where an operand of a stage starts."""

    slot: int | None
    """The pipeline's inputs are numbered first, then its outputs, then its temporaries.
    An index has no slot, and starts at address `offset`."""
    offset: int = 0


class Stage(NamedTuple):
    call: Call
    places: tuple[Place, ...]
    """For each input, and then for each output."""

    @property
    def operands(self) -> list[tuple[Place, Spec]]:
        return list(zip(self.places, (*self.call.inputs, *self.call.outputs), strict=True))


class Pipeline(NamedTuple):
    stages: tuple[Stage, ...]
    operands: int
    """Inputs and outputs."""
    temporaries: tuple[int, ...]
    """The bytes of each. One stage writes it, and later ones read it."""


class Chain(NamedTuple):
    """Successive stages over one shape, whose reductions are all over the same dims.

    Each row, meaning the elements that differ only in those dims, can go through all the stages
    on its own.
    """

    stages: tuple[Stage, ...]
    reduced: tuple[int, ...] | None
    private: frozenset[int]
    """The temporaries that hold a value for each row, and that no other chain reads."""


def chains_of(pipeline: Pipeline) -> list[Chain]:
    runs: list[list[Stage]] = []
    for stage in pipeline.stages:
        if not runs or not _continues(runs[-1], stage):
            runs.append([])
        runs[-1].append(stage)
    chains = []
    for index, run in enumerate(runs):
        read_later = {p.slot for later in runs[index + 1 :] for s in later for p in s.places}
        per_row = {p.slot for s in run if s.call.reduced for p in s.places[len(s.call.inputs) :]}
        private = frozenset(s for s in per_row - read_later if s and s >= pipeline.operands)
        chains.append(Chain(tuple(run), run[0].call.reduced, private))
    return chains


def _continues(run: Sequence[Stage], stage: Stage) -> bool:
    first, call = run[0].call, stage.call
    if not first.reduced or call.shape != first.shape or call.reduced not in (None, first.reduced):
        return False
    written = {p.slot: spec for s in run for p, spec in s.operands[len(s.call.inputs) :]}
    return all(
        place.offset == 0 and spec.strides == written[place.slot].strides
        for place, spec in stage.operands
        if place.slot in written
    )


def lay_out(sizes: Sequence[int]) -> list[int]:
    """Where each of these many bytes starts in one block, and then the size of that block."""
    return [0, *itertools.accumulate(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)]


class Part(NamedTuple):
    program: Program
    operands: Sequence[tuple[Place, Spec]]


class Sequential:
    """Runs a pipeline as one program after another."""

    def __init__(
        self,
        parts: Sequence[Part],
        pipeline: Pipeline,
        allocator: Callable[[Spec], Callable[[int], Operand]],
    ) -> None:
        self.parts, used = parts, {place.slot for part in parts for place, _ in part.operands}
        numbered = enumerate(pipeline.temporaries, pipeline.operands)
        self.starts = lay_out([size * (slot in used) for slot, size in numbered])
        size, device = self.starts[-1], pipeline.stages[0].call.outputs[0].device
        self.allocate = allocator(Spec((size,), (1,), UINT8, device)) if size else None

    def steps(self) -> list[Step]:
        return [step for part in self.parts for step in part.program.steps()]

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        slots: dict[int | None, Operand] = dict(enumerate(operands))
        if self.allocate:
            scratch = self.allocate(stream)
            for slot, start in enumerate(self.starts[:-1], len(operands)):
                slots[slot] = scratch._replace(pointer=scratch.pointer + start)
        nowhere = operands[-1]._replace(pointer=0)  # For indices, and for empty temporaries.
        for program, wanted in self.parts:
            bases = [slots.get(place.slot, nowhere) for place, _ in wanted]
            pairs = zip(bases, wanted, strict=True)
            program.run([x._replace(pointer=x.pointer + p.offset) for x, (p, _) in pairs], stream)
