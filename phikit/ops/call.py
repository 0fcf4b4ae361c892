"""Runs a call: look up its plan, allocate the result, launch."""

import functools
import importlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import CPU, Operand, Spec, dense_strides
from phikit.arrays.overlap import may_overlap
from phikit.dispatch import Op
from phikit.dtypes import DType, as_dtype, name_of
from phikit.errors import ArgumentError, OutputError, PhikitError, RangeError
from phikit.meta import MetaTensor, Number
from phikit.ops.plan import Plan, fit_output, is_plain, make_plan, plain
from phikit.ops.registry import COPY
from phikit.settings import current_flags

MAX_PLANS = 4096
NUMBERS = (int, float, complex)

_plans: dict[Any, Plan] = {}
dispatch.on_change.append(_plans.clear)

observer: ContextVar[Callable[[Plan], Any] | None] = ContextVar("phikit_observer", default=None)
"""If set, it gets each call's plan, and nothing runs."""


class Caller:
    """`run(*operands, out, *attributes)` is the call of one op.

    It starts as Python. Once some CPU call of the op is repeated it becomes a compiled function,
    which replays the calls that it knows and hands the others back.
    """

    __slots__ = ("_seen", "op", "run")

    def __init__(self, op: Op) -> None:
        self.op = op
        self._seen: set[int] | None = set()
        self.run: Callable[..., Any] = functools.partial(self._call, None)

    def _call(self, fingerprint: bytes | None, *arguments: Any) -> Any:
        count = len(self.op.operands)
        try:
            return self._interpret(
                fingerprint, arguments[:count], arguments[count], arguments[count + 1 :]
            )
        except PhikitError as error:
            error.op = self.op.name
            raise

    def _interpret(
        self, fingerprint: bytes | None, given: Sequence[Any], out: Any, attributes: tuple[Any, ...]
    ) -> Any:
        op, observe = self.op, observer.get()
        if not observe and any(isinstance(each, MetaTensor) for each in (*given, out)):
            return _infer(op, given, attributes, out)
        inputs = [
            each if type(each) in NUMBERS else _adopt(each, name)
            for each, name in zip(given, op.operands, strict=True)
        ]
        output = None if out is None else _adopt_output(out)
        plan = _plan_for(op, inputs, attributes, output)
        if observe:
            return observe(plan)
        operands = [
            each if isinstance(each, Operand) else _adopt_number(each, plan.call.dtype, name)
            for each, name in zip(inputs, op.operands, strict=True)
        ]
        if output is None:
            out = plan.library.present(_run(plan, operands).array)
        else:
            output.library.mark_written(output.array)
            if _writes_safely(plan, operands, output):
                _run(plan, operands, output)
            else:
                staged = _allocate_like(output)
                _run(_plan_for(op, inputs, attributes, staged), operands, staged)
                copy_into(output, staged)
            given, operands = (*given, out), [*operands, output]
        if fingerprint:
            _shortcuts().remember(fingerprint, plan, given, operands, attributes)
        elif self._seen is not None and plan.result.device == CPU:
            self._compile_on_repeat(self._seen, plan)
        return out

    def _compile_on_repeat(self, seen: set[int], plan: Plan) -> None:
        if id(plan) in seen:
            operands, variables = len(self.op.operands), (current_flags, observer)
            self.run, self._seen = _shortcuts().entry_point(self._call, operands, variables), None
        seen.add(id(plan))


@functools.cache
def _shortcuts() -> Any:
    return importlib.import_module("phikit.ops.shortcuts")


def copy_into(output: Operand, source: Operand) -> Operand:
    return _run(_plan_for(COPY, [source], (), output), [source], output)


def plain_copy(source: Operand) -> Operand:
    """The same values in new row-major memory of the same library and device."""
    return copy_into(_allocate_like(source), source)


def _allocate_like(model: Operand) -> Operand:
    return model.library.allocator(plain(model.spec))(model.stream)


