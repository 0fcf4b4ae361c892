"""Runs a repeated call without any Python: fingerprint, look-up, allocation, launch.

A call's fingerprint is everything that its plan and its checks depend on, as bytes. The compiled
entry point only replays what Python has `remember`ed under that fingerprint. Any other call, and
any that might fail a check, goes to Python, which alone decides and raises.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from phikit.arrays.operand import DirectLibrary
from phikit.caches import Cache
from phikit.dtypes import DType
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.program import CpuProgram
from phikit.kernels.cpu.runtime import c_api, pool
from phikit.kernels.cpu.runtime.c_api import Record

MAX_ARGUMENTS = 63
GIL_NANOSECONDS = 2000
"""Shorter kernels keep the GIL, as getting it back from another thread can take 5 ms."""

# The record that all entry points share.
SHORTCUTS, NONE, ARRAY, TUPLE, LIST, INT, FLOAT, COMPLEX, SCALAR, PACK, POOL = range(11)
TENSOR, DESCRIBE_TENSOR, IMPLEMENTATION, KEYS, OFFSET, STORAGE, CAPACITY = range(11, 18)
REQUIRES_GRAD, DESCRIBERS = range(18, 20)
# An entry point's own record. Its context variables follow, and then a 0.
SHARED, FALLBACK, PINNED, SERIAL, VARIABLES = range(5)
# A shortcut's record. It starts like a part of a script, and ends with its `Argument`s.
POOL_CODE, SCRATCH_BYTES, RELEASES_GIL, STREAM, NEW_SCRATCH, REPORT = range(5, 11)
ALLOCATE, PRESENT, INPUTS, ARGUMENTS = range(11, 15)
POSITION, COMPUTE, ADDRESS, NUMBER_DTYPE, LOW, HIGH, MAY_ALIAS, GUARD, ARGUMENT_WORDS = range(9)


class Argument(NamedTuple):
    """One input of the program, or its `out`. Of the first three, one says where it comes from."""

    position: int = -1
    compute: Callable[..., Any] | None = None
    """Makes a number from the call's arguments."""
    address: int = 0
    number_dtype: DType | None = None
    """What a number is converted to."""
    low: int = 0
    high: int = 0
    """As in `Spec.byte_range`."""
    may_alias: bool = False
    guard: Callable[[Any], bool] | None = None
    """Called with the argument before the launch. False sends the call to Python."""


class Results(NamedTuple):
    allocate: Callable[[], Any]
    """Makes the one output, or a tuple of them."""
    present: Callable[[Any], Any] | None


class Work(NamedTuple):
    """How a shortcut runs its program. On a GPU, the kernel is host code that queues launches."""

    kernel: int
    table: int
    tasks: int = 0
    merges: int = 0
    helpers: int = 0
    pool_code: int = 0
    scratch_bytes: int = 0
    releases_gil: bool = False
    stream: Callable[[], int] | None = None
    new_scratch: Callable[[], Any] | None = None
    """These two are for a GPU."""
    report: Callable[[], Any] | None = None
    """Raises or warns, if the kernel has something to say."""


def work_of(program: CpuProgram) -> Work:
    helpers = program.helpers if program.threads > 1 else 0
    return Work(
        *(*program.code[:2], program.tasks, program.merges, helpers, helpers and pool.code()),
        *(program.scratch_bytes, program.nanoseconds > GIL_NANOSECONDS),
        report=program.reporter,
    )


_shortcuts: Cache[bytes, Record] = Cache()
_describers: dict[type, Callable[[Any], tuple[Any, ...]]] = {}
_shared = Record.of(
    [
        *(_shortcuts, id(None), np.ndarray, tuple, list, int, float, complex, np.generic),
        *(c_api.PACK, pool.ADDRESS, *[0] * (REQUIRES_GRAD - TENSOR), "requires_grad", _describers),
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


_serial = itertools.count()


def entry_point(
    fallback: Callable[..., Any], pinned: Iterable[int], variables: Sequence[ContextVar[Any]]
) -> Callable[..., Any]:
    """A function that replays a call, or else returns `fallback(fingerprint, *arguments)`.

    A fingerprint has the layout of each array and the type of each number. Of the numbers at the
    `pinned` positions, of all other arguments, of the items of a tuple or list, and of the
    variables' values, it has the identity, or an int's value. It is None if it would be too long.
    """
    code = machine.load_function(f"{__name__}_code:enter")
    mask = sum(1 << position for position in pinned if position < MAX_ARGUMENTS)
    own = Record.of([machine.keep_forever(_shared), fallback, mask, next(_serial), *variables, 0])
    return _new_function(ctypes.addressof(_definition(code)), own, None)


@functools.cache
def _definition(code: int) -> _MethodDef:
    return machine.keep_forever(_MethodDef(b"call", code, _METH_FASTCALL))


def can_see_into(array: Any, library: DirectLibrary) -> bool:
    """Whether fingerprints describe such arrays. Asking makes it so next time, if it can be."""
    if isinstance(array, np.ndarray) or type(array) in _describers:
        return True
    if (describer := library.describer) and type(array) is describer.type:
        _describers[describer.type] = describer.describe
    layout = library.tensor_layout
    if layout is None or type(array) not in layout.types:
        return False
    if _shared[TENSOR]:
        return True
    api = c_api.capsule_words(layout.types[0].__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    if api[0] & 0xFFFFFFFF == 1 and api[5]:  # The major version, and the non-owning view.
        _shared[DESCRIBE_TENSOR : CAPACITY + 1] = api[5], *layout[1:]
        _shared[TENSOR] = id(layout.types[0])
    return False


def remember(
    fingerprint: bytes,
    work: Work,
    inputs: Sequence[Argument],
    outputs: Results | Argument,
    held: Any,
) -> None:
    """Replay this call from now on. `held` has each object whose address is in any of it."""
    results = outputs if isinstance(outputs, Results) else (None, None)
    arguments = inputs if isinstance(outputs, Results) else [*inputs, outputs]
    record = Record.of([*work, *results, len(inputs), *itertools.chain(*arguments)])
    record.held.append(held)
    _shortcuts[fingerprint] = record
