"""Decides which calls may be repeated without Python. Imported once a call has been repeated."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.operand import DirectLibrary, Operand
from phikit.kernels.cpu.program import CpuProgram
from phikit.kernels.cpu.runtime import shortcut
from phikit.kernels.cpu.runtime.shortcut import Argument, entry_point
from phikit.ops.memory import recycling
from phikit.ops.plan import Plan
from phikit.settings import current_flags

__all__ = ["entry_point", "remember"]

_SCALARS = (bool, int, float, complex)

dispatch.on_change.append(shortcut.forget_all)


def remember(
    fingerprint: bytes,
    plan: Plan,
    given: Sequence[Any],
    operands: Sequence[Operand],
    attributes: Sequence[Any],
) -> None:
    """Have the call that has just run replayed, if its fingerprint says all there is to say.

    `given` and `operands` are the inputs, and then `out` if there is one, before and after
    they were adopted.
    """
    program, library, inputs = plan.program, plan.library, len(plan.may_alias)
    if not isinstance(program, CpuProgram) or plan.copies or not isinstance(library, DirectLibrary):
        return
    values = [x for each in attributes for x in (each if type(each) in (tuple, list) else (each,))]
    if not all(map(_is_constant, values)):
        return
    arguments = []
    for index, (thing, operand) in enumerate(zip(given, operands, strict=True)):
        if type(thing) in _SCALARS or isinstance(thing, np.generic):
            arguments.append(Argument(operand.spec.dtype, 0, 0, False, None))
        elif isinstance(operand.library, DirectLibrary) and shortcut.can_see_into(thing):
            guard = operand.library.guard(thing, is_output=index == inputs)
            may_alias = index < inputs and plan.may_alias[index]
            arguments.append(Argument(None, *operand.spec.byte_range(), may_alias, guard))
        else:
            return
    allocate, gives_scalar = None, False
    if len(given) == inputs:
        allocate = recycling(library.factory(plan.result), library, plan.result)
        gives_scalar = isinstance(library, host.NumPy) and not plan.result.shape
    named = [(type(thing), getattr(thing, "dtype", None)) for thing in given]
    shortcut.remember(
        fingerprint,
        program,
        allocate,
        gives_scalar,
        arguments,
        (named, values, current_flags.get()),
    )


def _is_constant(value: Any) -> bool:
    """Whether an attribute's identity settles what it means."""
    is_dtype = isinstance(value, np.dtype | type) or type(value).__name__ == "dtype"
    return value is None or type(value) in (bool, int, str) or is_dtype
