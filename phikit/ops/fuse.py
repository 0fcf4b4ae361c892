"""`fuse`: a Python function of arrays, traced and run as the fewest kernels."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.adopt import meta_of
from phikit.arrays.operand import CPU, Operand, Spec
from phikit.caches import Cache
from phikit.dtypes import NUMBERS, as_dtype
from phikit.errors import ArgumentError, PhikitError, ShapeError
from phikit.meta import MetaTensor
from phikit.ops.call import adopt_number, adopt_or_imagine, launch
from phikit.ops.fused_plan import FusedPlan, follows_inputs, plan_graph
from phikit.ops.replaying import Replaying, observed_by, observer, shortcuts
from phikit.ops.schedule import Schedule
from phikit.settings import current_flags
from phikit.trace.containers import (
    Rebuild,
    frozen,
    is_array,
    taken_apart,
    with_arrays_as,
)
from phikit.trace.graph import INPUT, Graph
from phikit.trace.interception import interceptor_among
from phikit.trace.recorder import Recorder, Source, recorder_among
from phikit.trace.scope import current_recorder, recording
from phikit.trace.sizing import SizingRecorder
from phikit.trace.watch import Watch, is_constant


@dispatch.by_name.offer
def fuse[Function: Callable[..., Any]](function: Function) -> Function:
    """Run a function of arrays as few kernels, most often one, with no temporaries between ops.

    The function may use operators, phikit's ops, views and other fused functions, and return an
    array or a tuple, list or dict of them. It is traced for each shape and dtype, but compiled
    only for new dtypes and kinds of layout. Numbers may change from call to call.
    """
    if not callable(function):
        raise ArgumentError(f"fuse: argument 'function' is {function!r}, expected a function")
    # One variable, so that no thread pairs a new watch with callers from before the change.
    current: tuple[Watch, dict[Any, _FusedCaller]] | None = None

    @functools.wraps(function)
    def fused(*arguments: Any, **keywords: Any) -> Any:
        nonlocal current
        state = current
        if state is None or not state[0].is_unchanged():
            state = current = Watch(function), {}
        watch, callers = state
        form = (len(arguments), *keywords) if keywords else len(arguments)
        caller = callers.get(form)
        if caller is None:
            caller = callers[form] = _FusedCaller(function, tuple(keywords), watch.is_blind)
        return caller.run(*arguments, *keywords.values()) if keywords else caller.run(*arguments)

    fused.python_functions = (function,)  # type: ignore[attr-defined]
    return fused  # type: ignore[return-value]


def fused_op(name: str, function: Callable[..., Any], operands: int = 1) -> Replaying:
    """`run(*arguments)` is one of phikit's own functions, fused. These need no watching.

    The first `operands` arguments are arrays, even if given as lists or numbers, though all but
    the very first may be None. NumPy scalars after those are constants.
    """
    return _FusedOp(name, function, operands)


@dispatch.by_name.offer
def graph_runner(graph: Graph, name: str = "fuse") -> Callable[..., list[Any]]:
    """A function from the arrays for a graph's inputs to the list of its results.

    They have the shapes of their nodes, and a number is a NumPy scalar, as from `operand_in`.
    """
    caller = _GraphCaller(name, graph)
    return lambda *operands: caller.run(*operands)


_kept_runner = functools.lru_cache(maxsize=256)(graph_runner)


@dispatch.by_name.offer
def run_graph(graph: Graph, operands: Sequence[Any], name: str = "fuse") -> list[Any]:
    """One call of `graph_runner`. Keeping that is quicker, as a graph takes long to hash."""
    return _kept_runner(graph, name)(*operands)


class _Trace(NamedTuple):
    graph: Graph
    sources: Sequence[Source]
    rebuild: Rebuild | None
    """Puts several results into the kind of container that the function returned."""
    is_repeatable: bool = True


class _NewlyPinned(Exception):
    """A trace needed the values of these arguments, which the call's key does not have."""

    def __init__(self, positions: frozenset[int]) -> None:
        self.positions = positions


class _Intercepted(Exception):
    """An array that the function reads, and that is no argument, takes the call over."""

    def __init__(self, interceptor: Any) -> None:
        self.interceptor = interceptor


