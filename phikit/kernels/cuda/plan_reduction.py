"""Plans a reduction's launches. The device has no say, so the bits depend on the call alone."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from phikit.kernels.cuda.geometry import (
    UNUSED,
    Placement,
    Side,
    access_of,
    ceil_div,
    grouped,
    index_bytes_for,
    nest_of,
    power_below,
    strides_of,
)
from phikit.kernels.cuda.job import Job
from phikit.kernels.cuda.packing import (
    FEWEST_BLOCKS,
    INPUT_PER_SCRATCH,
    Packing,
    Sharing,
    Source,
    loops_of,
    pack,
    room_for,
    share,
    short_width,
    source_of,
    volume,
)
from phikit.kernels.cuda.plan_elementwise import plan_flat, turning_dim
from phikit.kernels.cuda.variants import THREADS, Launch, Teams, TeamsTable
from phikit.kernels.layout import Dim
from phikit.kernels.pipeline import lay_out

MAX_SHORT_ROW = 16
MAX_SHORT_COLUMN = 8
MIN_SHORT_RESULTS = 1024
"""With fewer results, a kernel for this one length is not worth compiling."""
QUICK_BLOCK_BYTES = 64 << 10
"""A block gets through this much in about the time of a launch, so more blocks would not help."""
MAX_BLOCK_BYTES = 256 << 10
"""An H100's L1. A block with more would find little of it in cache on its next pass."""


class Plan(NamedTuple):
    launches: tuple[Launch, ...]
    scratch: Sequence[int] = ()
    """Where each reduction's partials start, and then the bytes of all. They are further operands,
    which the first launch writes and the second reads."""


