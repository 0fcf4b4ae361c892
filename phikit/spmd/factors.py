"""The language of sharding rules: which factors each dim is made of, and what they are."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from phikit.dtypes import kind_of
from phikit.errors import ShardingError
from phikit.meta.tensor import MetaTensor
from phikit.spmd.facts import SUMS, Dim, Factor, Rule, Term
from phikit.spmd.sharding import REDUCTIONS

Written = str | Sequence[Any]
"""A term: "b (h d) _ ...", or the same as a list: ["b", ("h", "d"), None, ...]."""
Names = str | Iterable[Factor]

_ENTRY = re.compile(r"\(([\w ]*)\)|(\.\.\.)|(\w+)|(\S)")


@dataclass(slots=True)
class Factors:
    """How an op may be sharded, as in `Factors("m k, k n -> m n", reduced={"k": "sum"})`.

    There is a term for each operand and result, with an entry for each dim: a factor's name,
    "(h d)" for a product of factors, or "_" for a dim that is never split. "..." stands for dims
    that line up from the right. Dims with the same factor are split alike, but an operand's dim of
    size 1 broadcasts. The term of an absent operand or result is ignored, that of a list serves
    all its arrays, and the last result's serves any further results.

    Args:
        inputs, outputs: The whole notation, or else a list of terms for each side.
        reduced: The reduction that splitting a factor leaves pending in the results that lack it.
            A list has one such dict for each result. Other results must not depend on the factor.
        whole: The factors that are never split, "..." among them if need be.
        sizes: Those that the shapes do not give.
        linear: Groups of operands, such as ["x bias", "w bias"]. The op is linear in each group as
            one vector, while the other operands stay fixed. "xs[0]" is one array of a list.
        commutes: The pending reductions that pass through those groups.
        added: Operands that are added to a sum, and so must count on one of its shards only.
        unread: Operands whose values do not matter.
        apart: Whether one mesh axis may split a different factor in each operand.
        attributes: From a `Shard` to the attributes that differ there.
        instead: From a `Shard` and its operands to its results, in the place of the op.
        steps: From the operands to the results by other ops, between which reductions are carried
            out. It is taken where it moves fewer bytes.
        prefers_steps: Whether it is also taken wherever it keeps the operands split.
    """

    inputs: str | Sequence[Written]
    outputs: Sequence[Written] = ()
    _: KW_ONLY
    reduced: Mapping[Any, str] | Sequence[Mapping[Any, str]] | None = None
    whole: Names = ()
    sizes: Mapping[Any, int | None] | None = None
    linear: Sequence[str] = ()
    commutes: Sequence[str] = SUMS
    added: str = ""
    unread: str = ""
    apart: bool = False
    attributes: Callable[[Any], Mapping[str, Any]] | None = None
    instead: Callable[..., Any] | None = None
    steps: Callable[..., Any] | None = None
    prefers_steps: bool = False

    def terms(self) -> tuple[Sequence[Written], Sequence[Written]]:
        if not isinstance(self.inputs, str):
            return self.inputs, self.outputs
        left, arrow, right = self.inputs.partition("->")
        if not arrow:
            raise ShardingError(f"the rule is {self.inputs!r}, expected 'operands -> results'")
        return left.split(","), right.split(",")

    def bind(self, named: Mapping[str, Any], results: Sequence[MetaTensor]) -> Rule:
        """The rule of a call. An operand is a MetaTensor, a list of them, or None."""
        operands, places, inputs = self.bind_operands(named)
        written = self.terms()[1]
        outputs = [
            _term(written[min(i, len(written) - 1)], x, f"result {i}")
            for i, x in enumerate(results)
        ]
        whole = set(self.whole.split() if isinstance(self.whole, str) else self.whole)
        tensors, terms = [*operands, *results], [*inputs, *outputs]
        if "..." in whole:
            whole.update(range(-max(map(len, terms)), 0))
        sizes = sizes_of(tensors, terms, self.sizes, whole, len(operands))
        terms = [_settled(*pair, sizes, whole) for pair in zip(tensors, terms, strict=True)]
        if whole:
            terms = [
                tuple([() if whole.issuperset(dim) else dim for dim in term]) for term in terms
            ]
        inputs, outputs = terms[: len(operands)], terms[len(operands) :]
        rule = Rule(operands, results, inputs, outputs, sizes, frozenset(whole), (), source=self)
        rule.reduced = self._reduced(outputs, sizes, whole)
        rule.compounds = [dim for term in terms for dim in term if len(dim) > 1]
        if self.linear:
            groups = [_positions(group, places) for group in self.linear]
            rule.linear = functools.partial(_passing, groups, self.commutes, operands, results)
        if self.added:
            summed = frozenset(f for x in rule.reduced for f, kind in x.items() if kind == "sum")
            rule.added = dict.fromkeys(_positions(self.added, places), summed)
        if self.unread:
            rule.unread = _positions(self.unread, places)
        if self.apart:
            rule.scopes = scopes = dict.fromkeys(sizes, 0)
            pending = [*[{}] * len(operands), *rule.reduced]
            for position, (term, reduced) in enumerate(zip(terms, pending, strict=True)):
                for factor in sum(term, (*reduced,)) if any(term) else ():
                    scopes[factor] |= 1 << position
        return rule

    def bind_operands(
        self, named: Mapping[str, Any]
    ) -> tuple[list[MetaTensor], dict[str, range], list[Term]]:
        """The arrays among the operands, where each name's are among them, and their terms."""
        written = self.terms()[0]
        operands: list[MetaTensor] = []
        places = {}
        for name, operand in named.items():
            start = len(operands)
            operands += operand if type(operand) is list else () if operand is None else (operand,)
            places[name] = range(start, len(operands))
        if len(written) == len(named):
            written = [x for x, place in zip(written, places.values(), strict=True) for _ in place]
        elif len(written) != len(operands):
            raise ShardingError(
                f"the rule has {len(written)} terms for operands, "
                f"expected one for each of {', '.join(named)}"
            )
        terms = [
            _term(written[i], operands[i], name) for name, place in places.items() for i in place
        ]
        return operands, places, terms

    def _reduced(
        self, outputs: Sequence[Term], sizes: Mapping[Factor, Any], whole: set[Factor]
    ) -> list[dict[Factor, str]]:
        if not self.reduced:
            return [{}] * len(outputs)
        each = [self.reduced] * len(outputs) if isinstance(self.reduced, Mapping) else self.reduced
        found = []
        for term, given in zip(outputs, each, strict=False):
            if not set(given.values()).issubset(REDUCTIONS) or "avg" in given.values():
                raise ShardingError(
                    f"the rule reduces by {given}, expected sum, prod, max, min, any or all"
                )
            kinds, kept = dict(given), sum(term, ())
            if "..." in kinds:
                kinds |= {f: kinds["..."] for f in sizes if type(f) is int and f < 0}
            found.append(
                {f: k for f, k in kinds.items() if f in sizes and f not in kept and f not in whole}
            )
        return found


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[Any, ...]:
    entries: list[Any] = []
    for match in _ENTRY.finditer(text):
        product, dots, name, stray = match.groups()
        if stray:
            raise ShardingError(f"the term {text!r} has {stray!r}, expected names, (), _ or ...")
        entries.append(... if dots else None if name == "_" else name or tuple(product.split()))
    return tuple(entries)


