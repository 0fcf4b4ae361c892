"""Asks how a call would be sharded, without running it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit import dispatch
from phikit.arrays.adopt import meta_of
from phikit.caches import Cache
from phikit.errors import ArgumentError, PhikitError, RangeError, ShapeError, ShardingError
from phikit.meta.arguments import as_integers
from phikit.meta.tensor import MetaTensor
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import Answer, Propagator, is_differentiable
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedTensor, listing
from phikit.trace.containers import taken_apart, with_arrays_as
from phikit.trace.recorder import Recorder, Source
from phikit.trace.scope import recording

MAX_ANSWERS = 1 << 14

OpLike = str | Callable[..., Any]

answers: Cache[Any, Any] = Cache(MAX_ANSWERS)
_traces: Cache[Any, "Trace"] = Cache(MAX_ANSWERS)
dispatch.on_change += [answers.clear, _traces.clear]


class Trace(NamedTuple):
    """A call as a graph. Its first inputs are the so many `arrays` among the arguments."""

    propagator: Propagator
    sources: Sequence[Source]
    arrays: int

    def shardings(self, arrays: Sequence[Any]) -> list[Sharding]:
        """Those of all inputs. Numbers and plain arrays are replicated."""
        given = [*arrays, *(source.constant for source in self.sources[self.arrays :])]
        return [
            x.sharding if isinstance(x, ShardedTensor) else Sharding.replicated(meta.ndim)
            for x, meta in zip(given, self.propagator.rule.operands, strict=True)
        ]


class Inferred:
    """How a call is sharded.

    Attributes:
        inputs: Each array among the arguments, in order, as the op needs it.
        outputs: Each result.
        answer: The same for all inputs of the call's graph, numbers too.
    """

    def __init__(self, name: str, answer: Answer, count: int) -> None:
        self.name, self.answer = name, answer
        self.inputs, self.outputs = answer.inputs[:count], answer.outputs

    @property
    def reductions(self) -> tuple[ShardedTensor, ...]:
        """The values that are all-reduced inside the op."""
        return self.answer.reductions

    @property
    def bytes(self) -> int:
        """What all devices receive, to reshard the inputs and inside the op."""
        return self.answer.bytes

    def __repr__(self) -> str:
        inside = f" with {len(self.reductions)} all-reduce inside" if self.reductions else ""
        return f"{self.name}: {listing(self.inputs)} -> {listing(self.outputs)}{inside}"


class InferredGrad(Inferred):
    """How a backward pass is sharded.

    Attributes:
        inputs: The forward call's arrays as the backward pass needs them.
        out_grads: The results' gradients as it needs them.
        outputs: A gradient for each of `inputs`, or None if it has none.
    """

    def __init__(self, name: str, answer: Answer, count: int, has_grad: Sequence[bool]) -> None:
        super().__init__(name, answer, count)
        grads = answer.inputs[len(answer.inputs) - len(has_grad) :]
        self.out_grads = tuple([x if has else None for x, has in zip(grads, has_grad, strict=True)])
        self.outputs: Any = tuple(
            [x if is_differentiable(x) else None for x in self.outputs[:count]]
        )

    def __repr__(self) -> str:
        given = listing([*self.inputs, *self.out_grads])
        return f"{self.name}_grad: {given} -> {listing(self.outputs)}"


def infer(op: OpLike, /, *arguments: Any, **attributes: Any) -> Inferred:
    """The shardings that a call needs its arrays in, and those of its results.

    Args:
        op: An op's name, or any function that `fuse` could trace.
        arguments, attributes: The call's. Arrays are sharded ones or MetaTensors, and those that
            are not sharded count as replicated.
    """
    key = op, _key_of(arguments), (attributes and _key_of(attributes.values(), *attributes)) or None
    try:
        return answers[key]
    except (KeyError, TypeError):
        return _answered(key, _forward, op, arguments, attributes)


def infer_reverse(op: OpLike, /, *arguments: Any, outputs: Any, **attributes: Any) -> Inferred:
    """The shardings in which a call needs its arrays so as to give these outputs.

    Where none do, the answer's `outputs` are the nearest that the op can give.

    Args:
        outputs: A sharded tensor, or a list with one for each result. None leaves a result open.
    """
    key = op, _key_of((*arguments, outputs, *attributes.values()), *attributes), _reverse
    try:
        return answers[key]
    except (KeyError, TypeError):
        return _answered(key, _reverse, op, arguments, attributes, outputs)


def infer_grad(
    op: OpLike, /, *arguments: Any, out_grads: Any, wrt: Any = None, **attributes: Any
) -> InferredGrad:
    """The shardings of the backward pass of a call.

    Args:
        out_grads: The gradient of the result, or a list with one or None for each result.
        wrt: The arrays whose gradients are wanted, by their numbers in order. By default all.
    """
    key = op, _key_of((*arguments, out_grads, wrt, *attributes.values()), *attributes), _gradient
    try:
        return answers[key]
    except (KeyError, TypeError):
        return _answered(
            key, functools.partial(_gradient, wrt), op, arguments, attributes, out_grads
        )


def _key_of(things: Any, *names: Any, is_placed: bool = True) -> tuple[Any, ...]:
    """It keeps apart 1, 1.0 and True, and cannot be hashed if something may have changed."""
    key: list[Any] = [*names]
    for x in things:
        kind = type(x)
        if kind is int or kind is str or x is None:
            key.append(x)
        elif isinstance(x, MetaTensor):
            if is_placed and isinstance(x, ShardedTensor):
                key.append((x._shape, x._dtype, x.mesh, x.sharding))
            else:
                key.append((x._shape, x._dtype))
        elif kind is tuple or kind is list:
            key.append(_key_of(x, kind, is_placed=is_placed))
        elif kind is np.ndarray:
            key.append((x.shape, x.dtype))
        elif isinstance(x, bool | float | type | np.dtype | np.number) or x is ...:
            key.append((kind, x))
        else:
            key.append(_key_of((x.start, x.stop, x.step), kind) if kind is slice else [])
    return tuple(key)


def _remember(table: dict[Any, Any], key: Any, op: OpLike, value: Any) -> Any:
    """Only phikit's own ops are sure to do tomorrow what they do today."""
    function = function_of(op)
    is_own = dispatch.functions.get(getattr(function, "__name__", "")) is function
    if is_own and not hasattr(function, "python_functions"):
        with contextlib.suppress(TypeError):
            table[key] = value
    return value


