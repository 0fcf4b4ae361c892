"""Chooses the CPU kernel for a layout and cuts the work into tasks.

The cuts depend on the call alone, never on the thread count, so neither do the result's bits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from phikit.kernels.call import Call
from phikit.kernels.cpu.variants import (
    BUFFER_BYTES,
    LINE_BYTES,
    SHORT,
    Elementwise,
    Reduction,
    Splits,
    cut,
    nest,
)
from phikit.kernels.formula import Formula, formula_of
from phikit.kernels.layout import Dim, Layout, simplify

TASK_NANOSECONDS = 4000
RUN_BYTES = 8 << 10
"""A stretch of memory long enough for the prefetcher to pay off."""
STREAMED_BYTES = 56 << 20
"""A call that moves this much has pushed its own output out of the caches by the time it ends."""
LONG_FORMULA = 8
"""Instructions, beyond which unrolling in full would only run out of registers."""
TILE_BYTES = 256 << 10
"""For all of a kernel's tiles, which lie on the stack and should stay in the L2 cache."""
WIDE = 128
"""Columns, from which on narrow dtypes are taken a cache line at a time."""
MAX_SPLIT_TASKS = 128
MIN_SPLIT_LENGTH = 64
"""Elements behind each partial result, so that partials stay a sliver of the input."""

# Rough times on one core. They only size the tasks and decide when threads are worth waking.
_NANOSECONDS_PER_BYTE = 0.015
_NANOSECONDS_PER_INSTRUCTION = 0.005


class Schedule(NamedTuple):
    variant: Elementwise | Reduction
    table: list[int]
    tasks: int
    nanoseconds: float
    merges: int = 0
    """Tasks numbered after the others, which run once those are all done."""
    scratch_bytes: int = 0


def schedule(call: Call, *, may_split: bool = True) -> Schedule:
    formula, layout = formula_of(call), simplify(call)
    if call.reduced is None:
        return _elementwise(formula, layout)
    return _reduction(formula, layout, formula.inputs[call.leader].dtype.itemsize, may_split)


def _unit(operands: int) -> Dim:
    return Dim(1, (0,) * operands)


def _step(stride: int, itemsize: int, worth_knowing: Sequence[int | None]) -> int | None:
    """A stride in elements, if it is one that a kernel gains from being compiled for."""
    step, odd_bytes = divmod(stride, itemsize)
    return step if step in worth_knowing and not odd_bytes else None


def _steps(outer: int, inner: int, itemsize: int, columns: int) -> tuple[int | None, int | None]:
    """The steps of a patch that spans the whole inner dim, or of one row if `columns` is 0."""
    column_step = _step(inner, itemsize, (0, 1, -1, 2))
    if not columns:
        return None, column_step
    return _step(outer, itemsize, (0, 1, column_step and column_step * columns)), column_step


