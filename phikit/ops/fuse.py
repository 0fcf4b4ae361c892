"""`fuse`: a Python function of arrays, traced and run as the fewest kernels."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.adopt import meta_of
from phikit.arrays.operand import CPU, Operand, Spec
from phikit.dtypes import NUMBERS, as_dtype
from phikit.errors import ArgumentError, PhikitError, TraceError
from phikit.meta import MetaTensor
from phikit.ops.call import (
    MAX_PLANS,
    Replaying,
    adopt_number,
    adopt_or_imagine,
    frozen,
    launch,
    observer,
    shortcuts,
)
from phikit.ops.fused_plan import FusedPlan, plan_graph
from phikit.settings import current_flags
from phikit.trace.graph import Graph
from phikit.trace.recorder import MAX_INPUTS, Recorder, Source, recorder_among
from phikit.trace.watch import Watch, is_constant

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__")


def fuse(function: _Function) -> _Function:
    """Run a function of arrays as few kernels, most often one, with no temporaries between ops.

    The function may use operators, phikit's ops, views and other fused functions, and return an
    array or a tuple, list or dict of them. It is traced for each shape and dtype, but compiled
    only for new dtypes and kinds of layout. Numbers may change from call to call.
    """
    if not callable(function):
        raise ArgumentError(f"fuse: argument 'function' is {function!r}, expected a function")
    callers: dict[Any, _FusedCaller] = {}
    watch: Watch | None = None

    @functools.wraps(function)
    def fused(*arguments: Any, **keywords: Any) -> Any:
        nonlocal watch
        if watch is None or not watch.is_unchanged():
            watch = Watch(function)
            callers.clear()
        form = (len(arguments), *keywords) if keywords else len(arguments)
        caller = callers.get(form)
        if caller is None:
            caller = callers[form] = _FusedCaller(function, tuple(keywords), watch.is_blind)
        return caller.run(*arguments, *keywords.values()) if keywords else caller.run(*arguments)

    fused.python_function = function  # type: ignore[attr-defined]
    return fused  # type: ignore[return-value]


def fused_op(name: str, function: Callable[..., Any], pinned: Sequence[int] = ()) -> Replaying:
    """`run(*arguments)` is one of phikit's own functions, fused. These need no watching."""
    return _FusedCaller(function, (), is_blind=False, name=name, pinned=pinned)


class _Trace(NamedTuple):
    graph: Graph
    sources: Sequence[Source]
    rebuild: Callable[[Any], Any] | None
    """Puts several results into the kind of container that the function returned."""


