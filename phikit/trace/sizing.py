"""Traces past an op whose result's size depends on the data, by running it."""

from collections.abc import Callable, Sequence
from typing import Any

from phikit import dispatch
from phikit.arrays.adopt import meta_of
from phikit.dispatch import Op
from phikit.meta import Checked, MetaTensor
from phikit.trace.graph import INPUT, RESULT, Graph, Node
from phikit.trace.recorder import Recorder, Source
from phikit.trace.scope import recording
from phikit.trace.tracer import Tracer


class SizingRecorder(Recorder):
    """Its traced function sees known sizes only. If an op has to run, the trace is for one call."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.arguments = arguments
        self.arrays: dict[int, Any] = {}
        """The results of the ops that have run, by their nodes, which have become inputs."""

    def call(self, op: Op, operands: Sequence[Any], checked: Checked) -> Any:
        recorded = super().call(op, operands, checked)
        is_known = all(each.size is not None for each in checked.listed)
        if is_known or any(isinstance(each.constant, MetaTensor) for each in self.sources):
            return recorded
        tracers = [recorded] if type(recorded) is Tracer else recorded
        positions = [each.position for each in tracers]
        self._run(positions)
        return checked.packed(Tracer(self, each) for each in positions)

    def _run(self, positions: Sequence[int]) -> None:
        # The results that this op starts from are kept too, as they are likely to be used again.
        graph = Graph(tuple(self.nodes), ())
        earlier = {p for p, node in enumerate(self.nodes) if node.op == RESULT} - set(positions)
        kept = [*positions, *earlier.intersection(graph.needed_for(positions, known=earlier))]
        for index, source in enumerate(self.sources):
            if source.position is None:  # A seed must not be drawn twice.
                value = source.value_in(self.arguments)
                self.sources[index] = source._replace(compute=None, constant=value)
        operands = [source.operand_in(self.arguments) for source in self.sources]
        with recording(None):
            arrays = dispatch.by_name.run_graph(graph._replace(outputs=tuple(kept)), operands)
        for position, array in zip(kept, arrays, strict=True):
            meta = meta_of(array, "result")
            del self._positions[self.nodes[position]]
            self.nodes[position] = Node(INPUT, (), meta.shape, meta.dtype, len(self.sources))
            self.sources.append(Source(constant=array))
            self.arrays[position] = array

    def without_finished(
        self, graph: Graph, rebuild: Callable[[Sequence[Any]], Any]
    ) -> tuple[Graph, Callable[[Sequence[Any]], Any]]:
        """The graph less the outputs that are there already, and a `rebuild` that adds those."""
        first = {output: index for index, output in reversed(list(enumerate(graph.outputs)))}
        done = {index: self.arrays[each] for each, index in first.items() if each in self.arrays}
        left = tuple(each for index, each in enumerate(graph.outputs) if index not in done)

        def completed(results: Sequence[Any]) -> Any:
            others = iter(results)
            return rebuild(
                [done[i] if i in done else next(others) for i in range(len(graph.outputs))]
            )

        return graph._replace(outputs=left), completed
