"""Takes over the calls on sharded tensors: traces each once, and keeps how it is to run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.arrays.adopt import meta_of
from phikit.caches import Cache
from phikit.dispatch import by_name
from phikit.dtypes import NUMBERS
from phikit.errors import ArgumentError, ShardingError
from phikit.spmd import events
from phikit.spmd.execution import Execution, Input
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import Propagator
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray, ShardedTensor, check_allowed, on_mesh
from phikit.trace.containers import frozen, is_array, taken_apart, with_arrays_as
from phikit.trace.interception import Interceptable, interceptor_among
from phikit.trace.recorder import Recorder
from phikit.trace.scope import current_recorder, recording
from phikit.trace.watch import is_constant

MAX_EXECUTIONS = 1024
"""For one op or function."""


_Shortcut = Callable[[Sequence[Any]], Any]
_ALONE = Mesh(alone=1)


class _Kept:
    def __init__(self, caller: Interceptable) -> None:
        self.count, self.version = caller.operand_count, dispatch.version
        self.pinned: frozenset[int] = frozenset()
        """The operands that are numbers whose value, and not only type, a trace has needed."""
        self.executions: Cache[Any, Execution] = Cache(MAX_EXECUTIONS)
        self.shortcuts: Cache[Any, _Shortcut | None] = Cache(MAX_EXECUTIONS)
        """For the calls that have been repeated."""


def intercept(first: ShardedTensor, caller: Interceptable, arguments: Sequence[Any]) -> Any:
    """`caller.run(*arguments)`, where `first` is among the arguments or read by the function."""
    if (recorder := current_recorder.get()) is not None:
        return caller.traced(_with_operands_as(recorder.tracer_for, caller, arguments))
    kept = caller.kept
    if kept is None or kept.version != dispatch.version:
        kept = caller.kept = _Kept(caller)
    if caller.takes_out and arguments[kept.count] is not None:
        return _into_out(first, caller, arguments, kept.count)
    values = [*arguments]
    key = _key_of(arguments, kept, values)
    if (shortcut := kept.shortcuts.get(key)) and not events.listeners.get():
        return shortcut(arguments)
    execution = kept.executions.get(key)
    if execution is not None:
        if execution.has_data and key not in kept.shortcuts:
            kept.shortcuts[key] = _shortcut(first.mesh, caller, arguments, execution)
    else:
        execution, pinned = _planned(first.mesh, caller, arguments, values)
        if not pinned <= kept.pinned:
            # In place of `kept`, which other threads may be making keys for.
            caller.kept = _Kept(caller)
            caller.kept.pinned = kept.pinned | pinned
        elif not caller.is_blind and _is_settled(arguments[: kept.count]):
            kept.executions[key] = execution
    return execution(values)


def _key_of(arguments: Sequence[Any], kept: _Kept, values: list[Any]) -> tuple[Any, ...]:
    """All that a trace depends on. The arrays inside containers are appended to `values`."""
    key: list[Any] = []
    for position, x in enumerate(arguments[: kept.count]):
        kind = type(x)
        if kind is ShardedArray or kind is ShardedTensor:
            key.append((kind, x._shape, x._dtype, x.mesh, x.sharding))
        elif kind in NUMBERS or (kept.count is not None and _is_scalar(x)):
            key.append(frozen(x) if position in kept.pinned else kind)
        elif x is None or kind is list or kind is tuple:
            key.append(x if x is None else _described(x, values))
        else:
            key.append(_described(x, [] if is_array(x) else values))
    for x in arguments[len(key) :]:
        key.append(x if x is None else frozen(x))
    return tuple(key)


def _described(x: Any, found: list[Any]) -> Any:
    kind = type(x)
    if kind is ShardedArray or kind is ShardedTensor:
        found.append(x)
        return kind, x._shape, x._dtype, x.mesh, x.sharding
    if kind is tuple or kind is list:
        return kind, *[_described(each, found) for each in x]
    if kind is dict:
        return kind, *[(frozen(name), _described(each, found)) for name, each in x.items()]
    if not _is_operand(x):
        return frozen(x) if is_constant(x) else _Unsettled
    found.append(x)
    meta = meta_of(x, "operand")
    return kind, meta.shape, meta.dtype


class _Unsettled:
    """Stands in a key for an object that may change, so that no kept key is equal."""


def _is_operand(x: Any) -> bool:
    return is_array(x) and not isinstance(x, np.generic)


def _is_scalar(x: Any) -> bool:
    return isinstance(x, np.generic) and is_array(x)


def _is_settled(x: Any) -> bool:
    if type(x) in (tuple, list, dict):
        return all(map(_is_settled, x.values() if type(x) is dict else x))
    return _is_operand(x) or is_constant(x)


def _with_operands_as(
    stand_in: Callable[[Any], Any], caller: Interceptable, arguments: Sequence[Any]
) -> list[Any]:
    operands = with_arrays_as(stand_in, [*arguments[: caller.operand_count]])
    return [*operands, *arguments[len(operands) :]]


def _planned(
    mesh: Mesh, caller: Interceptable, arguments: Sequence[Any], values: Sequence[Any]
) -> tuple[Execution, frozenset[int]]:
    recorder, inside = Recorder(), iter(range(len(arguments), len(values)))
    names: dict[int | None, str] = {}

    def stand_in(position: int, x: Any) -> Any:
        name = names[position] = caller.name_of(position, arguments)

        def array(each: Any) -> Any:
            at = position if each is x else next(inside)
            names.setdefault(at, f"{name}[{len(names) - known}]")
            return recorder.array_argument(at, meta_of(each, names[at]))

        known = len(names)
        if caller.operand_count is not None and _is_scalar(x):
            return recorder.array_argument(position, meta_of(x, name), x)
        is_number = type(x) in NUMBERS
        return recorder.number_argument(position, x) if is_number else with_arrays_as(array, x)

    operands = [stand_in(*each) for each in enumerate(arguments[: caller.operand_count])]
    with recording(recorder):
        results, rebuild = taken_apart(caller.traced([*operands, *arguments[len(operands) :]]))
    propagator = Propagator(recorder.graph_of(results))
    inputs = []
    for source, meta in zip(recorder.sources, propagator.rule.operands, strict=True):
        name = names.get(source.position, "constant")
        # What is computed is a number, and computing it may draw a seed.
        is_computed = source.position is None and source.compute
        inputs.append(Input(name, source, meta if is_computed else source.value_in(values), meta))
    execution = Execution(caller.name, propagator, mesh, inputs, rebuild, caller.gives_views)
    return execution, recorder.pinned


def _shortcut(
    mesh: Mesh, caller: Interceptable, arguments: Sequence[Any], execution: Execution
) -> _Shortcut | None:
    """The call itself on each device's shards, if tracing shows that to be what the rule does."""
    places = [at for at, x in enumerate(arguments) if interceptor_among([x]) is not None]
    if not all(type(arguments[at]) is ShardedArray or _is_listed(arguments[at]) for at in places):
        return None

    def on_device(given: Sequence[Any], index: int) -> list[Any]:
        local = [*given]
        for at in places:
            x = given[at]
            local[at] = [each.shards[index] for each in x] if type(x) is list else x.shards[index]
        return local

    def alone(shard: Any) -> ShardedTensor:
        x = meta_of(shard, "shard")
        return ShardedTensor(x.shape, x.dtype, _ALONE, Sharding.replicated(x.ndim))

    indices, proved = range(len(mesh.devices)), []
    for index in indices:
        if (work := execution.work_of(index)) is None:
            return None
        local = on_device(arguments, index)
        for at in places:
            local[at] = with_arrays_as(alone, local[at])
        values = [*local]
        if (case := (_key_of(local, caller.kept, values), work)) not in proved:
            try:
                plain, pinned = _planned(_ALONE, caller, local, values)
            except Exception:  # The attributes, or a user's function, may suit only the whole.
                return None
            if plain.work_of(0) != work or not pinned <= caller.kept.pinned:
                return None
            proved.append(case)
    return lambda given: execution.assembled([caller.run(*on_device(given, i)) for i in indices])


