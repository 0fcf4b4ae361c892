"""The code of the walks. Each function here makes a kernel for one dtype.

A kernel takes the address of the tuple of its operands, that of a word to set if an index is out of
range, and a range of tasks.
"""

import operator
from collections.abc import Callable
from typing import Any

from phikit.arrays.host import DATA_OFFSET
from phikit.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOAT_FORMATS,
    INT64,
    UINT64,
    DType,
    compute_dtype,
    name_of,
)
from phikit.kernels.cpu.runtime.words import inline, read, stack, staged, write
from phikit.kernels.cpu.target import CpuTarget
from phikit.kernels.cpu.walks import MAX_K
from phikit.kernels.lanes import Lanes, where
from phikit.kernels.scalar.casts import cast

Kernel = Callable[[int, int, int, int], int]

# Words of an ndarray from its data pointer on, by NumPy's C ABI.
_DATA, _RANK, _SHAPE, _STRIDES = range(4)
_LEAST = -(2**63)
_VECTOR = 8
_COMBINE: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "assign": lambda total, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "amax": lambda total, update: where(update > total, update, total),
    "amin": lambda total, update: where(update < total, update, total),
}
_room_for_keys = stack(MAX_K)


def _array(target: CpuTarget, operands: Lanes, operand: Lanes) -> Lanes:
    return target.word(operands + tuple.__basicsize__, operand) + DATA_OFFSET


@staged
def _lane(target: CpuTarget, operands: Lanes, operand: Lanes, task: Lanes) -> Any:
    """Where a task's lane of an operand starts, its stride and its length."""
    array = _array(target, operands, operand)
    _, length, columns = target.words(target.word(array, _SHAPE), 0, 3)
    row_stride, stride, column_stride = target.words(target.word(array, _STRIDES), 0, 3)
    row = task.quotient(columns)
    offset = row * row_stride + (task - row * columns) * column_stride
    return target.word(array, _DATA) + offset, stride, length


@staged
def _row(target: CpuTarget, operands: Lanes, operand: Lanes, row: Lanes) -> Any:
    """A row of a matrix, as a lane."""
    array = _array(target, operands, operand)
    row_stride, stride = target.words(target.word(array, _STRIDES), 0, 2)
    length = target.word(target.word(array, _SHAPE), 1)
    return target.word(array, _DATA) + row * row_stride, stride, length


@staged
def _index(target: CpuTarget, address: Lanes, size: Lanes) -> Any:
    """An index counted from the front, and whether it is out of range."""
    index = target.load(address, INT64)
    index = index + ((index >> 63) & size)
    return index, index.view(UINT64) >= size.view(UINT64)


def running_sum(dtype: DType) -> Kernel:
    """Operands: terms, sums."""
    wide = FLOAT64 if dtype == FLOAT32 else dtype

    @staged
    def term(target: CpuTarget, address: Lanes) -> Lanes:
        return target.load(address, dtype).convert(wide)

    @staged
    def store(target: CpuTarget, address: Lanes, total: Lanes) -> None:
        target.store(address, total.convert(dtype))

    add = staged(lambda target, total, term: total + term)

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        while task < end:
            terms, stride, left = _lane(operands, 0, task)
            sums, sum_stride, _ = _lane(operands, 1, task)
            total = term(terms)
            store(sums, total)
            while left > 1:
                terms, sums, left = terms + stride, sums + sum_stride, left - 1
                total = add(total, term(terms))
                store(sums, total)
            task += 1
        return 0

    return kernel


def running_extreme(dtype: DType, is_max: bool) -> Kernel:
    """Operands: x, extremes, indices."""
    copy = _copier(dtype)
    key_at = _key_reader(dtype, rising=is_max, zeros_tie=False, nan_wins=True)

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        while task < end:
            x, stride, length = _lane(operands, 0, task)
            extremes, extreme_stride, _ = _lane(operands, 1, task)
            indices, index_stride, _ = _lane(operands, 2, task)
            best, best_at, at = _LEAST, 0, 0
            while at < length:
                key = key_at(x + at * stride)
                if key >= best:
                    best, best_at = key, at
                copy(extremes + at * extreme_stride, x + best_at * stride)
                write(indices + at * index_stride, 0, best_at)
                at += 1
            task += 1
        return 0

    return kernel


