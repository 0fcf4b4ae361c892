"""From a traced call and its operands' shardings to an answer, in each direction."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from phikit.dtypes import kind_of
from phikit.meta.tensor import MetaTensor
from phikit.spmd import choice, merging
from phikit.spmd.choice import Choice
from phikit.spmd.facts import Rule, factors_in
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedTensor
from phikit.trace.containers import taken_apart
from phikit.trace.graph import RESULT, Graph
from phikit.trace.recorder import Recorder, Source
from phikit.trace.scope import recording
from phikit.trace.tracer import Tracer


class Propagator:
    """Answers for one graph. Shardings are given for its inputs, in the order of their numbers."""

    def __init__(self, graph: Graph, constants: Sequence[Any] = ()) -> None:
        self.graph, self.constants = graph, constants
        """The values of the last inputs, which a decomposition brought with it."""
        self.rule, self.steps = merging.merged(graph, merging.steps_of(graph))

    def forward(self, mesh: Mesh, given: Sequence[Sharding]) -> "Answer":
        answer = self._forward(mesh, given)
        if self._decomposed is None or not answer.input_bytes:
            return answer
        other = self._decomposed._forward(mesh, given)
        is_kept = other.rule.keeps_split and bool(other.reductions)
        return other if is_kept or other.total_bytes < answer.total_bytes else answer

    def _forward(self, mesh: Mesh, given: Sequence[Sharding]) -> "Answer":
        given = self._with_constants(given)
        return Answer(self, self.rule, mesh, given, choice.forward(self.rule, mesh, given))

    def reverse(
        self, mesh: Mesh, given: Sequence[Sharding], wanted: Sequence[Sharding | None]
    ) -> "Answer":
        """Inputs that give the wanted outputs, or the nearest. None leaves an output open."""
        answers = []
        for own in dict.fromkeys([self._preferred, self, self._decomposed or self]):
            needed = choice.reverse(own.rule, mesh, own._with_constants(given), wanted).inputs
            answers.append(self.forward(mesh, needed[: len(given)]))
        # Another way to run the op wins only if it comes nearer without communicating inside.
        answers[1:] = [each for each in answers[1:] if not each.reductions]
        found = min(answers, key=lambda x: sum(map(operator.ne, x.choice.outputs, wanted)))
        own = found.propagator
        return Answer(own, own.rule, mesh, own._with_constants(given), found.choice)

    def gradient(
        self,
        mesh: Mesh,
        given: Sequence[Sharding],
        grads: Sequence[Sharding | None],
        wrt: Iterable[int] | None = None,
    ) -> "Answer":
        """From the inputs and then the outputs' gradients to a gradient for each input.

        None stands for an output that has no gradient. `wrt` are the inputs whose gradients count,
        by default all floats.
        """
        own = self._preferred
        wrt = range(len(given)) if wrt is None else wrt
        rule = transposed(own.rule, len(given), wrt, [each is not None for each in grads])
        pairs = zip(grads, own.rule.results, strict=True)
        given = (*given, *(Sharding.replicated(x.ndim) if g is None else g for g, x in pairs))
        return Answer(own, rule, mesh, given, choice.forward(rule, mesh, given))

    def _with_constants(self, given: Sequence[Sharding]) -> Sequence[Sharding]:
        if not self.constants:
            return given
        return (*given, *(Sharding.replicated(x.ndim) for x in self.rule.operands[len(given) :]))

    @property
    def _preferred(self) -> "Propagator":
        return self._decomposed if self._decomposed and self._decomposed.rule.keeps_split else self

    @functools.cached_property
    def _decomposed(self) -> "Propagator | None":
        """The same graph with the `steps` of each op that has them in the place of that op."""
        found = {x.results[0] - 1: x.rule.source for x in self.steps if x.rule.source.steps}
        if not found:
            return None
        recorder, nodes = Recorder(), self.graph.nodes
        recorder.sources += [Source(index) for index in range(len(self.rule.operands))]
        values: list[Any] = []
        with recording(recorder):
            for position, node in enumerate(nodes):
                arguments = [values[each] for each in node.arguments]
                if position in found:
                    operands = node.detail.operands_from(arguments)
                    values.append(traced_results(recorder, found[position].steps(*operands)))
                elif node.op == RESULT and node.arguments[0] in found:
                    values.append(arguments[0][node.detail])
                else:
                    places = tuple([each.position for each in arguments])
                    values.append(recorder.tracer_of(node._replace(arguments=places)))
        graph = recorder.graph_of([values[each] for each in self.graph.outputs])
        extra = recorder.sources[len(self.rule.operands) :]
        decomposed = Propagator(graph, [source.operand_in(()) for source in extra])
        decomposed.rule.keeps_split = any(each.prefers_steps for each in found.values())
        return decomposed


def traced_results(recorder: Recorder, returned: Any) -> list[Tracer]:
    return [recorder.tracer_for(each) for each in taken_apart(returned)[0]]


def is_differentiable(x: MetaTensor) -> bool:
    return kind_of(x.dtype) in "fc"


def transposed(rule: Rule, count: int, wrt: Iterable[int], has_grad: Sequence[bool]) -> Rule:
    """The rule of the backward pass, from the first `count` operands to their gradients.

    Along an axis that is in use, the gradient of what is split is split, that of what is copied is
    a pending sum, and that of a pending sum is copied.
    """
    operands, inputs = rule.operands[:count], rule.inputs[:count]
    reductions = [*rule.reduced]
    if not rule.keeps_split:
        reductions += [inner.reduced for inner in rule.inner]
    whole = rule.whole | {f for each in reductions for f, kind in each.items() if kind != "sum"}
    factors = frozenset(rule.sizes) - whole
    floats = {i for i in wrt if is_differentiable(operands[i])}
    # The derivative of a linear map is the same everywhere.
    groups, live = rule.linear("sum"), {i for i in floats - rule.unread if inputs[i] is not None}
    unread = [i for i in range(count) if all(any({i, j} <= x for x in groups) for j in live)]
    reduced = [
        dict.fromkeys(factors - factors_in([term]) - rule.added.get(i, frozenset()), "sum")
        if i in live
        else {}
        for i, term in enumerate(inputs)
    ]
    grads = {count + i: i for i, has in enumerate(has_grad) if has}
    group = frozenset(grads)
    results = [x if i in floats else _NO_GRADIENT for i, x in enumerate(operands)]
    terms = [term if i in floats else None for i, term in enumerate(inputs)]
    return dataclasses.replace(
        rule,
        operands=[*operands, *rule.results],
        results=results,
        inputs=[
            *inputs,
            *(x if has else None for x, has in zip(rule.outputs, has_grad, strict=True)),
        ],
        outputs=[term or ((),) * x.ndim for term, x in zip(terms, results, strict=True)],
        whole=whole,
        reduced=reduced,
        linear=lambda kind: [group] if kind in ("sum", "avg") else [],
        added={
            at: factors - factors_in([rule.outputs[i]]) - rule.reduced[i].keys()
            for at, i in grads.items()
        },
        unread=frozenset(),
        unmoved=frozenset([i for i in rule.unread if i < count]).union(unread),
        scopes=None if any(rule.reduced) or rule.inner else rule.scopes,
        inner=[*rule.inner] * 2,
    )


_NO_GRADIENT = MetaTensor((), "bool")


class Answer:
    """How a call runs on a mesh. All lists follow the graph's inputs and outputs."""

    def __init__(
        self,
        propagator: Propagator,
        rule: Rule,
        mesh: Mesh,
        given: Sequence[Sharding],
        chosen: Choice,
    ) -> None:
        self.propagator, self.rule, self.mesh = propagator, rule, mesh
        self.given, self.choice = given, chosen
        count = len(given) - (len(propagator.constants) if rule is propagator.rule else 0)
        self.needed = chosen.inputs[:count]
        """What each input has to be resharded to."""
        self.outputs = self._tensors(rule.results, chosen.outputs)

    def _tensors(self, metas: Any, shardings: Sequence[Sharding]) -> tuple[ShardedTensor, ...]:
        pairs = zip(metas, shardings, strict=False)
        return tuple([ShardedTensor(x.shape, x.dtype, self.mesh, each) for x, each in pairs])

    @functools.cached_property
    def inputs(self) -> tuple[ShardedTensor, ...]:
        return self._tensors(self.rule.operands, self.needed)

    @functools.cached_property
    def reductions(self) -> tuple[ShardedTensor, ...]:
        """The values that are all-reduced inside the op, as they are before that."""
        found = choice.inner_shardings(self.rule, self.choice.splits)
        return self._tensors([inner.tensor for inner, _ in found], [each for _, each in found])

    @functools.cached_property
    def input_bytes(self) -> int:
        return choice.input_bytes(self.rule, self.mesh, self.given, self.choice)

    @property
    def bytes(self) -> int:
        """What devices receive until the outputs are there, pending or not."""
        return self.input_bytes + choice.inner_bytes(self.rule, self.mesh, self.choice.splits)

    @property
    def total_bytes(self) -> int:
        """With the outputs' pending reductions."""
        return self.bytes + choice.pending_bytes(self.rule, self.mesh, self.choice)
