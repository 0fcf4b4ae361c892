"""Keeps the memory of large NumPy results that were freed, for the next results of that size.

Fresh memory costs a page fault and a clearing pass, about as much as a kernel. This is a NumPy
memory handler (NEP 49), so results own their data like any other array, and a block comes back
only when NumPy itself frees it: after the last view has gone.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import c_api

MAX_BYTES = 512 << 20
"""The most that is kept in all."""
SLOTS = 32

# The handler's context. A ring of blocks and their sizes follows.
MALLOC, FREE, LOCK, KEPT_BYTES, NEXT, RING = range(6)

_CAPSULE_NAME = machine.keep_forever(b"mem_handler")
_get_handler = ctypes.PYFUNCTYPE(ctypes.py_object)(c_api.GET_HANDLER)
_set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(c_api.SET_HANDLER)
_default_capsule = ctypes.py_object.from_address(c_api.DEFAULT_HANDLER).value


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


_default = ctypes.cast(
    c_api.capsule_words(_default_capsule, _CAPSULE_NAME), ctypes.POINTER(_Handler)
).contents
_context = machine.keep_forever(
    (ctypes.c_int64 * (RING + 2 * SLOTS))(_default.malloc, _default.free)
)


def _code(name: str) -> int:
    return machine.load_function(f"phikit.kernels.cpu.runtime.recycler_code:{name}")


@functools.cache
def _capsule() -> Any:
    # NumPy's own calloc and realloc take no notice of the context.
    functions = _code("take"), _default.calloc, _default.realloc, _code("keep")
    handler = _Handler(b"phikit", 1, ctypes.addressof(_context), *functions)
    new = c_api.python_function(
        "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )
    return new(ctypes.addressof(machine.keep_forever(handler)), _CAPSULE_NAME, None)


def allocate(make_array: Callable[..., Any], *arguments: Any) -> Any:
    """Make an array from kept memory if there is any, unless the user has set a handler."""
    if _get_handler() is not _default_capsule:
        return make_array(*arguments)
    try:
        _set_handler(_capsule())
        return make_array(*arguments)
    finally:
        _set_handler(_default_capsule)


def release() -> int:
    """Give all kept memory back to the system, and return how many bytes that was."""
    kept = _context[KEPT_BYTES]
    if kept:
        keep = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 4)(_code("keep"))
        keep(ctypes.addressof(_context), 0, 0)
    return kept
