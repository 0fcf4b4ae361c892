"""The rule of a traced function, from those of its steps: factors that meet in a dim are one."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from phikit.dtypes import FLOAT32, DType, is_narrow
from phikit.meta.tensor import MetaTensor
from phikit.spmd import rules
from phikit.spmd.factors import repeated_in
from phikit.spmd.facts import Dim, Factor, Inner, Rule, Splits, Term, axes_of, factors_in
from phikit.trace.graph import INPUT, LITERAL, RESULT, VIEWS, Graph, LibraryCall, Node


class Step(NamedTuple):
    """A node that computes something, with its own rule."""

    node: Node
    results: tuple[int, ...]
    """The positions of its values."""
    rule: Rule
    parts: Mapping[Factor, Dim] | None = None
    """What each of its factors is in the whole graph's rule. None if that is its own."""

    def own(self, splits: Splits) -> Splits:
        if self.parts is None:
            return splits
        return {f: axes for f, dim in self.parts.items() if (axes := axes_of(dim, splits))}


def meta_of_node(node: Node) -> MetaTensor:
    return MetaTensor.trusted(node.shape, node.dtype)


def held_dtype(graph: Graph, position: int) -> DType:
    """That in which a value waits for a reduction. As within a kernel, narrow floats are float32.

    Only results, and what library ops give and take, have to be rounded.
    """
    nodes, shown = graph.nodes, {position}
    if not is_narrow(nodes[position].dtype):
        return nodes[position].dtype
    is_rounded = position in graph.outputs or nodes[position].op == RESULT
    for at, node in enumerate(nodes):
        if not shown.isdisjoint(node.arguments):
            is_rounded |= type(node.detail) is LibraryCall
            if node.op in VIEWS:
                shown.add(at)
    return nodes[position].dtype if is_rounded else FLOAT32


def steps_of(graph: Graph) -> list[Step]:
    nodes, steps = graph.nodes, []
    for position in graph.needed_for(graph.outputs):
        node = nodes[position]
        if node.op not in (INPUT, LITERAL, RESULT):
            operands = [meta_of_node(nodes[each]) for each in node.arguments]
            results: Iterable[int] = (position,)
            if type(node.detail) is LibraryCall:  # The recorder puts its results right after it.
                results = range(position + 1, position + 1 + len(node.detail.results))
            steps.append(Step(node, tuple(results), rules.rule_of(node, operands)))
    return steps


def inputs_of(graph: Graph) -> tuple[int, ...]:
    found = [(node.detail, at) for at, node in enumerate(graph.nodes) if node.op == INPUT]
    return tuple([position for _, position in sorted(found)])


def merged(graph: Graph, steps: Sequence[Step]) -> tuple[Rule, Sequence[Step]]:
    """The rule from a graph's inputs to its outputs, and the steps with their `parts` in it."""
    inputs = inputs_of(graph)
    if len(steps) == 1 and (steps[0].node.arguments, steps[0].results) == (inputs, graph.outputs):
        return steps[0].rule, steps
    known, nodes = _Unifier(), graph.nodes
    terms: dict[int, Term] = {}
    names, passed_on = [], []
    for step in steps:
        own = {f: known.fresh(n, f in step.rule.whole) for f, n in step.rule.sizes.items()}
        names.append(own)
        for position, term in zip(step.node.arguments, step.rule.inputs, strict=True):
            term = _renamed(term or (), own)
            for dims in zip(terms.setdefault(position, term), term, strict=True):
                known.unify(*dims)
        for position, term in zip(step.results, step.rule.outputs, strict=True):
            terms[position] = _renamed(term, own)
    for position in graph.outputs:
        if position not in terms:
            terms[position] = tuple([known.fresh(size) for size in nodes[position].shape])
            passed_on.append(position)
    terms = {at: tuple(map(known.resolve, term)) for at, term in terms.items()}
    steps = [
        step._replace(parts={f: known.resolve(dim) for f, dim in own.items()})
        for step, own in zip(steps, names, strict=True)
    ]
    whole = {*known.resolve(tuple(known.whole))}
    scopes = dict.fromkeys(known.sizes, 0)
    compounds = {dim for term in terms.values() for dim in term}
    bit = 0
    for step in steps:
        parts: Mapping[Factor, Dim] = step.parts or {}
        masks = step.rule.scopes or dict.fromkeys(parts, 1)
        whole.update(repeated_in(parts.values()))
        compounds.update(parts.values())
        for own_factor, dim in parts.items():
            for factor in dim:
                scopes[factor] |= masks[own_factor] << bit
        bit += max(masks.values(), default=0).bit_length()
    for position in passed_on:
        scopes.update(dict.fromkeys(sum(terms[position], ()), 1 << bit))
        bit += 1
    pending, inner = _reductions(graph, steps, terms, whole)
    for index, (position, reduced) in enumerate(pending.items(), bit):
        for factor in (*reduced, *sum(terms[position], ())) if reduced else ():
            scopes[factor] |= 1 << index
    read = {
        at for x in steps for i, at in enumerate(x.node.arguments) if i not in x.rule.unread
    }.union(graph.outputs)
    rule = Rule(
        operands=[meta_of_node(nodes[each]) for each in inputs],
        results=[meta_of_node(nodes[each]) for each in graph.outputs],
        inputs=[terms.get(each) for each in inputs],
        outputs=[terms[each] for each in graph.outputs],
        sizes=known.sizes,
        whole=frozenset(whole),
        reduced=[pending.get(each, {}) for each in graph.outputs],
        compounds=[dim for dim in compounds if len(dim) > 1],
        linear=functools.cache(functools.partial(_linear_groups, graph, steps)),
        unread=frozenset([i for i, each in enumerate(inputs) if each not in read]),
        scopes=scopes,
        inner=inner,
    )
    return rule, steps


