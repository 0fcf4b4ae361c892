"""Splits a graph into the fewest kernels.

Reductions over the same dims of the same shape share a kernel unless one needs the other. Work on
their results goes into that kernel too, for as long as it keeps their shape. All other pointwise
work is done again in each kernel that needs it, which costs less than a trip through memory.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from phikit.arrays import views
from phikit.arrays.operand import VECTOR_BYTES, Device, Spec, dense_strides
from phikit.dtypes import DType, as_dtype, compute_dtype
from phikit.errors import TraceError
from phikit.kernels.call import Call
from phikit.kernels.expression import Builder
from phikit.kernels.layout import memory_order
from phikit.kernels.pipeline import Pipeline, Place, Stage
from phikit.meta.views import View
from phikit.trace.graph import DIMS, INDEX, INPUT, LITERAL, RESHAPE, SLICE, Graph, Node

MAX_OPERANDS = 256
"""Of one kernel. The CPU keeps their pointers in a frame of fixed size."""
MAX_STEPS = 256
"""Behind a value, before it is stored. A kernel's compile time grows faster than its length."""

Dims = tuple[int | None, ...]
"""For each dim of a node, the dim of a kernel's loop that it goes along. None if its size is 1."""
Use = tuple[int, Dims]


@dataclass(eq=False)
class _Buffer:
    """A node's values in memory."""

    node: int
    spec: Spec
    group: int
    """The number of the group that writes it. 0 for an input."""
    slot: int | None = None
    """A temporary gets one when it is first read, and is never written without."""


class _View(NamedTuple):
    buffer: _Buffer
    spec: Spec
    offset: int = 0


@dataclass(eq=False)
class _Group:
    """A kernel to be."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...] | None
    alone: int | None = None
    """The node of an op that does not fuse."""
    buffers: list[_Buffer] = field(default_factory=list)
    steps: int = 0


def partition(
    graph: Graph,
    inputs: Sequence[Spec],
    device: Device,
    fuses: Callable[[str], bool],
    *,
    follows_inputs: bool,
) -> tuple[Pipeline, list[Spec]]:
    """The pipeline, and each result's layout. The stage of an op that does not fuse is named."""
    return _Partition(graph, inputs, device, fuses, follows_inputs).finish()


