"""Runs a function on sharded MetaTensors, and writes down the events that a real run would have."""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from phikit.planning.program import FOREVER, Compute, Line, Move, Part, Program, Value
from phikit.spmd import events
from phikit.spmd.execution import INNER
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedTensor

_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
"""phikit's files, and the one whose wrappers its functions have."""


def users_line() -> Line:
    """The innermost line of the stack that is not phikit's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


class Recording:
    """A listener that builds a program.

    As in a real run, memory is held for as long as the function refers to its array. So this refers
    to the arrays only weakly.
    """

    def __init__(self) -> None:
        self.program = Program()
        self._values: dict[int, tuple[Any, Value]] = {}
        """By an array's id: a reference to it, and what it now holds."""
        self._moves: dict[Value, Move] = {}
        self._computation: Any = None

    def add_argument(self, x: ShardedTensor, name: str) -> None:
        if id(x) not in self._values:
            self._value_of(x).name = name

    def add_result(self, x: Any) -> None:
        if isinstance(x, ShardedTensor) or id(x) in self._values:
            self.program.results.append(self._value_of(x))

    def finished(self) -> Program:
        """What is still referred to stays. Call this while the results are."""
        for _, value in [*self._values.values()]:
            value.buffer.last = FOREVER
        self._values.clear()
        return self.program

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.Computation):
            if event.inputs:
                self._computation = event
            else:
                self._computed(event, None)
        elif isinstance(event, events.Call):
            computation, self._computation = self._computation, None
            self._computed(computation, event)
        elif isinstance(event, events.Resharding):
            self._resharded(event)
        else:
            self._updated(event)

    def _resharded(self, event: events.Resharding) -> None:
        program, x, result = self.program, event.source, event.result
        is_inner, is_plain = event.argument == INNER, not isinstance(result, ShardedTensor)
        is_asked = is_plain or event.op == "reshard"
        source = self._value_of(x) if is_asked else self._passing(x)
        target = Sharding.replicated(x.ndim) if is_plain else result.sharding
        move = program.move(source, target, event.op, event.argument, users_line())
        if is_inner:
            move.part = Part.OF_NEXT
            return
        (value,) = move.outputs
        self._moves[value] = move
        if is_plain:
            program.gathered[value] = move.line
        self._follow(result, value)

    def _computed(self, event: events.Computation, call: events.Call | None) -> None:
        program, inputs = self.program, []
        for given, read in zip(call.inputs if call else (), event.inputs, strict=True):
            move = None if given is read else self._moves.get(self._known(read))
            if move is not None:
                program.make_implicit(move, Part.OF_NEXT)
            inputs.append(self._passing(read))
            if isinstance(given, ShardedTensor) and id(given) not in self._values:
                self._settle(given, (move.inputs if move else inputs)[-1])
        base = inputs[0] if event.is_view else None
        outputs = [program.new(x, x.sharding, base) for x in event.outputs]
        answer = call.answer if call else None
        program.add(Compute(event.op, users_line(), inputs, outputs, answer, event.is_view))
        for x, value in zip(event.outputs, outputs, strict=True):
            self._follow(x, value)

    def _updated(self, event: events.Update) -> None:
        program, source, old = self.program, self._value_of(event.source), self._value_of(event.out)
        program.make_implicit(self._moves[source], Part.OF_PREVIOUS)
        new = program.new(old.tensor, old.tensor.sharding, old)
        program.add(Move(event.op, users_line(), (source,), (new,), "out", (), Part.OF_PREVIOUS))
        self._follow(event.out, new)

    def _known(self, x: Any) -> Any:
        return self._values.get(id(x), (None, None))[1]

    def _passing(self, x: ShardedTensor) -> Value:
        """If no step has made `x`, it may stand for a plain array, and so counts for this step."""
        return self._known(x) or self.program.new(x, x.sharding)

    def _value_of(self, x: ShardedTensor) -> Value:
        return self._known(x) or self._settle(x, self._passing(x))

    def _settle(self, x: ShardedTensor, value: Value) -> Value:
        """`x` is the user's, and was there from the start."""
        value.buffer.first, value.buffer.last = -1, FOREVER
        self.program.inputs.append(value)
        self._follow(x, value)
        return value

    def _follow(self, x: ShardedTensor, value: Value) -> None:
        self._values[id(x)] = weakref.ref(x, self._releaser(id(x))), value

    def _releaser(self, key: int) -> Callable[[Any], None]:
        return lambda _: self.program.hold(self._values.pop(key)[1])
