"""The CPU's elementwise loop."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from phikit.kernels.cpu import nests, patches
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.nests import Addresses
from phikit.kernels.cpu.target import WORD, CpuTarget, stager
from phikit.kernels.cpu.variants import STATUS, Elementwise
from phikit.kernels.lanes import Lanes, repeat_while, where

Strides = tuple[Addresses, Addresses, Addresses]
"""Along columns, rows and planes."""


def build(variant: Elementwise, processor: Processor) -> Callable[[int, int, int, int], int]:
    staged, formula = stager(processor), variant.formula
    dtypes = [storage.raw for storage in formula.storages]
    operands = len(dtypes)
    height, width, whole_rows = variant.rows, variant.columns, variant.whole_rows
    tiled = [index for index, steps in enumerate(variant.steps) if variant.tile and steps[0] == 1]
    steps = [(None, 1) if index in tiled else each for index, each in enumerate(variant.steps)]

    @staged
    def begin(target: CpuTarget, table: Lanes, frame: Lanes) -> tuple[Any, ...]:
        origin, nest = nests.origins(target, table, frame, operands), table + operands * WORD
        in_place = functools.reduce(operator.or_, [at == origin[-1] for at in origin[:-1]])
        strides = tuple(nests.strides_of(target, nest, dim, operands) for dim in range(3))
        return origin, nest, strides, in_place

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

    def computing(rows: int, columns: int) -> Any:
        def compute(
            target: CpuTarget,
            frame: Lanes,
            at: Addresses,
            strides: Strides,
            row: Lanes,
            column: Lanes,
        ) -> None:
            target.status = frame + STATUS * WORD
            places = []
            for index, (dtype, (row_step, column_step)) in enumerate(
                zip(dtypes, steps, strict=True)
            ):
                down = patches.axis(rows, strides[1][index], row_step, dtype)
                along = patches.axis(columns, strides[0][index], column_step, dtype)
                places.append(
                    (at[index] + down.stride * row + along.stride * column, dtype, down, along)
                )
            *inputs, (address, _, down, along) = places
            result = formula.evaluate(*(patches.load(target, *place) for place in inputs))
            patches.store(target, address, result, down, along)

        return staged(compute)

    compute_patch, compute_one = computing(height, width), computing(1, 1)

    def kernel(table: int, frame: int, task: int, end: int) -> int:
        origin, nest, outer_strides, in_place = begin(table, frame)
        while task < end:
            block, columns, rows, planes = locate(nest, task, origin)
            if whole_rows:
                columns = width
            # The last patch slides back to end at the edge, which computes some elements twice.
            # In place that would be wrong, so there the edges go one element at a time.
            last_row, last_column = rows - height, columns - width
            patch_rows = rows - rows % height if in_place or last_row < 0 else rows
            patch_columns = columns - columns % width if in_place or last_column < 0 else columns
            plane = 0
            while plane < planes:
                at, strides = enter_plane(block, outer_strides, plane, rows, columns)
                row = 0
                while row < patch_rows:
                    top, column = row if row < last_row else last_row, 0
                    while column < patch_columns:
                        left = column if column < last_column else last_column
                        compute_patch(frame, at, strides, top, left)
                        column += width
                    row += height
                row = patch_rows if patch_columns == columns else 0
                while row < rows:
                    column = patch_columns if row < patch_rows else 0
                    while column < columns:
                        compute_one(frame, at, strides, row, column)
                        column += 1
                    row += 1
                plane += 1
            task += 1
        return 0

    return kernel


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
    pitch = most_columns * dtype.itemsize
    tile = target.reserve(most_rows * pitch)
    height, width = patches.transposed_shape(dtype)

    def copy_patch(row: Lanes, column: Lanes) -> tuple[Lanes, Lanes]:
        top = where(row < rows - height, row, rows - height)
        left = where(column < columns - width, column, columns - width)
        corner = source + top * dtype.itemsize + left * stride
        for index, line in enumerate(patches.load_transposed(target, corner, dtype, stride)):
            target.store(tile + (top + index) * pitch + left * dtype.itemsize, line)
        is_bottom = row + height >= rows
        return where(is_bottom, 0, row + height), where(is_bottom, column + width, column)

    repeat_while(lambda row, column: column < columns, copy_patch, (rows.constant(0),) * 2)
    return tile, tile.constant(pitch)
