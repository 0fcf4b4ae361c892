"""Finds the library that an argument belongs to, without importing any that the user has not."""

import functools
import pkgutil
import sys
from typing import Any

import numpy as np

from phikit.arrays import host
from phikit.arrays.device_array import DEVICE_ARRAYS, DeviceArray
from phikit.arrays.operand import Library, Operand
from phikit.errors import ArgumentError

# The module and class of an array, and the `Library` that handles it.
_KNOWN = [("torch", "Tensor", "phikit.arrays.pytorch:PYTORCH")]


def adopt(array: Any, argument: str) -> Operand:
    """View any supported array, list or scalar as an operand."""
    library = _library_of(type(array))  # type: ignore[arg-type]
    if library is None:
        raise ArgumentError(
            f"argument '{argument}' is a masked array, whose mask would be ignored; "
            f"expected a plain array such as {argument}.filled(value)"
        )
    return library.describe(array, argument)


@functools.lru_cache(maxsize=256)
def _library_of(kind: type) -> Library | None:
    def derives_from(module: str, name: str) -> bool:
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    if issubclass(kind, np.ndarray):
        return None if derives_from("numpy.ma", "MaskedArray") else host.NUMPY
    if issubclass(kind, DeviceArray):
        return DEVICE_ARRAYS
    for module, name, library in _KNOWN:
        if derives_from(module, name):
            return pkgutil.resolve_name(library)
    return host.VALUES
