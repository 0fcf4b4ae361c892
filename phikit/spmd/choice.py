"""Decides what each mesh axis does in a call. It is the one search behind every direction.

An axis splits a factor on which some tensor already has it, carries a pending reduction through,
or is left unused. No axis is moved to a dim where nobody put it. Nothing here depends on the
number of devices.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from phikit.meta.tensor import MetaTensor
from phikit.spmd.facts import (
    SUMS,
    Dim,
    Factor,
    Inner,
    Rule,
    Splits,
    Term,
    axes_of,
    dims_of,
    factors_in,
    pending_of,
    resolved,
)
from phikit.spmd.mesh import Mesh
from phikit.spmd.resharding import cost
from phikit.spmd.sharding import Axes, Sharding

MAX_CANDIDATES = 512


class Choice(NamedTuple):
    splits: Splits
    inputs: tuple[Sharding, ...]
    outputs: tuple[Sharding, ...]


class _Passing(NamedTuple):
    kind: str
    group: frozenset[int]


_Role = tuple[Factor, ...] | _Passing
"""The factors that an axis splits, if any, or the reduction that stays pending along it."""


def forward(rule: Rule, mesh: Mesh, given: Sequence[Sharding]) -> Choice:
    """Operands that fit together stay as they are. Else the choice that moves the fewest bytes."""
    search = _Search(rule, mesh, given)
    search.hear(rule.inputs, given)
    for position, sharding in enumerate(given):
        if sharding.partial and rule.inputs[position] is not None:
            for axis, kind in sharding.partial:
                search.offer(axis, [_Passing(kind, x) for x in rule.linear(kind) if position in x])
    choices = search.choices()
    first = next(choices)
    if search.leaves_in_place(first) or not (others := list(choices)):
        return first
    best, least = first, (math.inf, math.inf)
    for choice in (first, *others):
        if search.leaves_in_place(choice):
            return choice
        later = pending_bytes(rule, mesh, choice)
        if later <= least[0]:
            now = input_bytes(rule, mesh, given, choice) + inner_bytes(rule, mesh, choice.splits)
            if (now + later, now) < least:
                best, least = choice, (now + later, now)
    return best


def reverse(
    rule: Rule, mesh: Mesh, given: Sequence[Sharding], wanted: Sequence[Sharding | None]
) -> Choice:
    """The choice whose results are nearest to those wanted, and among such the cheapest."""
    search, reachable = _Search(rule, mesh, given), factors_in(rule.inputs)
    asked = [(i, x) for i, x in enumerate(wanted) if x is not None]
    search.tries_unused = len(asked) > 1
    search.hear([rule.outputs[i] for i, _ in asked], [x for _, x in asked], reachable)
    for position, sharding in asked:
        for axis, kind in sharding.partial:
            factors = [f for f, each in rule.reduced[position].items() if each == kind]
            if any((factor,) in search.roles.get(axis, ()) for factor in factors):
                continue  # Another result's sharding leaves it pending already.
            factors.sort(key=lambda factor: -(rule.sizes[factor] or 0))
            search.offer(axis, [(factor,) for factor in factors if factor in reachable])
            search.offer(axis, [_Passing(kind, group) for group in rule.linear(kind)])

    def rank(choice: Choice) -> tuple[int, ...]:
        pairs = [(rule.results[i], choice.outputs[i], x) for i, x in asked]
        missed = sum([moved(x, mesh, got, want) for x, got, want in pairs])
        if not rule.keeps_split:
            missed += inner_bytes(rule, mesh, choice.splits)
        unmet = sum([len(_uses(got) ^ _uses(want)) for _, got, want in pairs])
        return missed, unmet, input_bytes(rule, mesh, given, choice)

    choices = list(search.choices())
    return min(choices, key=rank) if len(choices) > 1 else choices[0]


def moved(x: MetaTensor, mesh: Mesh, source: Sharding, target: Sharding) -> int:
    return 0 if source == target else cost(x.shape, x.dtype.itemsize, mesh, source, target)


def input_bytes(rule: Rule, mesh: Mesh, given: Sequence[Sharding], choice: Choice) -> int:
    return sum(map(moved, rule.operands, itertools.repeat(mesh), given, choice.inputs))


def pending_bytes(rule: Rule, mesh: Mesh, choice: Choice) -> int:
    """What it would take to carry out the results' pending reductions."""
    pairs = zip(rule.results, choice.outputs, strict=True)
    return sum([moved(x, mesh, each, resolved(each)) for x, each in pairs if each.partial])


