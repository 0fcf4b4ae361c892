"""What planning hands to a kernel: a variant, which is compiled in, and a table, which is passed.

A thread works on packets: a few neighbouring elements that it moves in as few accesses as it can.
Sizes and strides are in the table, so that a new shape of a known kind compiles nothing.
"""

from typing import Any, Literal, NamedTuple

from phikit.arrays.driver import Dim3
from phikit.kernels.cuda.job import Job

THREADS = 256
WARP = 32

Word = Any
"""An entry of a table: an int on the host, and one lane of the index dtype in a kernel."""


class Divisor(NamedTuple):
    """n // value is (high half of n * multiplier, plus n) >> shift."""

    value: Word
    multiplier: Word
    shift: Word


class Axis(NamedTuple):
    size: Divisor
    strides: tuple[Word, ...]
    """In bytes, one for each operand."""


Nest = tuple[Axis, ...]
"""Innermost first."""


Walk = Literal["linear", "nested", "scattered", "number"]
"""A packet is found by one stride, through the nest, through it lane by lane, or not at all."""


class Access(NamedTuple):
    """How one operand's share of a packet, `width` results of `depth` elements, lies in memory."""

    steps: tuple[int | None, int | None]
    """Elements between neighbours across the width and along the depth. None is any stride."""
    alignment: int
    """Of the lowest address in each run of elements whose steps are known."""
    walk: Walk


class Flat(NamedTuple):
    """Each thread computes whole results, of one element or of one short row."""

    job: Job
    accesses: tuple[Access, ...]
    width: int
    depth: int
    unroll: int
    rank: int
    banded: bool
    index_bytes: int

    def __str__(self) -> str:
        kind = f"rows of {self.depth}" if self.job.partials else "flat"
        return f"{kind}{' in bands' * self.banded}, {_packets(self, self.width * self.depth)}"


class Bands(NamedTuple):
    """Gives each block the same stretch of `height` successive rows, in runs of a warp's width."""

    row_length: Word
    row_count: Word
    packets_in_row: Divisor
    height: Divisor
    runs_in_block: Word


class FlatTable(NamedTuple):
    nest: Nest
    depth_strides: tuple[Word, ...]
    head: Word
    """Results before the first packet."""
    body: Word
    """Results in packets."""
    edges: Word
    """Results in no packet, the head included."""
    rounds: Word
    bands: Bands | tuple[()]


class Tiled(NamedTuple):
    """Inputs that run down the output's columns are turned in shared memory."""

    job: Job
    accesses: tuple[Access, ...]
    width: int
    heights: tuple[int, ...]
    """For each operand, the elements in a packet down a column, or 0 if it is not turned."""
    rows: int
    columns: int
    unroll: int
    rank: int
    index_bytes: int

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns} shared tiles, {_packets(self, self.width)}"


class TiledTable(NamedTuple):
    tiles: Nest
    columns: Word
    rows: Word
    column_strides: tuple[Word, ...]
    row_strides: tuple[Word, ...]


Edges = Literal["none", "tail", "head and tail", "last row"]
"""The elements of a reduction that are in no packet."""


class Teams(NamedTuple):
    """A team of threads shares each packet of results, and several blocks may share it too."""

    job: Job
    accesses: tuple[Access, ...]
    width: int
    depth: int
    unroll: int
    edges: Edges
    source: int
    """The input that packets are aligned in."""
    holds: bool
    """Whether one step covers all of a member's packets, which then stay in its registers."""
    reads_partials: bool
    writes_partials: bool
    ranks: tuple[int, int]
    index_bytes: int

    def __str__(self) -> str:
        kind = "merge of partials" if self.reads_partials else "teams"
        return (
            f"{kind}{' holding their rows' * self.holds}, {_packets(self, self.width * self.depth)}"
        )


class TeamsTable(NamedTuple):
    kept: Nest
    reduced: Nest
    """The innermost axis of both nests counts packets."""
    width_strides: tuple[Word, ...]
    depth_strides: tuple[Word, ...]
    low_bit: Word
    high_bit: Word
    """The members of a team differ in these bits of their thread index, the high one excluded."""
    results: Word
    results_in_block: Word
    packets: Word
    packets_in_share: Word
    edges: Word
    edges_in_share: Word
    run_length: Word
    """Elements along the innermost reduced dim, or in the last row if that is the edge."""
    share_stride: Word
    """In partials."""
    count: Word
    """Elements behind each result."""


Variant = Flat | Tiled | Teams
Table = FlatTable | TiledTable | TeamsTable


class Launch(NamedTuple):
    variant: Variant
    table: Table
    grid: Dim3
    note: str = ""


def _packets(variant: Variant, elements: int) -> str:
    return f"{variant.unroll} x {elements} elements a step, {8 * variant.index_bytes}-bit indices"
