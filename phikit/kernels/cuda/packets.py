"""Finds packets through a nest, and moves them in the widest accesses that alignment allows."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from phikit.dtypes import INT64, DType, integer_dtype
from phikit.kernels.cuda.target import CudaTarget
from phikit.kernels.cuda.variants import Access, Divisor, Nest
from phikit.kernels.formula import Storage
from phikit.kernels.lanes import Lanes, concatenate, where

Operands = tuple[Lanes, ...]
"""The address of each operand, or its value if it is a number."""
Side = tuple[int, Lanes | None]
"""A packet's length in one direction, and the stride there unless the access knows the step."""
SINGLE: Side = (1, None)
Pending = Callable[[], Lanes]
"""Lanes on their way. Taking them apart waits for them, so ask for all before calling any."""


def divide(target: CudaTarget, n: Lanes, divisor: Divisor) -> tuple[Lanes, Lanes]:
    """Quotient and remainder of a non-negative index, without a division."""
    scaled = (target.multiply_high(n, divisor.multiplier) + n).bits()
    quotient = (scaled >> divisor.shift.bits()).view(n.dtype)
    return quotient, n - quotient * divisor.value


def coordinates_of(target: CudaTarget, index: Lanes, nest: Nest) -> list[Lanes]:
    coordinates = []
    for axis in nest[:-1]:
        index, coordinate = divide(target, index, axis.size)
        coordinates.append(coordinate)
    return [*coordinates, index]


def offset_of(coordinates: Sequence[Lanes], nest: Nest, operand: int) -> Lanes:
    terms = [c * axis.strides[operand] for c, axis in zip(coordinates, nest, strict=True)]
    return functools.reduce(operator.add, terms)


def advance(address: Lanes, offset: Lanes) -> Lanes:
    return address + offset.convert(INT64)


def least(x: Lanes, y: Lanes | int) -> Lanes:
    return where(x < y, x, y)


def one_element(access: Access, storage: Storage) -> Access:
    """The access to any single element of a packet, or to any one of its rows."""
    return Access((0, access.steps[1]), min(access.alignment, storage.raw.itemsize), access.walk)


def request(
    target: CudaTarget,
    address: Lanes,
    storage: Storage,
    access: Access,
    across: Side = SINGLE,
    along: Side = SINGLE,
) -> Pending:
    """A packet, with the lanes across it side by side. A number stands in for its own address."""
    dtype = storage.raw
    if access.walk == "number":
        return lambda: address.view(dtype)[0].broadcast(across[0] * along[0])
    lanes: dict[int, Pending] = {}
    for start, elements in _runs(address, access, across, along):
        if storage.counts:
            run: dict[int, Pending] = {0: functools.partial(_index_at, start, dtype)}
        else:
            run = _request_run(target, start, dtype, sorted({*elements.values()}), access.alignment)
        lanes |= {lane: run[element] for lane, element in elements.items()}
    return joined([lanes[lane] for lane in sorted(lanes)])


def _runs(
    address: Lanes, access: Access, across: Side, along: Side
) -> Iterator[tuple[Lanes, dict[int, int]]]:
    """The parts of a packet whose steps are known: an address, and each lane's element from it."""
    runs: dict[tuple[int, ...], dict[int, int]] = {}
    for lane in range(across[0] * along[0]):
        moves = list(zip((lane % across[0], lane // across[0]), access.steps, strict=True))
        strides = tuple(0 if step is not None else count for count, step in moves)
        runs.setdefault(strides, {})[lane] = sum(count * (step or 0) for count, step in moves)
    for strides, elements in runs.items():
        start = address
        for count, (_, stride) in zip(strides, (across, along), strict=True):
            start = advance(start, stride * count) if count and stride is not None else start
        yield start, elements


def _index_at(address: Lanes, dtype: DType) -> Lanes:
    return (address >> dtype.itemsize.bit_length() - 1).convert(dtype)


def joined(pieces: Sequence[Pending]) -> Pending:
    return lambda: concatenate([piece() for piece in pieces])


def _request_run(
    target: CudaTarget, address: Lanes, dtype: DType, wanted: Sequence[int], alignment: int
) -> dict[int, Pending]:
    """The elements at the sorted indices `wanted`. Nothing outside their span is read."""
    itemsize, lowest = dtype.itemsize, wanted[0]

    def elements(words: Sequence[Lanes], count: int) -> list[Pending]:
        arrive = functools.cache(lambda: target.pinned(concatenate(words)).view(dtype).each())
        return [functools.partial(lambda lane: arrive()[lane], lane) for lane in range(count)]

    found: dict[int, Pending] = {}
    for index in wanted:
        if index in found:
            continue
        count = max(alignment // itemsize, 1)
        while True:
            first = index - (index - lowest) % count
            covered = range(first, first + count)
            if count == 1 or (covered[-1] <= wanted[-1] and len({*covered} & {*wanted}) > 1):
                break
            count //= 2
        nbytes = min(count * itemsize, alignment)
        offsets = range(first * itemsize, (first + count) * itemsize, nbytes)
        words = [target.load(address + offset, nbytes) for offset in offsets]
        found.update(zip(covered, elements(words, count), strict=True))
    return found


def store(
    target: CudaTarget, address: Lanes, x: Lanes, access: Access, across: Side, along: Side = SINGLE
) -> None:
    itemsize, alignment = x.dtype.itemsize, access.alignment
    for start, elements in _runs(address, access, across, along):
        lanes = {element: lane for lane, element in elements.items()}
        lowest = min(lanes)
        while lanes:
            first, count = min(lanes), max(alignment // itemsize, 1)
            while (first - lowest) % count or not lanes.keys() >= {*range(first, first + count)}:
                count //= 2
            run = x.pick([lanes.pop(element) for element in range(first, first + count)])
            pieces = [run]
            if alignment < itemsize:
                pieces = run.view(integer_dtype(alignment, signed=False)).each()
            for number, piece in enumerate(pieces):
                target.store(start + (first * itemsize + number * alignment), piece)
