"""How a reduction's elements are cut into packets, and its results shared out among threads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cuda.geometry import (
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    MAX_LANES,
    MAX_UNROLL,
    SECTOR_BYTES,
    Placement,
    ceil_div,
    grouped,
    power_above,
    power_below,
    strides_of,
    unroll_for,
    widest_packet,
)
from phikit.kernels.cuda.job import Job
from phikit.kernels.cuda.variants import THREADS, WARP, Edges
from phikit.kernels.layout import Dim

ENOUGH_BLOCKS = 512
"""Four for each multiprocessor of a large GPU."""
FEWEST_BLOCKS = 144
"""One for each. Below this, filling the device comes before saving traffic."""
MAX_SHARED_BLOCKS = 2048
LONG_STRETCH_BYTES = 512
MAX_PARTIAL_BYTES = 128
"""Of one thread's partial results, which live in registers and pass through shared memory."""
MAX_HELD_BYTES = 256
"""What one thread keeps in registers from link to link."""
REGISTER_BYTES = 4
INPUT_PER_SCRATCH = 56
"""Bytes of input behind each byte of partials, which are written and then read again."""


class Source(NamedTuple):
    """The inputs that are read for each element, as far as packets depend on them."""

    operand: int
    """The narrowest of the largest. Packets are aligned in it."""
    placement: Placement
    most: int
    """Elements in a packet."""
    element_bytes: int
    """Of all the largest together."""


class Packing(NamedTuple):
    """The loops of a launch, and how they are cut into packets."""

    kept: Sequence[Dim]
    reduced: Sequence[Dim]
    along_rows: bool
    """Whether neighbours in memory belong to the same result."""
    width: int = 1
    depth: int = 1
    edges: Edges = "none"
    folds: int = 1
    """How many rows have been laid end to end as one."""
    last_row: int = 0

    @property
    def packets(self) -> int:
        """Behind each packet of results."""
        first, *outer = self.reduced
        return first.size // self.depth * volume(outer)


class Sharing(NamedTuple):
    team: int
    shares: int
    """Blocks that work on the same results."""
    results_in_block: int
    unroll: int
    holds: bool = False