def function_of(op: OpLike) -> Callable[..., Any]:
    if callable(op):
        return op
    if not isinstance(op, str) or op not in dispatch.functions:
        raise ArgumentError(f"argument 'op' is {op!r}, expected a function or the name of an op")
    return dispatch.functions[op]


def name_of(op: OpLike) -> str:
    return op if isinstance(op, str) else getattr(op, "__name__", "function")


def arrays_in(arguments: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    arrays: list[Any] = []
    with_arrays_as(arrays.append, [*arguments, *attributes.values()])
    return arrays


def trace(op: OpLike, arguments: Sequence[Any], attributes: dict[str, Any]) -> Trace:
    key = op, _key_of((*arguments, *attributes.values()), *attributes, is_placed=False)
    with contextlib.suppress(KeyError, TypeError):
        return _traces[key]
    recorder = Recorder()

    def stand_in(x: Any) -> Any:
        return recorder.array_argument(len(recorder.sources), meta_of(x, "argument"))

    arguments, attributes = with_arrays_as(stand_in, (tuple(arguments), attributes))
    count = len(recorder.sources)
    with recording(recorder):
        results = taken_apart(function_of(op)(*arguments, **attributes))[0]
    propagator = Propagator(recorder.graph_of(results))
    return _remember(_traces, key, op, Trace(propagator, recorder.sources, count))


def _answered(
    key: Any, ask: Any, op: OpLike, arguments: Any, attributes: Any, *results: Any
) -> Any:
    try:
        traced, arrays = trace(op, arguments, attributes), arrays_in(arguments, attributes)
        listed = [x if isinstance(x, list | tuple) else [x] for x in results]
        constants = [source.constant for source in traced.sources[traced.arrays :]]
        mesh = _mesh_of([*arrays, *constants, *(x for each in listed for x in each)])
        found = ask(name_of(op), traced, mesh, traced.shardings(arrays), *listed)
    except PhikitError as error:
        error.op = error.op or name_of(op)
        raise
    return _remember(answers, key, op, found)


def _mesh_of(arrays: Sequence[Any]) -> Mesh:
    meshes = [(i, x.mesh) for i, x in enumerate(arrays) if isinstance(x, ShardedTensor)]
    if not meshes:
        raise ShardingError("no array is sharded, expected at least one from pk.shard")
    first, mesh = meshes[0]
    for index, other in meshes:
        if other is not mesh and other != mesh:
            raise ShardingError(
                f"array {index} is on {other} and array {first} on {mesh}, expected one mesh"
            )
    return mesh


def _forward(name: str, traced: Trace, mesh: Mesh, given: Any) -> Inferred:
    return Inferred(name, traced.propagator.forward(mesh, given), traced.arrays)


def _reverse(name: str, traced: Trace, mesh: Mesh, given: Any, outputs: Any) -> Inferred:
    wanted = _for_results(traced, outputs, "outputs")
    return Inferred(name, traced.propagator.reverse(mesh, given, wanted), traced.arrays)


def _gradient(
    wrt: Any, name: str, traced: Trace, mesh: Mesh, given: Any, out_grads: Any
) -> InferredGrad:
    grads = _for_results(traced, out_grads, "out_grads")
    if wrt is not None and max(wrt := as_integers(wrt, "wrt", least=0), default=0) >= traced.arrays:
        raise RangeError(f"argument 'wrt' is {wrt}, expected numbers of the {traced.arrays} arrays")
    answer = traced.propagator.gradient(mesh, given[: traced.arrays], grads, wrt)
    return InferredGrad(name, answer, traced.arrays, [each is not None for each in grads])


def _for_results(traced: Trace, tensors: Sequence[Any], argument: str) -> list[Sharding | None]:
    results = traced.propagator.rule.results
    if len(tensors) != len(results):
        raise ArgumentError(
            f"argument '{argument}' has {len(tensors)} entries, "
            f"expected one for each of {len(results)} results"
        )
    shardings: list[Sharding | None] = []
    for x, result in zip(tensors, results, strict=True):
        shape = result.shape if x is None else meta_of(x, argument).shape
        pairs = zip(shape, result.shape, strict=False)
        if len(shape) != result.ndim or any(m != n and None not in (m, n) for m, n in pairs):
            raise ShapeError(f"argument '{argument}' has shape {shape}, expected that of {result}")
        whole = None if x is None else Sharding.replicated(result.ndim)
        shardings.append(x.sharding if isinstance(x, ShardedTensor) else whole)
    return shardings
