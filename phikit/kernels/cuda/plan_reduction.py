"""Plans a reduction's launches. The device has no say, so the bits depend on the call alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cuda.geometry import (
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    SECTOR_BYTES,
    Placement,
    Side,
    access_along,
    access_of,
    ceil_div,
    grouped,
    index_bytes_for,
    nest_of,
    power_above,
    power_below,
    strides_of,
    unroll_for,
    widest_packet,
)
from phikit.kernels.cuda.plan_elementwise import plan_flat
from phikit.kernels.cuda.variants import THREADS, WARP, Edges, Launch, Teams, TeamsTable
from phikit.kernels.formula import Formula
from phikit.kernels.layout import Dim

MAX_SHORT_ROW = 16
MAX_SHORT_COLUMN = 8
MIN_SHORT_RESULTS = 1024
"""With fewer results, a kernel for this one length is not worth compiling."""
ENOUGH_BLOCKS = 512
"""Four for each multiprocessor of a large GPU."""
FEWEST_BLOCKS = 144
"""One for each. Below this, filling the device comes before saving traffic."""
MAX_SHARED_BLOCKS = 2048
LONG_STRETCH_BYTES = 512
MAX_PARTIAL_BYTES = 128
"""Of one thread's partial results, which live in registers and pass through shared memory."""
INPUT_PER_SCRATCH = 56
"""Bytes of input behind each byte of partials, which are written and then read again."""


