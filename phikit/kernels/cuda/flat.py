"""The kernel for elementwise ops and short rows: each thread computes whole results."""

from collections.abc import Sequence
from typing import Any

from numba import cuda

from phikit.dtypes import INT64
from phikit.kernels.cuda import packets
from phikit.kernels.cuda.packets import (
    Operands,
    Pending,
    Side,
    advance,
    coordinates_of,
    divide,
    offset_of,
)
from phikit.kernels.cuda.target import CudaTarget, staged, unpack
from phikit.kernels.cuda.variants import THREADS, WARP, Access, Bands, Flat, FlatTable
from phikit.kernels.lanes import Lanes, where


def build(variant: Flat) -> Any:
    width, unroll = variant.width, variant.unroll
    edge_accesses = tuple(map(packets.one_element, variant.accesses, variant.job.storages))
    one_by_one = variant._replace(accesses=edge_accesses, width=1)

    @staged
    def compute_packets(
        target: CudaTarget, table: FlatTable, at: Operands, block: Lanes, thread: Lanes, turn: Lanes
    ) -> None:
        block, thread, turn = (x.convert(table.body.dtype) for x in (block, thread, turn))
        places = []
        for packet in range(unroll):
            slot = (turn * unroll + packet) * THREADS + thread
            if table.bands:
                index, is_real = _place_in_band(target, table.bands, block, slot, width)
                is_real &= index < table.body
            else:
                index = (block * (unroll * THREADS) + slot) * width
                is_real = index < table.body
            # Idle threads load the first packet, so that no branch comes between the loads.
            places.append((where(is_real, index, 0) + table.head, is_real))
        _compute(target, variant, table, at, places)

    @staged
    def compute_edge(target: CudaTarget, table: FlatTable, at: Operands, thread: Lanes) -> None:
        edge = thread.convert(table.body.dtype)
        index = where(edge < table.head, edge, edge + table.body)
        _compute(target, one_by_one, table, at, [(index, edge < table.edges)])

    has_edges, is_banded = width > 1, variant.banded

    @cuda.jit
    def flat(packed: Any, operands: Any) -> None:
        table, block, thread = unpack(packed), cuda.blockIdx.x, cuda.threadIdx.x
        for turn in range(table.rounds if is_banded else 1):
            if table.body:
                compute_packets(table, operands, block, thread, turn)
        if has_edges and block == 0 and thread < table.edges:
            compute_edge(table, operands, thread)

    return flat


def _place_in_band(
    target: CudaTarget, bands: Bands, block: Lanes, slot: Lanes, width: int
) -> tuple[Lanes, Lanes]:
    """The first index of a block's packet number `slot`, and whether there is such a packet."""
    run, row = divide(target, slot >> WARP.bit_length() - 1, bands.height)
    position = (block * bands.runs_in_block + run) * WARP + (slot & WARP - 1)
    band, packet = divide(target, position, bands.packets_in_row)
    row += band * bands.height.value
    start, end = ((r * bands.row_length + (2 * width - 1)) & -2 * width for r in (row, row + 1))
    index = start + packet * width
    return index, (run < bands.runs_in_block) & (row < bands.row_count) & (index < end)


def _compute(
    target: CudaTarget,
    variant: Flat,
    table: FlatTable,
    at: Operands,
    places: Sequence[tuple[Lanes, Lanes]],
) -> None:
    """Load the packets at all these indices, and then store those that are real."""
    job, nest, width = variant.job, table.nest, variant.width

    def address_of(operand: int, access: Access, index: Lanes) -> Lanes:
        if access.walk == "number":
            return at[operand]
        if access.walk == "linear":
            return advance(at[operand], index * nest[0].strides[operand])
        return advance(at[operand], offset_of(coordinates_of(target, index, nest), nest, operand))

    def pieces_of(operand: int, index: Lanes) -> list[tuple[Lanes, Side]]:
        """The packet, or each of its lanes if they lie apart."""
        access = variant.accesses[operand]
        count, length = (width, 1) if access.walk == "scattered" else (1, width)
        across = length, nest[0].strides[operand]
        return [(address_of(operand, access, index + lane), across) for lane in range(count)]

    def along(operand: int) -> Side:
        return variant.depth if operand in job.per_element else 1, table.depth_strides[operand]

    def request(operand: int, index: Lanes) -> Pending:
        access, storage = variant.accesses[operand], job.inputs[operand]
        pieces = [
            packets.request(target, address, storage, access, across, along(operand))
            for address, across in pieces_of(operand, index)
        ]
        count, depth = len(pieces), along(operand)[0]
        order = [lane * depth + row for row in range(depth) for lane in range(count)]
        return pieces[0] if count == 1 else lambda: packets.joined(pieces)().pick(order)

    def store(operand: int, index: Lanes, x: Lanes) -> None:
        pieces, access = pieces_of(operand, index), variant.accesses[operand]
        for lane, (address, across) in enumerate(pieces):
            packets.store(target, address, x[lane :: len(pieces)], access, across, along(operand))

    used = {operand for link in job.links for operand in (*link.early, *link.late)}
    loaded = [operand for operand in range(len(job.inputs)) if operand in used]
    pending = [{i: request(i, index) for i in loaded} for index, _ in places]
    for (index, is_real), inputs in zip(places, pending, strict=True):
        values = {operand: arrive() for operand, arrive in inputs.items()}
        for link in job.links:
            if reductions := link.formula.reductions:
                bursts = reductions.fold(link.lift(values, width * variant.depth), width)
                count = target.constant(variant.depth, INT64)
                values |= link.finish(reductions.widen(bursts), count, values)
            else:
                values |= link.evaluate(values, width * variant.depth)
        with target.only_if(is_real):
            for operand in range(len(job.inputs), len(job.storages)):
                store(operand, index, values[operand])
