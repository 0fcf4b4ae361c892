"""What the planner tells a kernel: a variant at compile time, and a table of words at run time.

Every kernel is `kernel(table, frame, first_task, end_task)`. The frame is the call's own:
a status word, the address of the scratch memory, then each operand's pointer.

A table is made of nests. A nest cuts some dims into blocks and numbers the blocks, with the first
dim counting fastest. Each of its dims is a record: the number of blocks, their length, the length
of the last one, then each operand's byte stride.
"""

from collections.abc import Sequence
from typing import NamedTuple

from phikit.kernels.formula import Formula
from phikit.kernels.layout import Dim

STATUS, SCRATCH, POINTERS = range(3)
COUNT, LENGTH, LAST_LENGTH, STRIDES = range(4)

LINE_BYTES = 64
SHORT = 16
"""Innermost dims up to this size are compiled in, and so a vector of this many always fits."""
BUFFER_BYTES = 16 << 10
"""For a reduction's running totals, which should stay in the L1 cache."""

Steps = tuple[int | None, int | None]
"""An operand's strides along a patch's rows and columns, in elements. None: only known later."""


class Elementwise(NamedTuple):
    """Computes `rows` by `columns` elements at a time.

    Its table: each operand's offset, whether to stream the outputs past the caches, then a nest
    of columns, rows, planes and any further dims.
    """

    formula: Formula
    rows: int
    columns: int
    steps: tuple[Steps, ...]
    wide: int = 0
    """Columns at a time for the bulk of a long row, if more. The output is then dense."""
    whole_rows: bool = False
    """Whether `columns` is the entire innermost dim."""
    tile: tuple[int, int] | None = None
    """The largest block, if the operands with a row step of 1 are transposed through a buffer."""

    def __str__(self) -> str:
        lanes = f"{self.rows}x{self.wide or self.columns}"
        return f"{'tiled ' * bool(self.tile)}elementwise, {lanes} lanes"


class Reduction(NamedTuple):
    """Works on `across` outputs at a time, and walks a reduced dim `walk` elements at a time.

    Its table: each operand's offset, the words of `Splits`, a nest of the kept dims that starts
    with the one it goes across, then a nest of the reduced dims that starts with the walked one.
    """

    formula: Formula
    across: int
    walk: int
    """0 if the short dim is all there is to reduce."""
    unroll: int
    short: int
    """The size of a short, reduced innermost dim that each step takes whole, or 1."""
    steps: tuple[tuple[int | None, int | None, int | None], ...]
    """Each operand's strides along the three, as in `Steps`."""

    def __str__(self) -> str:
        if self.short > 1:
            kind = f"short rows of {self.short}"
        else:
            kind = "rows" if self.across == 1 else "columns" if self.walk == 1 else "tall columns"
        return f"{kind}, {self.across * max(self.walk, 1)} lanes"


class Splits(NamedTuple):
    """How a reduction's work is cut. Task `block + blocks * split` takes a run of segments.

    With more than one split, tasks leave partials in scratch, `slots` patches each, and a further
    task for each block merges them in order.
    """

    blocks: int
    splits: int
    segments: int
    segments_per_split: int
    slots: int
    element_count: int
    reduced_nest: int
    """The index in the table at which that nest starts."""
    short_strides: int
    """The index of the operands' strides along the short dim."""


class Cut(NamedTuple):
    """One record of a nest."""

    blocks: int
    length: int
    last_length: int
    strides: tuple[int, ...]


def cut(dim: Dim, longest: int, patch: int = 1) -> Cut:
    """Even blocks of whole patches. A remnant under one patch joins the last block."""
    if dim.size <= longest:
        return Cut(1, dim.size, dim.size, dim.strides)
    even = -(-dim.size // -(-dim.size // max(longest, 1)))
    length = -(-even // patch) * patch
    blocks = max(1, (dim.size + length - patch) // length)
    return Cut(blocks, length, dim.size - (blocks - 1) * length, dim.strides)


def nest(cuts: Sequence[Cut]) -> list[int]:
    return [
        word
        for each in cuts
        for word in (each.blocks, each.length, each.last_length, *each.strides)
    ]