def top(dtype: DType, largest: bool) -> Kernel:
    """Operands: x, values, indices. There are 1 to MAX_K of each of the last two."""
    copy = _copier(dtype)
    key_at = _key_reader(dtype, rising=largest, zeros_tie=True, nan_wins=largest)

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        keys = _room_for_keys()
        while task < end:
            x, stride, length = _lane(operands, 0, task)
            values, value_stride, k = _lane(operands, 1, task)
            indices, index_stride, _ = _lane(operands, 2, task)
            at = 0
            while at < length:
                key = key_at(x + at * stride)
                if at < k or key > read(keys, k - 1):
                    slot = at if at < k else k - 1
                    while slot and key > read(keys, slot - 1):
                        write(keys, slot, read(keys, slot - 1))
                        index = indices + slot * index_stride
                        write(index, 0, read(index - index_stride, 0))
                        slot -= 1
                    write(keys, slot, key)
                    write(indices + slot * index_stride, 0, at)
                at += 1
            while k:
                k -= 1
                copy(values + k * value_stride, x + read(indices + k * index_stride, 0) * stride)
            task += 1
        return 0

    return kernel


def take(dtype: DType) -> Kernel:
    """Operands: indices, x, result."""
    copy = _copier(dtype)

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        while task < end:
            indices, index_stride, left = _lane(operands, 0, task)
            x, stride, size = _lane(operands, 1, task)
            result, result_stride, _ = _lane(operands, 2, task)
            while left:
                index, is_outside = _index(indices, size)
                if is_outside:
                    return _fail(failed)
                copy(result, x + index * stride)
                indices, result, left = indices + index_stride, result + result_stride, left - 1
            task += 1
        return 0

    return kernel


def take_rows(dtype: DType) -> Kernel:
    """Operands: the result, a checked index for each of its lanes, and the matrix to copy from."""
    copy = _over_lanes(dtype, dtype, "assign")

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        while task < end:
            index, _, _ = _lane(operands, 1, task)
            copy(_lane(operands, 0, task), _row(operands, 2, read(index, 0)))
            task += 1
        return 0

    return kernel


def put(dtype: DType, reduce: str, with_self: bool, widens: bool) -> Kernel:
    """Operands: indices, updates, and the result, which is updated in place.

    If it `widens`, the result is only written, and two more of its shape follow: the source, and
    room for totals in double precision. A call uses one lane of that, which stays in cache.
    """
    wide = FLOAT64 if widens else dtype

    @staged
    def start(target: CpuTarget, total: Lanes, update: Lanes) -> None:
        if reduce in ("add", "mul"):
            target.store(total, target.constant(-0.0 if reduce == "add" else 1, wide))
        else:  # An extreme is none the worse for meeting an update twice.
            target.store(total, target.load(update, dtype).convert(wide))

    @staged
    def combine(target: CpuTarget, total: Lanes, update: Lanes) -> None:
        term = target.load(update, dtype).convert(wide)
        target.store(total, _COMBINE[reduce](target.load(total, wide), term))

    start_all, combine_all = _over_updates(start), _over_updates(combine)
    widen, narrow = _over_lanes(dtype, wide, "assign"), _over_lanes(wide, dtype, "assign")

    def kernel(operands: int, failed: int, first: int, end: int) -> int:
        task = first
        while task < end:
            result = _lane(operands, 2, task)
            totals = _lane(operands, 4, first) if widens else result
            if widens:
                widen(totals, _lane(operands, 3, task))
            if not with_self:
                start_all(operands, task, totals)
            if combine_all(operands, task, totals):
                return _fail(failed)
            if widens:
                narrow(result, totals)
            task += 1
        return 0

    return kernel


def add_rows(dtype: DType) -> Kernel:
    """Operands: one lane of checked indices, then two matrices: updates, and totals to add to.

    The totals of float32 are in double precision.
    """
    add = _over_lanes(dtype, FLOAT64 if dtype == FLOAT32 else dtype, "add")

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        indices, index_stride, count = _lane(operands, 0, 0)
        at = 0
        while at < count:
            add(_row(operands, 2, read(indices + at * index_stride, 0)), _row(operands, 1, at))
            at += 1
        return 0

    return kernel