def _renamed(term: Term, names: Mapping[Factor, Dim]) -> Term:
    return tuple([names[dim[0]] if len(dim) == 1 else sum(map(names.get, dim), ()) for dim in term])  # type: ignore[arg-type]


class _Unifier:
    def __init__(self) -> None:
        self.sizes: dict[Factor, int | None] = {}
        self.whole: set[Factor] = set()
        self._parts: dict[Factor, Dim] = {}

    def fresh(self, size: int | None, is_whole: bool = False) -> Dim:
        factor = len(self.sizes)
        self.sizes[factor] = size
        if is_whole:
            self.whole.add(factor)
        return (factor,)

    def resolve(self, dim: Dim) -> Dim:
        parts = self._parts
        while not parts.keys().isdisjoint(dim):
            dim = tuple([part for factor in dim for part in parts.get(factor, (factor,))])
        return dim

    def unify(self, first: Dim, second: Dim) -> None:
        """Two views of one dim. Where they cut it at places that do not nest, it stays whole."""
        while (first := self.resolve(first)) != (second := self.resolve(second)):
            if len(second) == 1:  # The newer gives way, which keeps the chains short.
                first, second = second, first
            if len(first) == 1 and second and first[0] not in second:
                self._parts[first[0]] = second
                return
            if not (first and second and self._unify_majors(first[0], second[0])):
                self.whole.update(first, second)
                return
            first, second = self.resolve(first)[1:], self.resolve(second)[1:]

    def _unify_majors(self, one: Factor, other: Factor) -> bool:
        if one == other:
            return True
        small, large = sorted((one, other), key=lambda factor: self.sizes[factor] or 0)
        part, size = self.sizes[small], self.sizes[large]
        if not part or not size or size % part:
            return False
        self._parts[large] = (small, *(self.fresh(size // part) if size > part else ()))
        return True


def _reductions(
    graph: Graph,
    steps: Sequence[Step],
    terms: Mapping[int, Term],
    whole: set[Factor],
) -> tuple[dict[int, dict[Factor, str]], list[Inner]]:
    """What can stay pending in each value, all the way to the outputs, and what cannot."""

    @functools.cache
    def stopped(kind: str) -> set[int]:
        """The values in which this reduction cannot stay pending."""
        found: set[int] = set()
        for step in reversed(steps):
            goes_on = found.isdisjoint(step.results)
            arguments = step.node.arguments
            found.update(x for x in arguments if not (goes_on and _carries(graph, step, x, kind)))
        return found

    pending: dict[int, dict[Factor, str]] = {}
    inner = []
    for step in steps:
        carried = {f: k for at in step.node.arguments for f, k in pending.get(at, {}).items()}
        parts: Mapping[Factor, Dim] = step.parts or {}
        for position, own in zip(step.results, step.rule.reduced, strict=True):
            reduced = {p: kind for f, kind in own.items() for p in parts[f] if p not in whole}
            if all(position not in stopped(kind) for kind in set(reduced.values())):
                pending[position] = carried | reduced
            else:
                tensor = MetaTensor.trusted(
                    graph.nodes[position].shape, held_dtype(graph, position)
                )
                inner.append(Inner(position, tensor, terms[position], reduced))
    return pending, inner


def _carries(graph: Graph, step: Step, position: int, kind: str) -> bool:
    """Whether a step scales or rearranges this one value, so that it may as well stay pending."""
    arguments, nodes = step.node.arguments, graph.nodes
    others = [nodes[each] for each in arguments if each != position]
    return (
        len(others) == len(arguments) - 1
        and all(node.op in (INPUT, LITERAL) and not node.shape for node in others)
        and frozenset([arguments.index(position)]) in step.rule.linear(kind)
        and factors_in(step.rule.outputs) <= factors_in(step.rule.inputs) | _of_size_one(step.rule)
    )


def _of_size_one(rule: Rule) -> set[Factor]:
    return {factor for factor, size in rule.sizes.items() if size == 1}


def _linear_groups(graph: Graph, steps: Sequence[Step], kind: str) -> list[frozenset[int]]:
    """The sets of inputs that, if pending, leave all outputs pending and need no reduction."""
    inputs = inputs_of(graph)
    groups = [step.rule.linear(kind) for step in steps]
    found = []
    for start in inputs:
        parts = _closure(graph, list(zip(steps, groups, strict=True)), start)
        if parts is not None:
            found.append(frozenset([i for i, position in enumerate(inputs) if position in parts]))
    return list(dict.fromkeys(found))


def _closure(
    graph: Graph, steps: Sequence[tuple[Step, Iterable[frozenset[int]]]], start: int
) -> set[int] | None:
    """All values that must be pending if one input is, or None if some step cannot have that."""
    parts, count = {start, *graph.outputs}, 0
    while len(parts) > count:
        count = len(parts)
        # Forward first: a step's group is chosen by its arguments, if any is pending.
        for step, groups in itertools.chain(
            (each for each in steps if not parts.isdisjoint(each[0].node.arguments)),
            (each for each in reversed(steps) if not parts.isdisjoint(each[0].results)),
        ):
            pending = {i for i, position in enumerate(step.node.arguments) if position in parts}
            group = next((each for each in groups if each >= pending), None)
            if group is None:
                return None
            parts.update(step.results, [step.node.arguments[i] for i in group])
    return None if any(graph.nodes[each].op == LITERAL for each in parts) else parts
