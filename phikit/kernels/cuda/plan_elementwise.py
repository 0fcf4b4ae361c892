"""Plans the launches in which each thread computes whole results: flat, or through tiles."""

import math
from collections.abc import Sequence

from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cuda.geometry import (
    LINE_BYTES,
    MAX_LANES,
    NUMBER,
    SECTOR_BYTES,
    Placement,
    Side,
    access_along,
    access_of,
    ceil_div,
    divisor_of,
    grouped,
    index_bytes_for,
    nest_of,
    power_below,
    strides_of,
    unroll_for,
    widest_packet,
)
from phikit.kernels.cuda.job import Job
from phikit.kernels.cuda.variants import (
    THREADS,
    WARP,
    Bands,
    Flat,
    FlatTable,
    Launch,
    Tiled,
    TiledTable,
)
from phikit.kernels.layout import Dim

MAX_BAND_HEIGHT = 32
MIN_BANDED_BLOCKS = 8
TILE_BYTES = 16 * 1024
MAX_TURNED_INPUTS = 2


def plan_elementwise(job: Job, dims: Sequence[Dim], placements: Sequence[Placement]) -> Launch:
    # A single element has no dims. Passing it off as a dense array saves compiling a kernel.
    dims = dims or [Dim(1, tuple([0 if p.is_number else p.itemsize for p in placements]))]
    sizes = [each.itemsize for each in placements if each.has_memory]
    leader = len(job.inputs)
    # Where dtypes differ, the widest may take two accesses so that the others need not shrink.
    width = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
    tiled = _plan_tiled(job, dims, placements, width)
    if tiled is not None:
        return tiled
    # Unless a packet is stored in one piece, neighbouring threads should write neighbours.
    if dims[0].strides[leader] != placements[leader].itemsize:
        width = 1
    elif not _is_linear(dims, leader):
        width = widest_packet(placements[leader], leader, dims, width)
    return plan_flat(job, dims, Dim(1, (0,) * len(placements)), placements, width)


