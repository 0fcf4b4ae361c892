"""The table of a script: a kernel whose tasks each run several other kernels.

It starts with the header below and the sizes of the dims that tasks are numbered along. The first
of those goes `LENGTH` at a time, with the last block sliding back to end at the edge. Then come the
parts, each followed by a `Wire` for each of its operands.
"""

from typing import NamedTuple

POOL, POOL_CODE, TEMPORARY_BYTES, LENGTH, PARTS, RANK, SIZES = range(7)
KERNEL, TABLE, TASKS, MERGES, HELPERS, WIRE_COUNT, WIRES = range(7)

NOWHERE, LOCAL = -1, -2
LOCAL_BYTES = 48 << 10
"""Of stack, for each task's own use."""
MAX_WIRES = 512


class Wire(NamedTuple):
    word: int
    """The word of the frame that holds the base address, or NOWHERE for 0, or LOCAL."""
    offset: int
    strides: tuple[int, ...]
