"""Finds the library that an argument belongs to, without importing any that the user has not."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit import loading
from phikit.arrays import foreign, host
from phikit.arrays.device_array import DEVICE_ARRAYS, DeviceArray
from phikit.arrays.operand import Operand
from phikit.dispatch import by_name
from phikit.dtypes import NUMBERS, as_dtype
from phikit.meta import MetaTensor, Number

# The module and class of an array, and the `Library` that handles it.
_KNOWN = [
    ("torch", "Tensor", "phikit.arrays.pytorch:PYTORCH"),
    ("cupy", "ndarray", "phikit.arrays.cupy_arrays:CUPY"),
    ("numba.cuda.cudadrv.devicearray", "DeviceNDArray", "phikit.arrays.numba_arrays:NUMBA"),
]


def adopt(array: Any, argument: str) -> Operand:
    """View any supported array, list or scalar as an operand."""
    return _describer_of(type(array))(array, argument)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _describer_of(kind: type) -> Callable[[Any, str], Operand]:
    def derives_from(module: str, name: str) -> bool:
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    if issubclass(kind, np.ndarray):
        is_masked = derives_from("numpy.ma", "MaskedArray")
        return host.refuse_masked if is_masked else host.NUMPY.describe
    if issubclass(kind, np.generic | int | float | complex | list | tuple):
        return host.VALUES.describe
    if issubclass(kind, DeviceArray):
        return DEVICE_ARRAYS.describe
    for module, name, library in _KNOWN:
        if derives_from(module, name):
            return loading.load(library).describe
    return foreign.describe


_NUMBERS = {kind: Number(kind) for kind in NUMBERS}


@by_name.offer
def meta_of(thing: Any, argument: str) -> MetaTensor:
    """The shape and dtype of an array, a Python number or a MetaTensor."""
    kind = type(thing)
    if kind is MetaTensor:
        return thing
    if kind in _NUMBERS:
        return _NUMBERS[kind]
    if isinstance(thing, MetaTensor):
        return thing if isinstance(thing, Number) else MetaTensor.trusted(thing.shape, thing.dtype)
    spec = adopt(thing, argument).spec
    return MetaTensor.trusted(spec.shape, as_dtype(spec.dtype))