def plan_flat(
    job: Job, dims: Sequence[Dim], row: Dim, placements: Sequence[Placement], width: int
) -> Launch:
    """One result for each index of `dims`, from the elements along `row`."""
    index_bytes, total = index_bytes_for([*dims, row]), math.prod([dim.size for dim in dims])
    linear = [_is_linear(dims, operand) for operand in range(len(placements))]
    leader = len(job.inputs)
    output, head = placements[leader], 0
    if linear[leader] and row.size == 1:
        head = min(-output.start % VECTOR_BYTES // output.itemsize % width, total)
    body = (total - head) // width * width

    accesses, streamed_bytes = [], 0
    for operand, placement in enumerate(placements):
        strides = strides_of(dims, operand)
        is_deep = operand in job.per_element
        along = Side(row.size, row.strides[operand]) if is_deep else Side()
        across, packet_stride = Side(width, strides[0]), strides[0] * width
        if placement.is_number:
            accesses.append(NUMBER)
        elif linear[operand]:
            first = placement._replace(start=placement.start + head * strides[0])
            accesses.append(access_of(first, across, along, [packet_stride], "linear"))
        elif head or dims[0].size % width:  # Packets straddle rows.
            accesses.append(access_of(placement, Side(), along, strides, "scattered"))
        else:
            accesses.append(access_of(placement, across, along, [packet_stride, *strides[1:]]))
        if operand in job.early and placement.has_memory and 0 not in strides:
            streamed_bytes += placement.itemsize * width * row.size
    most_unroll = min(MAX_LANES // width, job.most_lanes // (width * row.size))
    unroll = unroll_for(streamed_bytes, min(most_unroll, 8 if width == 1 else 4))

    bands: Bands | tuple[()] = ()
    rounds, blocks = 1, ceil_div(body, THREADS * unroll * width)
    loaded = [operand for operand in range(leader) if placements[operand].has_memory]
    level = _revisited_dim(dims, loaded, THREADS * unroll * width)
    if blocks >= MIN_BANDED_BLOCKS and level:
        bands, rounds, blocks = _plan_bands(dims, level, width, unroll, index_bytes)
    variant = Flat(
        job, tuple(accesses), width, row.size, unroll, len(dims), bool(bands), index_bytes
    )
    nest = nest_of(dims, index_bytes)
    table = FlatTable(nest, row.strides, head, body, total - body, rounds, bands)
    return Launch(variant, table, (max(blocks, 1), 1, 1))


def _is_linear(dims: Sequence[Dim], operand: int) -> bool:
    expected = dims[0].strides[operand]
    for dim in dims:
        if dim.strides[operand] != expected:
            return False
        expected *= dim.size
    return True


def _revisited_dim(dims: Sequence[Dim], inputs: Sequence[int], block_results: int) -> int:
    """An outer dim along which an input stays in the cache lines that a block would leave, or 0."""
    best, length = (LINE_BYTES, 0), dims[0].size
    farthest = [abs(stride) for stride in dims[0].strides]
    for level in range(1, len(dims)):
        for operand in inputs:
            stride = dims[level].strides[operand]
            if abs(stride) < farthest[operand] and length * MAX_BAND_HEIGHT > block_results:
                best = min(best, (abs(stride), level))
            farthest[operand] = max(farthest[operand], abs(stride))
        length *= dims[level].size
    return best[1]


def _plan_bands(
    dims: Sequence[Dim], level: int, width: int, unroll: int, index_bytes: int
) -> tuple[Bands, int, int]:
    """The bands across the dim at `level`, the rounds that a block takes, and the blocks."""
    length = math.prod([dim.size for dim in dims[:level]])
    row_count = math.prod([dim.size for dim in dims[level:]])
    height = ceil_div(dims[level].size, ceil_div(dims[level].size, MAX_BAND_HEIGHT))
    # Rows start and end at a pair of packets, which makes whole sectors of 16-byte ones.
    packets = 2 * ceil_div(length, 2 * width)
    runs_in_round = THREADS // WARP * unroll
    rounds = ceil_div(height, runs_in_round)
    while rounds * runs_in_round % height > rounds * runs_in_round // 4:
        rounds += 1  # Or else over a quarter of the warps would idle.
    runs = rounds * runs_in_round // height
    blocks = ceil_div(ceil_div(row_count, height) * packets, runs * WARP)
    packets_in_row, rows = divisor_of(packets, index_bytes), divisor_of(height, index_bytes)
    return Bands(length, row_count, packets_in_row, rows, runs), rounds, blocks


def _plan_tiled(
    job: Job, dims: Sequence[Dim], placements: Sequence[Placement], most: int
) -> Launch | None:
    """None unless some input runs along another dim than the output, and tiles would fill up."""
    leader = len(job.inputs)
    levels = [turning_dim(strides_of(dims, i)) * placements[i].has_memory for i in range(leader)]
    level = next(filter(None, levels), 0)
    if not level:
        return None
    turned = [operand for operand, own in enumerate(levels) if own == level][:MAX_TURNED_INPUTS]
    across, down, others = dims[0], dims[level], [*dims[1:level], *dims[level + 1 :]]
    by_rows, by_columns = [across, down, *others], [down, across, *others]
    is_gapless = across.strides[leader] == placements[leader].itemsize
    width = widest_packet(placements[leader], leader, by_rows, most if is_gapless else 1)

    heights, accesses, streamed_bytes = [], [], 0
    for operand, placement in enumerate(placements):
        if operand in turned:
            height = widest_packet(
                placement, operand, by_columns, VECTOR_BYTES // placement.itemsize
            )
            accesses.append(access_along(placement, operand, by_columns, height))
        else:
            height = 0
            accesses.append(access_along(placement, operand, by_rows, width))
            if operand < leader and placement.has_memory and 0 not in strides_of(dims, operand):
                streamed_bytes += placement.itemsize * width
        heights.append(height)

    area = power_below(TILE_BYTES // sum([placements[operand].itemsize for operand in turned]))
    if min(across.size, down.size) < math.isqrt(area) // 2:
        return None
    pitches = strides_of(by_rows[1:], leader)
    for operand in turned:
        pitches += strides_of(by_columns[1:], operand)
    if math.gcd(*pitches) % SECTOR_BYTES:
        area *= 2  # The sides of these tiles cut through sectors, so make them fewer.
    rows = power_below(math.isqrt(area))
    columns = area // rows
    lanes = min(MAX_LANES, job.most_lanes, area // THREADS)
    unroll = unroll_for(streamed_bytes, min(lanes // width, 8))

    index_bytes = index_bytes_for(dims)
    tiles = [
        grouped(across, columns, ceil_div(across.size, columns)),
        grouped(down, rows, ceil_div(down.size, rows)),
        *others,
    ]
    variant = Tiled(
        job,
        tuple(accesses),
        width,
        tuple(heights),
        rows,
        columns,
        unroll,
        len(dims),
        index_bytes,
    )
    nest = nest_of(tiles, index_bytes)
    table = TiledTable(nest, across.size, down.size, across.strides, down.strides)
    return Launch(variant, table, (math.prod([dim.size for dim in tiles]), 1, 1))


def turning_dim(strides: Sequence[int]) -> int:
    """The dim of least stride, if the input moves along the innermost one at all; else 0."""
    moving = [(abs(stride), level) for level, stride in enumerate(strides) if stride]
    return min(moving)[1] if strides[0] else 0
