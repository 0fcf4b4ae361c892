"""Runs a pipeline in one native call, and each chain on blocks of rows that stay in cache."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from phikit.arrays.operand import Spec, dense_strides
from phikit.kernels.call import Step
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.program import CpuProgram, KernelProgram
from phikit.kernels.cpu.runtime import pool, script
from phikit.kernels.cpu.runtime.script import LOCAL, LOCAL_BYTES, NOWHERE, Wire
from phikit.kernels.cpu.variants import POINTERS, SCRATCH
from phikit.kernels.pipeline import Chain, Pipeline, Place, Stage, chains_of, lay_out

BLOCK_BYTES = 32 << 10
MAX_BLOCK_BYTES = 2 << 20
"""A row longer than this is read from memory again by each stage."""
MIN_RUN_BYTES = 1 << 10
"""A block takes at least this much of memory at a stretch."""
MIN_BLOCKS = 4


class _Part(NamedTuple):
    program: CpuProgram
    wires: Sequence[Wire]
    """None at all if the part takes the script's own frame."""


class _Blocks(NamedTuple):
    shape: tuple[int, ...]
    dims: tuple[int, ...]
    """Those that the blocks are numbered along. The first is cut, and the others taken singly."""
    order: tuple[int, ...]
    """The kept dims, innermost first."""


