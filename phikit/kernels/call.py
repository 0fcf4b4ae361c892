"""What a kernel is planned from, and what planning gives back."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from phikit.arrays.operand import Operand, Spec
from phikit.kernels.expression import Expression


class Call(NamedTuple):
    """One kernel's work on arrays of known layout. Each output has at least one element.

    All specs have the shape of the loop: broadcast dims of the inputs, and reduced dims of the
    outputs, have stride 0. A reduced dim may have size 0. In a GPU call, an input on the CPU is
    a single number, held in a 0-d NumPy array, and is passed by value.
    """

    op: str
    """Empty for a fused kernel."""
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    expression: Expression
    reduced: tuple[int, ...] | None
    """None for an elementwise op."""
    indices: frozenset[int] = frozenset()
    """The inputs that have no memory, and whose values are their addresses over the item size."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    @property
    def leader(self) -> int:
        """The operand whose memory order the loops follow.

        An elementwise op follows its output, as scattered writes cost more than scattered reads.
        A reduction follows its largest input.
        """
        if self.reduced is None:
            return len(self.inputs)
        spans = [(i in self.indices, spec.strides.count(0)) for i, spec in enumerate(self.inputs)]
        return spans.index(min(spans))


class Step(NamedTuple):
    """One launch, as `explain` shows it."""

    kernel: str
    launch: str


class Program(Protocol):
    """A planned call. It compiles on its first run, and any thread may run it."""

    def steps(self) -> list[Step]: ...

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        """Compute the outputs, which come after the inputs.

        An output either shares no memory with an input or, in an elementwise op, is the very
        same view. Only the pointers and arrays are read: the specs were given to the planner.
        """