def weighted_rows(dtype: DType) -> Kernel:
    """Operands: the result, checked indices, weights, and the matrix whose rows they stand for.

    The result is dense, and it and the weights are of the dtype that `dtype` is computed in.
    """
    wide = compute_dtype(dtype)
    size, total_size = dtype.itemsize, wide.itemsize

    def sweep_of(is_first: bool) -> Any:
        def step_by(width: int) -> Any:
            def step(target: CpuTarget, total: Lanes, source: Lanes, weight: Lanes) -> None:
                term = cast(target.load(source, dtype, width), wide) * weight
                term = where(weight == 0, 0, term)  # Even if the row is not finite.
                target.store(total, term if is_first else target.load(total, wide, width) + term)

            return staged(step)

        step, vector_step = step_by(1), step_by(_VECTOR)

        @inline
        def sweep(totals: int, row: tuple[int, int, int], weight: float) -> None:
            at = 0
            while row[1] == size and at + _VECTOR <= row[2]:
                vector_step(totals + at * total_size, row[0] + at * size, weight)
                at += _VECTOR
            while at < row[2]:
                step(totals + at * total_size, row[0] + at * row[1], weight)
                at += 1

        return sweep

    start, add = sweep_of(is_first=True), sweep_of(is_first=False)
    weight_at = staged(lambda target, weight: target.load(weight, wide))

    def kernel(operands: int, failed: int, task: int, end: int) -> int:
        while task < end:
            totals, _, _ = _lane(operands, 0, task)
            indices, index_stride, left = _lane(operands, 1, task)
            weights, weight_stride, _ = _lane(operands, 2, task)
            start(totals, _row(operands, 3, read(indices, 0)), weight_at(weights))
            while left > 1:
                indices, weights, left = indices + index_stride, weights + weight_stride, left - 1
                add(totals, _row(operands, 3, read(indices, 0)), weight_at(weights))
            task += 1
        return 0

    return kernel


def _over_updates(step: Any) -> Any:
    @inline
    def sweep(operands: int, task: int, lane: tuple[int, int, int]) -> bool:
        """Whether it stopped short, at an index that is out of range."""
        indices, index_stride, left = _lane(operands, 0, task)
        updates, update_stride, _ = _lane(operands, 1, task)
        totals, stride, size = lane
        while left:
            index, is_outside = _index(indices, size)
            if is_outside:
                break
            step(totals + index * stride, updates)
            indices, updates, left = indices + index_stride, updates + update_stride, left - 1
        return left > 0

    return sweep


def _over_lanes(dtype: DType, converted: DType, reduce: str) -> Any:
    """Combines each element of a lane into that of another, in vectors if both are dense."""

    def step_by(width: int) -> Any:
        def step(target: CpuTarget, total: Lanes, update: Lanes) -> None:
            term = target.load(update, dtype, width).convert(converted)
            target.store(total, _COMBINE[reduce](target.load(total, converted, width), term))

        return staged(step)

    step, vector_step = step_by(1), step_by(_VECTOR)
    size, total_size = dtype.itemsize, converted.itemsize

    @inline
    def sweep(totals: tuple[int, int, int], updates: tuple[int, int, int]) -> None:
        at = 0
        if totals[1] == total_size and updates[1] == size:
            while at + _VECTOR <= updates[2]:
                vector_step(totals[0] + at * total_size, updates[0] + at * size)
                at += _VECTOR
        while at < updates[2]:
            step(totals[0] + at * totals[1], updates[0] + at * updates[1])
            at += 1

    return sweep


@inline
def _fail(failed: int) -> int:
    write(failed, 0, 1)
    return 1


def _copier(dtype: DType) -> Any:
    def copy(target: CpuTarget, destination: Lanes, source: Lanes) -> None:
        target.store(destination, target.load(source, dtype))

    return staged(copy)


def _key_reader(dtype: DType, *, rising: bool, zeros_tie: bool, nan_wins: bool) -> Any:
    """Reads an element as an int64 that is greater if the element is better."""
    form = FLOAT_FORMATS.get(name_of(dtype))

    def key_at(target: CpuTarget, address: Lanes) -> Lanes:
        x = target.load(address, dtype)
        if form is None:
            key = x.view(INT64) ^ _LEAST if dtype == UINT64 else x.convert(INT64)
            return key if rising else ~key
        bits = x.bits(signed=True).convert(INT64)
        magnitude, sign = bits & (form.sign_bit - 1), bits >> 63
        key = (magnitude ^ sign) - sign if zeros_tie else magnitude ^ sign
        nan = ~_LEAST if nan_wins else _LEAST
        return where(magnitude > form.largest_bits, nan, key if rising else ~key)

    return staged(key_at)
