"""The arithmetic that all launch planning shares: divisors, nests, steps and alignment."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cuda.variants import Access, Axis, Divisor, Nest, Walk
from phikit.kernels.layout import Dim

SECTOR_BYTES = 32
LINE_BYTES = 128
BYTES_IN_FLIGHT = 64
"""What a thread asks for before it waits. Half the threads of an H100 then cover its latency."""
MAX_LANES = 32
"""Results that a thread computes at once. More would cost registers and compile time."""
MAX_UNROLL = 16
"""Packets in a step. The addresses of more would cost more threads than their loads make up for."""
MAX_KNOWN_STEP = 4
"""Up to this step, loading the gaps along with the elements saves instructions."""

NUMBER = Access((0, 0), VECTOR_BYTES, "number")
UNUSED = Access((0, 0), 1, "nested")
"""For an operand that a launch leaves alone, so that its layout selects no other kernel."""


class Placement(NamedTuple):
    """What planning knows of an operand besides its strides."""

    itemsize: int
    start: int
    """Equals the address of the first element, modulo `VECTOR_BYTES`."""
    is_number: bool = False
    is_index: bool = False

    @property
    def has_memory(self) -> bool:
        return not (self.is_number or self.is_index)


class Side(NamedTuple):
    """One direction of a packet."""

    length: int = 1
    stride: int = 0


def ceil_div(n: int, d: int) -> int:
    return -(-n // d)


def power_above(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def power_below(n: int) -> int:
    """The greatest power of two that is at most `n`, or 1."""
    return 1 << max(n, 1).bit_length() - 1


def index_bytes_for(dims: Sequence[Dim]) -> int:
    """4 if every byte offset fits in int32, and every index with room to overshoot; else 8."""
    count = math.prod([dim.size or 1 for dim in dims])
    reaches = zip(*[[dim.size * abs(s) for s in dim.strides] for dim in dims], strict=True)
    return 4 if count <= 2**30 and max(map(sum, reaches)) < 2**31 else 8


def divisor_of(value: int, index_bytes: int) -> Divisor:
    """Granlund and Montgomery's multiplier, exact for every dividend below the sign bit."""
    value = value or 1
    shift = (value - 1).bit_length()
    return Divisor(value, (((1 << shift) - value) << 8 * index_bytes) // value + 1, shift)


def nest_of(dims: Iterable[Dim], index_bytes: int) -> Nest:
    return tuple([Axis(divisor_of(dim.size, index_bytes), dim.strides) for dim in dims])


def grouped(dim: Dim, by: int, count: int) -> Dim:
    """`count` groups of `by` elements each along a dim."""
    return Dim(count, tuple([stride * by for stride in dim.strides]), dim.reduced)


def strides_of(dims: Iterable[Dim], operand: int) -> list[int]:
    return [dim.strides[operand] for dim in dims]


def access_of(
    placement: Placement, across: Side, along: Side, moves: Iterable[int], walk: Walk = "nested"
) -> Access:
    """How to reach packets with these sides, which lie any multiples of `moves` bytes apart."""
    itemsize, lowest, is_number, is_index = placement
    if is_number:
        return NUMBER
    if is_index:
        return Access((None, None), itemsize, walk)
    steps = [_known_step(across, itemsize), _known_step(along, itemsize)]
    if steps[1] == 1 and across.length > 1 and across.stride == along.length * itemsize:
        steps[0] = along.length
    alignment = math.gcd(VECTOR_BYTES if any(steps) else itemsize, *moves)
    for step, side in zip(steps, (across, along), strict=True):
        if step is None:
            alignment = math.gcd(alignment, side.stride)
        elif step < 0:
            lowest += (side.length - 1) * side.stride
    return Access((steps[0], steps[1]), math.gcd(alignment, lowest), walk)


def _known_step(side: Side, itemsize: int) -> int | None:
    if side.length == 1:
        return 0
    step, rest = divmod(side.stride, itemsize)
    return step if rest == 0 and abs(step) <= MAX_KNOWN_STEP else None


def access_along(placement: Placement, operand: int, dims: Sequence[Dim], width: int) -> Access:
    """How to reach packets of `width` neighbours along the first of `dims`."""
    inner, *outer = strides_of(dims, operand)
    return access_of(placement, Side(width, inner), Side(), [inner * width, *outer])


def widest_packet(placement: Placement, operand: int, dims: Sequence[Dim], most: int) -> int:
    """The widest packet that divides the first of `dims` and, if it is gapless, is aligned."""
    width, (inner, *outer) = math.gcd(most, dims[0].size), strides_of(dims, operand)
    if inner != placement.itemsize:
        return width
    alignment = math.gcd(VECTOR_BYTES, placement.start, *outer)
    return width if alignment == VECTOR_BYTES else min(width, alignment // inner or 1)


def unroll_for(packet_bytes: int, most: int) -> int:
    return power_below(min(BYTES_IN_FLIGHT // max(packet_bytes, 1), most))
