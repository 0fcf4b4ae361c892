"""How close the CUDA kernels come to the memory limit, as far as can be told without a GPU.

    python -m benchmarks.gpu_counters [--dtypes float32 int8] [--layouts dense rows]

Each case runs in full in the PTX executor, on an input of just over 16 MB. The figures are counts,
not times. docs/cuda-kernels.md says what each one means.
"""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import phikit as pk
from phikit.arrays.adopt import adopt
from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import as_dtype
from phikit.kernels.cuda.compiler import assemble
from phikit.kernels.cuda.geometry import SECTOR_BYTES
from phikit.kernels.cuda.program import binary_for
from phikit.kernels.cuda.variants import THREADS, Launch
from phikit.ops.call import observer
from tests.targets import PtxTarget, ptx_target

DTYPES = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int8",
    "int32",
    "int64",
    "bool",
    "complex64",
)
INPUT_BYTES = 2**24

# An H100 SXM.
MULTIPROCESSORS = 132
BLOCKS_EACH = 2048 // THREADS
REGISTERS_EACH = 65536
SHARED_BYTES_EACH = 228 * 1024
SHARED_BYTES_RESERVED = 1024
BYTES_TO_COVER_LATENCY = 2_000_000
"""3.35 TB/s for an assumed 600 ns."""

MAX_SECTOR_RATIO = 1.1
MIN_WIDE_SHARE = 0.98
"""The ends of rows make up the rest."""

Make = Callable[..., Any]
"""Gives a device array of the shape that its arguments spell."""


class Case(NamedTuple):
    inputs: Callable[[Make, int], tuple[Any, ...]]
    """From a maker and about how many elements the first input should have."""
    axis: int | tuple[int, ...] | None = ()
    """Of a sum. `()` stands for an add."""
    narrow_inputs: int = 0
    """How many inputs do not come in aligned runs of 16 bytes."""


