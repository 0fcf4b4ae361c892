"""The reductions that share a loop, taken through their steps together."""

import itertools
from collections.abc import Iterator, Sequence

from phikit.kernels.lanes import Lanes, Target, fold
from phikit.kernels.scalar.reductions import Reduction, Total

Each = tuple[Lanes, ...]
"""A burst, or a partial, for each reduction."""


class Siblings(tuple[Reduction, ...]):
    """The methods are those of `Reduction`. Their running totals are joined into one flat tuple."""

    @property
    def partial_sizes(self) -> list[int]:
        return [reduction.partial_dtype.itemsize for reduction in self]

    def paired(self, values: Sequence[Lanes]) -> Iterator[tuple[Reduction, Lanes]]:
        return zip(self, values, strict=True)

    def no_burst(self, target: Target, width: int) -> Each:
        return tuple(target.constant(each.identity, each.burst_dtype, width) for each in self)

    def combine(self, x: Sequence[Lanes], y: Sequence[Lanes]) -> Each:
        return tuple(each.combine(a, b) for each, a, b in zip(self, x, y, strict=True))

    def fold(self, values: Sequence[Lanes], width: int) -> Each:
        return tuple(fold(x, each.combine, width) for each, x in self.paired(values))

    def widen(self, bursts: Sequence[Lanes]) -> Each:
        return tuple(each.widen(burst) for each, burst in self.paired(bursts))

    def start(self, target: Target, width: int) -> Total:
        return tuple(part for each in self for part in each.start(target, width))

    def accumulate(self, total: Total, partials: Sequence[Lanes]) -> Total:
        parts = zip(self, self._split(total), partials, strict=True)
        return tuple(part for each, own, partial in parts for part in each.accumulate(own, partial))

    def accumulate_loosely(self, total: Total, partials: Sequence[Lanes]) -> Total:
        parts = zip(self, self._split(total), partials, strict=True)
        return tuple(part for each, own, x in parts for part in each.accumulate_loosely(own, x))

    def tighten(self, total: Total) -> Total:
        parts = zip(self, self._split(total), strict=True)
        return tuple(part for each, own in parts for part in each.tighten(own))

    def settle(self, total: Total) -> Each:
        return tuple(each.settle(own) for each, own in zip(self, self._split(total), strict=True))

    def _split(self, total: Total) -> list[Total]:
        parts, target = iter(total), total[0].target
        return [tuple(itertools.islice(parts, len(each.start(target, 1)))) for each in self]
