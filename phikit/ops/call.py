"""Runs a call: look up its plan, allocate the result, launch."""

from collections.abc import Callable, Sequence
from typing import Any

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.adopt import adopt, meta_of
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import CPU, Device, Operand, Spec
from phikit.arrays.overlap import may_overlap
from phikit.caches import Cache
from phikit.dispatch import Op
from phikit.dtypes import NUMBERS, DType
from phikit.errors import ArgumentError, OutputError, TraceError
from phikit.kernels.call import Program
from phikit.meta import MetaTensor
from phikit.ops.plan import Plan, fit_output, make_plan, plain
from phikit.ops.registry import COPY
from phikit.ops.replaying import Replaying, observer, shortcuts
from phikit.settings import current_flags
from phikit.trace.containers import frozen
from phikit.trace.interception import interceptor_among
from phikit.trace.numbers import pinned
from phikit.trace.recorder import recorder_among

MAX_ATTRIBUTES = 16

_plans: Cache[Any, Plan] = Cache()
dispatch.on_change.append(_plans.clear)


class Caller(Replaying):
    """`run(*operands, out, *attributes)` is the call of one op."""

    takes_out = True

    def __init__(self, op: Op) -> None:
        self.op = op
        super().__init__(op.name, range(len(op.operands) + 1, MAX_ATTRIBUTES))

    def infer(self, arguments: tuple[Any, ...]) -> Any:
        count = len(self.op.operands)
        return _infer(self.op, arguments[:count], arguments[count + 1 :], arguments[count])

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        op, observe, count = self.op, observer.get(), len(self.op.operands)
        given, out, attributes = arguments[:count], arguments[count], arguments[count + 1 :]
        if any(isinstance(each, MetaTensor) for each in arguments[: count + 1]):
            if recorder := recorder_among(arguments[: count + 1]):
                if out is not None:
                    raise TraceError("argument 'out' is given, expected the result to be returned")
                return recorder.apply(op, given, attributes)
            if not observe:
                if (interceptor := interceptor_among(arguments[: count + 1])) is not None:
                    return interceptor.intercept(self, arguments)
                return _infer(op, given, attributes, out)
        if recorder_among(attributes):  # An axis of a traced function, on an array that is not.
            attributes = pinned(attributes)
        inputs = [
            each if type(each) in NUMBERS else adopt_or_imagine(each, name)
            for each, name in zip(given, op.operands, strict=True)
        ]
        output = None if out is None else _adopt_output(out)
        plan = _plan_for(op, inputs, attributes, output)
        if observe:
            return observe(plan)
        operands = [
            each if isinstance(each, Operand) else adopt_number(each, spec.dtype, name)
            for each, spec, name in zip(inputs, plan.call.inputs, op.operands, strict=True)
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
            operands.append(output)
        if self.note(plan) and fingerprint:
            shortcuts().remember_op(fingerprint, plan, arguments, operands)
        return out


def copy_into(output: Operand, source: Operand) -> Operand:
    return _run(_plan_for(COPY, [source], (), output), [source], output)


def plain_copy(source: Operand) -> Operand:
    """The same values in new row-major memory of the same library and device."""
    return copy_into(_allocate_like(source), source)


def _allocate_like(model: Operand) -> Operand:
    return model.library.allocator(plain(model.spec))(model.stream)


def _run(plan: Plan, operands: list[Operand], output: Operand | None = None) -> Operand:
    output = output or plan.allocate(operands[plan.leader].stream)
    if plan.program is not None:
        operands = [plain_copy(x) if i in plan.copies else x for i, x in enumerate(operands)]
        launch(plan.program, operands, [output])
    return output


def launch(program: Program, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    # Not always the first input's stream: phikit's own arrays keep to one.
    device, stream = outputs[0].spec.device, outputs[0].stream
    if device == CPU:
        program.run([*inputs, *outputs], stream)
        return
    run_in_order(lambda: program.run([*inputs, *outputs], stream), inputs, device, stream)


def run_in_order(
    queue: Callable[[], Any], inputs: Sequence[Operand], device: Device, stream: int
) -> Any:
    """Call what queues work on a GPU's stream, and return its result.

    The work waits for each producer, and each producer for the work before it can overwrite or free
    an input. All of it happens on the device: the host never waits.
    """
    producers = {x.stream for x in inputs if x.spec.device == device} - {stream}
    for producer in producers:
        driver_for(device.ordinal).wait(stream, producer)
    try:
        return queue()
    finally:
        for producer in producers:
            driver_for(device.ordinal).wait(producer, stream)


def _writes_safely(plan: Plan, operands: Sequence[Operand], output: Operand) -> bool:
    if plan.kernel.is_custom and not output.spec.is_plain:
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
    key = (op, kinds, frozen(attributes), out, flags)
    plan = _plans.get(key)
    if plan is None:
        plan = _plans[key] = make_plan(op, kinds, attributes, out, flags)
    return plan


def adopt_or_imagine(array: Any, argument: str) -> Operand:
    if isinstance(array, MetaTensor):  # Under `explain`, it stands for a row-major NumPy array.
        if array.size is None:
            raise ArgumentError(f"argument '{argument}' is {array}, expected known sizes")
        return Operand(Spec.dense(array.shape, array.dtype), 0, array, host.NUMPY)
    return adopt(array, argument)


def _adopt_output(out: Any) -> Operand:
    output = adopt_or_imagine(out, "out")
    if output.library is host.VALUES:
        raise ArgumentError(f"argument 'out' is of type {type(out).__name__}, expected an array")
    if not output.writable:
        raise OutputError("argument 'out' is read-only, expected an array that can be written")
    return output


def adopt_number(number: complex, dtype: DType, argument: str) -> Operand:
    return host.VALUES.describe(host.number_as_array(number, dtype, argument), argument)


def _infer(op: Op, arguments: Sequence[Any], attributes: tuple[Any, ...], out: Any) -> MetaTensor:
    inference = op.infer(*map(meta_of, arguments, op.operands), *attributes)
    if out is None:
        return inference.result
    if not isinstance(out, MetaTensor):
        raise ArgumentError(
            f"argument 'out' is of type {type(out).__name__}, expected a MetaTensor "
            "because the operands have no data to fill it with"
        )
    return fit_output(inference, out).result
