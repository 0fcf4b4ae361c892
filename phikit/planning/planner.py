"""`plan`: what a sharded program would send and hold, from a run without data."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from phikit.errors import ArgumentError, ShardingError, raised_by
from phikit.meta.tensor import MetaTensor
from phikit.planning.gradients import add_backward_pass
from phikit.planning.open_inputs import Chosen, best_program
from phikit.planning.program import Program, Value
from phikit.planning.recording import Recording
from phikit.planning.report import Links, PerAxis, Plan, operations_of
from phikit.spmd import events
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Sharding, check_mesh
from phikit.spmd.tensor import ShardedTensor, on_mesh
from phikit.trace.containers import is_array


def plan(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    outputs: Any = None,
    backward: bool | Collection[str] = False,
    bandwidth: PerAxis | None = None,
    latency: PerAxis = 0.0,
    mesh: Mesh | None = None,
) -> Plan:
    """Find each op's shardings, the collectives and the peak memory of `function(*arguments)`.

    Nothing is computed or allocated: the function is given sharded MetaTensors.

    Args:
        arguments: Arrays or MetaTensors, also inside tuples, lists and dicts, and anything else.
            Those that are not sharded are replicated, or with `outputs` left open.
        outputs: The spec that the result is to have, or a container of them that is like the
            results'. None there asks for nothing. Open arguments are sharded so as to give them.
        backward: Whether to add the backward pass, or the names of the parameters to add it for.
        bandwidth: The bytes a second that a device can receive, or a dict with that for each axis.
        latency: The seconds that a message takes, or a dict likewise.
        mesh: Needed only if the function meets no sharded array.
    """
    with raised_by("plan"):
        call = _Call(function, arguments, outputs, mesh)
        wanted = _parameters_wanted(backward, call.names)
    program = best_program(call.record, call.open) if call.open else call.record({})
    with raised_by("plan"):
        meshes = (x.tensor.mesh for step in program.steps for x in step.outputs)
        if (mesh := call.mesh or next(meshes, None)) is None:
            raise ShardingError("no array is sharded, expected one from pk.shard, or a 'mesh'")
        links = None if bandwidth is None else Links(mesh, bandwidth, latency)
        gradients = add_backward_pass(program, filter(wanted, program.inputs)) if wanted else {}
    return Plan(
        getattr(function, "__name__", type(function).__name__),
        mesh,
        {x.name: x.tensor for x in program.inputs if x.name},
        call.returned[program],
        {x.name: gradient.tensor for x, gradient in gradients.items() if x.name},
        operations_of(program, links),
        max(program.memory()),
        is_timed=links is not None,
    )


class _Call:
    def __init__(self, function: Any, arguments: Sequence[Any], outputs: Any, mesh: Any) -> None:
        if not callable(function):
            raise ArgumentError(f"argument 'function' is {function!r}, expected a function")
        self.function, self.arguments, self.outputs = function, arguments, outputs
        self.names = _names_of(function, len(arguments))
        self.returned: dict[Program, Any] = {}
        arrays: dict[str, Any] = {}
        self._with_arrays(lambda x, name: arrays.setdefault(name, x))
        sharded = {name: x for name, x in arrays.items() if isinstance(x, ShardedTensor)}
        meshes = (x.mesh for x in sharded.values())
        self.mesh = next(meshes, None) if mesh is None else check_mesh(mesh)
        for name, x in sharded.items():
            on_mesh(x, self.mesh or x.mesh, name)
        self.open = set() if outputs is None else arrays.keys() - sharded.keys()
        if self.open and self.mesh is None:
            raise ArgumentError("argument 'mesh' is None, expected a mesh, as no argument has one")

    def _with_arrays(self, change: Callable[[Any, str], Any]) -> list[Any]:
        return [_mapped(change, *pair) for pair in zip(self.arguments, self.names, strict=True)]

    def record(self, chosen: Chosen) -> Program:
        recording = Recording()
        stand_ins: dict[int, Any] = {}

        def stand_in(x: Any, name: str) -> Any:
            meta = MetaTensor.like(x)
            if self.mesh is None:
                return meta
            if isinstance(x, ShardedTensor):
                sharding = x.sharding
            else:
                sharding = chosen.get(name) or Sharding.replicated(meta.ndim)
            new = ShardedTensor(meta.shape, meta.dtype, self.mesh, sharding)
            # One array may be tied to two names. One MetaTensor more likely describes two arrays.
            if type(x) not in (MetaTensor, ShardedTensor):
                new = stand_ins.setdefault(id(x), new)
            recording.add_argument(new, name)
            return new

        arguments = self._with_arrays(stand_in)
        with events.observe(recording), events.planning():
            returned = self.function(*arguments)
            with raised_by("plan"):
                returned = _as_asked(returned, self.outputs, "outputs")
        _mapped(lambda x, _: recording.add_result(x), returned, "")
        self.returned[recording.program] = returned
        return recording.finished()


def _names_of(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = [*inspect.signature(function).parameters.values()]
    except ValueError:  # Functions written in C need not say.
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "arguments")
    return [*names, *(f"{rest}[{index}]" for index in range(count))][:count]


def _mapped(change: Callable[[Any, str], Any], thing: Any, name: str) -> Any:
    """A copy of nested containers, with `change(array, its name)` in the place of each array."""
    if isinstance(thing, Mapping):
        items = {key: _mapped(change, x, f"{name}[{key!r}]") for key, x in thing.items()}
        return items if any(items[key] is not x for key, x in thing.items()) else thing
    if isinstance(thing, tuple | list):
        fields = [f".{each}" for each in getattr(thing, "_fields", ())]
        fields = fields or [f"[{index}]" for index in range(len(thing))]
        listed = [_mapped(change, x, name + at) for x, at in zip(thing, fields, strict=True)]
        is_changed = any(new is not x for new, x in zip(listed, thing, strict=True))
        return _like(thing, listed) if is_changed else thing
    return change(thing, name) if is_array(thing) and not isinstance(thing, np.generic) else thing


def _like(container: Any, items: list[Any]) -> Any:
    return getattr(type(container), "_make", type(container))(items)


def _as_asked(result: Any, asked: Any, name: str) -> Any:
    if asked is None:
        return result
    if isinstance(result, ShardedTensor):
        try:
            target = Sharding.parse(result.mesh, result.ndim, asked)
        except (ArgumentError, ShardingError) as error:
            raise type(error)(error.args[0].replace("'spec'", f"'{name}'")) from None
        return result if result.sharding == target else result.reshard(target)
    if isinstance(result, Mapping) and isinstance(asked, Mapping) and {*asked} <= {*result}:
        return {k: _as_asked(x, asked.get(k), f"{name}[{k!r}]") for k, x in result.items()}
    is_sequence = isinstance(result, tuple | list) and isinstance(asked, tuple | list)
    if is_sequence and len(result) == len(asked):
        pairs = enumerate(zip(result, asked, strict=True))
        return _like(result, [_as_asked(x, spec, f"{name}[{i}]") for i, (x, spec) in pairs])
    raise ArgumentError(
        f"argument '{name}' is {asked!r}, expected a spec or None for each sharded array "
        f"of {result!r}"
    )


def _parameters_wanted(backward: Any, names: Sequence[str]) -> Callable[[Value], bool] | None:
    if isinstance(backward, bool):
        return (lambda x: True) if backward else None
    given = [backward] if isinstance(backward, str) else backward
    if not isinstance(given, Collection) or not all(each in names for each in given):
        raise ArgumentError(
            f"argument 'backward' is {backward!r}, expected True, False or some of {names}"
        )
    starts = tuple(each + mark for each in given for mark in "[.")
    return lambda x: x.name in given or x.name.startswith(starts)
