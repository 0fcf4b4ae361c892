"""One traced call on a mesh: reshard the inputs as its rule needs, then compute on each shard."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.errors import ShardingError
from phikit.meta.tensor import MetaTensor
from phikit.spmd import buffers, events
from phikit.spmd.facts import resolved
from phikit.spmd.local import Program
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import Propagator
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray, ShardedTensor, check_allowed, on_mesh
from phikit.trace.containers import Rebuild, frozen, taken_apart
from phikit.trace.graph import INPUT
from phikit.trace.recorder import Source

INNER = "inner value"
"""In the place of an argument's name, for what is reduced inside an op."""


class Input(NamedTuple):
    name: str
    source: Source
    example: Any
    """What it was in the call that was traced."""
    meta: MetaTensor


class Execution:
    """Call it with the values that the sources read. It holds on to none of the examples."""

    def __init__(
        self,
        name: str,
        propagator: Propagator,
        mesh: Mesh,
        inputs: Sequence[Input],
        rebuild: Rebuild | None,
        gives_views: bool,
    ) -> None:
        self._name, self._mesh, self._rebuild = name, mesh, rebuild or operator.itemgetter(0)
        self._gives_views, self._is_packed = gives_views, rebuild is not None
        self._names, self._sources = [x.name for x in inputs], [x.source for x in inputs]
        self._given = [_described(each, mesh) for each in inputs]
        self.has_data = not any(_lacks_data(each) for each in inputs)
        self._answer = propagator.forward(mesh, [x.sharding for x in self._given])
        self._layouts = [(x.shape, x.dtype, mesh, x.sharding) for x in self._answer.outputs]
        self._is_sized = all(x.size is not None for x in self._answer.outputs)
        self._readers = [*map(self._reader, inputs, self._given, self._answer.needed)]

    def work_of(self, index: int) -> Any:
        """What one of this process's devices does. None if data moves, or seeds are drawn."""
        is_in_place = tuple(x.sharding for x in self._given) == self._answer.needed
        if not (is_in_place and self._is_sized) or any(map(_is_opaque, self._sources)):
            return None
        work = self._program.work_of(index)
        sources = [(x.position, frozen(x.constant), x.number_dtype) for x in self._sources]
        return work and (work, sources)

    def assembled(self, returned: Sequence[Any]) -> Any:
        """The call's result, from what the op has returned on each device."""
        if not self._is_packed:
            return ShardedArray(*self._layouts[0], [*map(buffers.as_shard, returned)])
        shards = zip(*[taken_apart(each)[0] for each in returned], strict=True)
        pairs = zip(self._layouts, shards, strict=True)
        return self._rebuild([ShardedArray(*x, [*map(buffers.as_shard, y)]) for x, y in pairs])

    def __call__(self, values: Sequence[Any]) -> Any:
        if events.is_strict.get() and self._answer_bytes:
            self._refuse()
        if events.listeners.get() or not self.has_data:
            return self._rebuild(self._observed(values))
        return self._rebuild(self._computed([read(values) for read in self._readers]))

    def _reader(self, given: Input, x: ShardedTensor, needed: Sharding) -> Callable[[Any], Any]:
        """A function from the call's values to the shards of one input."""
        source, name, at = given.source, given.name, given.source.position
        if x.sharding != needed:
            return lambda values: self._prepared(source.operand_in(values, name), needed, name)[1]
        if isinstance(given.example, ShardedArray):
            return (lambda _: source.constant.shards) if at is None else lambda x: x[at].shards
        count = len(self._mesh.devices)
        return lambda values: [source.operand_in(values, name)] * count

    def _prepared(self, value: Any, needed: Sharding, name: str) -> tuple[Any, Sequence[Any]]:
        """An input as the rule needs it, and its shards."""
        x = on_mesh(value, self._mesh, name)
        if x.sharding != needed:
            x = x.resharded(needed, self._name, name)
        # Scalars go with arrays on any device, and 0-d arrays do not.
        return x, [each[()] for each in x.shards] if isinstance(value, np.generic) else x.shards

    def _computed(self, inputs: Sequence[Sequence[Any]]) -> list[ShardedArray]:
        outputs = self._program(inputs, self._reduced)
        for index in self._aliases:
            outputs[index] = [*map(buffers.copied, outputs[index])]
        pairs = zip(self._layouts, outputs, strict=True)
        results = [ShardedArray(*layout, shards) for layout, shards in pairs]
        return results if self._is_sized else [*map(_sized, results)]

    def _reduced(self, x: Any, target: Sharding) -> Any:
        return x.resharded(target, self._name, INNER)

    def _observed(self, values: Sequence[Any]) -> list[Any]:
        """The call with its events, which are the same with data and without."""
        answer, name = self._answer, self._name
        if self.has_data and not events.is_planning.get():
            given = [*map(Source.operand_in, self._sources, [values] * len(self._names))]
            pairs = [*map(self._prepared, given, answer.needed, self._names)]
            inputs = [x for x, _ in pairs]
            results: list[Any] = self._computed([shards for _, shards in pairs])
        else:
            # Computing a number may draw a seed.
            given = [x.value_in(values) if x.number_dtype is None else None for x in self._sources]
            inputs = [*map(self._imagined, given, self._given, answer.needed, self._names)]
            for x in answer.reductions:
                self._reduced(
                    ShardedTensor(x.shape, x.dtype, x.mesh, x.sharding), resolved(x.sharding)
                )
            results = [ShardedTensor(*layout) for layout in self._layouts]
        events.emit(events.Computation(name, tuple(inputs), tuple(results), self._gives_views))
        events.emit(events.Call(name, answer, tuple(given), tuple(results)))
        return results

    def _imagined(self, value: Any, described: ShardedTensor, needed: Sharding, name: str) -> Any:
        x = value if isinstance(value, ShardedTensor) else described
        return x if x.sharding == needed else x.imagined(needed, self._name, name)

    def _refuse(self) -> None:
        for x, needed, name in zip(self._given, self._answer.needed, self._names, strict=True):
            check_allowed(x, needed, name)
        axes = {axis for x in self._answer.reductions for axis in x.partial}
        pairs = zip(self._names, self._answer.inputs, strict=True)
        name, x = next(pair for pair in pairs if axes.intersection(pair[1].sharding.split_axes))
        raise ShardingError(
            f"argument '{name}' is {x} {x.sharding}, which takes all_reduce along "
            f"{', '.join(sorted(axes))} inside the op; expected no communication in strict mode, "
            "so reshard it first"
        )

    @functools.cached_property
    def _answer_bytes(self) -> int:
        return self._answer.bytes

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self._answer, self._name, may_view=self._gives_views)

    @functools.cached_property
    def _aliases(self) -> list[int]:
        """The results that would be an input or another result, though the op gives no views."""
        nodes, outputs = self._answer.propagator.graph
        return [
            index
            for index, at in enumerate(() if self._gives_views else outputs)
            if nodes[at].op == INPUT or at in outputs[:index]
        ]


def _is_opaque(source: Source) -> bool:
    """Whether it is neither an argument nor a fixed number."""
    return source.position is None and (bool(source.compute) or source.number_dtype is None)


def _lacks_data(given: Input) -> bool:
    is_imagined = isinstance(given.example, MetaTensor) and given.source.number_dtype is None
    return is_imagined and not isinstance(given.example, ShardedArray)


def _described(given: Input, mesh: Mesh) -> ShardedTensor:
    x = on_mesh(
        given.example if isinstance(given.example, ShardedTensor) else given.meta, mesh, given.name
    )
    return ShardedTensor(x.shape, x.dtype, mesh, x.sharding)


def _sized(x: ShardedArray) -> ShardedArray:
    """A size that depends on the data is never split, so any shard has it."""
    sizes = zip(x.shape, x.shards[0].shape, strict=True)
    shape = tuple([local if size is None else size for size, local in sizes])
    return ShardedArray(shape, x.dtype, x.mesh, x.sharding, x.shards)