class _Partition:
    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Spec],
        device: Device,
        fuses: Callable[[str], bool],
        follows_inputs: bool,
    ) -> None:
        self.graph, self.nodes, self.device = graph, graph.nodes, device
        self.operands, self.follows_inputs = len(inputs) + len(graph.outputs), follows_inputs
        self.groups = [_Group((), None)]
        self.ready: list[int] = []
        """For each node, the last group that it needs."""
        self.owned: dict[int, Dims] = {}
        """The nodes that that group can compute along with its reductions."""
        self.views: dict[int, _View] = {}
        """The nodes that are read from memory."""
        self.stored: dict[tuple[int, DType], _Buffer] = {}
        self.temporaries: list[int] = []
        self.free_layouts: set[_Buffer] = set()
        self.steps: list[int] = []
        """For each node, a bit for each of the nodes that a kernel computes on the way to it."""
        for position, node in enumerate(self.nodes):
            if node.op == INPUT:
                spec = inputs[node.detail]
                self.views[position] = _View(_Buffer(position, spec, 0, node.detail), spec)
            self.ready.append(self._admit(position, node, fuses))
            self.steps.append(self._steps_behind(position, node))

    def _steps_before(self, position: int) -> int:
        arguments = self.nodes[position].arguments
        return functools.reduce(operator.or_, [self.steps[each] for each in arguments], 0)

    def _steps_behind(self, position: int, node: Node) -> int:
        if position in self.views or node.op in (LITERAL, INDEX):
            return 0
        steps = self._steps_before(position)
        if node.op == DIMS:
            return steps
        if node.detail.reduced is not None:
            return 0
        if steps.bit_count() < MAX_STEPS:
            return steps | 1 << position
        self.owned.pop(position, None)
        self.views[position] = self._stored_view(position)
        self.ready[position] = self.views[position].buffer.group
        return 0

    def _admit(self, position: int, node: Node, fuses: Callable[[str], bool]) -> int:
        """Decide where a node is computed, and return the last group that it needs."""
        ready = max([self.ready[each] for each in node.arguments], default=0)
        if node.op in (INPUT, LITERAL, INDEX):
            return 0
        if node.op in (DIMS, SLICE, RESHAPE):
            return self._admit_view(position, node, ready)
        space, reduced = node.detail.space, node.detail.reduced
        if not fuses(node.op):
            for each in node.arguments:
                self._plain_view(each)
            self.groups.append(_Group(space, reduced, position))
            buffer = self._new_buffer(position, node.dtype, len(self.groups) - 1)
            self.views[position] = _View(buffer, buffer.spec)
            return buffer.group
        if reduced is not None:
            self.owned[position] = _kept_dims(node)
            return self._group_for(position, ready, space, reduced)
        dims: dict[int, int] = {}
        for each, first in zip(node.arguments, node.detail.first_dims, strict=True):
            if self.ready[each] == ready:
                own = {
                    first + i: d for i, d in enumerate(self.owned.get(each, ())) if d is not None
                }
                if each not in self.owned or (dims and own != dims):
                    return ready
                dims = own
        if all(size == 1 or dim in dims for dim, size in enumerate(node.shape)):
            self.owned[position] = tuple(map(dims.get, range(len(node.shape))))
        return ready

    def _admit_view(self, position: int, node: Node, ready: int) -> int:
        (base,), shape = node.arguments, _shape_of(node)
        if node.op == DIMS and base not in self.views:
            if base in self.owned and not View(shape, node.detail).repeats:
                self.owned[position] = tuple(
                    d if d is None else self.owned[base][d] for d in node.detail
                )
            return ready
        buffer, spec, offset = self.views.get(base) or self._stored_view(base)
        if node.op == DIMS:
            spec = views.with_dims(spec, node.detail, shape)
        elif node.op == SLICE:
            spec, start = views.sliced(spec, node.detail)
            offset += start
        else:
            if views.reshaped(spec, shape) is None:
                buffer, spec, offset = self._stored_view(base)
            spec = views.reshaped(spec, shape) or spec
        self.views[position] = _View(buffer, spec, offset)
        return buffer.group

    def _group_for(
        self, position: int, ready: int, shape: tuple[int, ...], reduced: tuple[int, ...] | None
    ) -> int:
        """The first after `ready` that has such a loop, and room for the node."""
        steps = self._steps_before(position)
        for number, group in enumerate(self.groups):
            is_alike = (group.shape, group.reduced, group.alone) == (shape, reduced, None)
            if number > ready and is_alike and (group.steps | steps).bit_count() <= 2 * MAX_STEPS:
                group.steps |= steps
                return number
        self.groups.append(_Group(shape, reduced, steps=steps))
        return len(self.groups) - 1

    def _new_buffer(self, position: int, dtype: DType, group: int | None = None) -> _Buffer:
        shape, ready = _shape_of(self.nodes[position]), self.ready[position] if group is None else 0
        if group is None:
            group = (
                ready if position in self.owned else self._group_for(position, ready, shape, None)
            )
        spec = Spec.dense(shape, dtype, self.device)
        self.groups[group].buffers.append(buffer := _Buffer(position, spec, group))
        return buffer

    def _stored_view(self, position: int, dtype: DType | None = None) -> _View:
        dtype = compute_dtype(self.nodes[position].dtype) if dtype is None else dtype
        if (position, dtype) not in self.stored:
            self.stored[position, dtype] = self._new_buffer(position, dtype)
        return _View(self.stored[position, dtype], self.stored[position, dtype].spec)

    def _plain_view(self, position: int) -> _View:
        view, dtype = self.views.get(position), self.nodes[position].dtype
        is_plain = view and view.spec.is_plain and view.spec.dtype == dtype
        return view if view and is_plain else self._stored_view(position, dtype)

    def finish(self) -> tuple[Pipeline, list[Spec]]:
        outputs, first_slot, buffers = (
            self.graph.outputs,
            self.operands - len(self.graph.outputs),
            {},
        )
        # The latest first, so that the others can join its kernel.
        for index in sorted(range(len(outputs)), key=lambda index: -self.ready[outputs[index]]):
            buffers[index] = self._output_buffer(outputs[index], first_slot + index)
        stages = [self._stage_of(number) for number in reversed(range(len(self.groups)))]
        results = []
        for index, output in enumerate(outputs):
            spec, shape = buffers[index].spec, _shape_of(self.nodes[output])
            if spec.shape != shape:
                spec = spec._replace(shape=shape, strides=dense_strides(shape, spec.dtype.itemsize))
            results.append(spec)
        kept = tuple(stage for stage in reversed(stages) if stage)
        return Pipeline(kept, self.operands, tuple(self.temporaries)), results

    def _output_buffer(self, output: int, slot: int) -> _Buffer:
        position = output
        while self.nodes[position].op == RESHAPE:  # Row-major memory serves for either shape.
            (position,) = self.nodes[position].arguments
        view = self.views.get(position)
        is_unread = view and view.buffer.node == position and view.buffer.slot is None
        if view and is_unread and view.spec.dtype == self.nodes[output].dtype:
            buffer = view.buffer
        else:
            buffer = self._new_buffer(position, self.nodes[output].dtype)
            if position == output and self.follows_inputs and position not in self.owned:
                self.free_layouts.add(buffer)
        buffer.slot = slot
        return buffer

    def _stage_of(self, number: int) -> Stage | None:
        """Later groups come first, because what they read decides what this one must write."""
        group = self.groups[number]
        written = [b for b in group.buffers if b.slot is not None and b.spec.size]
        if not written:
            return None
        if group.alone is not None:
            return self._stage_alone(group, self.nodes[group.alone], written[0])
        roots = [
            (b.node, self.owned[b.node] if group.reduced is not None else _along(b.spec.shape))
            for b in written
        ]
        uses = self._uses(number, roots)
        loads = [
            use for use in uses if self.nodes[use[0]].op == INDEX or self._is_read(use[0], number)
        ]
        operands = [self._operand(position, dims, group) for position, dims in loads]
        builder = Builder([as_dtype(spec.dtype) for _, spec in operands])
        values = {use: value for value, use in enumerate(loads)}
        for use in uses:
            if use not in values:
                arguments = [values[each] for each in self._arguments(*use)]
                values[use] = _lower(self.nodes, use[0], arguments, builder)
        order = memory_order(
            group.shape, [spec.strides for place, spec in operands if place.slot is not None]
        )
        for buffer in self.free_layouts.intersection(written):
            strides = dense_strides(group.shape, buffer.spec.dtype.itemsize, order)
            buffer.spec = buffer.spec._replace(strides=strides)
        outputs = [
            (Place(buffer.slot), _spread(buffer.spec, dims, group.shape))
            for buffer, (_, dims) in zip(written, roots, strict=True)
        ]
        return _stage("", group, operands, outputs, builder, [values[root] for root in roots])

    def _stage_alone(self, group: _Group, node: Node, result: _Buffer) -> Stage:
        assert group.alone is not None
        dims = _along(group.shape) if group.reduced is None else _kept_dims(node)
        operands = [
            self._read(self._plain_view(position), own, group)
            for position, own in self._arguments(group.alone, dims)
        ]
        builder = Builder([spec.dtype for _, spec in operands])
        value = _lower(self.nodes, group.alone, range(len(operands)), builder)
        output = Place(result.slot), _spread(result.spec, dims, group.shape)
        return _stage(node.op, group, operands, [output], builder, [value])

    def _is_read(self, position: int, group: int) -> bool:
        if position in self.owned and self.nodes[position].op != DIMS:
            return self.ready[position] < group
        return position in self.views and self.views[position].buffer.group < group

    def _uses(self, group: int, roots: Sequence[Use]) -> list[Use]:
        """All that a kernel computes or reads, in an order to do it in."""
        wanted: dict[int, dict[Dims, None]] = defaultdict(dict)
        for position, dims in roots:
            wanted[position][dims] = None
        for position in reversed(range(max(wanted) + 1)):
            if position in wanted and not self._is_read(position, group):
                for dims in wanted[position]:
                    for argument, own in self._arguments(position, dims):
                        wanted[argument][own] = None
        return [(position, dims) for position in sorted(wanted) for dims in wanted[position]]

    def _arguments(self, position: int, dims: Dims) -> list[Use]:
        node, uses = self.nodes[position], []
        for index, argument in enumerate(node.arguments):
            shape = _shape_of(self.nodes[argument])
            if node.op == DIMS:
                own = tuple(map(dict(zip(node.detail, dims, strict=True)).get, range(len(shape))))
            elif node.detail.reduced is None:
                own = dims[node.detail.first_dims[index] :]
            else:
                own = _along(shape)
            uses.append(
                (argument, tuple(d if n != 1 else None for n, d in zip(shape, own, strict=False)))
            )
        return uses

    def _operand(self, position: int, dims: Dims, group: _Group) -> tuple[Place, Spec]:
        node = self.nodes[position]
        if node.op != INDEX:
            return self._read(self.views.get(position) or self._stored_view(position), dims, group)
        strides = tuple(weight * node.dtype.itemsize for weight in node.detail)
        return Place(None), _spread(Spec((), strides, node.dtype, self.device), dims, group.shape)

    def _read(self, view: _View, dims: Dims, group: _Group) -> tuple[Place, Spec]:
        buffer, spec, offset = view
        if buffer.slot is None:
            buffer.slot = self.operands + len(self.temporaries)
            self.temporaries.append(buffer.spec.size * buffer.spec.dtype.itemsize)
        if spec.device.backend != "cpu":
            spec = spec._replace(misalignment=(spec.misalignment + offset) % VECTOR_BYTES)
        return Place(buffer.slot, offset), _spread(spec, dims, group.shape)


