"""The facts about one call that propagation works from. `Factors` is the notation for them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from phikit.meta.tensor import MetaTensor
from phikit.spmd.sharding import Axes, Sharding

Factor = Hashable
Dim = tuple[Factor, ...]
"""The factors whose product a dim is, major first. A dim that has none is never split."""
Term = tuple[Dim, ...]
Splits = Mapping[Factor, Axes]
"""The mesh axes that split each factor, outermost first. Other factors are left out."""

SUMS = ("sum", "avg")


class Inner(NamedTuple):
    """A value inside an op that is all-reduced there, if one of these factors is split."""

    position: int
    tensor: MetaTensor
    term: Term
    reduced: Mapping[Factor, str]


@dataclass(slots=True)
class Rule:
    """Operands and results count by position, with lists flattened and None left out."""

    operands: Sequence[MetaTensor]
    results: Sequence[MetaTensor]
    inputs: Sequence[Term | None]
    """None for an operand that has no part in the results."""
    outputs: Sequence[Term]
    sizes: Mapping[Factor, int | None]
    whole: frozenset[Factor]
    reduced: Sequence[Mapping[Factor, str]]
    """For each result, the reduction that splitting a factor leaves pending."""
    compounds: Sequence[Dim] = ()
    """All dims of several factors, those of values inside the op too."""
    linear: Callable[[str], Iterable[frozenset[int]]] = lambda kind: ()
    """The groups of operands through which, together, a kind of pending reduction passes."""
    added: Mapping[int, frozenset[Factor]] = field(default_factory=dict)
    """Operands that must be a pending sum along the axes that split these factors."""
    unread: frozenset[int] = frozenset()
    """Operands that only lend their shard's shape, and so may stay pending."""
    unmoved: frozenset[int] = frozenset()
    """Operands that only suggest a sharding, and stay as they are."""
    scopes: Mapping[Factor, int] | None = None
    """Bit masks. One axis may split two factors if theirs are disjoint. None lets it split one."""
    inner: Sequence[Inner] = ()
    keeps_split: bool = False
    """Whether an inner reduction is preferred to moving the operands, whatever it costs."""
    source: Any = None
    """The `Factors` that this was made from, if any."""


def dims_of(term: Term, splits: Splits) -> tuple[Axes, ...]:
    """The axes that split each dim."""
    return tuple(
        [
            splits.get(dim[0], ()) if len(dim) == 1 else axes_of(dim, splits) if dim else ()
            for dim in term
        ]
    )


def axes_of(factors: Iterable[Factor], splits: Splits) -> Axes:
    return tuple([axis for factor in factors for axis in splits.get(factor, ())])


def pending_of(reduced: Mapping[Factor, str], splits: Splits) -> dict[str, str]:
    return {axis: kind for factor, kind in reduced.items() for axis in splits.get(factor, ())}


def resolved(sharding: Sharding) -> Sharding:
    """With its pending reductions carried out."""
    return Sharding(sharding.dims) if sharding.partial else sharding


def factors_in(terms: Iterable[Term | None]) -> set[Factor]:
    return {factor for term in terms for dim in term or () for factor in dim}
