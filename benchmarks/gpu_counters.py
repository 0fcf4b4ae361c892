"""How close the CUDA kernels come to the memory limit, as far as can be told without a GPU.

    python -m benchmarks.gpu_counters [--fused] [--dtypes float32 int8] [--layouts dense rows]

Each case runs in full in the PTX executor, on an input of just over 16 MB. The figures are counts,
not times. docs/cuda-kernels.md says what each one means.
"""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import DTYPES
from benchmarks.gpu_cases import CASES, FUSED_CASES, FUSED_DTYPES, Case
from phikit.arrays.adopt import adopt
from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import as_dtype
from phikit.kernels.cuda.compiler import assemble
from phikit.kernels.cuda.geometry import SECTOR_BYTES
from phikit.kernels.cuda.program import binary_for
from phikit.kernels.cuda.variants import THREADS, Launch, Teams
from phikit.kernels.pipeline import Sequential
from phikit.ops.replaying import observer
from tests.targets import PtxTarget, ptx_target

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
    launch_sectors: float
    """Distinct within each launch, over the fewest."""
    requested_sectors: float
    """Distinct only within each request of a warp, over the fewest."""
    wide_share: float | None
    """Of the bytes that alignment allows to move 16 at a time, if any, the share that does."""
    blocks: int
    bytes_in_flight: float
    registers: int
    spilled_bytes: int
    integer_divisions: int
    stray_float64: int
    """Instructions on float64, in a call that has no such operand."""
    launches: int
    instructions_per_sector: float

    def misses(self) -> list[str]:
        met = {
            "sectors": self.sectors <= MAX_SECTOR_RATIO,
            "16-byte": self.wide_share is None or self.wide_share >= MIN_WIDE_SHARE,
            "blocks": self.blocks >= MULTIPROCESSORS,
            "in flight": self.bytes_in_flight >= BYTES_TO_COVER_LATENCY,
            "spills": self.spilled_bytes == 0,
            "division": self.integer_divisions == 0,
            "float64": self.stray_float64 == 0,
        }
        return [name for name, holds in met.items() if not holds]


def launches_of(op: Callable[..., Any], *inputs: Any) -> list[Launch]:
    token = observer.set(lambda plan: plan.program)
    try:
        program = op(*inputs)
    finally:
        observer.reset(token)
    parts = [part.program for part in program.parts] if type(program) is Sequential else [program]
    return [launch for part in parts for launch in part.launches]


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


def inputs_of(ptx: PtxTarget, case: Case, dtype: str) -> tuple[Any, ...]:
    elements = INPUT_BYTES // as_dtype(dtype).itemsize
    return case.inputs(lambda *shape: ptx.sparse(shape, dtype), elements)


def measure(ptx: PtxTarget, case: Case, dtype: str) -> Figures:
    inputs = inputs_of(ptx, case, dtype)
    launches = launches_of(case.op, *inputs)
    ptx.driver.clear()
    with ptx.driver.options(count=True):
        returned = case.op(*inputs)
    results = returned if type(returned) is tuple else (returned,)
    total, resources = ptx.driver.counters, [resources_of(launch) for launch in launches]
    fewest = sum(map(_fewest_sectors, [*inputs, *results]))

    # The launches that go over the elements. A merge of partials has little to do.
    passes = [
        (math.prod(launch.grid), own, ran.counters)
        for launch, own, ran in zip(launches, resources, ptx.driver.launches, strict=True)
        if not (type(launch.variant) is Teams and launch.variant.reads_partials)
    ]
    # What is loaded twice, by idle threads or from a broadcast input, hides no latency.
    useful_bytes = sum(map(_fewest_sectors, inputs)) * SECTOR_BYTES
    in_flight = [
        THREADS
        * min(blocks, MULTIPROCESSORS * own.resident_blocks)
        * counters.bytes_in_flight
        * min(useful_bytes / counters.bytes_loaded.total(), 1)
        for blocks, own, counters in passes
    ]
    wide_arrays = len(inputs) - case.narrow_inputs
    moved_wide = sum(counters.bytes_loaded[VECTOR_BYTES] for *_, counters in passes)
    if wide_arrays and results[0].shape == inputs[0].shape:
        wide_arrays += len(results)
        moved_wide += sum(counters.bytes_stored[VECTOR_BYTES] for *_, counters in passes)
    has_float64 = any(each.dtype == np.float64 for each in (*inputs, *results))
    return Figures(
        sectors=(total.block_sectors_loaded + total.block_sectors_stored) / fewest,
        launch_sectors=(total.distinct_sectors_loaded + total.distinct_sectors_stored) / fewest,
        requested_sectors=(total.sectors_loaded + total.sectors_stored) / fewest,
        wide_share=min(moved_wide / (wide_arrays * inputs[0].nbytes), 1) if wide_arrays else None,
        blocks=min(blocks for blocks, *_ in passes),
        bytes_in_flight=min(in_flight),
        registers=max(own.registers for _, own, _ in passes),
        spilled_bytes=sum(each.spilled_bytes for each in resources),
        integer_divisions=executed(total.instructions.items(), r"(div|rem)\.[su]"),
        stray_float64=0 if has_float64 else executed(total.instructions.items(), r".*\.f64"),
        launches=len(launches),
        instructions_per_sector=total.instructions.total() / fewest,
    )


def executed(instructions: Iterable[tuple[str, int]], pattern: str) -> int:
    return sum(count for opcode, count in instructions if re.match(pattern, opcode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fused", action="store_true", help="formulas instead of add and sum")
    parser.add_argument("--dtypes", nargs="+")
    parser.add_argument("--layouts", nargs="+", choices=CASES | FUSED_CASES, metavar="NAME")
    arguments = parser.parse_args()
    cases, dtypes = (FUSED_CASES, FUSED_DTYPES) if arguments.fused else (CASES, DTYPES)
    columns = "layout|dtype|launches|sectors|by launch|by request|16-byte|blocks|MB in flight"
    columns += "|registers|instructions|misses"
    print(f"| {columns.replace('|', ' | ')} |\n{'|---' * (columns.count('|') + 1)}|")
    with ptx_target() as ptx:
        for dtype in arguments.dtypes or dtypes:
            for name in arguments.layouts or cases:
                x = measure(ptx, (CASES | FUSED_CASES)[name], dtype)
                wide = "-" if x.wide_share is None else f"{x.wide_share:.0%}"
                print(
                    f"| {name} | {dtype} | {x.launches} | {x.sectors:.3f} | {x.launch_sectors:.3f} "
                    f"| {x.requested_sectors:.2f} | {wide} | {x.blocks} "
                    f"| {x.bytes_in_flight / 1e6:.1f} | {x.registers} "
                    f"| {x.instructions_per_sector:.1f} | {', '.join(x.misses())} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
