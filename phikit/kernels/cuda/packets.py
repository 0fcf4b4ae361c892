"""Finds packets through a nest, and moves them in the widest accesses that alignment allows."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from phikit.dtypes import INT64, DType, integer_dtype
from phikit.kernels.cuda.target import CudaTarget
from phikit.kernels.cuda.variants import Access, Divisor, Nest
from phikit.kernels.formula import Formula, Storage
from phikit.kernels.lanes import Lanes, concatenate, where

LANES_AT_ONCE = 4
"""A long formula, such as a power, would run out of registers on many more."""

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
    # Each lane is so many unknown strides, and then a known number of bytes, from the first.
    places = []
    for depth in range(along[0]):
        for lane in range(across[0]):
            moves = list(zip((lane, depth), access.steps, strict=True))
            strides = tuple(0 if step is not None else count for count, step in moves)
            places.append((strides, sum(count * (step or 0) for count, step in moves)))
    runs = {}
    for strides in dict(places):
        start = address
        for count, (_, stride) in zip(strides, (across, along), strict=True):
            start = advance(start, stride * count) if count and stride is not None else start
        wanted = sorted({element for own, element in places if own == strides})
        if storage.counts:
            runs[strides] = {0: functools.partial(_index_at, start, dtype)}
        else:
            runs[strides] = _request_run(target, start, dtype, wanted, access.alignment)
    return joined([runs[strides][element] for strides, element in places])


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


def arrived(pending: Mapping[int, Pending]) -> dict[int, Lanes]:
    return {operand: arrive() for operand, arrive in pending.items()}


def evaluate(formula: Formula, inputs: Mapping[int, Pending]) -> list[Lanes]:
    """The outputs of one packet of an elementwise formula."""
    raw = arrived(inputs)
    parts = [
        formula.evaluate({i: x[first : first + LANES_AT_ONCE] for i, x in raw.items()})
        for first in range(0, raw[formula.early[0]].width, LANES_AT_ONCE)
    ]
    return [concatenate(output) for output in zip(*parts, strict=True)]


def store(target: CudaTarget, address: Lanes, x: Lanes, access: Access, stride: Lanes) -> None:
    if access.steps[0] == 1 or x.width == 1:
        _store_run(target, address, x, access.alignment)
        return
    for index, element in enumerate(x.each()):
        alignment = min(access.alignment, x.dtype.itemsize)
        _store_run(target, advance(address, stride * index), element, alignment)


def _store_run(target: CudaTarget, address: Lanes, x: Lanes, alignment: int) -> None:
    if alignment < x.dtype.itemsize:
        x = x.view(integer_dtype(alignment, signed=False))
    count = alignment // x.dtype.itemsize
    for first in range(0, x.width, count):
        target.store(address + first * x.dtype.itemsize, x[first : first + count])
