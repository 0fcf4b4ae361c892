"""What a sharding rule is told of the device that it runs on."""

from collections.abc import Mapping, Sequence
from typing import Any

from phikit import dispatch
from phikit.dispatch import by_name
from phikit.dtypes import kind_of
from phikit.errors import ShardingError
from phikit.meta.tensor import Inference, MetaTensor, Number, Shape
from phikit.spmd.collectives import identity_of
from phikit.spmd.facts import Factor, Splits, Term, axes_of, dims_of
from phikit.spmd.merging import Step
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import traced_results
from phikit.spmd.sharding import Block, Sharding, bounds, shape_of
from phikit.trace.graph import (
    RESULT,
    LibraryCall,
    Node,
)
from phikit.trace.recorder import Recorder

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class Shard:
    """One device's part of one op: what a rule's `attributes` and `instead` are given."""

    def __init__(
        self, step: Step, splits: Splits, mesh: Mesh, device: int, recorder: Recorder
    ) -> None:
        self._step, self._rule, self._splits = step, step.rule, splits
        self._mesh, self._at, self._recorder = mesh, mesh.coordinates(device), recorder
        self._device = device

    def is_split(self, *factors: Factor) -> bool:
        """Whether any of these is. The dims of "..." are the factors -1, -2 and so on."""
        return any(factor in self._splits for factor in factors)

    def start(self, factor: Factor) -> int:
        """Where this device's share of a factor starts."""
        return self._bounds(factor)[0]

    def size(self, factor: Factor) -> int:
        """How long it is."""
        start, stop = self._bounds(factor)
        return stop - start

    def is_first(self, *factors: Factor) -> bool:
        """Whether this device leads those among which these factors are split."""
        return not any(self._at[axis] for axis in axes_of(factors, self._splits))

    def shape(self, result: int = 0) -> Shape:
        """That of this device's part of a result."""
        return shape_of(self._block(self._rule.results[result], self._rule.outputs[result]))

    def offsets(self, operand: int = 0) -> tuple[int, ...]:
        """Where this device's part of an operand starts. Only arrays count, in lists too."""
        block = self._block(self._rule.operands[operand], self._rule.inputs[operand] or ())
        return tuple([each.start or 0 for each in block])

    def apply(self, *operands: Any, **attributes: Any) -> Any:
        """The op itself on this device, with these attributes changed. Several results: a list."""
        node, recorder = self._step.node, self._recorder
        flat = [x for each in operands for x in (each if type(each) is list else [each])]
        flat = [recorder.tracer_for(each) for each in flat if each is not None]
        node = node._replace(arguments=tuple([each.position for each in flat]))
        if type(node.detail) is LibraryCall:
            return self._call(node, flat, attributes)
        detail, shape = node.detail, self.shape()
        if type(detail) is Inference:
            space = shape if detail.reduced is None else flat[0].shape
            detail = detail._replace(result=MetaTensor.trusted(shape, node.dtype), space=space)
        return recorder.tracer_of(node._replace(shape=shape, detail=detail))

    def _call(self, node: Node, operands: list[Any], changed: Mapping[str, Any]) -> Any:
        call, metas = node.detail, [MetaTensor.trusted(x.shape, x.dtype) for x in operands]
        for index in call.numbers:
            metas[index] = Number(_PYTHON_TYPES[kind_of(metas[index].dtype)])
        attributes = {**dict(call.attributes), **changed}
        checked = dispatch.ops[node.op].infer(*call.operands_from(metas), *attributes.values())
        call = call._replace(
            attributes=tuple(checked.attributes.items()), results=tuple(checked.listed)
        )
        position = self._recorder.tracer_of(node._replace(detail=call)).position
        results = [
            self._recorder.tracer_of(Node(RESULT, (position,), x.shape, x.dtype, index))
            for index, x in enumerate(call.results)
        ]
        return results[0] if len(results) == 1 else results

    def _bounds(self, factor: Factor) -> tuple[int, int]:
        size: Any = self._rule.sizes[factor]
        return bounds(size, self._splits.get(factor, ()), self._mesh, self._at)

    def _block(self, x: MetaTensor, term: Term) -> Block:
        return Sharding(dims_of(term, self._splits)).block(x.shape, self._mesh, self._device)

    def fills(self) -> list[Any] | None:
        """What each result is filled with, if there is nothing to compute: ops refuse empties."""
        rule, fills = self._rule, []
        empty = {f for f in self._splits if rule.sizes[f] and not self.size(f)}
        for index, (result, reduced) in enumerate(zip(rule.results, rule.reduced, strict=True)):
            kinds = [kind for factor, kind in reduced.items() if factor in empty]
            if empty and 0 in self.shape(index) and None not in result.shape:
                fills.append(0)
            elif kinds and not rule.added:
                fills.append(identity_of(kinds[0], result.dtype))
            else:
                return None
        return fills

    def results(self, arguments: list[Any]) -> list[Any]:
        """Trace this device's part of the step."""
        step, factors = self._step, self._rule.source
        if step.parts is not None:  # In a lone op they have been made pending instead.
            for index, summed in self._rule.added.items():
                if not self.is_first(*summed):
                    arguments[index] = by_name.fill(arguments[index], 0)
        if type(step.node.detail) is LibraryCall:
            arguments = step.node.detail.operands_from(arguments)
        if self._splits and factors.instead:
            returned = factors.instead(self, *arguments)
        else:
            changed = factors.attributes(self) if self._splits and factors.attributes else {}
            returned = self.apply(*arguments, **changed)
        results = traced_results(self._recorder, returned)
        got = [(x.shape, x.dtype) for x in results]
        expected = [(self.shape(i), x.dtype) for i, x in enumerate(self._rule.results)]
        if got != expected:
            raise ShardingError(
                f"a shard of {step.node.op} gives {_listed(got)}, "
                f"expected {_listed(expected)} by its rule"
            )
        return results


def _listed(pairs: Sequence[Any]) -> str:
    return ", ".join(str(MetaTensor.trusted(*pair)) for pair in pairs)