class _FusedCaller(Replaying):
    """Calls of a function with one set of keywords, whose values follow the other arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        keywords: tuple[str, ...],
        is_blind: bool,
        name: str | None = None,
        pinned: Sequence[int] = (),
    ) -> None:
        super().__init__(name or getattr(function, "__name__", "fuse"), pinned)
        self.function, self.keywords, self.is_blind = function, keywords, is_blind
        self.is_an_op = name is not None
        self._known: dict[Any, tuple[_Trace, FusedPlan]] = {}
        self._version = dispatch.version

    def blame(self, error: PhikitError) -> None:
        # In a user's function the op at fault says more, and the traceback has the line.
        error.op = self.name if self.is_an_op else error.op or self.name

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        if recorder_among(arguments):
            return self._apply(arguments)
        arrays = {i: x for i, x in enumerate(arguments) if _is_array(x)}
        observe = observer.get()
        if not observe and any(isinstance(each, MetaTensor) for each in arrays.values()):
            return self._infer(arguments, arrays)
        adopted = {i: adopt_or_imagine(x, self._name_of(i, arguments)) for i, x in arrays.items()}
        others = [each for index, each in enumerate(arguments) if index not in arrays]
        is_repeatable = not self.is_blind and all(map(_is_settled, others))
        pinned = self.pinned
        trace, plan = self._look_up(arguments, adopted, is_repeatable)
        if observe:
            return observe(plan)

        operands = [self._operand(source, arguments, adopted) for source in trace.sources]
        stream = operands[plan.leader].stream
        outputs = [allocate(stream) for allocate in plan.allocators]
        if plan.program is not None:
            launch(plan.program, operands, outputs)
        # A fingerprint that was taken before a number was pinned lacks its value.
        if is_repeatable and pinned == self.pinned and outputs[0].spec.device == CPU:
            if fingerprint and len(adopted) == sum(x.position in adopted for x in trace.sources):
                sources, rebuild = trace.sources, trace.rebuild
                shortcuts().remember_fused(fingerprint, plan, arguments, sources, operands, rebuild)
            self.note(plan)
        results = [plan.library.present(output.array) for output in outputs]
        return trace.rebuild(results) if trace.rebuild else results[0]

    def _look_up(
        self, arguments: tuple[Any, ...], adopted: dict[int, Operand], is_repeatable: bool
    ) -> tuple[_Trace, FusedPlan]:
        if self._version != dispatch.version or len(self._known) >= MAX_PLANS:
            self._known, self._version = {}, dispatch.version
        if is_repeatable and (known := self._known.get(self._key(arguments, adopted))):
            return known
        metas = {
            i: MetaTensor.trusted(x.spec.shape, as_dtype(x.spec.dtype)) for i, x in adopted.items()
        }
        trace = self._trace(arguments, metas)
        names = tuple(self._name_of(source.position, arguments) for source in trace.sources)
        inputs = tuple(_kind_of(source, adopted) for source in trace.sources)
        follows_inputs = not current_flags.get().force_stride_compute_contig_out
        known = trace, plan_graph(self.name, trace.graph, names, inputs, follows_inputs)
        if is_repeatable:
            self._known[self._key(arguments, adopted)] = known
        return known

    def _key(self, arguments: tuple[Any, ...], adopted: dict[int, Operand]) -> Any:
        key: list[Any] = [current_flags.get(), self.pinned]
        for index, each in enumerate(arguments):
            if index in adopted:
                key.append((adopted[index].spec, adopted[index].library))
            else:
                is_free = type(each) in NUMBERS and index not in self.pinned
                key.append(type(each) if is_free else frozen(each))
        return tuple(key)

    def _trace(self, arguments: tuple[Any, ...], arrays: dict[int, MetaTensor]) -> _Trace:
        recorder, token = Recorder(), observer.set(None)
        try:
            returned = self._apply(
                [
                    recorder.argument(index, arrays.get(index, each))
                    if index in arrays or (type(each) in NUMBERS and index not in self.pinned)
                    else each
                    for index, each in enumerate(arguments)
                ]
            )
        finally:
            observer.reset(token)
        results, rebuild = _taken_apart(returned)
        graph = recorder.graph_of(results)
        if not recorder.pinned <= self.pinned:
            self.start_afresh(self.pinned | recorder.pinned)
        return _Trace(graph, recorder.sources, rebuild)

    def _apply(self, arguments: Sequence[Any]) -> Any:
        count = len(arguments) - len(self.keywords)
        keywords = dict(zip(self.keywords, arguments[count:], strict=True))
        return self.function(*arguments[:count], **keywords)

    def _infer(self, arguments: tuple[Any, ...], arrays: dict[int, Any]) -> Any:
        metas = {i: meta_of(x, self._name_of(i, arguments)) for i, x in arrays.items()}
        graph, _, rebuild = self._trace(arguments, metas)
        results = [MetaTensor.trusted(*graph.nodes[output][2:4]) for output in graph.outputs]
        return rebuild(results) if rebuild else results[0]

    def _operand(
        self, source: Source, arguments: tuple[Any, ...], adopted: dict[int, Operand]
    ) -> Operand:
        if source.position in adopted:
            return adopted[source.position]
        value, name = source.value_in(arguments), self._name_of(source.position, arguments)
        if source.number_dtype is None:
            return adopt_or_imagine(value, name)
        return adopt_number(value, source.number_dtype, name)

    def _name_of(self, position: int | None, arguments: tuple[Any, ...]) -> str:
        if position is None:
            return "constant"
        count = len(arguments) - len(self.keywords)
        if position >= count:
            return self.keywords[position - count]
        names = _positional_names(self.function)
        return names[position] if position < len(names) else str(position)


@functools.lru_cache(maxsize=256)
def _positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _is_array(thing: Any) -> bool:
    if type(thing) in NUMBERS or isinstance(thing, type):
        return False
    return isinstance(thing, MetaTensor) or any(hasattr(thing, name) for name in _ARRAY_PROTOCOLS)


def _is_settled(thing: Any) -> bool:
    """Whether an argument that is no array cannot change without the call's key changing."""
    if type(thing) in (tuple, list):
        return all(type(each) is not list and _is_settled(each) for each in thing)
    return is_constant(thing)


def _kind_of(source: Source, adopted: dict[int, Operand]) -> tuple[Spec, Any]:
    if source.number_dtype is not None:
        return Spec((), (), source.number_dtype), host.VALUES
    operand = (
        adopt_or_imagine(source.constant, "constant")
        if source.position is None
        else adopted[source.position]
    )
    return operand.spec, operand.library


def _taken_apart(returned: Any) -> tuple[list[Any], Callable[[Any], Any] | None]:
    rebuild: Callable[[Any], Any] | None = None
    results = [returned]
    if isinstance(returned, dict):
        keys = list(returned)
        results, rebuild = (
            list(returned.values()),
            lambda values: dict(zip(keys, values, strict=True)),
        )
    elif isinstance(returned, tuple | list):
        results, rebuild = list(returned), getattr(type(returned), "_make", type(returned))
    if not 0 < len(results) <= MAX_INPUTS or not all(
        _is_array(x) or isinstance(x, NUMBERS) for x in results
    ):
        raise TraceError(
            f"the function returned {returned!r}, expected an array, or a tuple, list or dict of "
            f"1 to {MAX_INPUTS} arrays"
        )
    return results, rebuild
