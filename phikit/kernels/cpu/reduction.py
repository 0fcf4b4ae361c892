"""The CPU's reduction loops."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from phikit.dtypes import BOOL, FLOAT32, INT64
from phikit.kernels.cpu import nests, patches
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.nests import Addresses
from phikit.kernels.cpu.target import WORD, CpuTarget, stager
from phikit.kernels.cpu.variants import (
    BUFFER_BYTES,
    LINE_BYTES,
    SCRATCH,
    SHORT,
    STATUS,
    Reduction,
    Splits,
)
from phikit.kernels.lanes import Lanes, repeat_while, where
from phikit.kernels.scalar.reductions import Total
from phikit.kernels.siblings import Each

Strides = tuple[Addresses, Addresses, Addresses]
"""Across, along the walk, and along the short dim."""

PREFETCH_BYTES = 2 << 10
CLOSE_ROWS_PREFETCH_BYTES = 8 << 10
"""Further, as the loop passes over the same rows once for each patch of columns."""


def build(variant: Reduction, processor: Processor) -> Callable[[int, int, int, int], int]:
    staged, formula, reductions = stager(processor), variant.formula, variant.formula.reductions
    operands, first_output = len(formula.storages), len(formula.inputs)
    across, walk = variant.across, variant.walk
    stride, lanes = walk * variant.unroll, across * walk
    partial_bytes = across * sum(reductions.partial_sizes)
    total_bytes = 2 * walk * partial_bytes

    def evaluating(function: Callable[..., Any]) -> Any:
        """Stage a step that runs the formula. It takes the frame first, to report errors in."""

        @functools.wraps(function)
        def step(target: CpuTarget, frame: Lanes, *arguments: Any) -> Any:
            target.status = frame + STATUS * WORD
            return function(target, *arguments)

        return staged(step)

    @staged
    def begin(target: CpuTarget, table: Lanes, frame: Lanes) -> tuple[Any, ...]:
        *counts, reduced_at, short_at = target.words(table, operands, len(Splits._fields))
        kept, reduced = table + (operands + len(Splits._fields)) * WORD, table + reduced_at * WORD
        strides = (
            nests.strides_of(target, kept, 0, operands),
            nests.strides_of(target, reduced, 0, operands),
            target.words(table + short_at * WORD, 0, operands),
        )
        origin, scratch = nests.origins(target, table, frame, operands), target.word(frame, SCRATCH)
        return origin, scratch, kept, reduced, strides, tuple(counts)

    @staged
    def locate(target: CpuTarget, nest: Lanes, block: Lanes, origin: Addresses) -> tuple[Any, ...]:
        return nests.locate(target, nest, block, origin, 1)

    def write(
        target: CpuTarget,
        at: Addresses,
        strides: Strides,
        left: Lanes,
        partials: Each,
        count: Lanes,
    ) -> None:
        def place(index: int) -> patches.Place:
            dtype = formula.storages[index].raw
            line = patches.axis(across, strides[0][index], variant.steps[index][0], dtype)
            return patches.Place(at[index] + line.stride * left, dtype, line._replace(size=1), line)

        raw = {
            i: patches.load(target.memory_of(formula.inputs[i]), *place(i)) for i in formula.late
        }
        for index, result in enumerate(formula.finish(partials, count, raw), first_output):
            patches.store(target, result, *place(index))

    @evaluating
    def reduce_short_rows(
        target: CpuTarget, at: Addresses, strides: Strides, left: Lanes, count: Lanes
    ) -> None:
        burst = _load_burst(target, variant, at, strides, left, left.constant(0), 1)
        write(target, at, strides, left, reductions.widen(burst), count)

    def short_rows_kernel(table: int, frame: int, task: int, end: int) -> int:
        origin, _, kept, _, strides, counts = begin(table, frame)
        while task < end:
            at, width = locate(kept, task, origin)
            position, last = 0, width - across
            while position < width:
                left = position if position < last else last
                reduce_short_rows(frame, at, strides, left, counts[-1])
                position += across
            task += 1
        return 0

    if not walk:
        return short_rows_kernel

    # Along a row each step would wait for the last. Across columns they are independent.
    accumulate = reductions.accumulate_loosely if walk > 1 else reductions.accumulate

    @staged
    def end_segment(target: CpuTarget, total: Total) -> Total:
        return reductions.tighten(total) if walk > 1 else total

    @staged
    def start(target: CpuTarget) -> Total:
        return reductions.start(target, lanes)

    @evaluating
    def add_burst(
        target: CpuTarget, total: Total, at: Addresses, strides: Strides, left: Lanes, step: Lanes
    ) -> Total:
        wide = _load_burst(target, variant, at, strides, left, step, stride)
        return accumulate(total, reductions.widen(reductions.fold(wide, lanes)))

    @evaluating
    def add_remnant(
        target: CpuTarget,
        total: Total,
        at: Addresses,
        strides: Strides,
        left: Lanes,
        step: Lanes,
        length: Lanes,
    ) -> Total:
        """What is too short for a burst. The last patch slides back, and masks what it repeats."""

        def add_patch(step: Lanes, *bursts: Lanes) -> tuple[Lanes, ...]:
            first = where(step < length - walk, step, length - walk)
            patch = _load_burst(target, variant, at, strides, left, first, walk)
            if walk > 1:
                positions = [lane // across for lane in range(lanes)]
                patch = _keep_from(variant, patch, positions, step - first)
            return step + walk, *reductions.combine(bursts, patch)

        state = (step, *reductions.no_burst(target, lanes))
        bursts = repeat_while(lambda step, *bursts: step < length, add_patch, state)[1:]
        return accumulate(total, reductions.widen(bursts))

    @staged
    def is_decided(target: CpuTarget, total: Total) -> Lanes:
        if across > 1 or len(reductions) > 1 or reductions[0].deciding_burst is None:
            return target.constant(False, BOOL)
        return (reductions.settle(total)[0] == reductions[0].deciding_burst).any()

    @staged
    def reserve_totals(target: CpuTarget) -> Lanes:
        return target.reserve(BUFFER_BYTES + 2 * total_bytes)

    @staged
    def keep(target: CpuTarget, address: Lanes, values: tuple[Lanes, ...]) -> None:
        for offset, value in zip(_offsets(values), values, strict=False):
            target.store(address + offset, value)

    @staged
    def resume(target: CpuTarget, address: Lanes) -> Total:
        return _load_like(target, address, reductions.start(target, lanes))

    @staged
    def settle(target: CpuTarget, total: Total) -> Each:
        return reductions.fold(reductions.settle(total), across)

    @staged
    def merge(target: CpuTarget, address: Lanes, spacing: Lanes, splits: Lanes) -> Each:
        def add_partials(address: Lanes, *total: Lanes) -> tuple[Lanes, ...]:
            partials = _load_like(target, address, reductions.settle(total))
            return address + spacing, *reductions.accumulate(total, partials)

        end, state = address + spacing * splits, (address, *reductions.start(target, across))
        return reductions.settle(repeat_while(lambda at, *total: at < end, add_partials, state)[1:])

    finish = evaluating(write)

    def kernel(table: int, frame: int, task: int, end: int) -> int:
        origin, scratch, kept, reduced, strides, counts = begin(table, frame)
        blocks, splits, segments, per_split, slots, count = counts
        totals = reserve_totals()
        while task < end:
            split, block = task // blocks, task % blocks
            corner, width = locate(kept, block, origin)
            last = width - across
            if split == splits:
                position, source = 0, scratch + block * slots * partial_bytes
                while position < width:
                    partial = merge(source, blocks * slots * partial_bytes, splits)
                    left = position if position < last else last
                    finish(frame, corner, strides, left, partial, count)
                    position, source = position + across, source + partial_bytes
                task += 1
                continue
            first = segment = split * per_split
            stop = first + per_split if first + per_split < segments else segments
            while segment < stop:
                at, length = locate(reduced, segment, corner)
                position = slot = 0
                while position < width:
                    left = position if position < last else last
                    total = start() if segment == first else resume(totals + slot * total_bytes)
                    step = 0
                    while step + stride <= length:
                        total = add_burst(frame, total, at, strides, left, step)
                        step += stride
                        if is_decided(total):
                            step = length
                    if step < length:
                        total = add_remnant(frame, total, at, strides, left, step, length)
                    total = end_segment(total)
                    if segment + 1 < stop:
                        keep(totals + slot * total_bytes, total)
                    elif splits > 1:
                        keep(scratch + (task * slots + slot) * partial_bytes, settle(total))
                    else:
                        finish(frame, corner, strides, left, settle(total), count)
                    position, slot = position + across, slot + 1
                segment += 1
            task += 1
        return 0

    return kernel


def _offsets(values: Sequence[Lanes]) -> list[int]:
    return [0, *itertools.accumulate(x.width * x.dtype.itemsize for x in values)]


def _load_like(target: CpuTarget, address: Lanes, models: Sequence[Lanes]) -> tuple[Lanes, ...]:
    pairs = zip(_offsets(models), models, strict=False)
    return tuple(target.load(address + offset, x.dtype, x.width) for offset, x in pairs)


def _keep_from(variant: Reduction, bursts: Each, positions: list[int], first: Lanes | int) -> Each:
    pairs = variant.formula.reductions.paired(bursts)
    return tuple(patches.keep_from(x, positions, first, each.identity) for each, x in pairs)


def _prefetch(
    target: CpuTarget, address: Lanes, itemsize: int, walk: patches.Axis, across: patches.Axis
) -> None:
    """The processor's own prefetcher stops at each page, and loses track of close rows."""
    if walk.step == across.size:
        for line in range(0, walk.size * across.size * itemsize, LINE_BYTES):
            target.prefetch(address + PREFETCH_BYTES + line)
    elif across.step == 1 and across.size >= SHORT:
        with target.builder.if_then((walk.stride <= PREFETCH_BYTES // 2).value):
            # In floats, since LLVM does not move an integer division out of the loop.
            spacing = (abs(walk.stride) + 1).convert(FLOAT32)
            ahead = (CLOSE_ROWS_PREFETCH_BYTES / spacing).convert(INT64)
            for row in range(walk.size):
                for line in range(0, across.size * itemsize, LINE_BYTES):
                    target.prefetch(address + walk.stride * (ahead + row) + line)


def _load_burst(
    target: CpuTarget,
    variant: Reduction,
    at: Addresses,
    strides: Strides,
    left: Lanes,
    step: Lanes,
    steps: int,
) -> Each:
    """`steps` by `variant.across` lifted elements, each already reduced over the short dim."""
    formula, reductions, short = variant.formula, variant.formula.reductions, variant.short

    def lifted(first: int, width: int) -> Each:
        """With a short dim, `width` of its elements from `first` on."""
        raw = {}
        for index in formula.early:
            storage, sizes = formula.inputs[index], (variant.across, steps, width)
            across, walk, inner = (
                patches.axis(size, along[index], known, storage.raw)
                for size, along, known in zip(sizes, strides, variant.steps[index], strict=True)
            )
            address = at[index] + across.stride * left + walk.stride * step + inner.stride * first
            sides = (walk, across) if short == 1 else (walk if steps > 1 else across, inner)
            if steps > variant.walk and not storage.counts:
                _prefetch(target, address, storage.dtype.itemsize, walk, across)
            raw[index] = patches.load(target.memory_of(storage), address, storage.raw, *sides)
        return formula.evaluate(raw)

    if short == 1:
        return lifted(0, 1)
    if short == 3:
        rows = lifted(0, 3)
        return functools.reduce(
            reductions.combine, (tuple(x[i::3] for x in rows) for i in range(3))
        )
    # Rows are read in pieces that shuffle cheaply. The last one slides back and is masked.
    itemsize = max(formula.inputs[index].dtype.itemsize for index in formula.early)
    piece = min(1 << short.bit_length() - 1, max(patches.SHUFFLE_BYTES // itemsize, 1))
    pieces = [lifted(first, piece) for first in range(0, short - piece + 1, piece)]
    if repeated := -short % piece:
        tail = lifted(short - piece, piece)
        positions = [lane % piece for lane in range(tail[0].width)]
        pieces.append(_keep_from(variant, tail, positions, repeated))
    while len(pieces) > 1:
        pieces = [*pieces[2:], reductions.combine(*pieces[:2])]
    return tuple(
        patches.fold_rows(x, piece, each.combine) for each, x in reductions.paired(pieces[0])
    )