class _FusedCaller(Replaying):
    """Calls of a function with one set of keywords, whose values follow the other arguments."""

    is_pure = False
    operand_count = None

    def __init__(
        self, function: Callable[..., Any], keywords: tuple[str, ...], is_blind: bool
    ) -> None:
        super().__init__(getattr(function, "__name__", "fuse"), ())
        self.function, self.keywords, self.is_blind = function, keywords, is_blind
        self._known: Cache[Any, tuple[_Trace, FusedPlan | Schedule]] = Cache()

    def blame(self, error: PhikitError) -> None:
        # In a user's function the op at fault says more, and the traceback has the line.
        error.op = error.op or self.name

    def is_operand(self, position: int, thing: Any, pinned: frozenset[int]) -> bool:
        return is_array(thing) and not (position in pinned and isinstance(thing, np.generic))

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        if recorder := recorder_among(arguments):
            return self._apply(self._joined(recorder, arguments))
        if not observer.get() and (interceptor := interceptor_among(arguments)) is not None:
            return interceptor.intercept(self, arguments)
        while True:
            pinned = self.pinned
            try:
                return self._run(fingerprint, arguments, pinned)
            except _NewlyPinned as news:
                self.start_afresh(pinned | news.positions)
                fingerprint = None
            except _Intercepted as news:
                return news.interceptor.intercept(self, arguments)

    def traced(self, arguments: Sequence[Any]) -> Any:
        recorder: Any = current_recorder.get()
        return self._apply(self._joined(recorder, arguments))

    def _joined(self, recorder: Recorder, arguments: Sequence[Any]) -> list[Any]:
        """The arguments of a call from inside a traced function, with tracers for all arrays."""
        everywhere = frozenset(range(len(arguments)))
        return [
            recorder.tracer_for(each, self.name_of(index, arguments))
            if self.is_operand(index, each, everywhere)
            else with_arrays_as(recorder.tracer_for, each)
            for index, each in enumerate(arguments)
        ]

    def _run(
        self, fingerprint: bytes | None, arguments: tuple[Any, ...], pinned: frozenset[int]
    ) -> Any:
        arrays = {i: x for i, x in enumerate(arguments) if self.is_operand(i, x, pinned)}
        observe = observer.get()
        if not observe and any(isinstance(each, MetaTensor) for each in arrays.values()):
            return self._infer(arguments, arrays, pinned)
        adopted = {i: adopt_or_imagine(x, self.name_of(i, arguments)) for i, x in arrays.items()}
        others = [each for index, each in enumerate(arguments) if index not in arrays]
        is_repeatable = not self.is_blind and all(map(_is_settled, others))
        key = _key_of(arguments, adopted, pinned) if is_repeatable else None
        trace, plan = known = self._known.get(key) or self._plan(arguments, adopted, pinned)
        if is_repeatable := is_repeatable and trace.is_repeatable:
            self._known[key] = known
        if observe:
            return observe(plan)
        # Another thread may have pinned a number since the fingerprint was taken.
        is_repeatable = is_repeatable and pinned is self.pinned
        if isinstance(plan, Schedule):
            run = self._runner(trace, plan, arguments)
            if is_repeatable and plan.job.device == CPU and self.note(plan) and fingerprint:
                self.remember(fingerprint, run, arguments, arrays)
            return run(arguments)

        operands = [self._operand(source, arguments, adopted) for source in trace.sources]
        stream = operands[plan.leader].stream
        outputs = [allocate(stream) for allocate in plan.allocators]
        if plan.program is not None:
            launch(plan.program, operands, outputs)
        if is_repeatable:
            if fingerprint:
                sources, rebuild = trace.sources, trace.rebuild
                shortcuts().remember_fused(fingerprint, plan, arguments, sources, operands, rebuild)
            self.note(plan)
        results = [plan.library.present(output.array) for output in outputs]
        return trace.rebuild(results) if trace.rebuild else results[0]

    def _runner(
        self, trace: _Trace, plan: Schedule, arguments: tuple[Any, ...]
    ) -> Callable[[Sequence[Any]], Any]:
        run, rebuild = plan.run, trace.rebuild or _only
        named = [
            (each.operand_in, self.name_of(each.position, arguments)) for each in trace.sources
        ]
        return lambda given: rebuild(run([operand_in(given, name) for operand_in, name in named]))

    def _plan(
        self, arguments: tuple[Any, ...], adopted: dict[int, Operand], pinned: frozenset[int]
    ) -> tuple[_Trace, FusedPlan | Schedule]:
        metas = {
            i: MetaTensor.trusted(x.spec.shape, as_dtype(x.spec.dtype)) for i, x in adopted.items()
        }
        recorder = Recorder() if observer.get() else SizingRecorder(arguments)
        trace = self._trace(recorder, arguments, metas, pinned)
        names = tuple(self.name_of(source.position, arguments) for source in trace.sources)
        inputs = tuple(_kind_of(source, adopted) for source in trace.sources)
        if trace.graph.has_library_ops:
            types = [_type_of(source, arguments) for source in trace.sources]
            return trace, Schedule(self.name, trace.graph, names, types, inputs)
        return trace, plan_graph(self.name, trace.graph, names, inputs, follows_inputs())

    def _trace(
        self,
        recorder: Recorder,
        arguments: tuple[Any, ...],
        arrays: dict[int, MetaTensor],
        pinned: frozenset[int],
    ) -> _Trace:
        def stand_in(index: int, thing: Any) -> Any:
            if index in arrays:
                return recorder.array_argument(index, arrays[index], thing)
            if type(thing) in NUMBERS and index not in pinned:
                return recorder.number_argument(index, thing)
            if isinstance(thing, np.generic):  # Else a fingerprint would have only its type.
                recorder.pinned |= {index}
            return with_arrays_as(recorder.tracer_for, thing)

        with observed_by(None), recording(recorder):
            returned = self._apply([stand_in(*each) for each in enumerate(arguments)])
        results, rebuild = taken_apart(returned)
        graph = recorder.graph_of(results)
        interceptor = interceptor_among(source.constant for source in recorder.sources)
        if interceptor is not None and not observer.get():
            raise _Intercepted(interceptor)
        if not recorder.pinned <= pinned:
            raise _NewlyPinned(recorder.pinned)
        if isinstance(recorder, SizingRecorder) and recorder.arrays:
            graph, rebuild = recorder.without_finished(graph, rebuild or _only)
            return _Trace(graph, recorder.sources, rebuild, is_repeatable=False)
        return _Trace(graph, recorder.sources, rebuild)

    def _apply(self, arguments: Sequence[Any]) -> Any:
        count = len(arguments) - len(self.keywords)
        keywords = dict(zip(self.keywords, arguments[count:], strict=True))
        return self.function(*arguments[:count], **keywords)

    def _infer(
        self, arguments: tuple[Any, ...], arrays: dict[int, Any], pinned: frozenset[int]
    ) -> Any:
        metas = {i: meta_of(x, self.name_of(i, arguments)) for i, x in arrays.items()}
        graph, _, rebuild, _ = self._trace(Recorder(), arguments, metas, pinned)
        nodes = [graph.nodes[output] for output in graph.outputs]
        results = [MetaTensor.trusted(node.shape, node.dtype) for node in nodes]
        return rebuild(results) if rebuild else results[0]

    def _operand(
        self, source: Source, arguments: tuple[Any, ...], adopted: dict[int, Operand]
    ) -> Operand:
        if source.position in adopted:
            return adopted[source.position]
        value, name = source.value_in(arguments), self.name_of(source.position, arguments)
        if source.number_dtype is None:
            return adopt_or_imagine(value, name)
        return adopt_number(value, source.number_dtype, name)

    def name_of(self, position: int | None, arguments: Sequence[Any]) -> str:
        if position is None:
            return "constant"
        count = len(arguments) - len(self.keywords)
        if position >= count:
            return self.keywords[position - count]
        return self._names[position] if position < len(self._names) else str(position)

    @functools.cached_property
    def _names(self) -> list[str]:
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except ValueError:  # Functions written in C need not say.
            return []
        return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