def plan_reduction(job: Job, dims: Sequence[Dim], placements: Sequence[Placement]) -> Plan:
    loops, source = loops_of(dims, len(placements)), source_of(job.early, dims, placements)
    if _is_short(loops):
        return _plan_short(job, loops, source, placements)
    packing, count = pack(job, loops, source), volume(loops.reduced)
    scratch_ratio = INPUT_PER_SCRATCH * job.partial_bytes * packing.folds
    most_shares = max(count * source.element_bytes // scratch_ratio, 1)
    sharing = share(job, packing, source, most_shares, FEWEST_BLOCKS)
    if sharing.shares == packing.folds == 1:
        return Plan((_launch(job, packing, sharing, source, placements, count),))
    return _plan_in_two(job, loops, packing, sharing, source, placements)


def plan_chain(job: Job, dims: Sequence[Dim], placements: Sequence[Placement]) -> Plan | None:
    """One launch for all the links, unless a launch for each would be faster."""
    loops, source = loops_of(dims, len(placements)), source_of(job.early, dims, placements)
    count, outputs = volume(loops.reduced), job.per_element[len(job.early) :]
    # An output that runs across the input is written faster through tiles.
    if not count or (dims and any(turning_dim(strides_of(dims, i)) for i in outputs)):
        return None
    if _is_short(loops):
        return _plan_short(job, loops, source, placements)
    packing = pack(job, loops, source)
    sharing = share(job, packing, source, 1, FEWEST_BLOCKS)
    launch = _launch(job, packing, sharing, source, placements, count)
    results_in_block = min(sharing.results_in_block * packing.width, volume(loops.kept))
    most_bytes = MAX_BLOCK_BYTES if launch.grid[0] >= FEWEST_BLOCKS else QUICK_BLOCK_BYTES
    return (
        Plan((launch,)) if results_in_block * count * source.element_bytes <= most_bytes else None
    )


def _is_short(loops: Packing) -> bool:
    row, *others = loops.reduced
    longest = MAX_SHORT_ROW if loops.along_rows else MAX_SHORT_COLUMN
    return not others and 0 < row.size <= longest and volume(loops.kept) >= MIN_SHORT_RESULTS


def _plan_short(job: Job, loops: Packing, source: Source, placements: Sequence[Placement]) -> Plan:
    width, [row] = short_width(loops, source, placements[-1].itemsize), loops.reduced
    if job.is_chain:
        width = min(width, power_below(room_for(job, source) // row.size))
    return Plan((plan_flat(job, loops.kept, row, placements, width),))


def _plan_in_two(
    job: Job,
    loops: Packing,
    packing: Packing,
    sharing: Sharing,
    source: Source,
    placements: Sequence[Placement],
) -> Plan:
    """One launch that writes partials, and one that merges them."""
    kept, count, sizes = loops.kept, volume(loops.reduced), [x.dtype.itemsize for x in job.partials]
    # Partials lie as [outer kept dims][shares and folds][innermost kept dim].
    partials, row = sharing.shares * packing.folds, kept[0].size
    steps = [1, row * partials]
    for dim in kept[1:]:
        steps.append(steps[-1] * dim.size)

    def with_partials(dims: Sequence[Dim], steps: Iterable[int]) -> list[Dim]:
        return [
            dim._replace(strides=(*dim.strides, *[step * size for size in sizes]))
            for dim, step in zip(dims, steps, strict=False)
        ]

    operands = len(placements)
    placements = [*placements, *[Placement(size, 0) for size in sizes]]
    packing = packing._replace(
        kept=with_partials(packing.kept, steps),
        reduced=with_partials(packing.reduced, itertools.repeat(0)),
    )
    first = _launch(job, packing, sharing, source, placements, count, row * packing.folds)
    down = with_partials([Dim(partials, (0,) * operands, True)], [row])
    merge = Packing(with_partials(kept, steps), down, along_rows=volume(kept) == 1)
    source = Source(operands, placements[operands], 1, job.partial_bytes)
    second = _launch(job, merge, share(job, merge, source, 1, 0), source, placements, count)
    return Plan((first, second), lay_out([steps[-1] * size for size in sizes]))


def _lags(placement: Placement, operand: int, source: Source, dims: Sequence[Dim]) -> list[int]:
    """The bytes by which an operand's start, and each of its strides, is ahead of the source's."""
    own = placement.start, *strides_of(dims, operand)
    theirs = source.placement.start, *strides_of(dims, source.operand)
    return [
        mine - other // source.placement.itemsize * placement.itemsize
        for mine, other in zip(own, theirs, strict=True)
    ]


def _launch(
    job: Job,
    packing: Packing,
    sharing: Sharing,
    source: Source,
    placements: Sequence[Placement],
    count: int,
    share_stride: int = 0,
) -> Launch:
    (across, *outer_kept), (along, *outer_reduced) = packing.kept, packing.reduced
    width, depth, (team, shares, results_in_block, unroll, holds) = (
        packing.width,
        packing.depth,
        sharing,
    )
    kept = [grouped(across, width, across.size // width), *outer_kept]
    reduced = [grouped(along, depth, along.size // depth), *outer_reduced]
    index_bytes = 8 if count > 2**30 else index_bytes_for([*packing.kept, *packing.reduced])
    reads_partials, writes_partials = source.operand >= len(job.storages), share_stride != 0
    idle: set[int] = set()
    if reads_partials:
        idle = {*job.early} - {*job.links[0].late}
    elif writes_partials:
        idle = {*range(len(job.storages))} - {*job.early}

    accesses = []
    for operand, placement in enumerate(placements):
        moves = strides_of([*kept, *reduced], operand)
        sides = Side(width, across.strides[operand]), Side(depth, along.strides[operand])
        if operand in idle and not placement.is_number:
            accesses.append(UNUSED)
        elif packing.edges != "head and tail":
            accesses.append(access_of(placement, *sides, moves))
        elif along.strides[operand] == placement.itemsize:
            # Packets start where the source's are aligned, which may suit this operand too.
            outer = [*outer_reduced, *kept]
            start, *lags = _lags(placement, operand, source, outer)
            moves = [*lags, reduced[0].strides[operand]]
            accesses.append(access_of(placement._replace(start=start), *sides, moves))
        else:
            accesses.append(access_of(placement, *sides, [*moves, along.strides[operand]]))

    # A share is whole runs if it can be, so that their edges are read by the same block.
    runs, packets = volume(outer_reduced), volume(reduced)
    runs_in_share, edges_in_run = ceil_div(runs, shares), 2 * depth
    if runs >= 4 * shares:
        packets_in_share = runs_in_share * reduced[0].size
    else:
        packets_in_share = ceil_div(packets, shares * team * unroll) * team * unroll
    team_bits = team.bit_length() - 1
    low_bit = 0 if packing.along_rows else (THREADS // team).bit_length() - 1
    results = volume(kept)
    table = TeamsTable(
        kept=nest_of(kept, index_bytes),
        reduced=nest_of(reduced, index_bytes),
        width_strides=across.strides,
        depth_strides=along.strides,
        low_bit=low_bit,
        high_bit=low_bit + team_bits,
        results=results,
        results_in_block=results_in_block,
        packets=packets,
        packets_in_share=packets_in_share,
        edges=runs * edges_in_run,
        edges_in_share=runs_in_share * edges_in_run,
        run_length=packing.last_row if packing.edges == "last row" else along.size,
        share_stride=share_stride,
        count=count,
    )
    variant = Teams(
        job,
        tuple(accesses),
        width,
        depth,
        unroll,
        packing.edges,
        source.operand,
        holds,
        reads_partials,
        writes_partials,
        (len(kept), len(reduced)),
        index_bytes,
    )
    note = f"teams of {team} {'along rows' if packing.along_rows else 'down columns'}"
    return Launch(variant, table, (ceil_div(results, results_in_block), shares, 1), note)
