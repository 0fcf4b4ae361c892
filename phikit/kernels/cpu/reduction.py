"""The CPU's reduction loops."""

from collections.abc import Callable
from typing import Any

from phikit.dtypes import BOOL
from phikit.kernels.cpu import nests, patches
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.nests import Addresses
from phikit.kernels.cpu.target import WORD, CpuTarget, stager
from phikit.kernels.cpu.variants import BUFFER_BYTES, SCRATCH, Reduction, Splits
from phikit.kernels.lanes import Lanes, fold, repeat_while, where
from phikit.kernels.scalar.reductions import Total

Strides = tuple[Addresses, Addresses, Addresses]
"""Across, along the walk, and along the short dim."""


def build(variant: Reduction, processor: Processor) -> Callable[[int, int, int, int], int]:
    staged, formula, reduction = stager(processor), variant.formula, variant.formula.reduction
    operands = len(formula.storages)
    across, walk = variant.across, variant.walk
    stride, lanes = walk * variant.unroll, across * walk
    partial_bytes = across * reduction.partial_dtype.itemsize
    total_bytes = 2 * walk * partial_bytes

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
        partial: Lanes,
        count: Lanes,
    ) -> None:
        line = patches.axis(across, strides[0][-1], variant.steps[-1][0], formula.output.raw)
        result = formula.finish(partial, count)
        patches.store(
            target, result, at[-1] + line.stride * left, result.dtype, line._replace(size=1), line
        )

    @staged
    def reduce_short_rows(
        target: CpuTarget, at: Addresses, strides: Strides, left: Lanes, count: Lanes
    ) -> None:
        burst = _load_burst(target, variant, at, strides, left, left.constant(0), 1)
        write(target, at, strides, left, reduction.widen(burst), count)

    def short_rows_kernel(table: int, frame: int, task: int, end: int) -> int:
        origin, _, kept, _, strides, counts = begin(table, frame)
        while task < end:
            at, width = locate(kept, task, origin)
            position, last = 0, width - across
            while position < width:
                reduce_short_rows(at, strides, position if position < last else last, counts[-1])
                position += across
            task += 1
        return 0

    if not walk:
        return short_rows_kernel

    @staged
    def start(target: CpuTarget) -> Total:
        return reduction.start(target, lanes)

    @staged
    def add_burst(
        target: CpuTarget, total: Total, at: Addresses, strides: Strides, left: Lanes, step: Lanes
    ) -> Total:
        wide = _load_burst(target, variant, at, strides, left, step, stride)
        return reduction.accumulate(total, reduction.widen(fold(wide, reduction.combine, lanes)))

    @staged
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

        def add_patch(burst: Lanes, step: Lanes) -> tuple[Lanes, Lanes]:
            first = where(step < length - walk, step, length - walk)
            patch = _load_burst(target, variant, at, strides, left, first, walk)
            if walk > 1:
                positions = [lane // across for lane in range(lanes)]
                patch = patches.keep_from(patch, positions, step - first, reduction.identity)
            return reduction.combine(burst, patch), step + walk

        empty = target.constant(reduction.identity, reduction.burst_dtype, lanes)
        burst, _ = repeat_while(lambda burst, step: step < length, add_patch, (empty, step))
        return reduction.accumulate(total, reduction.widen(burst))

    @staged
    def is_decided(target: CpuTarget, total: Total) -> Lanes:
        if across > 1 or reduction.deciding_burst is None:
            return target.constant(False, BOOL)
        return (reduction.settle(total) == reduction.deciding_burst).any()

    @staged
    def reserve_totals(target: CpuTarget) -> Lanes:
        return target.reserve(BUFFER_BYTES + 2 * total_bytes)

    @staged
    def suspend(target: CpuTarget, address: Lanes, total: Total) -> None:
        for index, part in enumerate(total):
            target.store(address + index * total_bytes // 2, part)

    @staged
    def resume(target: CpuTarget, address: Lanes) -> Total:
        return tuple(
            target.load(address + index * total_bytes // 2, part.dtype, lanes)
            for index, part in enumerate(reduction.start(target, lanes))
        )

    @staged
    def settle(target: CpuTarget, total: Total) -> Lanes:
        return fold(reduction.settle(total), reduction.combine, across)

    @staged
    def keep_partial(target: CpuTarget, address: Lanes, partial: Lanes) -> None:
        target.store(address, partial)

    @staged
    def merge(target: CpuTarget, address: Lanes, spacing: Lanes, splits: Lanes) -> Lanes:
        def add_partial(address: Lanes, *total: Lanes) -> tuple[Lanes, ...]:
            partial = target.load(address, reduction.partial_dtype, across)
            return address + spacing, *reduction.accumulate(total, partial)

        end, state = address + spacing * splits, (address, *reduction.start(target, across))
        return reduction.settle(repeat_while(lambda at, *total: at < end, add_partial, state)[1:])

    finish = staged(write)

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
                    finish(corner, strides, position if position < last else last, partial, count)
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
                        total = add_burst(total, at, strides, left, step)
                        step += stride
                        if is_decided(total):
                            step = length
                    if step < length:
                        total = add_remnant(total, at, strides, left, step, length)
                    if segment + 1 < stop:
                        suspend(totals + slot * total_bytes, total)
                    elif splits > 1:
                        keep_partial(scratch + (task * slots + slot) * partial_bytes, settle(total))
                    else:
                        finish(corner, strides, left, settle(total), count)
                    position, slot = position + across, slot + 1
                segment += 1
            task += 1
        return 0

    return kernel


def _load_burst(
    target: CpuTarget,
    variant: Reduction,
    at: Addresses,
    strides: Strides,
    left: Lanes,
    step: Lanes,
    steps: int,
) -> Lanes:
    """`steps` by `variant.across` lifted elements, each already reduced over the short dim."""
    formula, reduction, short = variant.formula, variant.formula.reduction, variant.short

    def lifted(first: int, width: int) -> Lanes:
        """With a short dim, `width` of its elements from `first` on."""
        values = []
        for index, storage in enumerate(formula.inputs):
            sizes = variant.across, steps, width
            across, walk, inner = (
                patches.axis(size, along[index], known, storage.raw)
                for size, along, known in zip(sizes, strides, variant.steps[index], strict=True)
            )
            address = at[index] + across.stride * left + walk.stride * step + inner.stride * first
            sides = (walk, across) if short == 1 else (walk if steps > 1 else across, inner)
            values.append(patches.load(target, address, storage.raw, *sides))
        return formula.evaluate(*values)

    if short == 1:
        return lifted(0, 1)
    if short == 3:
        rows = lifted(0, 3)
        return reduction.combine(reduction.combine(rows[0::3], rows[1::3]), rows[2::3])
    # Rows are read in pieces that shuffle cheaply. The last one slides back and is masked.
    widest = max(patches.SHUFFLE_BYTES // formula.inputs[0].dtype.itemsize, 1)
    piece = min(1 << short.bit_length() - 1, widest)
    pieces = [lifted(first, piece) for first in range(0, short - piece + 1, piece)]
    if repeated := -short % piece:
        tail = lifted(short - piece, piece)
        positions = [lane % piece for lane in range(tail.width)]
        pieces.append(patches.keep_from(tail, positions, repeated, reduction.identity))
    while len(pieces) > 1:
        pieces = [*pieces[2:], reduction.combine(*pieces[:2])]
    return patches.fold_rows(pieces[0], piece, reduction.combine)