class Plan(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    """If not 0, the first launch writes that much in partials, and the second reads them."""


class _Packing(NamedTuple):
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


class _Sharing(NamedTuple):
    team: int
    shares: int
    """Blocks that work on the same results."""
    results_in_block: int


def plan_reduction(formula: Formula, dims: Sequence[Dim], placements: Sequence[Placement]) -> Plan:
    single = Dim(1, (0,) * len(placements))
    kept = [dim for dim in dims if not dim.reduced] or [single]
    reduced = [dim for dim in dims if dim.reduced] or [single]
    along_rows = not dims or dims[0].reduced
    results, count = _volume(kept), _volume(reduced)
    is_short = 0 < count <= (MAX_SHORT_ROW if along_rows else MAX_SHORT_COLUMN)
    if is_short and len(reduced) == 1 and results >= MIN_SHORT_RESULTS:
        width = _short_width(kept, reduced[0], placements, along_rows)
        return Plan((plan_flat(formula, kept, reduced[0], placements, width),))

    partial_size = formula.reduction.partial_dtype.itemsize
    if along_rows:
        packing = _pack_rows(kept, reduced, placements[0])
    else:
        packing = _pack_columns(kept, reduced, placements[0], partial_size)
    scratch_ratio = INPUT_PER_SCRATCH * partial_size * packing.folds
    most_shares = max(count * placements[0].itemsize // scratch_ratio, 1)
    sharing = _share(packing, placements[0].itemsize, most_shares, FEWEST_BLOCKS)
    if sharing.shares == packing.folds == 1:
        return Plan((_launch(formula, packing, sharing, placements, count),))

    # Partials lie as [outer kept dims][shares and folds][innermost kept dim].
    partials, scratch = sharing.shares * packing.folds, Placement(partial_size, 0)
    row_bytes = kept[0].size * partial_size
    strides = [partial_size, row_bytes * partials]
    for dim in kept[1:]:
        strides.append(strides[-1] * dim.size)
    writes = [
        Dim(d.size, (*d.strides[:-1], s)) for d, s in zip(packing.kept, strides, strict=False)
    ]
    reads = [Dim(d.size, (s, d.strides[-1])) for d, s in zip(kept, strides, strict=False)]
    first = _launch(
        formula,
        packing._replace(kept=writes),
        sharing,
        [*placements[:-1], scratch],
        count,
        share_stride=row_bytes * packing.folds,
    )
    merge = _Packing(reads, [Dim(partials, (row_bytes, 0), True)], along_rows=results == 1)
    sharing = _share(merge, partial_size, 1, 0)
    second = _launch(formula, merge, sharing, [scratch, placements[-1]], count, reads_partials=True)
    return Plan((first, second), strides[-1])


def _volume(dims: Sequence[Dim]) -> int:
    return math.prod([dim.size for dim in dims])


def _short_width(
    kept: Sequence[Dim], row: Dim, placements: Sequence[Placement], along_rows: bool
) -> int:
    """Enough rows to end on a 16-byte boundary, and to fill a store if that takes few more."""
    itemsize = placements[0].itemsize
    width = VECTOR_BYTES // itemsize
    if along_rows:
        row_bytes = row.size * itemsize
        is_gapless = row.strides[0] == itemsize and kept[0].strides[0] == row_bytes
        width = min(
            VECTOR_BYTES // placements[-1].itemsize, power_below(BYTES_IN_FLIGHT // row_bytes)
        )
        if is_gapless:
            width = max(width, VECTOR_BYTES // math.gcd(VECTOR_BYTES, row_bytes))
    return width if len(kept) == 1 else math.gcd(width, kept[0].size)


def _pack_rows(kept: Sequence[Dim], reduced: Sequence[Dim], source: Placement) -> _Packing:
    length, most = reduced[0].size, VECTOR_BYTES // source.itemsize
    if widest_packet(source, 0, [*reduced, *kept], most) == most:
        return _Packing(kept, reduced, True, depth=most)
    # Wherever a row starts, it must hold at least one aligned packet.
    depth = min(most, power_below(length // 2))
    starts = math.gcd(source.start, *strides_of([*reduced[1:], *kept], 0))
    is_gapless = reduced[0].strides[0] == source.itemsize and starts % source.itemsize == 0
    edges: Edges = "none" if depth == 1 else "head and tail" if is_gapless else "tail"
    return _Packing(kept, reduced, True, depth=depth, edges=edges)


def _pack_columns(
    kept: Sequence[Dim], reduced: Sequence[Dim], source: Placement, partial_size: int
) -> _Packing:
    most = min(VECTOR_BYTES // source.itemsize, MAX_PARTIAL_BYTES // partial_size)
    across, down = kept[0], reduced[0]
    width = widest_packet(source, 0, [*kept, *reduced], most)
    # Rows that follow one another without a gap make whole packets when enough are joined.
    folds = most // math.gcd(most, across.size)
    joined = [Dim(across.size * folds, across.strides), *kept[1:]]
    if (
        folds > 1
        and len(reduced) == 1
        and down.strides[:-1] == tuple([across.size * s for s in across.strides[:-1]])
        and down.size * source.itemsize >= INPUT_PER_SCRATCH // 2 * partial_size * folds
        and widest_packet(source, 0, joined, most) == most
    ):
        rows, left_over = divmod(down.size, folds)
        long_rows, last_row = [grouped(down, folds, rows)], left_over * across.size
        return _Packing(joined, long_rows, False, most, 1, "last row", folds, last_row)
    return _Packing(kept, reduced, False, width)


def _unroll(packing: _Packing, itemsize: int) -> int:
    return unroll_for(packing.width * packing.depth * itemsize, 16)


def _share(packing: _Packing, itemsize: int, most_shares: int, fewest_blocks: int) -> _Sharing:
    """Spread each result over threads, and over blocks, until the device is full."""
    results = _volume(packing.kept) // packing.width
    rounds = ceil_div(_volume(packing.reduced) // packing.depth, _unroll(packing, itemsize))
    most = thrifty = min(power_above(rounds), THREADS)
    granule = 1
    if packing.along_rows:
        team = max(min(most, WARP), min(most, power_below(rounds // 4)))
    else:
        # The larger the teams, the shorter the stretch of a row that their block reads. That
        # wastes more where stretches start and end inside sectors.
        block_bytes = THREADS * packing.width * itemsize
        cut_bytes = SECTOR_BYTES - math.gcd(SECTOR_BYTES, *strides_of(packing.reduced, 0))
        narrow = THREADS // min(power_above(results), THREADS)
        team = min(max(narrow, block_bytes // LONG_STRETCH_BYTES), most)
        thrifty = block_bytes // max(power_above(16 * cut_bytes), LINE_BYTES)
        most = max(team, min(most, block_bytes // SECTOR_BYTES))
        row = packing.kept[0].size // packing.width
        if cut_bytes and len(packing.kept) > 1 and row <= THREADS:
            # A block that takes whole rows cuts none.
            granule, most = row, min(most, THREADS // power_above(row))
            team = min(team, most)
    while True:
        results_in_block = THREADS // team // granule * granule
        blocks = ceil_div(results, results_in_block)
        shares = max(min(MAX_SHARED_BLOCKS // blocks, rounds // (2 * team), most_shares), 1)
        # Along rows a larger team is free, and may save the second launch.
        blocks *= 1 if packing.along_rows else shares
        if team == most or blocks >= (ENOUGH_BLOCKS if team < thrifty else fewest_blocks):
            return _Sharing(team, shares, results_in_block)
        team *= 2


def _launch(
    formula: Formula,
    packing: _Packing,
    sharing: _Sharing,
    placements: Sequence[Placement],
    count: int,
    *,
    share_stride: int = 0,
    reads_partials: bool = False,
) -> Launch:
    (across, *outer_kept), (along, *outer_reduced) = packing.kept, packing.reduced
    width, depth, (team, shares, results_in_block) = packing.width, packing.depth, sharing
    kept = [grouped(across, width, across.size // width), *outer_kept]
    reduced = [grouped(along, depth, along.size // depth), *outer_reduced]
    index_bytes = 8 if count > 2**30 else index_bytes_for([*packing.kept, *packing.reduced])
    unroll = _unroll(packing, placements[0].itemsize)

    accesses = []
    for operand, placement in enumerate(placements[:-1]):
        moves = strides_of([*kept, *reduced], operand)
        if packing.edges == "head and tail":
            moves.append(along.strides[operand])
        sides = Side(width, across.strides[operand]), Side(depth, along.strides[operand])
        accesses.append(access_of(placement, *sides, moves))
    if packing.edges == "head and tail":
        accesses[0] = accesses[0]._replace(alignment=depth * placements[0].itemsize)
    accesses.append(access_along(placements[-1], -1, packing.kept, width))

    # A share is whole runs if it can be, so that their edges are read by the same block.
    runs, packets = _volume(outer_reduced), _volume(reduced)
    runs_in_share, edges_in_run = ceil_div(runs, shares), 2 * depth
    if runs >= 4 * shares:
        packets_in_share = runs_in_share * reduced[0].size
    else:
        packets_in_share = ceil_div(packets, shares * team * unroll) * team * unroll
    team_bits = team.bit_length() - 1
    low_bit = 0 if packing.along_rows else (THREADS // team).bit_length() - 1
    results = _volume(kept)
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
        formula,
        tuple(accesses),
        width,
        depth,
        unroll,
        packing.edges,
        reads_partials,
        share_stride != 0,
        (len(kept), len(reduced)),
        index_bytes,
    )
    note = f"teams of {team} {'along rows' if packing.along_rows else 'down columns'}"
    return Launch(variant, table, (ceil_div(results, results_in_block), shares, 1), note)
