"""Everything about a traced call that its graph and its inputs' layouts decide."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from phikit import dispatch, loading
from phikit.arrays.operand import Library, Operand, Spec
from phikit.dispatch import Key
from phikit.kernels.call import Call, Program
from phikit.kernels.partition import partition
from phikit.kernels.pipeline import Part, Pipeline, Sequential
from phikit.meta.tensor import checked_result
from phikit.ops.memory import recycling
from phikit.ops.plan import common_device, leader_of
from phikit.settings import current_flags
from phikit.trace.graph import Graph


class FusedPlan(NamedTuple):
    name: str
    pipeline: Pipeline
    program: Program | None
    """None if all results are empty."""
    results: Sequence[Spec]
    allocators: Sequence[Callable[[int], Operand]]
    library: Library
    leader: int


@functools.lru_cache(maxsize=1024)
def plan_graph(
    name: str,
    graph: Graph,
    names: tuple[str, ...],
    inputs: tuple[tuple[Spec, Library], ...],
    follows_inputs: bool,
) -> FusedPlan:
    for output in graph.outputs:
        checked_result(graph.nodes[output].shape, graph.nodes[output].dtype)
    leader, device = leader_of(inputs), common_device(names, inputs)
    library, specs = inputs[leader][1], [spec for spec, _ in inputs]
    pipeline, results = partition(graph, specs, device, _fuses, follows_inputs=follows_inputs)
    program: Program | None = None
    if any(stage.call.op for stage in pipeline.stages):
        parts = [Part(_plan_stage(stage.call), stage.operands) for stage in pipeline.stages]
        program = Sequential(parts, pipeline, library.allocator)
    elif pipeline.stages:
        planner = loading.load(f"phikit.kernels.{device.backend}.pipeline:plan")
        program = planner(pipeline, library.allocator)
    allocators = [recycling(library.allocator(spec), library, spec) for spec in results]
    return FusedPlan(name, pipeline, program, results, allocators, library, leader)


dispatch.on_change.append(plan_graph.cache_clear)


def follows_inputs() -> bool:
    """Whether pointwise results take the memory order of the inputs, as the flags stand."""
    return not current_flags.get().force_stride_compute_contig_out


def _fuses(op: str) -> bool:
    """A user's kernel for an op is honoured, so that op runs on its own."""
    return not dispatch.has_custom_kernel(op)


def _plan_stage(call: Call) -> Program:
    backend = call.outputs[0].device.backend
    if not call.op:
        return loading.load(f"phikit.kernels.{backend}.program:plan")(call)
    reduced = call.reduced or ()
    shape = tuple(1 if dim in reduced else size for dim, size in enumerate(call.shape))
    specs = (*call.inputs, call.outputs[0]._replace(shape=shape))
    layout = "contiguous" if all(spec.is_row_major for spec in specs) else "strided"
    return dispatch.find(Key(call.op, backend, layout), {spec.dtype for spec in specs}).plan(call)