def expanded(written: Written, ndim: int | None) -> Term:
    """Without a rank, "..." stays. Its dims are the factors -1, -2 and so on, from the right."""
    entries: Sequence[Any] = _parsed(written) if isinstance(written, str) else written
    if ndim is not None and ... in entries:
        at = entries.index(...)
        entries = (*entries[:at], *range(len(entries) - 1 - ndim, 0), *entries[at + 1 :])
    return tuple([x if type(x) is tuple else () if x is None else (x,) for x in entries])


def _term(written: Written, tensor: MetaTensor, name: str) -> Term:
    term = expanded(written, len(tensor.shape))
    if len(term) != len(tensor.shape):
        raise ShardingError(
            f"the rule has the term {written!r} for {name}: {tensor}, expected an entry a dim"
        )
    return term


def sizes_of(
    tensors: Sequence[MetaTensor],
    terms: Sequence[Term],
    given: Mapping[Factor, int | None] | None,
    whole: set[Factor],
    operand_count: int,
) -> dict[Factor, int | None]:
    """The size of each factor. Those that turn out not to be splittable join `whole`."""
    sizes = dict(given or ())
    products = []
    for position, (tensor, term) in enumerate(zip(tensors, terms, strict=True)):
        for size, dim in zip(tensor.shape, term, strict=True):
            if len(dim) > 1:
                products.append((size, dim))
            elif dim and (known := sizes.setdefault(factor := dim[0], size)) != size:
                if size == 1 and position < operand_count:
                    continue
                if known is None or known == 1:
                    sizes[factor] = size
                elif size is not None and factor not in whole:
                    raise ShardingError(
                        f"the rule gives the factor {factor!r} the sizes {known} and {size}, "
                        "expected one size for a factor that may be split"
                    )
    for size, dim in sorted(products, key=lambda pair: sum(f not in sizes for f in pair[1])):
        parts = [sizes[factor] for factor in dim if factor in sizes]
        rest = None if None in parts else math.prod(parts)  # type: ignore[arg-type]
        if len(missing := [factor for factor in dim if factor not in sizes]) == 1:
            sizes[missing[0]] = size // rest if size and rest else None
        if not (size and rest):
            whole.update(dim)
        elif len(missing) > 1 or (size % rest if missing else size not in (1, rest)):
            raise ShardingError(
                f"the rule makes a dim of size {size} of the factors {dim}, "
                f"expected sizes whose product that is; known are {sizes}"
            )
    return sizes


