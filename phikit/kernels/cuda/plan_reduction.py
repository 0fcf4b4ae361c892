"""Plans a reduction's launches. The device has no say, so the bits depend on the call alone."""

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cuda.geometry import (
    BYTES_IN_FLIGHT,
    LINE_BYTES,
    SECTOR_BYTES,
    UNUSED,
    Placement,
    Side,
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
from phikit.kernels.pipeline import lay_out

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
    scratch: Sequence[int] = ()
    """Where each reduction's partials start, and then the bytes of all. They are further operands,
    which the first launch writes and the second reads."""


class _Source(NamedTuple):
    """The inputs that are read for each element, as far as packets depend on them."""

    operand: int
    """The narrowest of the largest. Packets are aligned in it."""
    placement: Placement
    most: int
    """Elements in a packet."""
    element_bytes: int
    """Of all the largest together."""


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
    source = _source_of(formula.early, dims, placements)
    is_short = 0 < count <= (MAX_SHORT_ROW if along_rows else MAX_SHORT_COLUMN)
    if is_short and len(reduced) == 1 and results >= MIN_SHORT_RESULTS:
        width = _short_width(kept, reduced[0], source, placements[-1].itemsize, along_rows)
        return Plan((plan_flat(formula, kept, reduced[0], placements, width),))

    sizes = formula.reductions.partial_sizes
    if along_rows:
        packing = _pack_rows(kept, reduced, source)
    else:
        packing = _pack_columns(kept, reduced, source, formula.early, sum(sizes))
    scratch_ratio = INPUT_PER_SCRATCH * sum(sizes) * packing.folds
    most_shares = max(count * source.element_bytes // scratch_ratio, 1)
    sharing = _share(packing, source, most_shares, FEWEST_BLOCKS)
    if sharing.shares == packing.folds == 1:
        used = range(len(placements))
        return Plan((_launch(formula, packing, sharing, source, placements, used, count),))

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

    buffers = range(len(placements), len(placements) + len(sizes))
    placements = [*placements, *[Placement(size, 0) for size in sizes]]
    packing = packing._replace(
        kept=with_partials(packing.kept, steps),
        reduced=with_partials(packing.reduced, itertools.repeat(0)),
    )
    used_first, share_stride = [*formula.early, *buffers], row * packing.folds
    first = _launch(
        formula, packing, sharing, source, placements, used_first, count, share_stride=share_stride
    )
    down = with_partials([Dim(partials, single.strides, True)], [row])
    merge = _Packing(with_partials(kept, steps), down, along_rows=results == 1)
    source = _Source(buffers[0], placements[buffers[0]], 1, sum(sizes))
    used_second = [*formula.late, *range(len(formula.inputs), len(placements))]
    second = _launch(
        formula, merge, _share(merge, source, 1, 0), source, placements, used_second, count
    )
    return Plan((first, second), lay_out([steps[-1] * size for size in sizes]))


def _source_of(
    inputs: Sequence[int], dims: Sequence[Dim], placements: Sequence[Placement]
) -> _Source:
    ranks = {i: (not placements[i].has_memory, strides_of(dims, i).count(0)) for i in inputs}
    best = min(ranks.values())
    sizes = {i: placements[i].itemsize for i in inputs if ranks[i] == best}
    operand = min(sizes, key=sizes.__getitem__)
    most = min(VECTOR_BYTES // sizes[operand], BYTES_IN_FLIGHT // max(sizes.values()))
    return _Source(operand, placements[operand], most, sum(sizes.values()))


def _volume(dims: Sequence[Dim]) -> int:
    return math.prod([dim.size for dim in dims])


def _short_width(
    kept: Sequence[Dim], row: Dim, source: _Source, result_size: int, along_rows: bool
) -> int:
    """Enough rows to end on a 16-byte boundary, and to fill a store if that takes few more."""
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


def _pack_rows(kept: Sequence[Dim], reduced: Sequence[Dim], source: _Source) -> _Packing:
    length, (operand, placement, most, _) = reduced[0].size, source
    if widest_packet(placement, operand, [*reduced, *kept], most) == most:
        return _Packing(kept, reduced, True, depth=most)
    # Wherever a row starts, it must hold at least one aligned packet.
    depth = min(most, power_below(length // 2))
    starts = math.gcd(placement.start, *strides_of([*reduced[1:], *kept], operand))
    is_gapless = (
        reduced[0].strides[operand] == placement.itemsize and starts % placement.itemsize == 0
    )
    edges: Edges = "none" if depth == 1 else "head and tail" if is_gapless else "tail"
    return _Packing(kept, reduced, True, depth=depth, edges=edges)


def _pack_columns(
    kept: Sequence[Dim],
    reduced: Sequence[Dim],
    source: _Source,
    inputs: Sequence[int],
    partial_size: int,
) -> _Packing:
    operand, placement, most, element_bytes = source
    most = min(most, power_below(MAX_PARTIAL_BYTES // partial_size))
    across, down = kept[0], reduced[0]
    width = widest_packet(placement, operand, [*kept, *reduced], most)
    # Rows that follow one another without a gap make whole packets when enough are joined.
    folds = most // math.gcd(most, across.size)
    joined = [Dim(across.size * folds, across.strides), *kept[1:]]
    if (
        folds > 1
        and len(reduced) == 1
        and all(down.strides[i] == across.size * across.strides[i] for i in inputs)
        and down.size * element_bytes >= INPUT_PER_SCRATCH // 2 * partial_size * folds
        and widest_packet(placement, operand, joined, most) == most
    ):
        rows, left_over = divmod(down.size, folds)
        long_rows, last_row = [grouped(down, folds, rows)], left_over * across.size
        return _Packing(joined, long_rows, False, most, 1, "last row", folds, last_row)
    return _Packing(kept, reduced, False, width)


def _unroll(packing: _Packing, source: _Source) -> int:
    return unroll_for(packing.width * packing.depth * source.element_bytes, 16)


def _share(packing: _Packing, source: _Source, most_shares: int, fewest_blocks: int) -> _Sharing:
    """Spread each result over threads, and over blocks, until the device is full."""
    results = _volume(packing.kept) // packing.width
    rounds = ceil_div(_volume(packing.reduced) // packing.depth, _unroll(packing, source))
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
    source: _Source,
    placements: Sequence[Placement],
    used: Container[int],
    count: int,
    *,
    share_stride: int = 0,
) -> Launch:
    (across, *outer_kept), (along, *outer_reduced) = packing.kept, packing.reduced
    width, depth, (team, shares, results_in_block) = packing.width, packing.depth, sharing
    kept = [grouped(across, width, across.size // width), *outer_kept]
    reduced = [grouped(along, depth, along.size // depth), *outer_reduced]
    index_bytes = 8 if count > 2**30 else index_bytes_for([*packing.kept, *packing.reduced])
    unroll = _unroll(packing, source)

    accesses = []
    for operand, placement in enumerate(placements):
        moves = strides_of([*kept, *reduced], operand)
        if packing.edges == "head and tail":
            moves.append(along.strides[operand])
        sides = Side(width, across.strides[operand]), Side(depth, along.strides[operand])
        access = access_of(placement, *sides, moves)
        if packing.edges == "head and tail" and operand == source.operand:
            access = access._replace(alignment=depth * placement.itemsize)
        accesses.append(access if operand in used or placement.is_number else UNUSED)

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
        source.operand,
        source.operand >= len(formula.storages),
        share_stride != 0,
        (len(kept), len(reduced)),
        index_bytes,
    )
    note = f"teams of {team} {'along rows' if packing.along_rows else 'down columns'}"
    return Launch(variant, table, (ceil_div(results, results_in_block), shares, 1), note)
