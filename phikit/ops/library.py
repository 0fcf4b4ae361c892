"""Runs the ops whose kernels stand on NumPy or CuPy: check once, convert, call, convert back."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phikit import dispatch, loading
from phikit.arrays.adopt import adopt, meta_of
from phikit.arrays.operand import CPU
from phikit.caches import Cache
from phikit.dispatch import Kernel, Key, Op
from phikit.dtypes import NUMBERS, as_dtype
from phikit.errors import ArgumentError
from phikit.meta import Checked, MetaTensor, Number
from phikit.ops import library_cpu
from phikit.ops.call import adopt_or_imagine
from phikit.ops.job import Given, Job, Run
from phikit.ops.replaying import Replaying, observer, shortcuts
from phikit.trace.containers import frozen
from phikit.trace.interception import interceptor_among
from phikit.trace.numbers import TracedNumber, pinned
from phikit.trace.recorder import recorder_among

MAX_REPLAYS = 16
"""For one plan. An attribute that is a new object on every call would add them without end."""
PATIENCE = 256
MAX_SPREAD = 8
"""The longest list of arrays whose calls are replayed."""
_MOST_ARGUMENTS = 64

callers: dict[str, "LibraryCaller"] = {}


def library_op(infer: Callable[..., Checked], *operands: str) -> "LibraryCaller":
    """Define the op that is named as its meta function is.

    Its kernel has that name too, in the module of `kernels.library` that is named as the meta
    function's is. An operand "bias?" may be None, and "xs[]" is a list of arrays.
    """
    name, family = infer.__name__, infer.__module__.rpartition(".")[2]
    op = dispatch.ops[name] = Op(name, tuple(x.rstrip("[]?") for x in operands), infer, True)
    planner = functools.partial(_bound_to, f"phikit.kernels.library.{family}:{name}")
    for backend, library in (("cpu", "NumPy"), ("cuda", "CuPy")):
        dispatch.add(Kernel(Key(name, backend, "strided"), library, planner))
    return LibraryCaller(op, operands)


def _bound_to(kernel: str, namespace: Any) -> Callable[..., Any]:
    return functools.partial(loading.load(kernel), namespace)


def runner_of(job: Job, bind: Callable[[Any], Callable[..., Any]], *, is_kernel: bool) -> Run:
    """Run `bind(xp)`, a function of that library's arrays, where the job's operands are."""
    if job.device == CPU:
        return library_cpu.plan(job, bind)
    return loading.load("phikit.ops.library_cuda:plan")(job, bind, is_kernel=is_kernel)


def kernel_for(op: str, job: Job) -> Kernel:
    dtypes = {as_dtype(x.spec.dtype) for x in job.arrays} | {x.dtype for x in job.checked.listed}
    return dispatch.find(Key(op, job.device.backend, "strided"), dtypes)


@dataclass(frozen=True)
class LibraryPlan:
    """What `explain` is shown."""

    kernel: Kernel
    job: Job


@dataclass(slots=True)
class _Known:
    run: Run
    """Takes the arrays of a list as separate operands."""
    replays_left: int = 0

    def repeat(self, caller: Any, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> None:
        """Have a call of this plan replayed from now on, if its fingerprint says all."""
        caller.note(self)
        if fingerprint:
            self.replays_left -= 1
            if held := shortcuts().named_in_full(arguments, range(caller.count)):
                caller.replays[fingerprint] = self.run, caller.count, held


class LibraryCaller(Replaying):
    """`run(*operands, *attributes)` is the call of one op."""

    patience = PATIENCE

    def __init__(self, op: Op, declared: Sequence[str]) -> None:
        self.op, self.declared, self.count = op, declared, len(declared)
        self._lists = [at for at, each in enumerate(declared) if "[]" in each]
        self._known: Cache[Any, _Known] = Cache()
        self._spread: dict[int, _Spread] = {}
        super().__init__(op.name, range(self.count, _MOST_ARGUMENTS))
        if len(self._lists) == 1:
            self.run = self._run_spread
        if op.name in callers:
            dispatch.on_change.remove(callers[op.name]._forget)
        dispatch.on_change.append(self._forget)
        callers[op.name] = self

    def _forget(self) -> None:
        self._known.clear()
        self._inferred.clear()
        for each in (self, *self._spread.values()):
            each.replays.clear()

    def _run_spread(self, *arguments: Any) -> Any:
        (at,) = self._lists
        arrays = arguments[at]
        is_short = type(arrays) in (list, tuple) and 0 < len(arrays) <= MAX_SPREAD
        if not is_short or isinstance(arrays[0], MetaTensor):
            return self._call(None, *arguments)
        spread = self._spread.get(len(arrays))
        if spread is None:
            spread = self._spread[len(arrays)] = _Spread(self, slice(at, at + len(arrays)))
        return spread.run(*arguments[:at], *arrays, *arguments[at + 1 :])

    def infer(self, arguments: tuple[Any, ...]) -> Any:
        return self._check(arguments[: self.count], arguments[self.count :]).results

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        return self.answer(arguments, self, fingerprint, arguments)

    def answer(self, arguments: tuple[Any, ...], *as_received: Any) -> Any:
        """`as_received` is who got the call, its fingerprint there, and its arguments there."""
        operands, attributes = arguments[: self.count], arguments[self.count :]
        observe = observer.get()
        key = (*map(_kind_of, operands, self.declared), *map(frozen, attributes))
        known = None if observe else self._known.get(key)
        if known is None:
            if recorder := recorder_among(arguments):
                return self._record(recorder, operands, attributes)
            if observe:
                job = self._job(operands, self._check(operands, attributes))
                return observe(LibraryPlan(kernel_for(self.name, job), job))
            if (interceptor := interceptor_among(operands)) is not None:
                return interceptor.intercept(self, arguments)
            known = self._known[key] = self._plan(operands, attributes)
        if known.replays_left and not (self._lists and as_received[0] is self):
            known.repeat(*as_received)
        return known.run(self._flat(operands) if self._lists else operands)

    def _check(self, operands: Sequence[Any], attributes: Sequence[Any]) -> Checked:
        return self.op.infer(*self._map(meta_of, operands), *attributes)

    def _record(self, recorder: Any, operands: Sequence[Any], attributes: Sequence[Any]) -> Any:
        checked = self._check(operands, pinned(attributes))

        def stand_in(thing: Any, name: str) -> Any:
            is_number = type(thing) in (*NUMBERS, TracedNumber)
            return thing if is_number else recorder.tracer_for(thing, name)

        return recorder.call(self.op, self._map(stand_in, operands), checked)

    def _map(self, function: Callable[[Any, str], Any], operands: Sequence[Any]) -> list[Any]:
        """`function(array, name)` in the place of each array."""
        mapped: list[Any] = []
        for operand, name, declared in zip(operands, self.op.operands, self.declared, strict=True):
            if operand is None and "?" in declared:
                mapped.append(None)
            elif "[]" not in declared:
                mapped.append(function(operand, name))
            elif isinstance(operand, (list, tuple)):
                mapped.append([function(x, f"{name}[{i}]") for i, x in enumerate(operand)])
            else:
                raise ArgumentError(
                    f"argument '{name}' is of type {type(operand).__name__}, "
                    "expected a list or tuple of arrays"
                )
        return mapped

    def _job(self, operands: Sequence[Any], checked: Checked) -> Job:
        def given(thing: Any, name: str) -> Given | None:
            if type(thing) in NUMBERS:
                return None
            spec, _, _, library, *_ = adopt_or_imagine(thing, name)
            wanted = checked.casts.get(name.partition("[")[0]) or as_dtype(spec.dtype)
            return Given(name, type(thing), spec, library, wanted)

        mapped = self._map(given, operands)
        return Job.of([x for each in mapped for x in _listed(each)], checked)

    def _plan(self, operands: Sequence[Any], attributes: Sequence[Any]) -> _Known:
        checked = self._check(operands, attributes)
        flat = self._flat(operands) if self._lists else operands
        if any(isinstance(each, MetaTensor) for each in flat):
            return _Known(lambda _: checked.packed(checked.listed))
        job = self._job(operands, checked)
        kernel = kernel_for(self.name, job)

        def bind(xp: Any) -> Callable[..., Any]:
            return functools.partial(kernel.plan(xp), **checked.attributes)

        replays = MAX_REPLAYS if job.device == CPU else 0
        if not self._lists:
            return _Known(runner_of(job, bind, is_kernel=True), replays)
        places: list[Any] = []
        start = 0
        for each in self._map(lambda x, name: name, operands):
            places.append(slice(start, start + len(each)) if type(each) is list else start)
            start += len(_listed(each))

        def bind_flat(xp: Any) -> Callable[..., Any]:
            call = bind(xp)
            if self.count == 1:
                return lambda *arrays: call([*arrays])
            return lambda *arrays: call(*map(list(arrays).__getitem__, places))

        return _Known(runner_of(job, bind_flat, is_kernel=True), replays)

    def _flat(self, operands: Sequence[Any]) -> list[Any]:
        flat: list[Any] = []
        for operand, declared in zip(operands, self.declared, strict=True):
            flat += operand if operand is not None and "[]" in declared else (operand,)
        return flat


class _Spread(Replaying):
    """Calls with a list of one length. A fingerprint needs its arrays as separate arguments."""

    patience = PATIENCE

    def __init__(self, caller: LibraryCaller, place: slice) -> None:
        self._caller, self._place = caller, place
        self.count = caller.count - 1 + place.stop - place.start
        super().__init__(caller.name, range(self.count, _MOST_ARGUMENTS))

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        place = self._place
        nested = (*arguments[: place.start], [*arguments[place]], *arguments[place.stop :])
        return self._caller.answer(nested, self, fingerprint, arguments)


def _listed(thing: Any) -> list[Any]:
    return thing if type(thing) is list else [thing]


def _kind_of(operand: Any, declared: str) -> Any:
    """All that a plan depends on. A kernel takes any strides."""
    kind = type(operand)
    if kind is np.ndarray:
        return operand.shape, operand.dtype
    if operand is None or kind in NUMBERS:
        return kind
    if issubclass(kind, MetaTensor):
        return operand.shape, operand.dtype, operand.python_type if kind is Number else kind
    name = declared.rstrip("[]?")
    if "[]" in declared and isinstance(operand, (list, tuple)):
        return list, *[_kind_of(each, name) for each in operand]
    return kind, adopt(operand, name).spec
