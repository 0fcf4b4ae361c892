"""Chooses shardings for the arguments that were left open."""

import itertools
from collections.abc import Callable, Container, Mapping, Sequence

from phikit.planning.program import Compute, Move, Part, Program, Value
from phikit.spmd.facts import resolved
from phikit.spmd.sharding import Axes, Sharding

Chosen = Mapping[str, Sharding]
"""By the argument's name. The others are replicated."""


def best_program(record: Callable[[Chosen], Program], names: Container[str]) -> Program:
    """`record` runs the function anew each time, as what it does may depend on the shardings."""
    chosen, program = {}, record({})
    if asked := _asked_for(program, names):
        other = record(asked)
        if other.bytes_moved <= program.bytes_moved:
            chosen, program = asked, other
    if finer := _as_read(program, names):
        other = record({**chosen, **finer})
        if other.bytes_moved <= program.bytes_moved:
            return other
    return program


def _asked_for(program: Program, names: Container[str]) -> dict[str, Sharding]:
    """Propagate each `reshard`, the results' among them, back to the open arguments."""
    is_open = {x for x in program.inputs if x.name in names}
    for step in program.steps:
        if not is_open.isdisjoint(step.inputs):
            is_open.update(step.outputs)
    wanted: dict[Value, Sharding] = {}
    for step in reversed(program.steps):
        if is_open.isdisjoint(step.inputs):
            continue
        later = [wanted.get(each) for each in step.outputs]
        needed = _before_move(step, later[0]) if isinstance(step, Move) else _before_op(step, later)
        for value, sharding in zip(step.inputs, needed, strict=False):
            wanted[value] = _shared(wanted.get(value, sharding), sharding)
    return _changes(program, names, wanted)


def _before_move(move: Move, wanted: Sharding | None) -> Sequence[Sharding]:
    source, target = move.inputs[0].tensor.sharding, move.outputs[0].tensor.sharding
    # As in x.reshard(x.spec), which only carries out a reduction.
    is_neutral = target == resolved(source)
    if move.part is Part.OWN and not is_neutral:
        return [target]
    return [] if wanted is None else [wanted]


def _before_op(step: Compute, wanted: Sequence[Sharding | None]) -> Sequence[Sharding]:
    answer = step.answer
    if answer is None or all(each is None for each in wanted):
        return []
    return answer.propagator.reverse(answer.mesh, answer.given[: len(step.inputs)], wanted).needed


def _as_read(program: Program, names: Container[str]) -> dict[str, Sharding]:
    """An argument of which every op takes the same part need be no more than that part."""
    read = {x: x.tensor.sharding for x in program.results}
    for step in program.steps:
        for value in step.inputs:
            sharding = (step.outputs[0] if isinstance(step, Move) else value).tensor.sharding
            read[value] = _shared(read.get(value, sharding), sharding)
    return _changes(program, names, read)


def _changes(
    program: Program, names: Container[str], found: Mapping[Value, Sharding]
) -> dict[str, Sharding]:
    return {
        x.name: resolved(found[x])
        for x in program.inputs
        if x.name in names and x in found and found[x].dims != x.tensor.sharding.dims
    }


def _shared(first: Sharding, second: Sharding) -> Sharding:
    """The finest sharding from which devices reach both without communication."""
    if first == second:
        return first
    return Sharding(map(_common_start, first.dims, second.dims))


def _common_start(first: Axes, second: Axes) -> Axes:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return tuple([axis for axis, _ in pairs])
