"""Reads, inside a kernel, the tables that `variants` describes."""

from phikit.kernels.cpu.target import WORD, CpuTarget
from phikit.kernels.cpu.variants import COUNT, LAST_LENGTH, LENGTH, POINTERS, STRIDES
from phikit.kernels.lanes import Lanes, repeat_while, where

Addresses = tuple[Lanes, ...]
"""One address, or byte stride, for each operand."""


def origins(target: CpuTarget, table: Lanes, frame: Lanes, operands: int) -> Addresses:
    return advance(target.words(frame, POINTERS, operands), target.words(table, 0, operands), 1)


def strides_of(target: CpuTarget, nest: Lanes, dim: int, operands: int) -> Addresses:
    return target.words(nest, dim * (STRIDES + operands) + STRIDES, operands)


def advance(at: Addresses, strides: Addresses, count: Lanes | int) -> Addresses:
    return tuple(address + stride * count for address, stride in zip(at, strides, strict=True))


def locate(
    target: CpuTarget, nest: Lanes, block: Lanes, origin: Addresses, measured_dims: int
) -> tuple[Addresses | Lanes, ...]:
    """Where a nest's block starts, followed by its length in each of the first dims."""
    lengths = []

    def descend(record: Lanes, block: Lanes, *at: Lanes) -> tuple[Lanes, ...]:
        count, length, last = (target.word(record, i) for i in (COUNT, LENGTH, LAST_LENGTH))
        outer = block.bits().quotient(count.bits()).bits(signed=True)
        index = block - outer * count
        lengths.append(where(index == count - 1, last, length))
        moved = advance(at, strides_of(target, record, 0, len(at)), index * length)
        return record + (STRIDES + len(at)) * WORD, outer, *moved

    state = (nest, block, *origin)
    for _ in range(measured_dims):
        state = descend(*state)
    state = repeat_while(lambda record, block, *at: block != 0, descend, state)
    return state[2:], *lengths[:measured_dims]