class Script(CpuProgram):
    """Each task runs every part in turn, on its own block of their operands."""

    def __init__(
        self, parts: Sequence[_Part], sizes: Sequence[int], length: int, temporary_bytes: int
    ) -> None:
        self.parts, self.sizes, self.length = parts, sizes, length
        self.temporary_bytes = temporary_bytes
        programs = [part.program for part in parts]
        tasks = -(-math.prod(sizes[:1]) // length) * math.prod(sizes[1:])
        nanoseconds = tasks * sum(each.nanoseconds for each in programs)
        scratch = temporary_bytes + max(each.scratch_bytes for each in programs)
        super().__init__(tasks, 0, nanoseconds, scratch, "floor_divide")
        if not sizes:
            self.most_helpers = max(each.helpers for each in programs)

    def compile(self) -> tuple[int, Sequence[int]]:
        shares = not self.sizes and self.most_helpers
        words = [pool.ADDRESS, shares and pool.code(), self.temporary_bytes, self.length]
        words += [len(self.parts), len(self.sizes), *self.sizes]
        for program, wires in self.parts:
            words += [*program.code[:2], program.tasks, program.merges, shares and program.helpers]
            words += [len(wires), *itertools.chain(*((*w[:2], *w.strides) for w in wires))]
        return machine.load_function(f"{script.__name__}_code:run"), words

    def steps(self) -> list[Step]:
        steps = [step for part in self.parts for step in part.program.steps()]
        if not self.sizes:
            return steps
        first = f"{self.launch_text()}, each taking its block of rows through {len(steps)} kernels"
        return [step._replace(launch="in cache" if i else first) for i, step in enumerate(steps)]


def plan(pipeline: Pipeline, allocator: Any) -> CpuProgram:
    chains = [(chain, _blocks_of(chain)) for chain in chains_of(pipeline)]
    homes: dict[int | None, tuple[int, int]] = {None: (NOWHERE, 0)}
    homes |= {slot: (POINTERS + slot, 0) for slot in range(pipeline.operands)}
    for chain, blocks in chains:
        if blocks:
            homes |= _local_homes(chain, blocks)
    shared = {s: n for s, n in enumerate(pipeline.temporaries, pipeline.operands) if s not in homes}
    *starts, temporary_bytes = lay_out([*shared.values()])
    homes |= {slot: (SCRATCH, start) for slot, start in zip(shared, starts, strict=True)}

    parts = []
    for chain, blocks in chains:
        if blocks:
            sizes = [chain.stages[0].call.shape[dim] for dim in blocks.dims]
            inner = [_on_a_block(stage, blocks, homes) for stage in chain.stages]
            parts.append(_Part(Script(inner, sizes, blocks.shape[blocks.dims[0]], 0), ()))
        else:
            parts += [
                _Part(KernelProgram(stage.call), [_wire(place, homes) for place in stage.places])
                for stage in chain.stages
            ]
    in_order = [Wire(POINTERS + slot, 0, ()) for slot in range(pipeline.operands)]
    if len(parts) == 1 and not temporary_bytes and parts[0].wires in ((), in_order):
        return parts[0].program
    return Script(parts, (), 1, temporary_bytes)


def _wire(place: Place, homes: dict[Any, tuple[int, int]], strides: tuple[int, ...] = ()) -> Wire:
    word, start = homes[place.slot]
    return Wire(word, start + place.offset, strides)


def _blocks_of(chain: Chain) -> _Blocks | None:
    if len(chain.stages) == 1 or not chain.reduced:
        return None
    call = chain.stages[0].call
    shape, strides = list(call.shape), [abs(s) for s in call.inputs[call.leader].strides]
    kept = [dim for dim, size in enumerate(shape) if dim not in chain.reduced and size > 1]
    kept.sort(key=lambda dim: strides[dim] or math.inf)
    # Operands that are broadcast along a dim take little room.
    rank = sum(size > 1 for size in shape)
    operands = {place: spec for stage in chain.stages for place, spec in stage.operands}
    full = [spec for spec in operands.values() if sum(map(bool, spec.strides)) == rank]
    nbytes = max(sum(spec.dtype.itemsize for spec in full), 1)
    nbytes *= max(math.prod([shape[dim] for dim in chain.reduced]), 1)
    for position, dim in enumerate(kept):
        length = max(BLOCK_BYTES // nbytes, -(-MIN_RUN_BYTES // (strides[dim] or MIN_RUN_BYTES)))
        if 2 * length > shape[dim]:
            nbytes *= shape[dim]
            continue
        count, dims = shape[dim] // length, tuple(kept[position:])
        if (
            nbytes * length > MAX_BLOCK_BYTES
            or count * math.prod([shape[d] for d in dims[1:]]) < MIN_BLOCKS
        ):
            return None
        sizes = {**dict.fromkeys(dims, 1), dim: -(-shape[dim] // count)}
        return _Blocks(tuple(sizes.get(d, n) for d, n in enumerate(shape)), dims, tuple(kept))
    return None


def _local_homes(chain: Chain, blocks: _Blocks) -> dict[Any, tuple[int, int]]:
    """Values that never leave a block live on the stack, if they fit."""
    rows = math.prod([blocks.shape[dim] for dim in blocks.order])
    operands = [operand for stage in chain.stages for operand in stage.operands]
    sizes = {p.slot: rows * spec.dtype.itemsize for p, spec in operands if p.slot in chain.private}
    *starts, total = lay_out([*sizes.values()])
    fits = total <= LOCAL_BYTES
    return {slot: (LOCAL, start) for slot, start in zip(sizes, starts, strict=True) if fits}


def _on_a_block(stage: Stage, blocks: _Blocks, homes: dict[Any, tuple[int, int]]) -> _Part:
    specs: list[Spec] = []
    wires = []
    for place, spec in stage.operands:
        strides = tuple(spec.strides[dim] for dim in blocks.dims)
        if homes[place.slot][0] == LOCAL:
            dense = dense_strides(blocks.shape, spec.dtype.itemsize, blocks.order)
            spec, strides = spec._replace(strides=dense), (0,) * len(strides)
        specs.append(spec._replace(shape=blocks.shape))
        wires.append(_wire(place, homes, strides))
    inputs = len(stage.call.inputs)
    call = stage.call._replace(inputs=tuple(specs[:inputs]), outputs=tuple(specs[inputs:]))
    return _Part(KernelProgram(call, may_split=False), wires)