def inner_bytes(rule: Rule, mesh: Mesh, splits: Splits) -> int:
    found = inner_shardings(rule, splits) if rule.inner else ()
    return sum([moved(inner.tensor, mesh, each, resolved(each)) for inner, each in found])


def inner_shardings(rule: Rule, splits: Splits) -> list[tuple[Inner, Sharding]]:
    """The values inside the op that have to be all-reduced, and how they are sharded till then."""
    return [
        (inner, Sharding(dims_of(inner.term, splits), pending))
        for inner in rule.inner
        if (pending := pending_of(inner.reduced, splits))
    ]


def _sharding(dims: tuple[Axes, ...], pending: dict[str, str]) -> Sharding:
    """Nothing is pending along an axis that splits the tensor."""
    if not pending:
        return Sharding(dims)
    split = sum(dims, ())
    return Sharding(dims, [pair for pair in pending.items() if pair[0] not in split])


def _uses(sharding: Sharding) -> set[Any]:
    placed = {(x, dim, i) for dim, axes in enumerate(sharding.dims) for i, x in enumerate(axes)}
    return placed.union(sharding.partial)


class _Search:
    def __init__(self, rule: Rule, mesh: Mesh, given: Sequence[Sharding]) -> None:
        self.rule, self.mesh, self.given = rule, mesh, given
        self.roles: dict[str, list[_Role]] = {}
        self.orders: dict[Factor, list[Axes]] = {}
        """The axes that each tensor has on a factor."""
        self.tries_unused = False

    def offer(self, axis: str, roles: Sequence[_Role]) -> None:
        for role in roles:
            if role not in (known := self.roles.setdefault(axis, [])):
                known.append(role)

    def hear(
        self,
        terms: Sequence[Term | None],
        shardings: Sequence[Sharding],
        among: set[Factor] | None = None,
    ) -> None:
        """Let the axes of these tensors split the factors that they lie on."""
        for term, sharding in zip(terms, shardings, strict=True):
            for dim, axes in zip(term or (), sharding.dims, strict=False):
                if axes and dim:
                    for factor, own in self._shared_out(dim, axes):
                        # What cannot stay on a minor factor may still fit on a major one.
                        for home in (factor, *self._majors_of(factor)):
                            if home not in self.rule.whole and (among is None or home in among):
                                if home == factor:
                                    self.orders.setdefault(factor, []).append(own)
                                for axis in own:
                                    self.offer(axis, [(home,)])

    def _majors_of(self, factor: Factor) -> list[Factor]:
        return [f for dim in self.rule.compounds if factor in dim for f in dim[: dim.index(factor)]]

    def _shared_out(self, dim: Dim, axes: Axes) -> Iterator[tuple[Factor, Axes]]:
        """Axes reach a minor factor once they have cut the major one into single elements."""
        for factor in dim[:-1]:
            size, count, taken = self.rule.sizes[factor], 1, 0
            while taken < len(axes) and count != size:
                count, taken = count * self.mesh.axes[axes[taken]], taken + 1
            yield factor, axes[:taken]
            if not (axes := axes[taken:]):
                return
        yield dim[-1], axes

    def choices(self) -> Iterator[Choice]:
        """The legal ones, those that keep the most first. There is always one."""
        options, is_found = [self._options(roles) for roles in self.roles.values()], False
        for roles in itertools.islice(itertools.product(*options), MAX_CANDIDATES):
            members: dict[Factor, Axes] = {}
            passing = {}
            for axis, role in zip(self.roles, roles, strict=True):
                if type(role) is _Passing:
                    passing[axis] = role
                else:
                    for factor in role:
                        members[factor] = (*members.get(factor, ()), axis)
            for splits in self._ordered(members):
                if self._is_legal(splits, passing):
                    is_found = True
                    yield self.choice(splits, passing)
        if not is_found:
            yield self.choice({}, {})

    def _options(self, roles: list[_Role]) -> list[_Role]:
        """To leave an axis unused can only pay, or be needed, if its factors are not plain ones."""
        rule = self.rule
        factors = [role[0] for role in roles if type(role) is not _Passing]
        if rule.scopes is not None and len(factors) > 1:
            joined = {frozenset(x): x for x in (self._joined(f, factors) for f in factors)}
            roles = [*joined.values(), *(role for role in roles if type(role) is _Passing)]
        special: list[Any] = [*rule.reduced, *rule.compounds, *(x.reduced for x in rule.inner)]
        is_plain = factors and not any(factor in each for each in special for factor in factors)
        is_plain = is_plain and not self.tries_unused
        return roles if is_plain else [*roles, ()]

    def _joined(self, first: Factor, factors: list[Factor]) -> tuple[Factor, ...]:
        """`first`, and as many of the others as never meet it or each other."""
        scopes: Any = self.rule.scopes
        joined, taken = [first], scopes[first]
        for factor in factors:
            if not taken & scopes[factor]:
                joined.append(factor)
                taken |= scopes[factor]
        return tuple(joined)

    def _ordered(self, members: dict[Factor, Axes]) -> Iterator[Splits]:
        """Several axes on a factor go in the order of one of the tensors, and then the rest."""
        shared = {
            factor: dict.fromkeys(
                tuple(dict.fromkeys([*(axis for axis in order if axis in axes), *axes]))
                for order in self.orders.get(factor, [axes])
            )
            for factor, axes in members.items()
            if len(axes) > 1
        }
        for orders in itertools.product(*shared.values()):
            yield members | dict(zip(shared, orders, strict=True)) if shared else members

    def _is_legal(self, splits: Splits, passing: Mapping[str, _Passing]) -> bool:
        rule = self.rule
        if passing and splits:
            # Reductions of different kinds do not commute.
            reduced = [*rule.reduced, *(inner.reduced for inner in rule.inner)]
            kinds = {kind for each in reduced for f, kind in each.items() if f in splits}
            passed = {role.kind for role in passing.values()}
            if kinds and len({"sum" if kind in SUMS else kind for kind in kinds | passed}) > 1:
                return False
        return all(self._cuts_blocks(dim, splits) for dim in rule.compounds)

    def _cuts_blocks(self, dim: Dim, splits: Splits) -> bool:
        """Whether splitting its factors so gives each device the very block that the dim would."""
        if splits.keys().isdisjoint(dim):
            return True
        sizes: list[Any] = [self.rule.sizes[factor] for factor in dim]
        last = max([i for i, factor in enumerate(dim) if factor in splits])
        if any(self.mesh.count(splits.get(dim[i], ())) != sizes[i] for i in range(last)):
            return False
        minor, lengths = math.prod(sizes[last + 1 :]), {sizes[last]}
        for count in [self.mesh.axes[axis] for axis in splits[dim[last]]]:
            pieces = {length: -(-length // count) for length in lengths if length}
            if any(-(-length * minor // count) != n * minor for length, n in pieces.items()):
                return False
            lengths = {*pieces.values(), *(length % n for length, n in pieces.items())}
        return True

    def choice(self, splits: Splits, passing: Mapping[str, _Passing]) -> Choice:
        rule, inputs = self.rule, []
        for position, (term, given) in enumerate(zip(rule.inputs, self.given, strict=True)):
            if term is None or position in rule.unmoved:
                inputs.append(given)
                continue
            dims = dims_of(term, splits)
            pending = {axis: x.kind for axis, x in passing.items() if position in x.group}
            if position in rule.added:
                pending |= dict.fromkeys(axes_of(rule.added[position], splits), "sum")
            if position in rule.unread:
                pending = dict(given.partial)
            inputs.append(_sharding(dims, pending))
        passed = {axis: role.kind for axis, role in passing.items()}
        outputs = [
            _sharding(dims_of(term, splits), pending_of(reduced, splits) | passed)
            for term, reduced in zip(rule.outputs, rule.reduced, strict=True)
        ]
        return Choice(splits, tuple(inputs), tuple(outputs))

    def leaves_in_place(self, choice: Choice) -> bool:
        """Whether devices only have to pick out parts of what they hold."""
        rule = self.rule
        for position, (old, new) in enumerate(zip(self.given, choice.inputs, strict=True)):
            if old == new:
                continue
            if position in rule.added:
                if not set(old.partial).issubset(new.partial):
                    return False
            elif old.partial != new.partial:
                return False
            if any(x != y[: len(x)] for x, y in zip(old.dims, new.dims, strict=True)):
                return False
        return rule.keeps_split or not (rule.inner and inner_shardings(rule, choice.splits))
