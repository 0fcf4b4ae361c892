"""What a kernel is planned from, and what planning gives back."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from phikit.arrays.operand import Operand, Spec
from phikit.dtypes import DType


class Call(NamedTuple):
    """One op on arrays of known layout. It is never empty: the output has at least one element.

    All specs have the shape of the loop: broadcast dims of the inputs, and reduced dims of the
    output, have stride 0. A reduced dim may have size 0. In a GPU call, an input on the CPU is
    a single number, held in a 0-d NumPy array, and is passed by value.
    """

    op: str
    inputs: tuple[Spec, ...]
    output: Spec
    dtype: DType
    """What the inputs are cast to before the op."""
    reduced: tuple[int, ...] | None
    """None for an elementwise op."""
    scalars: tuple[bool, ...]
    """Which inputs were 0-d before broadcasting."""


class Step(NamedTuple):
    """One launch, as `explain` shows it."""

    kernel: str
    launch: str


class Program(Protocol):
    """A planned call. It compiles on its first run, and any thread may run it."""

    def steps(self) -> list[Step]: ...

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        """Compute the last operand from the others.

        The output either shares no memory with an input or, in an elementwise op, is the very
        same view. Only the pointers and arrays are read: the specs were given to the planner.
        """