def _lower(nodes: Sequence[Node], position: int, arguments: Sequence[int], builder: Builder) -> int:
    """Add a node to an expression that has its arguments, and return its value."""
    node = nodes[position]
    if node.op == DIMS:
        return arguments[0]
    if node.op == LITERAL:
        return builder.literal(node.detail, node.dtype)
    is_scalar = [not nodes[each].shape for each in node.arguments]
    return builder.apply(node.op, node.detail, arguments, is_scalar)


def _stage(
    op: str,
    group: _Group,
    inputs: Sequence[tuple[Place, Spec]],
    outputs: Sequence[tuple[Place, Spec]],
    builder: Builder,
    results: Sequence[int],
) -> Stage:
    if len(inputs) + len(outputs) > MAX_OPERANDS:
        raise TraceError(
            f"one kernel would take more than {MAX_OPERANDS} arrays, views and numbers"
        )
    call = Call(
        op,
        tuple(spec for _, spec in inputs),
        tuple(spec for _, spec in outputs),
        builder.expression(results),
        group.reduced,
        frozenset(index for index, (place, _) in enumerate(inputs) if place.slot is None),
    )
    return Stage(call, tuple(place for place, _ in (*inputs, *outputs)))


def _shape_of(node: Node) -> tuple[int, ...]:
    """Graphs of real arrays have no unknown sizes."""
    return node.shape  # type: ignore[return-value]


def _along(shape: Sequence[int]) -> Dims:
    return tuple(None if size == 1 else dim for dim, size in enumerate(shape))


def _kept_dims(reduction: Node) -> Dims:
    space, reduced = reduction.detail.space, reduction.detail.reduced
    if len(reduction.shape) == len(space):
        return _along(_shape_of(reduction))
    return tuple(own for dim, own in enumerate(_along(space)) if dim not in reduced)


def _spread(spec: Spec, dims: Dims, shape: tuple[int, ...]) -> Spec:
    strides = dict(zip(dims, spec.strides, strict=True))
    return spec._replace(shape=shape, strides=tuple(strides.get(d, 0) for d in range(len(shape))))
