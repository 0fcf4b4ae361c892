"""The elementwise kernel for mixed layouts.

Rows are the output's. An input that runs down the columns is read that way into shared memory,
column after column, and picked up from there row by row. So all global accesses are coalesced.
"""

from typing import Any

from numba import cuda

from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import INT32
from phikit.kernels.cuda import packets
from phikit.kernels.cuda.geometry import LINE_BYTES, MAX_UNROLL, unroll_for
from phikit.kernels.cuda.packets import Operands, Pending, advance, coordinates_of, least, offset_of
from phikit.kernels.cuda.target import CudaTarget, staged, unpack
from phikit.kernels.cuda.variants import THREADS, WARP, Tiled, TiledTable
from phikit.kernels.lanes import Lanes, concatenate, repeat_while

BANK_BYTES = 4

Tile = tuple[Operands, Lanes, Lanes]
"""Where each operand's part starts, and the rows and columns left in the arrays from there."""


def build(variant: Tiled) -> Any:
    job, width, unroll = variant.job, variant.width, variant.unroll
    turns = variant.rows * variant.columns // (THREADS * width * unroll)
    packet_bytes = width * job.outputs[0].raw.itemsize
    # A warp takes a cache line of several rows, so that its lanes meet in no bank of the tile.
    beside = min(variant.columns // width, WARP, LINE_BYTES // min(packet_bytes, VECTOR_BYTES))

    @staged
    def find_tile(target: CudaTarget, table: TiledTable, at: Operands, block: Lanes) -> Tile:
        coordinates = coordinates_of(target, block.convert(table.rows.dtype), table.tiles)
        corners = tuple(
            at[i]
            if access.walk == "number"
            else advance(at[i], offset_of(coordinates, table.tiles, i))
            for i, access in enumerate(variant.accesses)
        )
        rows = table.rows - coordinates[1] * variant.rows
        return corners, rows, table.columns - coordinates[0] * variant.columns

    @staged
    def fill_shared(target: CudaTarget, table: TiledTable, tile: Tile, thread: Lanes) -> None:
        for operand, height in enumerate(variant.heights):
            if height:
                _copy_to_shared(target, variant, table, tile, operand, thread)

    @staged
    def compute_packets(
        target: CudaTarget, table: TiledTable, tile: Tile, thread: Lanes, turn: Lanes
    ) -> None:
        def request(operand: int, row: Lanes, column: Lanes) -> Pending:
            storage, access = job.inputs[operand], variant.accesses[operand]
            dtype = storage.raw
            if not variant.heights[operand]:
                address = _global_address(variant, table, tile, operand, row, column)
                across = (width, table.column_strides[operand])
                return packets.request(target, address, storage, access, across)
            first = _shared_address(target, variant, operand, row, column)
            pitch = variant.rows * dtype.itemsize
            addresses = [first + lane * pitch for lane in range(width)]
            return lambda: concatenate(
                [target.load(a, dtype.itemsize).view(dtype) for a in addresses]
            )

        places = []
        for packet in range(unroll):
            slot = (turn.convert(INT32) * unroll + packet) * THREADS + thread
            line, lane = _split(slot, beside)
            stretch, row = _split(line, variant.rows)
            places.append((row, (stretch * beside + lane) * width))
        pending = [{i: request(i, *place) for i in job.early} for place in places]
        _, rows, columns = tile
        for (row, column), inputs in zip(places, pending, strict=True):
            results = job.links[0].evaluate({i: arrive() for i, arrive in inputs.items()}, width)
            is_real = (row.convert(rows.dtype) < rows) & (column.convert(rows.dtype) < columns)
            with target.only_if(is_real):
                for i, result in results.items():
                    address = _global_address(variant, table, tile, i, row, column)
                    across = width, table.column_strides[i]
                    packets.store(target, address, result, variant.accesses[i], across)

    @cuda.jit
    def tiled(packed: Any, operands: Any) -> None:
        table, thread = unpack(packed), cuda.threadIdx.x
        tile = find_tile(table, operands, cuda.blockIdx.x)
        fill_shared(table, tile, thread)
        cuda.syncthreads()
        for turn in range(turns):
            compute_packets(table, tile, thread, turn)

    return tiled


def _copy_to_shared(
    target: CudaTarget, variant: Tiled, table: TiledTable, tile: Tile, operand: int, thread: Lanes
) -> None:
    storage, access = variant.job.inputs[operand], variant.accesses[operand]
    height = variant.heights[operand]
    slots = variant.rows * variant.columns // height
    unroll = unroll_for(height * storage.raw.itemsize, min(slots // THREADS, MAX_UNROLL))

    def copy(slot: Lanes) -> tuple[Lanes]:
        moves = []
        for packet in range(unroll):
            column, place = _split(slot + packet * THREADS, variant.rows // height)
            source = _global_address(variant, table, tile, operand, place * height, column)
            lanes = packets.request(
                target, source, storage, access, (height, table.row_strides[operand])
            )
            moves.append((_shared_address(target, variant, operand, place * height, column), lanes))
        for destination, arrive in moves:
            target.store(destination, arrive())
        return (slot + unroll * THREADS,)

    repeat_while(lambda slot: slot < slots, copy, (thread,))


def _split(index: Lanes, power_of_two: int) -> tuple[Lanes, Lanes]:
    return index >> power_of_two.bit_length() - 1, index & power_of_two - 1


def _global_address(
    variant: Tiled, table: TiledTable, tile: Tile, operand: int, row: Lanes, column: Lanes
) -> Lanes:
    """A packet beyond the arrays' edge becomes the last one inside, so loads need no branch."""
    corners, rows, columns = tile
    if variant.accesses[operand].walk == "number":
        return corners[operand]
    height = variant.heights[operand]
    row = least(row.convert(rows.dtype), rows - (height or 1))
    column = least(column.convert(rows.dtype), columns - (1 if height else variant.width))
    offset = row * table.row_strides[operand] + column * table.column_strides[operand]
    return advance(corners[operand], offset)


def _shared_address(
    target: CudaTarget, variant: Tiled, operand: int, row: Lanes, column: Lanes
) -> Lanes:
    """The columns of each packet are padded as a group, so the next packet is in other banks."""
    itemsize = variant.job.inputs[operand].raw.itemsize
    pitch, padding = variant.rows * itemsize, max(variant.heights[operand] * itemsize, BANK_BYTES)
    nbytes = variant.columns * pitch + variant.columns // variant.width * padding
    group, _ = _split(column, variant.width)
    return (
        target.shared(f"tile{operand}", nbytes) + column * pitch + group * padding + row * itemsize
    )