def _even(n: int, by: int) -> int:
    """About n / by, as a multiple of 16."""
    return (n // by // 16 + 1) * 16


def _odd(n: int, by: int) -> int:
    return _even(n, by) + 1


CASES = {
    "dense": Case(lambda a, n: (a(_even(n, 1)), a(_even(n, 1)))),
    "dense, odd": Case(lambda a, n: (a(_odd(n, 1)), a(_odd(n, 1)))),
    "row broadcast": Case(lambda a, n: (a(_even(n, 2000), 2000), a(2000))),
    "row broadcast, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003), a(2003)), narrow_inputs=1),
    "column broadcast": Case(
        lambda a, n: (a(_even(n, 2000), 2000), a(_even(n, 2000), 1)), narrow_inputs=1
    ),
    "column broadcast, odd": Case(
        lambda a, n: (a(_odd(n, 2003), 2003), a(_odd(n, 2003), 1)), narrow_inputs=1
    ),
    "inner dim of 3": Case(lambda a, n: (a(_odd(n, 3), 3), a(3)), narrow_inputs=1),
    "x + y.T": Case(lambda a, n: (a(_even(n, 2000), 2000), a(2000, _even(n, 2000)).T)),
    "x + y.T, odd": Case(
        lambda a, n: (a(_odd(n, 2003), 2003), a(2003, _odd(n, 2003)).T), narrow_inputs=2
    ),
    "x + y.T, 3 rows": Case(lambda a, n: (a(3, _even(n, 3)), a(_even(n, 3), 3).T), narrow_inputs=1),
    "permuted": Case(lambda a, n: (a(_even(n, 33280), 160, 208), a(208, 160, _even(n, 33280)).T)),
    "NCHW + NHWC": Case(
        lambda a, n: (
            a(n // 200704 + 1, 64, 56, 56),
            a(n // 200704 + 1, 56, 56, 64).transpose(0, 3, 1, 2),
        )
    ),
    "stepped": Case(lambda a, n: (a(2 * _even(n, 1))[::2], a(_even(n, 1))), narrow_inputs=1),
    "reversed": Case(lambda a, n: (a(_even(n, 1))[::-1], a(_even(n, 1)))),
    "reversed, odd": Case(lambda a, n: (a(_odd(n, 1))[::-1], a(_odd(n, 1))), narrow_inputs=1),
    "everything": Case(lambda a, n: (a(_odd(n, 1)),), None),
    "rows": Case(lambda a, n: (a(_even(n, 2000), 2000),), 1),
    "rows, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003),), 1),
    "3 long rows": Case(lambda a, n: (a(3, _odd(n, 3)),), 1),
    "rows of 2": Case(lambda a, n: (a(_odd(n, 2), 2),), 1),
    "rows of 5": Case(lambda a, n: (a(_odd(n, 5), 5),), 1),
    "rows of 16": Case(lambda a, n: (a(_odd(n, 16), 16),), 1),
    "rows of 96": Case(lambda a, n: (a(_odd(n, 96), 96),), 1),
    "columns": Case(lambda a, n: (a(_even(n, 2000), 2000),), 0),
    "columns, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003),), 0),
    "columns of 3": Case(lambda a, n: (a(3, _even(n, 3)),), 0),
    "tall-skinny": Case(lambda a, n: (a(_odd(n, 32), 32),), 0),
    "tall-skinny, 3 wide": Case(lambda a, n: (a(_odd(n, 3), 3),), 0),
    "middle axis": Case(lambda a, n: (a(n // 48000 + 1, 300, 160),), 1),
    "middle axis, odd": Case(lambda a, n: (a(n // 48461 + 1, 301, 161),), 1, narrow_inputs=1),
    "NCHW over (0, 2, 3)": Case(lambda a, n: (a(n // 200704 + 1, 64, 56, 56),), (0, 2, 3)),
    "NCHW, odd": Case(lambda a, n: (a(n // 193600 + 1, 64, 55, 55),), (0, 2, 3)),
}


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    spilled_bytes: int

    @property
    def resident_blocks(self) -> int:
        by_registers = REGISTERS_EACH // (THREADS * math.ceil(self.registers / 8) * 8)
        by_shared = SHARED_BYTES_EACH // (self.shared_bytes + SHARED_BYTES_RESERVED)
        return min(BLOCKS_EACH, by_registers, by_shared)


class Figures(NamedTuple):
    sectors: float
    """Distinct within each block, over the fewest."""
    requested_sectors: float
    """Distinct only within each request of a warp, over the fewest."""
    wide_share: float | None
    """Of the bytes that alignment allows to move 16 at a time, if any, the share that does."""
    blocks: int
    bytes_in_flight: float
    registers: int
    spilled_bytes: int
    integer_divisions: int
    instructions_per_sector: float

    def misses(self) -> list[str]:
        met = {
            "sectors": self.sectors <= MAX_SECTOR_RATIO,
            "16-byte": self.wide_share is None or self.wide_share >= MIN_WIDE_SHARE,
            "blocks": self.blocks >= MULTIPROCESSORS,
            "in flight": self.bytes_in_flight >= BYTES_TO_COVER_LATENCY,
            "spills": self.spilled_bytes == 0,
            "division": self.integer_divisions == 0,
        }
        return [name for name, holds in met.items() if not holds]


def launches_of(op: Callable[..., Any], *inputs: Any) -> tuple[Launch, ...]:
    token = observer.set(lambda plan: plan.program)
    try:
        return op(*inputs).launches
    finally:
        observer.reset(token)


def resources_of(launch: Launch, capability: tuple[int, int] = (9, 0)) -> Resources:
    _, log = assemble(binary_for(launch, capability).ptx, capability)
    [registers] = re.findall(r"Used (\d+) registers", log)
    shared, spills = re.findall(r"(\d+) bytes smem", log), re.findall(r"(\d+) bytes spill", log)
    assert spills, log
    return Resources(int(registers), max(map(int, shared), default=0), sum(map(int, spills)))


def _fewest_sectors(array: Any) -> int:
    """The sectors that hold an element of the array."""
    spec, pointer, *_ = adopt(array, "array")
    low, high = spec.byte_range()
    lead = (pointer + low) % SECTOR_BYTES
    marks = np.zeros(math.ceil((lead + high - low) / SECTOR_BYTES) * SECTOR_BYTES, np.uint8)
    np.ndarray(spec.shape, np.uint8, marks, lead - low, spec.strides)[...] = 1
    return int(marks.view(np.uint64).reshape(-1, SECTOR_BYTES // 8).any(axis=1).sum())


def measure(ptx: PtxTarget, case: Case, dtype: str, input_bytes: int = INPUT_BYTES) -> Figures:
    elements = input_bytes // as_dtype(dtype).itemsize
    inputs = case.inputs(lambda *shape: ptx.sparse(shape, dtype), elements)
    op: Callable[..., Any] = pk.add if case.axis == () else partial(pk.sum, axis=case.axis)
    launches = launches_of(op, *inputs)
    ptx.driver.clear()
    with ptx.driver.options(count=True):
        result = op(*inputs)
    total, main = ptx.driver.counters, ptx.driver.launches[0].counters

    sectors_in = sum(map(_fewest_sectors, inputs))
    fewest = sectors_in + _fewest_sectors(result)
    resources = [resources_of(launch) for launch in launches]
    blocks = math.prod(launches[0].grid)
    threads = THREADS * min(blocks, MULTIPROCESSORS * resources[0].resident_blocks)
    # What is loaded twice, by idle threads or from a broadcast input, hides no latency.
    loaded = main.bytes_loaded.total()
    useful = min(sectors_in * SECTOR_BYTES / loaded, 1)
    wide_arrays = len(inputs) - case.narrow_inputs
    moved_wide = main.bytes_loaded[VECTOR_BYTES]
    if wide_arrays and op is pk.add:
        wide_arrays, moved_wide = wide_arrays + 1, moved_wide + main.bytes_stored[VECTOR_BYTES]
    return Figures(
        sectors=(total.block_sectors_loaded + total.block_sectors_stored) / fewest,
        requested_sectors=(total.sectors_loaded + total.sectors_stored) / fewest,
        wide_share=min(moved_wide / (wide_arrays * inputs[0].nbytes), 1) if wide_arrays else None,
        blocks=blocks,
        bytes_in_flight=threads * main.bytes_in_flight * useful,
        registers=resources[0].registers,
        spilled_bytes=sum(each.spilled_bytes for each in resources),
        integer_divisions=executed(total.instructions.items(), r"(div|rem)\.[su]"),
        instructions_per_sector=total.instructions.total() / fewest,
    )


def executed(instructions: Iterable[tuple[str, int]], pattern: str) -> int:
    return sum(count for opcode, count in instructions if re.match(pattern, opcode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--layouts", nargs="+", default=list(CASES), choices=CASES, metavar="NAME")
    arguments = parser.parse_args()
    columns = (
        "layout|dtype|sectors|by request|16-byte|blocks|MB in flight|registers|instructions|misses"
    )
    print(f"| {columns.replace('|', ' | ')} |\n{'|---' * (columns.count('|') + 1)}|")
    with ptx_target() as ptx:
        for dtype in arguments.dtypes:
            for name in arguments.layouts:
                x = measure(ptx, CASES[name], dtype)
                wide = "-" if x.wide_share is None else f"{x.wide_share:.0%}"
                print(
                    f"| {name} | {dtype} | {x.sectors:.3f} | {x.requested_sectors:.2f} "
                    f"| {wide} | {x.blocks} | {x.bytes_in_flight / 1e6:.1f} "
                    f"| {x.registers} | {x.instructions_per_sector:.1f} "
                    f"| {', '.join(x.misses())} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
