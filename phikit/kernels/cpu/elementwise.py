"""The CPU's elementwise loop."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from phikit.kernels.cpu import nests, patches
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.nests import Addresses
from phikit.kernels.cpu.target import WORD, CpuTarget, stager
from phikit.kernels.cpu.variants import LINE_BYTES, STATUS, Elementwise
from phikit.kernels.formula import Formula
from phikit.kernels.lanes import Lanes, concatenate, repeat_while, where

Strides = tuple[Addresses, Addresses, Addresses]
"""Along columns, rows and planes."""
Pair = tuple[Lanes, Lanes]

PATCHES_AHEAD = 4
"""How far ahead a tile prefetches. Each column is a short run that the processor cannot foresee."""
ALIGNED_FROM = 4
"""Wide patches in a row, from which on it pays to store them to whole cache lines."""


def build(variant: Elementwise, processor: Processor) -> Callable[[int, int, int, int], int]:
    staged, formula = stager(processor), variant.formula
    dtypes = [storage.raw for storage in formula.storages]
    operands, first_output = len(dtypes), len(formula.inputs)
    height, width, whole_rows = variant.rows, variant.columns, variant.whole_rows
    tiled = [index for index, steps in enumerate(variant.steps) if variant.tile and steps[0] == 1]
    steps = [(None, 1) if index in tiled else each for index, each in enumerate(variant.steps)]

    @staged
    def begin(target: CpuTarget, table: Lanes, frame: Lanes) -> tuple[Any, ...]:
        origin, nest = nests.origins(target, table, frame, operands), table + (operands + 1) * WORD
        in_place = functools.reduce(
            operator.or_, [at == origin[-1] for at in origin[:first_output]]
        )
        strides = tuple(nests.strides_of(target, nest, dim, operands) for dim in range(3))
        return origin, nest, strides, in_place, (target.word(table, operands) != 0) & ~in_place

    @staged
    def locate(target: CpuTarget, nest: Lanes, task: Lanes, origin: Addresses) -> tuple[Any, ...]:
        return nests.locate(target, nest, task, origin, 3)

    @staged
    def enter_plane(
        target: CpuTarget,
        at: Addresses,
        strides: Strides,
        plane: Lanes,
        rows: Lanes,
        columns: Lanes,
    ) -> tuple[Addresses, Strides]:
        """The plane's start and strides, with each tiled operand swapped for a row-major copy."""
        starts, row_strides = list(nests.advance(at, strides[2], plane)), list(strides[1])
        for index in tiled:
            starts[index], row_strides[index] = _copy_to_tile(
                target, variant, index, starts[index], strides[0][index], rows, columns
            )
        return tuple(starts), (strides[0], tuple(row_strides), strides[2])

    def place(
        index: int, at: Addresses, strides: Strides, corner: Pair, shape: tuple[int, int]
    ) -> patches.Place:
        down, along = (
            patches.axis(size, strides[1 - side][index], steps[index][side], dtypes[index])
            for side, size in enumerate(shape)
        )
        address = at[index] + down.stride * corner[0] + along.stride * corner[1]
        return patches.Place(address, dtypes[index], down, along)

    def computing(rows: int, columns: int) -> Any:
        def compute(
            target: CpuTarget,
            frame: Lanes,
            at: Addresses,
            strides: Strides,
            corner: Pair,
            *streams: Lanes,
        ) -> None:
            target.status = frame + STATUS * WORD
            places = [place(i, at, strides, corner, (rows, columns)) for i in range(operands)]
            raw = {
                i: patches.load(target if i in tiled else target.memory_of(storage), *places[i])
                for i, storage in enumerate(formula.inputs)
            }
            for result, output in zip(_evaluate(formula, raw), places[first_output:], strict=True):
                if streams:
                    target.store_or_stream(output.address, result, *streams)
                else:
                    patches.store(target, result, *output)

        return staged(compute if columns else _skip)

    @staged
    def first_on_a_line(target: CpuTarget, at: Addresses, strides: Strides, row: Lanes) -> Lanes:
        """The first column at which the first output starts a cache line."""
        address = at[first_output] + strides[1][first_output] * row
        return (-address & LINE_BYTES - 1).quotient(dtypes[first_output].itemsize)

    @staged
    def finish(target: CpuTarget, streams: Lanes) -> None:
        with target.builder.if_then(streams.value):
            target.builder.fence("seq_cst")

    wide = variant.wide
    compute_wide, compute_patch = computing(1, wide), computing(height, width)
    compute_one = computing(1, 1)

    def kernel(table: int, frame: int, task: int, end: int) -> int:
        origin, nest, outer_strides, in_place, streams = begin(table, frame)
        while task < end:
            block, columns, rows, planes = locate(nest, task, origin)
            if whole_rows:
                columns = width
            # The last patch slides back to end at the edge, which computes some elements twice.
            # In place that would be wrong, so there the edges go one element at a time.
            last_row, last_column = rows - height, columns - width
            patch_rows = rows - rows % height if in_place or last_row < 0 else rows
            patch_columns = columns - columns % width if in_place or last_column < 0 else columns
            aligns = wide > 0 and columns >= ALIGNED_FROM * wide and not in_place
            plane = 0
            while plane < planes:
                at, strides = enter_plane(block, outer_strides, plane, rows, columns)
                row = 0
                while row < patch_rows:
                    top, column = row if row < last_row else last_row, 0
                    start = first_on_a_line(at, strides, row) if aligns else 0
                    while column < patch_columns:
                        if wide > 0 and start <= column <= columns - wide:
                            column = start
                            while column <= columns - wide:
                                compute_wide(frame, at, strides, (row, column), streams)
                                column += wide
                        else:
                            left = column if column < last_column else last_column
                            compute_patch(frame, at, strides, (top, left))
                            column += width
                    row += height
                row = patch_rows if patch_columns == columns else 0
                while row < rows:
                    column = patch_columns if row < patch_rows else 0
                    while column < columns:
                        compute_one(frame, at, strides, (row, column))
                        column += 1
                    row += 1
                plane += 1
            task += 1
        finish(streams)
        return 0

    return kernel