def source_of(
    inputs: Sequence[int], dims: Sequence[Dim], placements: Sequence[Placement]
) -> Source:
    ranks = {i: (not placements[i].has_memory, strides_of(dims, i).count(0)) for i in inputs}
    best = min(ranks.values())
    sizes = {i: placements[i].itemsize for i in inputs if ranks[i] == best}
    operand = min(sizes, key=sizes.__getitem__)
    most = min(VECTOR_BYTES // sizes[operand], BYTES_IN_FLIGHT // max(sizes.values()))
    return Source(operand, placements[operand], most, sum(sizes.values()))


def volume(dims: Sequence[Dim]) -> int:
    return math.prod([dim.size for dim in dims])


def loops_of(dims: Sequence[Dim], operands: int) -> Packing:
    """The kept and the reduced dims, at least one of each, as yet in packets of one element."""
    single = Dim(1, (0,) * operands)
    kept = [dim for dim in dims if not dim.reduced] or [single]
    reduced = [dim for dim in dims if dim.reduced] or [single]
    return Packing(kept, reduced, not dims or dims[0].reduced)


def pack(job: Job, loops: Packing, source: Source) -> Packing:
    if loops.along_rows:
        return _pack_rows(loops.kept, loops.reduced, source)
    return _pack_columns(job, loops.kept, loops.reduced, source)


def short_width(loops: Packing, source: Source, result_size: int) -> int:
    """Enough rows to end on a 16-byte boundary, and to fill a store if that takes few more."""
    kept, [row], along_rows = loops.kept, loops.reduced, loops.along_rows
    itemsize, width = source.placement.itemsize, source.most
    if along_rows:
        row_bytes = row.size * itemsize
        is_gapless = strides_of([row, kept[0]], source.operand) == [itemsize, row_bytes]
        width = min(
            VECTOR_BYTES // result_size,
            power_below(BYTES_IN_FLIGHT // (row.size * source.element_bytes)),
        )
        if is_gapless:
            width = max(width, VECTOR_BYTES // math.gcd(VECTOR_BYTES, row_bytes))
    return width if len(kept) == 1 else math.gcd(width, kept[0].size)


def _pack_rows(kept: Sequence[Dim], reduced: Sequence[Dim], source: Source) -> Packing:
    length, (operand, placement, most, _) = reduced[0].size, source
    if widest_packet(placement, operand, [*reduced, *kept], most) == most:
        return Packing(kept, reduced, True, depth=most)
    # Wherever a row starts, it must hold at least one aligned packet.
    depth = min(most, power_below(length // 2))
    starts = math.gcd(placement.start, *strides_of([*reduced[1:], *kept], operand))
    is_gapless = (
        reduced[0].strides[operand] == placement.itemsize and starts % placement.itemsize == 0
    )
    edges: Edges = "none" if depth == 1 else "head and tail" if is_gapless else "tail"
    return Packing(kept, reduced, True, depth=depth, edges=edges)


def _pack_columns(job: Job, kept: Sequence[Dim], reduced: Sequence[Dim], source: Source) -> Packing:
    (operand, placement, most, element_bytes), partial_size = source, job.partial_bytes
    most = min(most, power_below(MAX_PARTIAL_BYTES // partial_size))
    across, down = kept[0], reduced[0]
    width = widest_packet(placement, operand, [*kept, *reduced], most)
    # Rows that follow one another without a gap make whole packets when enough are joined.
    folds = most // math.gcd(most, across.size)
    joined = [Dim(across.size * folds, across.strides), *kept[1:]]
    if (
        folds > 1
        and not job.is_chain
        and len(reduced) == 1
        and all(down.strides[i] == across.size * across.strides[i] for i in job.early)
        and down.size * element_bytes >= INPUT_PER_SCRATCH // 2 * partial_size * folds
        and widest_packet(placement, operand, joined, most) == most
    ):
        rows, left_over = divmod(down.size, folds)
        long_rows, last_row = [grouped(down, folds, rows)], left_over * across.size
        return Packing(joined, long_rows, False, most, 1, "last row", folds, last_row)
    return Packing(kept, reduced, False, width)


def room_for(job: Job, source: Source) -> int:
    """How many elements a thread can take through a chain at once."""
    element_bytes = max(source.element_bytes, job.widest_value, REGISTER_BYTES)
    return power_below(min(MAX_HELD_BYTES // element_bytes, job.most_lanes))


def share(
    job: Job, packing: Packing, source: Source, most_shares: int, fewest_blocks: int
) -> Sharing:
    """Spread each result over threads, and over blocks, until the device is full."""
    results, lanes = volume(packing.kept) // packing.width, packing.width * packing.depth
    most_lanes = min(room_for(job, source), MAX_LANES) if job.is_chain else job.most_lanes
    unroll = unroll_for(lanes * source.element_bytes, min(most_lanes // lanes, MAX_UNROLL))
    rounds = ceil_div(volume(packing.reduced) // packing.depth, unroll)
    most = thrifty = min(power_above(rounds), THREADS)
    granule = 1
    if packing.along_rows:
        team = max(min(most, WARP), min(most, power_below(rounds // 4)))
    else:
        # The larger the teams, the shorter the stretch of a row that their block reads. That
        # wastes more where stretches start and end inside sectors.
        block_bytes = THREADS * packing.width * source.placement.itemsize
        cut_bytes = SECTOR_BYTES - math.gcd(
            SECTOR_BYTES, *strides_of(packing.reduced, source.operand)
        )
        narrow = THREADS // min(power_above(results), THREADS)
        team = min(max(narrow, block_bytes // LONG_STRETCH_BYTES), most)
        thrifty = block_bytes // max(power_above(16 * cut_bytes), LINE_BYTES)
        most = max(team, min(most, block_bytes // SECTOR_BYTES))
        row = packing.kept[0].size // packing.width
        if cut_bytes and len(packing.kept) > 1 and row <= THREADS:
            # A block that takes whole rows cuts none.
            granule, most = row, min(most, THREADS // power_above(row))
            team = min(team, most)
    if job.is_chain:  # The fewer elements a block has, the sooner it comes back to each.
        team = max(team, min(thrifty, most))
    while True:
        results_in_block = THREADS // team // granule * granule
        blocks = ceil_div(results, results_in_block)
        shares = max(min(MAX_SHARED_BLOCKS // blocks, rounds // (2 * team), most_shares), 1)
        # Along rows a larger team is free, and may save the second launch.
        blocks *= 1 if packing.along_rows else shares
        if team == most or blocks >= (ENOUGH_BLOCKS if team < thrifty else fewest_blocks):
            break
        team *= 2
    if not job.is_chain:
        return Sharing(team, shares, results_in_block, unroll)
    room = min(room_for(job, source) // lanes, MAX_UNROLL)
    needed = power_above(ceil_div(packing.packets, team))
    if needed <= room:
        return Sharing(team, shares, results_in_block, max(needed, unroll), holds=True)
    # Blocks this large are few, so each thread has to ask for more at a time.
    return Sharing(team, shares, results_in_block, max(min(2 * unroll, room), unroll))