def _is_listed(x: Any) -> bool:
    return type(x) is list and all(type(each) is ShardedArray for each in x)


def _into_out(
    first: ShardedTensor, caller: Interceptable, arguments: Sequence[Any], count: int
) -> Any:
    """`out` keeps its sharding. The result is made apart, so operands may overlap it."""
    out = arguments[count]
    if not isinstance(out, ShardedTensor):
        raise ArgumentError(
            f"argument 'out' is of type {type(out).__name__}, expected a sharded array, as an "
            "operand is one; .gather() gives a plain array"
        )
    on_mesh(out, first.mesh, "out")
    caller.run(*map(_without_data, arguments[: count + 1]), *arguments[count + 1 :])
    result = intercept(first, caller, (*arguments[:count], None, *arguments[count + 1 :]))
    if type(result) is not type(out) and not events.is_planning.get():
        raise ShardingError(
            f"argument 'out' is a {type(out).__name__}, expected a {type(result).__name__}, "
            "as either all arrays have data or none has"
        )
    if result.dtype != out.dtype:
        result = by_name.cast(result, out.dtype)
    if result.shape != out.shape:
        result = by_name.expand(result, out.shape)
    check_allowed(result, out.sharding, "out")
    result = result.resharded(out.sharding, caller.name, "out")
    if isinstance(out, ShardedArray) and isinstance(result, ShardedArray):
        for shard, target in zip(result.shards, out.shards, strict=True):
            by_name.assign(shard, out=target)
    events.emit(events.Update(caller.name, result, out))
    return out


def _without_data(x: Any) -> Any:
    return x if type(x) in NUMBERS else meta_of(x, "operand")
