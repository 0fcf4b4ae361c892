"""Decides which calls may be repeated without Python. Imported once a call has been repeated."""

import functools
import operator
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from phikit import dispatch, loading
from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.operand import CPU, VECTOR_BYTES, DirectLibrary, Library, Operand, Spec
from phikit.dtypes import UINT8
from phikit.kernels.call import Program
from phikit.kernels.cpu.program import CpuProgram
from phikit.kernels.cpu.runtime import shortcut
from phikit.kernels.cpu.runtime.shortcut import Argument, Results, Work, entry_point
from phikit.ops.fused_plan import FusedPlan
from phikit.ops.memory import recycling
from phikit.ops.plan import Plan
from phikit.settings import current_flags
from phikit.trace.recorder import Source
from phikit.trace.watch import is_constant

__all__ = ["entry_point", "named_in_full", "remember_fused", "remember_op"]

_SCALARS = (bool, int, float, complex)

dispatch.on_change.append(shortcut.forget_all)


def remember_op(
    fingerprint: bytes, plan: Plan, arguments: Sequence[Any], operands: Sequence[Operand]
) -> None:
    """Have the call that has just run replayed, if its fingerprint says all there is to say.

    The `arguments` are the inputs, `out` and the attributes. The `operands` are the inputs, and
    `out` if there is one, as they were adopted.
    """
    count, program = len(plan.may_alias), plan.program
    items = [x for each in arguments[count + 1 :] for x in _items(each)]
    if program is None or plan.copies or not all(map(_is_its_identity, items)):
        return
    found = []
    for index, (operand, may_alias) in enumerate(
        zip(operands, (*plan.may_alias, False), strict=False)
    ):
        if not (argument := _passed(arguments, index, operand, is_output=index == count)):
            return
        found.append(argument._replace(may_alias=may_alias))
    made = [] if len(found) > count else [plan.result]
    outputs = _results(plan.library, made, None) if made else found.pop()
    if outputs and (work := _work(program, plan.library, operands, made)):
        shortcut.remember(fingerprint, work, found, outputs, (program, _named_by(arguments)))


def remember_fused(
    fingerprint: bytes,
    plan: FusedPlan,
    arguments: Sequence[Any],
    sources: Sequence[Source],
    operands: Sequence[Operand],
    rebuild: Callable[[Any], Any] | None,
) -> None:
    found, constants = [], []
    for source, operand in zip(sources, operands, strict=True):
        if source.position is not None:
            if not (argument := _passed(arguments, source.position, operand)):
                return
        elif source.compute:
            argument = Argument(compute=source.compute, number_dtype=operand.spec.dtype)
        else:
            if operand.library is host.VALUES and not operand.spec.shape:
                # A GPU kernel's parameter for a number is of this size.
                padded = np.resize(operand.array, VECTOR_BYTES // operand.spec.dtype.itemsize)
                operand = adopt(padded, "constant")
            argument = Argument(address=operand.pointer)
            constants.append(operand)
        found.append(argument)
    outputs = _results(plan.library, plan.results, rebuild)
    if outputs and (work := _work(plan.program, plan.library, operands, plan.results)):
        held = (plan.program, _named_by(arguments), constants)
        shortcut.remember(fingerprint, work, found, outputs, held)


def named_in_full(arguments: Sequence[Any], operands: Container[int]) -> list[Any] | None:
    """What must be held to know this call by its fingerprint, if that says all there is to say."""
    for position, thing in enumerate(arguments):
        if position not in operands:
            if not all(map(_cannot_change, _items(thing))):
                return None
        elif thing is not None and type(thing) not in _SCALARS:
            found = _passed(arguments, position, adopt(thing, str(position)))
            if not found or found.guard:
                return None
    return _named_by(arguments)


def _work(
    program: Program | None, library: Library, operands: Sequence[Operand], made: Sequence[Spec]
) -> Work | None:
    """The program's operands are these, followed by the results that the call makes."""
    if isinstance(program, CpuProgram):
        return shortcut.work_of(program)
    on_gpu = [each for each in operands if each.spec.device != CPU]
    # Arrays of two libraries may be on two streams, which Python then orders.
    if not (program and isinstance(library, DirectLibrary)) or {x.library for x in on_gpu} != {
        library
    }:
        return None
    replay_of = loading.load("phikit.kernels.cuda.replay:replay_of")
    replay, device = replay_of(program, len(operands) + len(made)), on_gpu[0].spec.device
    if replay is None:
        return None
    scratch = Spec((replay.scratch_bytes,), (1,), UINT8, device)
    return Work(
        replay.code,
        host.pointer_of(replay.table),
        stream=library.current_stream(device.ordinal),
        new_scratch=library.factory(scratch) if scratch.size else None,
        report=replay.report,
    )


def _passed(
    arguments: Sequence[Any], position: int, operand: Operand, *, is_output: bool = False
) -> Argument | None:
    thing, library = arguments[position], operand.library
    if type(thing) in _SCALARS or isinstance(thing, np.generic):
        return Argument(position, number_dtype=operand.spec.dtype)
    if not isinstance(library, DirectLibrary) or not shortcut.can_see_into(thing, library):
        return None
    low, high = operand.spec.byte_range()
    return Argument(position, low=low, high=high, guard=library.guard(thing, is_output=is_output))


def _results(
    library: Library, specs: Sequence[Spec], rebuild: Callable[[Any], Any] | None
) -> Results | None:
    """`rebuild` makes the user's container from several results. A single one needs none."""
    if not isinstance(library, DirectLibrary):
        return None
    factories = [recycling(library.factory(spec), library, spec) for spec in specs]
    has_scalars = isinstance(library, host.NumPy) and not all(spec.shape for spec in specs)
    if rebuild is None:
        return Results(factories[0], operator.itemgetter(()) if has_scalars else None)
    present = None if rebuild is tuple else rebuild
    if has_scalars:
        present = functools.partial(_present_each, library, rebuild)
    return Results(lambda: tuple([new() for new in factories]), present)


def _present_each(library: Library, rebuild: Callable[[Any], Any], results: Sequence[Any]) -> Any:
    return rebuild([library.present(each) for each in results])


def _items(thing: Any) -> Sequence[Any]:
    return thing if isinstance(thing, tuple) or type(thing) is list else (thing,)


def _is_its_identity(value: Any) -> bool:
    """Fresh NumPy scalars are constant too, but each would only add a shortcut never to be used."""
    return is_constant(value) and not isinstance(value, np.generic)


def _cannot_change(value: Any) -> bool:
    """Also a tuple within a tuple, as in the widths of `pad`."""
    return all(map(_cannot_change, value)) if type(value) is tuple else _is_its_identity(value)


def _named_by(arguments: Sequence[Any]) -> list[Any]:
    """The objects whose addresses a fingerprint has, which must not be reused. No array is one."""
    held: list[Any] = [current_flags.get()]
    for thing in arguments:
        if hasattr(thing, "ndim") and not is_constant(thing):
            held += [type(thing), thing.dtype]
        else:
            held += [type(thing), *_items(thing)]
    return held