def _elementwise(formula: Formula, layout: Layout) -> Schedule:
    sizes, inputs = [storage.dtype.itemsize for storage in formula.storages], len(formula.inputs)
    dims = list(layout.dims) or [Dim(1, tuple(sizes))]
    dims += [_unit(len(sizes))] * (3 - len(dims))
    element_time = _element_time(formula, dims[0], sizes, max(sizes))
    per_task = int(TASK_NANOSECONDS / element_time)

    crossing = _crossing_dim(dims, sizes[:inputs])
    if crossing:
        dims.insert(1, dims.pop(crossing))
    columns, rows, planes = dims[:3]
    whole_rows = columns.size <= SHORT and rows.size >= SHORT
    width = columns.size if whole_rows else SHORT if max(sizes) < 16 else 8
    height = (SHORT if max(sizes) < 8 else 8) if whole_rows and width < 8 else 1
    steps = [
        _steps(outer, inner, size, width if height > 1 else 0)
        for outer, inner, size in zip(rows.strides, columns.strides, sizes, strict=True)
    ]
    tile, (most_rows, longest_row) = None, (per_task // columns.size, per_task)
    if crossing and not whole_rows:
        turned = [i for i in range(inputs) if rows.strides[i] == sizes[i] and steps[i][1] is None]
        most_rows = min(rows.size, max(256 // max(sizes), 32))
        longest_row = max((32 << 10) // max(sizes) // most_rows, 64)
        block = _tiled_block([sizes[operand] for operand in turned])
        if block and rows.size > SHORT and columns.size >= 2 * SHORT:
            steps = [(1, None) if operand in turned else own for operand, own in enumerate(steps)]
            most_rows, longest_row = block
            tile = _tile_for(*block)
    is_gathered = any(step[1] is None and not (tile and step[0] == 1) for step in steps)
    wide = 0
    if not whole_rows and not is_gathered and all(step[1] == 1 for step in steps[inputs:]):
        wide = max(2 * width, LINE_BYTES // min(sizes[inputs:]))
    count = math.prod([dim.size for dim in dims])
    limit = STREAMED_BYTES // 2 if tile else STREAMED_BYTES  # A tile's short runs load slowly.
    streams = count * sum(sizes) >= limit and _footprint(dims, sizes) >= limit
    cuts = [
        cut(columns, longest_row, 2 * SHORT if tile else wide or width),
        cut(rows, most_rows, SHORT if tile else height),
        cut(planes, per_task // (columns.size * rows.size)),
        *(cut(dim, 1) for dim in dims[3:]),
    ]
    return Schedule(
        Elementwise(formula, height, width, tuple(steps), wide, whole_rows, tile),
        [*layout.offsets, streams, *nest(cuts)],
        math.prod([each.blocks for each in cuts]),
        count * element_time,
    )


def _tiled_block(sizes: Sequence[int]) -> tuple[int, int] | None:
    """The rows and columns to transpose at a time, for operands of these item sizes."""
    if not sizes:
        return None
    rows, columns = min(512 // max(sizes), 128), max(1024 // max(sizes), 128)
    while math.prod(_tile_for(rows, columns)) * sum(sizes) > TILE_BYTES:
        if rows <= 2 * SHORT >= columns:
            return None
        rows, columns = (rows, columns // 2) if columns > rows else (rows // 2, columns)
    return rows, columns


def _tile_for(rows: int, columns: int) -> tuple[int, int]:
    """With room for a block that `cut` has rounded up and given a remnant."""
    return rows + 2 * SHORT, columns + 4 * SHORT


def _footprint(dims: Sequence[Dim], sizes: Sequence[int]) -> int:
    counts = (math.prod([dim.size for dim in dims if dim.strides[i]]) for i in range(len(sizes)))
    return sum(count * size for count, size in zip(counts, sizes, strict=True))


def _element_time(formula: Formula, innermost: Dim, sizes: Sequence[int], itemsize: int) -> float:
    moved = sum(
        size if abs(stride) <= size else max(2 * size, 12)
        for stride, size in zip(innermost.strides, sizes, strict=False)
        if stride
    )
    arithmetic = formula.cost * max(itemsize // 4, 1) * _NANOSECONDS_PER_INSTRUCTION
    return max(moved, 2) * _NANOSECONDS_PER_BYTE + arithmetic


def _crossing_dim(dims: Sequence[Dim], sizes: Sequence[int]) -> int:
    """The dim along which some input lies in memory, if that is not the innermost. Else 0."""
    for operand, size in enumerate(sizes):
        strides = [abs(dim.strides[operand]) or math.inf for dim in dims]
        if size < strides[0] < math.inf and min(strides) < strides[0]:
            return strides.index(min(strides))
    return 0


def _reduction(formula: Formula, layout: Layout, itemsize: int, may_split: bool) -> Schedule:
    sizes = [storage.dtype.itemsize for storage in formula.storages]
    unit = _unit(len(sizes))
    kept = [dim for dim in layout.dims if not dim.reduced]
    reduced = [dim for dim in layout.dims if dim.reduced]
    count = math.prod([dim.size for dim in reduced])
    if count == 0:
        reduced = [unit._replace(size=0)]
    dims = [*layout.dims, unit, unit] if count else [unit, unit]

    short = unit
    if dims[0].reduced and dims[0].size <= SHORT and dims[1].size >= SHORT:
        short = reduced.pop(0)
    kept, reduced = kept or [unit], reduced or [unit]
    across, walked = kept[0], reduced[0]
    variant = _reduction_variant(formula, dims, across, walked, short, sizes, itemsize)

    element_time = _element_time(formula, dims[0], sizes[: len(formula.inputs)], itemsize)
    per_task = int(TASK_NANOSECONDS / element_time)
    run, stride = RUN_BYTES // itemsize // short.size, max(variant.walk, 1) * variant.unroll
    width = per_task // max(count, 1)
    if variant.across == 1 or across.size == variant.across:
        length = per_task // (short.size * variant.across)
        width = max(width, run // max(walked.size, 1))
    else:
        # Narrow rows lie close together, and many of them make a segment.
        width = max(width, run)
        length = max(stride, 2 * run // min(width, across.size))
    segment_cuts = [cut(walked, length, stride), *(cut(dim, 1) for dim in reduced[1:])]
    segments = math.prod([each.blocks for each in segment_cuts])
    partial_bytes = sum(formula.reductions.partial_sizes) * variant.across
    if segments > 1:
        width = min(width, BUFFER_BYTES // (2 * partial_bytes * variant.walk) * variant.across)
    block_cuts = [cut(across, width, variant.across), *(cut(dim, 1) for dim in kept[1:])]
    blocks = math.prod([each.blocks for each in block_cuts])

    elements = count * math.prod([dim.size for dim in kept])
    wanted = -(-min(MAX_SPLIT_TASKS, elements // per_task) // blocks) if may_split else 1
    per_split = -(-segments // max(1, min(wanted, segments, count // MIN_SPLIT_LENGTH)))
    splits = -(-segments // per_split)
    slots = -(-max(block_cuts[0].length, block_cuts[0].last_length) // variant.across)

    kept_nest, reduced_nest = nest(block_cuts), nest(segment_cuts)
    reduced_at = len(sizes) + len(Splits._fields) + len(kept_nest)
    short_at = reduced_at + len(reduced_nest)
    header = Splits(blocks, splits, segments, per_split, slots, count, reduced_at, short_at)
    return Schedule(
        variant,
        [*layout.offsets, *header, *kept_nest, *reduced_nest, *short.strides],
        blocks * splits,
        elements * element_time,
        merges=blocks if splits > 1 else 0,
        scratch_bytes=blocks * splits * slots * partial_bytes if splits > 1 else 0,
    )


def _reduction_variant(
    formula: Formula,
    dims: Sequence[Dim],
    across: Dim,
    walked: Dim,
    short: Dim,
    sizes: Sequence[int],
    itemsize: int,
) -> Reduction:
    """Lay the lanes along the innermost dim or, where that is short, along the next one too."""
    inner, second = dims[:2]
    vector = SHORT if itemsize < 16 else 8
    lanes_across = lanes_walked = 1
    if short.size > 1:
        rows = SHORT if itemsize < 4 or short.size < 4 else 8
        lanes_across, lanes_walked = (1, rows) if second.reduced else (rows, int(walked.size > 1))
    elif inner.size > SHORT:
        if not inner.reduced and inner.size >= WIDE:
            vector = max(vector, LINE_BYTES // itemsize)
        lanes_across, lanes_walked = (1, vector) if inner.reduced else (vector, 1)
    elif not inner.reduced and math.prod([dim.size for dim in dims[1:]]) >= SHORT:
        lanes_across = inner.size
        if second.reduced and second.size >= SHORT:
            # Enough rows to fill whole registers, as long as they stay few.
            register = max(32 // itemsize, 2)
            lanes_walked = min(register // math.gcd(register, inner.size), SHORT)
            lanes_walked = lanes_walked if inner.size < 8 or lanes_walked <= 2 else 1

    steps: list[tuple[int | None, int | None, int | None]] = []
    for operand, size in enumerate(sizes):
        strides = across.strides[operand], walked.strides[operand], short.strides[operand]
        if operand not in formula.early:
            steps.append((_step(strides[0], size, (0, 1)) if lanes_across > 1 else None, 0, 0))
        elif short.size > 1:
            outer, inner_step = _steps(strides[second.reduced], strides[2], size, short.size)
            steps.append((None, outer, inner_step) if second.reduced else (outer, None, inner_step))
        elif lanes_across > 1:
            whole = lanes_across if lanes_walked > 1 else 0
            steps.append((*_steps(strides[1], strides[0], size, whole)[::-1], 0))
        else:
            steps.append((None, _steps(0, strides[1], size, 0)[1] if lanes_walked > 1 else None, 0))

    is_gathered = any(steps[i][0 if lanes_across > 1 else 1] is None for i in formula.early)
    lanes = lanes_across * lanes_walked
    if short.size > 1 or is_gathered or lanes == 1:
        unroll = 1 if short.size > 1 else 4
    else:
        is_byte = itemsize == 1 and all(x.burst_dtype.kind in "iu" for x in formula.reductions)
        unroll = 16 if is_byte else 8 if lanes * itemsize <= 128 else 4
        if formula.cost + len(formula.reductions) > LONG_FORMULA:
            unroll = 4 if lanes * itemsize <= 64 else 2
    return Reduction(formula, lanes_across, lanes_walked, unroll, short.size, tuple(steps))
