"""Moves a small 2-D patch of an array to and from lanes, in row-major order, by the widest
accesses that its strides allow. No access touches a byte beyond the patch's first and last."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from phikit.dtypes import DType, integer_dtype
from phikit.kernels.cpu.target import CpuTarget, Memory
from phikit.kernels.lanes import Lanes, concatenate, where

SHUFFLE_BYTES = 16
"""Shuffles are cheap within this many bytes, on x86 and Arm alike, and dear across them."""


class Axis(NamedTuple):
    """One side of a patch."""

    size: int
    stride: Lanes
    """In bytes."""
    step: int | None
    """In elements, if known at compile time."""


class Place(NamedTuple):
    address: Lanes
    dtype: DType
    rows: Axis
    columns: Axis


def axis(size: int, stride: Lanes, step: int | None, dtype: DType) -> Axis:
    return Axis(size, stride if step is None else stride.constant(step * dtype.itemsize), step)


def _line_of(rows: Axis, columns: Axis) -> Axis | None:
    """The patch as one evenly spaced line, if it is one."""
    if rows.size == 1 or columns.size == 1:
        return columns if rows.size == 1 else rows
    if columns.step is not None and rows.step == columns.step * columns.size:
        return columns._replace(size=rows.size * columns.size)
    return None


def load(memory: Memory, address: Lanes, dtype: DType, rows: Axis, columns: Axis) -> Lanes:
    height, width = rows.size, columns.size
    if line := _line_of(rows, columns):
        return _load_line(memory, address, dtype, line)
    if rows.step == 0:
        row = _load_line(memory, address, dtype, columns, fixed=True)
        return row.pick([*range(width)] * height)
    if columns.step == 0:
        column = _load_line(memory, address, dtype, rows)
        return column.pick(lane // width for lane in range(height * width))
    if rows.step == 1 and columns.step is None:
        turned = load(memory, address, dtype, columns, rows._replace(step=1))
        return turned.pick(c * height + r for r in range(height) for c in range(width))
    return concatenate(
        [_load_line(memory, address + rows.stride * r, dtype, columns) for r in range(height)]
    )


def _load_line(
    memory: Memory, address: Lanes, dtype: DType, line: Axis, *, fixed: bool = False
) -> Lanes:
    size = line.size
    if line.step == 0:
        return memory.load(address, dtype, fixed=True).broadcast(size)
    if line.step == 1 or size == 1:
        return memory.load(address, dtype, size, fixed=fixed)
    if line.step == -1:
        return memory.load(address + line.stride * (size - 1), dtype, size, fixed=fixed)[::-1]
    if line.step == 2:
        # The second half is read from one element early, so as to end with the last one.
        second_half = address + (size - 1) * dtype.itemsize
        first, second = (memory.load(at, dtype, size) for at in (address, second_half))
        return first.pick((i + (i >= size) for i in range(0, 2 * size, 2)), second)
    return concatenate([memory.load(address + line.stride * i, dtype) for i in range(size)])


def store(
    target: CpuTarget, x: Lanes, address: Lanes, dtype: DType, rows: Axis, columns: Axis
) -> None:
    line = _line_of(rows, columns)
    if line is None:
        for r in range(rows.size):
            row = x[r * columns.size : (r + 1) * columns.size]
            store(target, row, address + rows.stride * r, dtype, rows._replace(size=1), columns)
    elif line.step == 1:
        target.store(address, x)
    else:
        for index, lane in enumerate(x.each()):
            target.store(address + line.stride * index, lane)


def transposed_shape(dtype: DType) -> tuple[int, int]:
    side = SHUFFLE_BYTES // dtype.itemsize
    return side, 2 * side


def load_transposed(memory: Memory, address: Lanes, dtype: DType, stride: Lanes) -> list[Lanes]:
    """The rows of a patch of `transposed_shape`, whose columns are dense and `stride` apart."""
    side, width = transposed_shape(dtype)
    columns = [memory.load(address + stride * c, dtype, side) for c in range(width)]
    # Two square blocks are turned side by side, by rounds of interleaving.
    vectors = [concatenate([columns[c], columns[c + side]]) for c in range(side)]
    half = side // 2
    for _ in range(side.bit_length() - 1):
        vectors = [
            vectors[pair].pick(
                (b + start + i + o for b in (0, side) for i in range(half) for o in (0, width)),
                vectors[pair + half],
            )
            for pair in range(half)
            for start in (0, half)
        ]
    return vectors


def fold_rows(x: Lanes, length: int, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Combine each run of `length` lanes, a power of two, into one lane."""
    side = max(SHUFFLE_BYTES // x.dtype.itemsize, 1)
    while length > side:
        length //= 2
        left = [lane for lane in range(x.width) if not lane & length]
        x = combine(x.pick(left), x.pick(lane + length for lane in left))
    rows = [lane // length for lane in range(x.width)]
    while length > 1:
        length //= 2
        # Take the 16-byte pieces in the order that a two-register shuffle yields them in, and
        # put the rows right once at the end.
        pieces = range(x.width // side)
        order = [p & ~3 | (0, 2, 1, 3)[p & 3] for p in pieces] if len(pieces) >= 4 else pieces
        left = [piece * side + i for piece in order for i in range(0, side, 2)]
        left = left or [*range(0, x.width, 2)]
        x, rows = combine(x.pick(left), x.pick(lane + 1 for lane in left)), [rows[i] for i in left]
    return x.pick(map(rows.index, range(x.width)))


def keep_from(x: Lanes, positions: Sequence[int], first: Lanes | int, identity: complex) -> Lanes:
    """`x` in the lanes whose position is at least `first`, and `identity` in the others."""
    dtype = integer_dtype(min(x.dtype.itemsize, 4), signed=True)
    start = first.convert(dtype) if isinstance(first, Lanes) else first
    return where(x.target.constant(list(positions), dtype) >= start, x, identity)
