"""What one launch computes: a formula, or a chain of them that each row goes through in turn."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phikit.dtypes import INT64
from phikit.kernels.formula import Formula, Raw, Storage
from phikit.kernels.lanes import Lanes, concatenate
from phikit.kernels.siblings import Each

MAX_WORK = 3072
"""Instructions in one step of a loop. More would run out of registers and take long to compile,
and a formula that long hides the latency of memory by itself."""
LANES_AT_ONCE = 4
"""A long formula, such as a power, would run out of registers on many more."""

Values = Mapping[int, Lanes]
"""Raw lanes by operand: of a whole packet, or one for each of the packet's rows."""


class Link(NamedTuple):
    """A formula, and which of the job's operands its inputs and outputs are.

    Negative numbers stand for values that go from link to link in registers and are never stored.
    """

    formula: Formula
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def early(self) -> list[int]:
        return [self.inputs[i] for i in self.formula.early]

    @property
    def late(self) -> list[int]:
        return [self.inputs[i] for i in self.formula.late]

    def lift(self, values: Values, lanes: int) -> list[Lanes]:
        """What the formula evaluates to in each of a packet's lanes: bursts, or else outputs."""
        parts = [range(lanes)[i : i + LANES_AT_ONCE] for i in range(0, lanes, LANES_AT_ONCE)]
        raw = (self._raw(self.formula.early, values, part) for part in parts)
        return side_by_side([*map(self.formula.evaluate, raw)])

    def evaluate(self, values: Values, lanes: int) -> dict[int, Lanes]:
        """The outputs for one packet, if the formula has no reductions."""
        return dict(zip(self.outputs, self.lift(values, lanes), strict=True))

    def finish(self, partials: Each, count: Lanes, values: Values) -> dict[int, Lanes]:
        late = self._raw(self.formula.late, values, range(partials[0].width))
        results = self.formula.finish(partials, count.convert(INT64), late)
        return dict(zip(self.outputs, results, strict=True))

    def _raw(self, inputs: Sequence[int], values: Values, lanes: range) -> Raw:
        """A packet's rows lie side by side, so the values of rows just repeat along it."""
        own = {i: values[self.inputs[i]] for i in inputs}
        return {i: x.pick(lane % x.width for lane in lanes) for i, x in own.items()}


def side_by_side(parts: Sequence[Sequence[Lanes]]) -> list[Lanes]:
    return [concatenate(each) for each in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Job:
    """Its operands are numbered: first the inputs, then the outputs."""

    links: tuple[Link, ...]
    inputs: tuple[Storage, ...]
    outputs: tuple[Storage, ...]

    @property
    def storages(self) -> tuple[Storage, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def is_chain(self) -> bool:
        return len(self.links) > 1

    @functools.cached_property
    def early(self) -> list[int]:
        """The inputs that are read for each element."""
        return [i for i in range(len(self.inputs)) if any(i in link.early for link in self.links)]

    @functools.cached_property
    def per_element(self) -> list[int]:
        """The operands that are read or written for each element, and not just for each row."""
        pointwise = [link for link in self.links if not link.formula.reductions]
        return [*self.early, *[i for link in pointwise for i in link.outputs]]

    @functools.cached_property
    def partials(self) -> list[Storage]:
        """One for each reduction."""
        return [Storage(x.partial_dtype) for link in self.links for x in link.formula.reductions]

    @property
    def partial_bytes(self) -> int:
        return sum([each.dtype.itemsize for each in self.partials])

    @functools.cached_property
    def most_lanes(self) -> int:
        """About how many elements a thread may take on in one step."""
        return MAX_WORK // max(sum([link.formula.cost for link in self.links]), 1)

    @functools.cached_property
    def widest_value(self) -> int:
        """In bytes."""
        operations = [x for link in self.links for x in link.formula.expression.operations]
        return max([each.dtype.itemsize for each in operations], default=1)

    def __str__(self) -> str:
        return ", then ".join(str(link.formula) for link in self.links)


@functools.lru_cache(maxsize=1024)
def job_of(formula: Formula) -> Job:
    operands, count = tuple(range(len(formula.storages))), len(formula.inputs)
    link = Link(formula, operands[:count], operands[count:])
    return Job((link,), formula.inputs, formula.outputs)
