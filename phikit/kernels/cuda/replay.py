"""A planned CUDA call as a table of words, from which compiled code queues its launches.

The table starts with the header below. Each launch follows, with a wire for each of its operands:
the word of the frame that holds the operand's base address, and an offset from that. Temporaries
and partial results share one block of scratch memory.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.arrays.driver import driver_for
from phikit.errors import DeviceError
from phikit.kernels.call import Program
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime.c_api import Record
from phikit.kernels.cpu.runtime.script import MAX_WIRES, NOWHERE
from phikit.kernels.cpu.variants import POINTERS, SCRATCH
from phikit.kernels.cuda.program import CudaProgram
from phikit.kernels.pipeline import Place, Sequential, lay_out

CONTEXT, PUSH_CONTEXT, POP_CONTEXT, LAUNCH_KERNEL, ERROR, LAUNCHES, HEADER_WORDS = range(7)
KERNEL, BLOCKS, SHARES, TABLE, WIRE_COUNT, WIRES = range(6)
BY_VALUE = -1 << 62
"""In place of an offset: the operand is a number, and lies at the base address."""


class Replay(NamedTuple):
    code: int
    """The address of a function of the table's words, a frame and a stream."""
    table: Record
    scratch_bytes: int

    def report(self) -> None:
        raise DeviceError(f"cuLaunchKernel failed with CUDA error {self.table[ERROR]}")


def replay_of(program: Program, operands: int) -> Replay | None:
    """None if a user's own kernel is part of the program, or the driver is no real one."""
    parts = [(program, [Place(slot) for slot in range(operands)])]
    starts: Sequence[int] = [0]
    if isinstance(program, Sequential):
        parts = [(each, [place for place, _ in wanted]) for each, wanted in program.parts]
        starts = program.starts
    words: list[Any] = []
    tables, scratch_bytes, partials = [], starts[-1], lay_out(starts[-1:])[-1]

    def wires_of(part: CudaProgram, places: Sequence[Place]) -> Iterator[tuple[int, int]]:
        for (slot, offset), skip, placement in zip(
            places, part.offsets, part.placements, strict=True
        ):
            if slot is None:
                yield NOWHERE, offset + skip
            elif slot >= operands:
                yield SCRATCH, starts[slot - operands] + offset + skip
            else:
                yield POINTERS + slot, BY_VALUE if placement.is_number else offset + skip
        for start in part.scratch[:-1]:
            yield SCRATCH, partials + start

    for part, places in parts:
        if not isinstance(part, CudaProgram):
            return None
        driver, wires = driver_for(part.ordinal), [*wires_of(part, places)]
        if (addresses := driver.addresses) is None or len(wires) >= MAX_WIRES:
            return None
        if part.scratch:
            scratch_bytes = max(scratch_bytes, partials + part.scratch[-1])
        launches = zip(part.kernels_on(driver), part.launches, part.tables, strict=True)
        for kernel, launch, packed in launches:
            tables.append(table := np.frombuffer(packed, np.uint8))
            words += [int(kernel), *launch.grid[:2], table.ctypes.data, len(wires)]
            words += [word for wire in wires for word in wire]
    assert addresses
    record = Record.of([*addresses, 0, len(tables), *words])
    record.held += tables
    return Replay(machine.load_function(f"{__name__}_code:queue"), record, scratch_bytes)
