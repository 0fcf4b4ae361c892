"""Runs a graph that has library ops, piece by piece, as one function of NumPy or CuPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from phikit import dispatch
from phikit.arrays.operand import Library, Spec
from phikit.dtypes import as_dtype
from phikit.kernels.library import views
from phikit.meta import Checked, MetaTensor
from phikit.ops import library
from phikit.ops.job import Given, Job, Run
from phikit.ops.plan import leader_of
from phikit.trace.graph import VIEWS, Graph, LibraryCall, Node
from phikit.trace.split import Split, split

_Work = Callable[..., Sequence[Any]]


class Schedule:
    """Unlike a `FusedPlan` it leaves each piece to plan itself, as library ops choose layouts."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        names: Sequence[str],
        types: Sequence[type],
        inputs: Sequence[tuple[Spec, Library]],
    ) -> None:
        operands = [
            Given(argument, kind, spec, owner, as_dtype(spec.dtype))
            for argument, kind, (spec, owner) in zip(names, types, inputs, strict=True)
        ]
        results = [MetaTensor.trusted(*graph.nodes[each][2:4]) for each in graph.outputs]
        self.name, self.job = name, Job.of(operands, Checked(results))
        self._work = name, graph, leader_of(inputs)

    @property
    def split(self) -> Split:
        return split(*self._work[1:])

    @functools.cached_property
    def run(self) -> Run:
        bind = functools.partial(_function_of, *self._work)
        return library.runner_of(self.job, bind, is_kernel=False)


@functools.lru_cache(maxsize=256)
def _function_of(name: str, graph: Graph, leader: int, xp: Any) -> _Work:
    inputs, pieces, outputs = split(graph, leader)
    steps = [(_work_of(name, piece.work, graph, xp), *piece[1:]) for piece in pieces]

    def function(*operands: Any) -> list[Any]:
        values: dict[int | None, Any] = dict(zip(inputs, operands, strict=True))
        for work, reads, writes, frees in steps:
            values.update(zip(writes, work(*[values[each] for each in reads]), strict=True))
            values[None] = None
            for each in frees:
                del values[each]
        return [values[each] for each in outputs]

    return function


def _work_of(name: str, work: Graph | Node, graph: Graph, xp: Any) -> _Work:
    if isinstance(work, Graph):
        return dispatch.by_name.graph_runner(work, name)
    if work.op in VIEWS:
        take = views.plan(xp)(work.view, len(graph.nodes[work.arguments[0]].shape))
        return lambda x: [take(x)]
    return _library_work(library.callers[work.op], work.detail)


def _library_work(caller: library.LibraryCaller, call: LibraryCall) -> _Work:
    attributes = [value for _, value in call.attributes]
    is_in_order = call.form == (*range(len(call.form)),)

    def work(*arrays: Any) -> Sequence[Any]:
        if call.numbers:
            arrays = tuple(x.item() if i in call.numbers else x for i, x in enumerate(arrays))
        results = caller.run(*(arrays if is_in_order else call.operands_from(arrays)), *attributes)
        return results if isinstance(results, (tuple, list)) else [results]

    return work
