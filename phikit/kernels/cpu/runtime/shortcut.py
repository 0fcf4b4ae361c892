"""Runs a repeated call without any Python: fingerprint, look-up, allocation, launch.

A call's fingerprint is everything that its plan and its checks depend on, as bytes. The compiled
entry point only replays what Python has `remember`ed under that fingerprint. Any other call, and
any that might fail a check, goes to Python, which alone decides and raises.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from phikit.dtypes import DType
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.program import CpuProgram
from phikit.kernels.cpu.runtime import c_api, pool
from phikit.kernels.cpu.runtime.c_api import Record

MAX_SHORTCUTS = 4096
MAX_OPERANDS = 32
GIL_NANOSECONDS = 2000
"""Shorter kernels keep the GIL, as getting it back from another thread can take 5 ms."""

# The record that all entry points share.
SHORTCUTS, NONE, ARRAY, TUPLE, LIST, PACK, POOL = range(7)
TENSOR, DESCRIBE_TENSOR, REQUIRES_GRAD, IS_NEG, IS_CONJ = range(7, 12)
# An entry point's own record. Its context variables follow, and then a 0.
SHARED, FALLBACK, OPERANDS, VARIABLES = range(4)
# A shortcut's record. An `Argument` for each operand, and for `out`, follows.
KERNEL, TABLE, TASKS, MERGES, SCRATCH_BYTES, HELPERS, POOL_CODE, RELEASES_GIL = range(8)
ALLOCATE, PRESENT, REPORT, ARGUMENTS = range(8, 12)
NUMBER_DTYPE, LOW, HIGH, MAY_ALIAS, GUARD, ARGUMENT_WORDS = range(6)


class Argument(NamedTuple):
    number_dtype: DType | None
    """What a number is converted to. None for an array."""
    low: int
    high: int
    """As in `Spec.byte_range`."""
    may_alias: bool
    guard: Callable[[Any], bool] | None
    """Called with the argument before the launch. False sends the call to Python."""


_shortcuts: dict[bytes, Record] = {}
_shared = Record.of(
    [
        *(_shortcuts, id(None), np.ndarray, tuple, list, c_api.PACK, pool.ADDRESS, 0, 0),
        *("requires_grad", "is_neg", "is_conj"),
    ]
)
forget_all = _shortcuts.clear
pool.on_change.append(forget_all)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL = 0x80
_new_function = c_api.python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def entry_point(
    fallback: Callable[..., Any], operands: int, variables: Sequence[ContextVar[Any]]
) -> Callable[..., Any]:
    """A function of the operands, `out` and the attributes.

    Where it knows no shortcut it returns `fallback(fingerprint, *arguments)`. The fingerprint is
    None if there can be none. It has the identity of each attribute and each variable's value.
    """
    assert operands <= MAX_OPERANDS
    code = machine.load_function("phikit.kernels.cpu.runtime.shortcut_code:enter")
    definition = machine.keep_forever(_MethodDef(b"call", code, _METH_FASTCALL))
    own = Record.of([machine.keep_forever(_shared), fallback, operands, *variables, 0])
    # Fingerprints start with this record's address, which must therefore never be reused.
    return _new_function(ctypes.addressof(definition), machine.keep_forever(own), None)


def can_see_into(array: Any) -> bool:
    """Whether fingerprints describe such arrays. For PyTorch's, asking makes it so next time."""
    if isinstance(array, np.ndarray):
        return True
    kind = type(array)
    if kind.__module__ not in ("torch", "torch.nn.parameter"):
        return False
    if not _shared[TENSOR] and (capsule := getattr(kind, "__dlpack_c_exchange_api__", None)):
        api = c_api.capsule_words(capsule, b"dlpack_exchange_api")
        if api[0] & 0xFFFFFFFF == 1 and api[5]:  # The major version, and the non-owning view.
            _shared[DESCRIBE_TENSOR] = api[5]
            _shared[TENSOR] = id(next(k for k in kind.__mro__ if k.__name__ == "Tensor"))
        return False
    return bool(_shared[TENSOR])


def remember(
    fingerprint: bytes,
    program: CpuProgram,
    allocate: Callable[[], Any] | None,
    gives_scalar: bool,
    arguments: Sequence[Argument],
    named: Any,
) -> None:
    """Replay this call from now on. `named` holds each object whose address is in the key."""
    plan, shares = program.schedule, program.threads > 1
    record = Record.of(
        [
            *(program.kernel, program.table_address, plan.tasks, plan.merges, plan.scratch_bytes),
            *(program.helpers, shares and pool.code(), plan.nanoseconds > GIL_NANOSECONDS),
            *(allocate, operator.itemgetter(()) if gives_scalar else None, program.reporter),
            *(word for argument in arguments for word in argument),
        ]
    )
    record.held += [program, named]
    if len(_shortcuts) >= MAX_SHORTCUTS:
        forget_all()
    _shortcuts[fingerprint] = record
