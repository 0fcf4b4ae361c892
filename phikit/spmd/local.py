"""Runs an answer: each device computes on its own shards, as the rules say."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.meta.tensor import MetaTensor
from phikit.spmd import buffers, choice
from phikit.spmd.device_part import Shard
from phikit.spmd.facts import resolved
from phikit.spmd.merging import Step, held_dtype, inputs_of
from phikit.spmd.propagation import Answer
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray, on_mesh
from phikit.trace.graph import (
    DIMS,
    INPUT,
    LITERAL,
    RESHAPE,
    VIEWS,
    Graph,
    Node,
)
from phikit.trace.recorder import Recorder
from phikit.trace.scope import recording

Runner = Callable[..., Sequence[Any]]
Reduce = Callable[[ShardedArray, Sharding], ShardedArray]


class _Filled(NamedTuple):
    """A value that is made without running anything."""

    shape: Any
    dtype: Any
    value: Any


class _Stage(NamedTuple):
    """What one device does between two reductions."""

    taken: Sequence[int]
    filled: Mapping[int, _Filled]
    run: Runner | None
    constants: Sequence[Any]
    made: Sequence[int]
    graph: Graph


class Program:
    """`Program(answer)(inputs)` runs a forward or reverse answer on this process's devices.

    Keep it for repeated calls.
    """

    def __init__(self, answer: Answer, name: str = "fuse", *, may_view: bool = True) -> None:
        self._may_view = may_view
        self.answer, self.name, self._graph = answer, name, answer.propagator.graph
        self._inputs = inputs_of(self._graph)
        self._runner = functools.cache(self.runner_for)
        inner = choice.inner_shardings(answer.rule, answer.choice.splits)
        self._pending = {each.position: (each.tensor, sharding) for each, sharding in inner}
        self._levels = self._leveled()
        self._stages = [self._stages_of(device) for device in answer.mesh.devices]

    def __call__(
        self, inputs: Sequence[Sequence[Any]], reduce: Reduce | None = None
    ) -> list[list[Any]]:
        """From the shards of each input, sharded as `answer.needed`, to those of each output.

        `reduce(x, target)` carries out a reduction inside the op. By default it reshards.
        """
        answer, nodes = self.answer, self._graph.nodes
        if answer.propagator.constants:
            inputs = [*inputs, *self._constants]
        held = [dict(zip(self._inputs, each, strict=True)) for each in zip(*inputs, strict=True)]
        for level, (_, reduced) in enumerate(self._levels):
            for values, stages in zip(held, self._stages, strict=True):
                self._run(stages[level], values)
            for position in reduced:
                node, (meta, sharding) = nodes[position], self._pending[position]
                shards = [values[position] for values in held]
                x = ShardedArray(meta.shape, meta.dtype, answer.mesh, sharding, shards)
                target = resolved(sharding)
                x = reduce(x, target) if reduce else x.resharded(target, self.name, node.op)
                for values, shard in zip(held, x.shards, strict=True):
                    values[position] = shard
        return [[values[each] for values in held] for each in self._graph.outputs]

    def work_of(self, index: int) -> Any:
        """Equal for devices that do just the same. None if one does more than run one graph."""
        stage, *later = self._stages[index]
        if (
            later
            or stage.filled
            or stage.constants
            or self._pending
            or self.answer.propagator.constants
        ):
            return None
        return stage.taken, stage.graph, stage.made, self._graph.outputs

    def runner_for(self, graph: Graph) -> Runner:
        """The function that a device's graph is."""
        may_view = self._may_view and not self._pending  # What was reduced may need rounding.
        if may_view and all(node.op in (INPUT, *VIEWS) for node in graph.nodes):
            return functools.partial(_views, graph)
        return by_name.graph_runner(graph, self.name)

    def full(self, shape: Any, dtype: Any, value: Any, beside: Iterable[Any]) -> Any:
        """An array of one value, where the arrays among `beside` are."""
        like = max(beside, key=lambda x: not isinstance(x, np.generic) and len(x.shape) + 1)
        array = buffers.empty(buffers.as_shard(like), shape, dtype)
        buffers.fill(array, value)
        return array

    def _run(self, stage: _Stage, values: dict[int, Any]) -> None:
        for position, filled in stage.filled.items():
            values[position] = self.full(*filled, values.values())
        if stage.run is not None:
            constants = iter(stage.constants)
            taken = [next(constants) if each is None else values[each] for each in stage.taken]
            values.update(zip(stage.made, map(buffers.as_shard, stage.run(*taken)), strict=True))

    @functools.cached_property
    def _constants(self) -> list[Sequence[Any]]:
        answer, count = self.answer, len(self.answer.needed)
        pairs = zip(answer.propagator.constants, answer.choice.inputs[count:], strict=True)
        return [
            on_mesh(x, answer.mesh, "constant").resharded(each, self.name, "constant").shards
            for x, each in pairs
        ]

    def _leveled(self) -> list[tuple[list[Step], list[int]]]:
        """The steps that wait for equally many rounds of reductions, and what each round takes."""
        ready: dict[int, int] = {}
        levels: list[tuple[list[Step], list[int]]] = [([], [])]
        for step in self.answer.propagator.steps:
            level = max([ready.get(each, 0) for each in step.node.arguments], default=0)
            if level == len(levels):
                levels.append(([], []))
            levels[level][0].append(step)
            levels[level][1].extend(each for each in step.results if each in self._pending)
            ready.update({each: level + (each in self._pending) for each in step.results})
        return levels

    def _stages_of(self, device: int) -> list[_Stage]:
        answer, graph = self.answer, self._graph
        metas = {
            position: MetaTensor.trusted(each.local_shape(x.shape, answer.mesh, device), x.dtype)
            for position, x, each in zip(
                self._inputs, answer.rule.operands, answer.choice.inputs, strict=True
            )
        }
        stages = []
        for level, (steps, reduced) in enumerate(self._levels):
            later = [x.node.arguments for rest, _ in self._levels[level + 1 :] for x in rest]
            kept = {*graph.outputs, *reduced}.union(*later)
            stages.append(self._stage(steps, device, metas, kept, is_first=not level))
        return stages

    def _stage(
        self,
        steps: Sequence[Step],
        device: int,
        metas: dict[int, MetaTensor],
        kept: set[int],
        *,
        is_first: bool,
    ) -> _Stage:
        recorder, nodes, splits = Recorder(), self._graph.nodes, self.answer.choice.splits
        tracers: dict[int, Any] = {}
        filled: dict[int, _Filled] = {}

        def tracer_of(position: int) -> Any:
            if position not in tracers:
                tracers[position] = (
                    recorder.tracer_of(nodes[position])
                    if nodes[position].op == LITERAL
                    else recorder.array_argument(position, metas[position])
                )
            return tracers[position]

        def as_held(position: int) -> Any:
            x, dtype = tracer_of(position), held_dtype(self._graph, position)
            return x if x.dtype == dtype else x.astype(dtype)

        # All arrays go in, read or not, as they say on which device the results belong.
        for position in self._inputs:
            tracer_of(position)
        made = [x for x in self._graph.outputs if is_first and nodes[x].op == LITERAL]
        with recording(recorder):
            for step in steps:
                shard = Shard(step, step.own(splits), self.answer.mesh, device, recorder)
                fills = shard.fills()
                if fills is None:
                    results = shard.results([*map(tracer_of, step.node.arguments)])
                    tracers.update(zip(step.results, results, strict=True))
                    made += [each for each in step.results if each in kept]
                for index, position in enumerate(step.results):
                    meta = metas[position] = MetaTensor.trusted(
                        shard.shape(index), nodes[position].dtype
                    )
                    if fills is not None:
                        dtype = held_dtype(self._graph, position)
                        filled[position] = _Filled(meta.shape, dtype, fills[index])
            graph = recorder.graph_of([*map(as_held, made)])
        taken = [source.position for source in recorder.sources]
        constants = [x.operand_in(()) for x in recorder.sources if x.position is None]
        run = self._runner(graph) if made else None
        return _Stage(taken, filled, run, constants, made, graph)  # type: ignore[arg-type]


def _views(graph: Graph, *operands: Any) -> list[Any]:
    """A kernel would copy."""
    values: list[Any] = []
    for node in graph.nodes:
        is_input = node.op == INPUT
        values.append(operands[node.detail] if is_input else view(node, values[node.arguments[0]]))
    return [values[each] for each in graph.outputs]


def view(node: Node, x: Any) -> Any:
    """What a node that is one of the `VIEWS` shows of an array."""
    if node.op == RESHAPE:
        return by_name.reshape(x, node.shape)
    if node.op == DIMS:
        kept = [dim for dim in node.detail if dim is not None]
        x = by_name.transpose(x, [*kept, *(dim for dim in range(x.ndim) if dim not in kept)])
        shape = [1 if dim is None else n for dim, n in zip(node.detail, node.shape, strict=True)]
        x = by_name.reshape(x, shape)
        return x if tuple(shape) == node.shape else by_name.expand(x, node.shape)
    key = [
        slice(None) if r is None else slice(r.start, None if r.stop < 0 else r.stop, r.step)
        for r in node.detail
    ]
    return by_name.getitem(x, tuple(key))
