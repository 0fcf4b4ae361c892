"""Appends to a program the steps of its backward pass. Only their shardings are worked out.

A value's gradient is brought into that value's own sharding, once, when the last of its terms has
come. Through views and reshardings the terms pass as they are, to be summed with the others.
"""

import functools
from collections.abc import Iterable, Sequence

from phikit.errors import TraceError
from phikit.planning.program import FOREVER, Compute, Line, Move, Part, Program, Value
from phikit.spmd.execution import INNER
from phikit.spmd.facts import resolved
from phikit.spmd.propagation import Answer, Propagator, is_differentiable
from phikit.spmd.sharding import Sharding


def add_backward_pass(program: Program, parameters: Iterable[Value]) -> dict[Value, Value]:
    """Returns the gradient of each of the `parameters` on which a result depends."""
    parameters = [x for x in parameters if is_differentiable(x.tensor)]
    gradients = _Pass(program, parameters).run()
    for gradient in gradients.values():
        gradient.buffer.last = FOREVER
    return gradients


def _read_by(step: Move | Compute) -> Sequence[Value]:
    """The inputs on whose values the outputs depend."""
    if isinstance(step, Move) or step.answer is None:
        return step.inputs
    rule = step.answer.rule
    return [
        x for i, x in enumerate(step.inputs) if i not in rule.unread and rule.inputs[i] is not None
    ]


class _Pass:
    def __init__(self, program: Program, parameters: Sequence[Value]) -> None:
        self.program, self.parameters = program, parameters
        self.terms: dict[Value, dict[Sharding, Value]] = {}
        """What has come of each value's gradient. Terms that are sharded alike add up in place."""
        self.steps, self.tracked = self._on_the_way()
        self.first_reader = {x: step for step in reversed(self.steps) for x in _read_by(step)}
        self.maker = {x: step for step in self.steps for x in step.outputs}
        self._answer = functools.cache(Propagator.gradient)

    def _on_the_way(self) -> tuple[list[Move | Compute], set[Value]]:
        """The steps between the parameters and the results, and what depends on parameters."""
        program, tracked = self.program, {*self.parameters}
        for step in program.steps:
            if not tracked.isdisjoint(_read_by(step)):
                tracked.update(x for x in step.outputs if is_differentiable(x.tensor))
        for value, line in program.gathered.items():
            if value in tracked and value not in program.results:
                raise TraceError(
                    f"{line} gathers a value that has a gradient, which cannot be followed through "
                    "plain arrays; expected .reshard(None), or the gathered array to be returned"
                )
        reached, steps = tracked.intersection(program.results), []
        for step in reversed(program.steps):
            if not reached.isdisjoint(step.outputs):
                reached |= tracked.intersection(_read_by(step))
                steps.append(step)
        return steps[::-1], tracked

    def run(self) -> dict[Value, Value]:
        for result in self.tracked.intersection(self.program.results):
            sharding = resolved(result.tensor.sharding)
            self.terms[result] = {sharding: self._new_before(result, sharding)}
        for step in reversed(self.steps):
            if isinstance(step, Move):
                for term in self.terms.pop(step.outputs[0]).values():
                    self._add(step.inputs[0], term)
            else:
                self._through(step)
            for value in dict.fromkeys(_read_by(step)):
                if self.first_reader[value] is step and value in self.terms and self._is_due(value):
                    self._sum_up(value, f"{step.op}_grad", step.line, Part.OF_PREVIOUS)
        return {x: next(iter(self.terms[x].values())) for x in self.parameters if x in self.terms}

    def _new_before(self, like: Value, sharding: Sharding) -> Value:
        value = self.program.new(like.tensor, sharding)
        value.buffer.first = value.buffer.last = len(self.program.steps) - 1
        return value

    def _is_due(self, value: Value) -> bool:
        maker = self.maker.get(value)
        return maker is None or (isinstance(maker, Compute) and not maker.is_view)

    def _add(self, value: Value, term: Value) -> None:
        total = self.terms.setdefault(value, {}).setdefault(term.tensor.sharding, term)
        self.program.hold(total)

    def _sum_up(self, value: Value, op: str, line: Line, part: Part) -> None:
        target, argument = resolved(value.tensor.sharding), f"gradient of {value.name or 'a value'}"
        for term in self.terms.pop(value).values():
            self._add(value, self._moved(term, target, op, argument, line, part))

    def _moved(
        self, value: Value, target: Sharding, op: str, argument: str, line: Line, part: Part
    ) -> Value:
        if value.tensor.sharding == target:
            return value
        move = self.program.move(value, target, op, argument, line)
        self.program.make_implicit(move, part)
        return move.outputs[0]

    def _through(self, step: Compute) -> None:
        assert step.answer is not None
        program, op, line, count = self.program, f"{step.op}_grad", step.line, len(step.inputs)
        grads: list[Value | None] = []
        for value in step.outputs:
            terms = self.terms.get(value, {})
            if len(terms) > 1 or (terms and self._is_due(value)):
                self._sum_up(value, op, line, Part.OF_NEXT)
            grads.append(next(iter(self.terms.pop(value, {}).values()), None))
        wanted = self.tracked.intersection(_read_by(step))
        answer: Answer = self._answer(
            step.answer.propagator,
            step.answer.mesh,
            tuple([x.tensor.sharding for x in step.inputs]),
            tuple([x and x.tensor.sharding for x in grads]),
            tuple([i for i, x in enumerate(step.inputs) if x in wanted]),
        )
        # What a linear op's gradient does not read need not be kept for it.
        inputs = [
            self._moved(
                x, needed, op, "saved value" if i < count else "gradient", line, Part.OF_NEXT
            )
            for i, (x, needed) in enumerate(zip([*step.inputs, *grads], answer.needed, strict=True))
            if x is not None and i not in answer.rule.unmoved and answer.rule.inputs[i] is not None
        ]
        for x in answer.reductions:
            self._moved(
                program.new(x, x.sharding), resolved(x.sharding), op, INNER, line, Part.OF_NEXT
            )
        pairs = [
            pair for pair in zip(step.inputs, answer.outputs, strict=False) if pair[0] in wanted
        ]
        outputs = [program.new(x, x.sharding) for _, x in pairs]
        program.add(Compute(op, line, inputs, outputs))
        for (value, _), term in zip(pairs, outputs, strict=True):
            self._add(value, term)