class _FusedOp(_FusedCaller):
    is_pure = True

    def __init__(self, name: str, function: Callable[..., Any], operands: int) -> None:
        super().__init__(function, (), is_blind=False)
        self.name, self.operands = name, operands

    def blame(self, error: PhikitError) -> None:
        error.op = self.name

    def is_operand(self, position: int, thing: Any, pinned: frozenset[int]) -> bool:
        if position < self.operands:
            return position == 0 or thing is not None
        return is_array(thing) and not isinstance(thing, np.generic)


class _GraphCaller(_FusedCaller):
    def __init__(self, name: str, graph: Graph) -> None:
        super().__init__(lambda *operands: None, (), is_blind=False)
        self.name, self.graph = name, graph

    def is_operand(self, position: int, thing: Any, pinned: frozenset[int]) -> bool:
        return True

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        return self._run(fingerprint, arguments, self.pinned)

    def _trace(
        self,
        recorder: Recorder,
        arguments: tuple[Any, ...],
        arrays: dict[int, MetaTensor],
        pinned: frozenset[int],
    ) -> _Trace:
        given = {index: each.shape for index, each in arrays.items()}
        expected = {node.detail: node.shape for node in self.graph.nodes if node.op == INPUT}
        if given != expected:
            raise ShapeError(f"the operands have shapes {given}, expected the graph's {expected}")
        return _Trace(self.graph, [Source(index) for index in arrays], list)


_only = operator.itemgetter(0)


def _type_of(source: Source, arguments: Sequence[Any]) -> type:
    return np.generic if source.number_dtype is not None else type(source.value_in(arguments))


def _is_settled(thing: Any) -> bool:
    """Whether an argument that is no array cannot change without the call's key changing."""
    is_size = isinstance(thing, tuple) and type(thing).__module__ == "torch"
    if is_size or type(thing) in (tuple, list):
        return all(type(each) is not list and _is_settled(each) for each in thing)
    return is_constant(thing)


def _key_of(arguments: Sequence[Any], adopted: dict[int, Operand], pinned: frozenset[int]) -> Any:
    key: list[Any] = [dispatch.version, current_flags.get(), pinned]
    for index, each in enumerate(arguments):
        if index in adopted:
            key.append((adopted[index].spec, type(each)))
        else:
            key.append(frozen(each) if index in pinned or type(each) not in NUMBERS else type(each))
    return tuple(key)


def _kind_of(source: Source, adopted: dict[int, Operand]) -> tuple[Spec, Any]:
    if source.number_dtype is not None:
        return Spec((), (), source.number_dtype), host.VALUES
    operand = (
        adopt_or_imagine(source.constant, "constant")
        if source.position is None
        else adopted[source.position]
    )
    return operand.spec, operand.library