def _evaluate(formula: Formula, raw: dict[int, Lanes]) -> list[Lanes]:
    """In pieces whose width is a power of two. LLVM takes the masks of others apart bit by bit."""
    width = raw[0].width
    piece = width & -width
    if piece < 8:
        piece = min(1 << (width - 1).bit_length(), 16)
    pieces = []
    for first in range(0, width, piece):
        lanes = [min(lane, width - 1) for lane in range(first, first + piece)]
        pieces.append(formula.evaluate({index: x.pick(lanes) for index, x in raw.items()}))
    return [concatenate(results)[:width] for results in zip(*pieces, strict=True)]


def _skip(target: CpuTarget, *arguments: Any) -> None:
    pass


def _copy_to_tile(
    target: CpuTarget,
    variant: Elementwise,
    operand: int,
    source: Lanes,
    stride: Lanes,
    rows: Lanes,
    columns: Lanes,
) -> tuple[Lanes, Lanes]:
    """Transpose a block with dense columns onto the stack. Returns its address and row stride."""
    assert variant.tile is not None
    dtype, (most_rows, most_columns) = variant.formula.inputs[operand].raw, variant.tile
    memory = target.memory_of(variant.formula.inputs[operand])
    pitch = most_columns * dtype.itemsize
    tile = target.reserve(most_rows * pitch)
    height, width = patches.transposed_shape(dtype)

    def copy_patch(row: Lanes, column: Lanes) -> tuple[Lanes, Lanes]:
        top = where(row < rows - height, row, rows - height)
        left = where(column < columns - width, column, columns - width)
        corner = source + top * dtype.itemsize + left * stride
        if not variant.formula.inputs[operand].counts:
            with target.builder.if_then((top * dtype.itemsize & LINE_BYTES - 1 == 0).value):
                for ahead in range(PATCHES_AHEAD * width, (PATCHES_AHEAD + 1) * width):
                    target.prefetch(corner + stride * ahead)
        for index, line in enumerate(patches.load_transposed(memory, corner, dtype, stride)):
            target.store(tile + (top + index) * pitch + left * dtype.itemsize, line)
        is_bottom = row + height >= rows
        return where(is_bottom, 0, row + height), where(is_bottom, column + width, column)

    repeat_while(lambda row, column: column < columns, copy_patch, (rows.constant(0),) * 2)
    return tile, tile.constant(pitch)
