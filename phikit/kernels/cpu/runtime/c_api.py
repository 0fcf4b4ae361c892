"""Addresses in CPython's and NumPy's C interfaces, for compiled code to call."""

import ctypes
import pkgutil
from collections.abc import Iterable
from typing import Any

import numpy as np


def python_function(name: str, result: Any, *arguments: Any) -> Any:
    """A private prototype, as those of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_open = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def capsule_words(capsule: Any, name: bytes | None) -> Any:
    """The struct that a capsule points to, as an indexable run of words."""
    return ctypes.cast(_open(capsule, name), ctypes.POINTER(ctypes.c_int64))


# NumPy never renumbers this table.
_NUMPY_API = capsule_words(pkgutil.resolve_name("numpy._core._multiarray_umath:_ARRAY_API"), None)
PACK, SET_HANDLER, GET_HANDLER, DEFAULT_HANDLER = (_NUMPY_API[i] for i in (65, 304, 305, 306))


class Record(np.ndarray):
    """Words for compiled code to read: integers, and the addresses of objects that it holds."""

    held: list[Any]

    @classmethod
    def of(cls, items: Iterable[Any]) -> "Record":
        held = list(items)
        words = [int(x) if isinstance(x, int) else 0 if x is None else id(x) for x in held]
        record = np.array(words, np.int64).view(cls)
        record.held = held
        return record