def _run(plan: Plan, operands: list[Operand], output: Operand | None = None) -> Operand:
    output = output or plan.allocate(operands[plan.leader].stream)
    stream = output.stream  # Not always the leader's: phikit's own arrays keep to one stream.
    if plan.program is None:
        return output
    operands = [plain_copy(x) if i in plan.copies else x for i, x in enumerate(operands)]
    device = plan.result.device
    if device == CPU:
        plan.program.run([*operands, output], stream)
        return output
    # The kernel waits for each producer, and each producer for the kernel before it can
    # overwrite or free an input. All of it happens on the device: the host never waits.
    driver = driver_for(device.ordinal)
    producers = {x.stream for x in operands if x.spec.device == device} - {stream}
    for producer in producers:
        driver.wait(stream, producer)
    plan.program.run([*operands, output], stream)
    for producer in producers:
        driver.wait(producer, stream)
    return output


def _writes_safely(plan: Plan, operands: Sequence[Operand], output: Operand) -> bool:
    if plan.kernel.is_custom and not is_plain(output.spec):
        return False
    return not any(
        may_overlap(x, output) and not (may_alias and x.pointer == output.pointer)
        for x, may_alias in zip(operands, plan.may_alias, strict=True)
    )


def _plan_for(
    op: Op, inputs: Sequence[Any], attributes: tuple[Any, ...], output: Operand | None
) -> Plan:
    kinds = tuple([(x.spec, x.library) if isinstance(x, Operand) else type(x) for x in inputs])
    out, flags = output and output.spec, current_flags.get()
    key = (op, kinds, _frozen(attributes), out, flags)
    plan = _plans.get(key)
    if plan is None:
        plan = make_plan(op, kinds, attributes, out, flags)
        if len(_plans) >= MAX_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _frozen(attribute: Any) -> Any:
    """A key that keeps apart 1, 1.0 and True, and that no later change to a list can alter."""
    if attribute is None or type(attribute) is int:
        return attribute
    if isinstance(attribute, tuple | list):
        return type(attribute), *map(_frozen, attribute)
    if isinstance(attribute, bool | str | type | np.dtype | np.generic):
        return type(attribute), attribute
    return type(attribute), repr(attribute)


def _adopt(array: Any, argument: str) -> Operand:
    if isinstance(array, MetaTensor):  # Under `explain`, it stands for a row-major NumPy array.
        if array.size is None:
            raise ArgumentError(f"argument '{argument}' is {array}, expected known sizes")
        shape: Any = array.shape
        spec = Spec(shape, dense_strides(shape, array.dtype.itemsize), array.dtype)
        return Operand(spec, 0, array, host.NUMPY)
    return adopt(array, argument)


def _adopt_output(out: Any) -> Operand:
    output = _adopt(out, "out")
    if output.library is host.VALUES:
        raise ArgumentError(f"argument 'out' is of type {type(out).__name__}, expected an array")
    if not output.writable:
        raise OutputError("argument 'out' is read-only, expected an array that can be written")
    return output


def _adopt_number(number: complex, dtype: DType, argument: str) -> Operand:
    try:
        array = np.array(float(number) if dtype.kind == "V" else number, dtype)  # type: ignore[arg-type]
    except OverflowError:
        bits = int(number.real).bit_length()  # Python refuses to print the longest integers.
        shown = number if bits <= 128 else f"an integer of {bits} bits"
        raise RangeError(
            f"argument '{argument}' is {shown}, expected a number that fits in {name_of(dtype)}"
        ) from None
    return host.VALUES.describe(array, argument)


def _infer(op: Op, arguments: Sequence[Any], attributes: tuple[Any, ...], out: Any) -> MetaTensor:
    inference = op.infer(*map(_describe, arguments, op.operands), *attributes)
    if out is None:
        return inference.result
    if not isinstance(out, MetaTensor):
        raise ArgumentError(
            f"argument 'out' is of type {type(out).__name__}, expected a MetaTensor "
            "because the operands have no data to fill it with"
        )
    return fit_output(inference, out).result


def _describe(argument: Any, name: str) -> MetaTensor:
    if isinstance(argument, MetaTensor):
        return argument
    if type(argument) in NUMBERS:
        return Number(type(argument))
    spec = adopt(argument, name).spec
    return MetaTensor.trusted(spec.shape, as_dtype(spec.dtype))