def _settled(
    tensor: MetaTensor, term: Term, sizes: Mapping[Factor, int | None], whole: set[Factor]
) -> Term:
    """Less the dims that broadcast, and the parts of products that have size 1."""
    dims: list[Dim] = []
    for size, dim in zip(tensor.shape, term, strict=True):
        if len(dim) > 1:
            ones = [factor for factor in dim if sizes.get(factor) == 1]
            whole.update(ones)
            dim = tuple([factor for factor in dim if factor not in ones])
        dims.append(() if size == 1 and dim and sizes.get(dim[0]) != 1 else dim)
    whole.update(repeated_in(dims))
    return tuple(dims)


def repeated_in(term: Iterable[Dim]) -> list[Factor]:
    """The factors of a diagonal, which no sharding cuts into blocks."""
    factors = sum(term, ())
    return [] if len({*factors}) == len(factors) else [f for f in factors if factors.count(f) > 1]


def _positions(names: str, places: Mapping[str, range]) -> frozenset[int]:
    positions: list[int] = []
    for entry in names.split():
        name, _, index = entry.partition("[")
        if name not in places:
            raise ShardingError(
                f"the rule names the operand {name!r}, expected one of {', '.join(places)}"
            )
        positions += [places[name][int(index[:-1])]] if index else places[name]
    return frozenset(positions)


def _passing(
    groups: Sequence[frozenset[int]],
    kinds: Sequence[str],
    operands: Sequence[MetaTensor],
    results: Sequence[MetaTensor],
    kind: str,
) -> list[frozenset[int]]:
    """Integers wrap and floats do not, so a conversion is linear only among floats.

    It must lose nothing either, or terms that cancel would each be rounded first.
    """

    def survives(x: MetaTensor) -> bool:
        is_float = kind_of(x.dtype) in "fc" and kind in SUMS
        return all(
            x.dtype == y.dtype or (is_float and np.can_cast(x.dtype, y.dtype)) for y in results
        )

    if kind not in kinds:
        return []
    return [group for group in groups if group and all(survives(operands[i]) for i in group)]
