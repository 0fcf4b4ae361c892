"""Runs a function of NumPy arrays on the host arrays of any library."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.operand import DirectLibrary, Library
from phikit.dtypes import DType, is_narrow
from phikit.meta import MetaTensor
from phikit.ops.algebra import cast
from phikit.ops.job import Given, Job, Run
from phikit.ops.memory import recycling

_CAST_BY_KERNEL_FROM = 1 << 14
"""Elements. Under this NumPy converts as quickly, and nothing has to compile."""
_NARROW_CAST_BY_KERNEL_FROM = 1 << 11
"""NumPy and ml_dtypes convert narrow floats one at a time."""


def plan(job: Job, bind: Callable[[Any], Callable[..., Any]]) -> Run:
    """`bind(numpy)` is the function."""
    # Temporaries may be as large as the operands.
    call = recycling(bind(np), host.NUMPY, *job.checked.listed, *(x.spec for x in job.arrays))
    readers = [_reader(each, job.library) if each else _as_it_is for each in job.operands]
    finish, results = _finisher(job), job.checked.results
    if any(reader is not _as_it_is for reader in readers):
        return lambda operands: finish(call(*map(operator.call, readers, operands)))
    if not (isinstance(results, MetaTensor) and results.shape):
        return lambda operands: finish(call(*operands))
    dtype = results.dtype

    def run(operands: Sequence[Any]) -> Any:
        result = call(*operands)
        return result if result.dtype is dtype else finish(result)

    return run


def _as_it_is(operand: Any) -> Any:
    return operand


def _reader(given: Given, leader: Library) -> Callable[[Any], np.ndarray]:
    name, kind, spec, library, wanted = given
    view: Callable[[Any], Any] | None = _as_it_is if kind is np.ndarray else None
    if view is None and library is leader and isinstance(library, DirectLibrary):
        view = library.viewer(spec)
    if view is None:
        return functools.partial(_on_host, name, wanted)
    return view if spec.dtype == wanted else lambda operand: _converted(view(operand), wanted)


def _on_host(name: str, dtype: DType, thing: Any) -> np.ndarray:
    operand = adopt(thing, name)
    if operand.spec.conjugate or operand.spec.negative:
        operand = adopt(cast(operand.array, dtype), name)
    array = operand.array
    if not isinstance(array, np.ndarray):
        array = host.view_of(operand.spec, operand, writable=False)
    return _converted(np.asarray(array), dtype)


def _converted(array: Any, dtype: DType) -> Any:
    if array.dtype == dtype:
        return array
    size = array.size
    if size >= _NARROW_CAST_BY_KERNEL_FROM and (
        size >= _CAST_BY_KERNEL_FROM or is_narrow(dtype) or is_narrow(array.dtype)
    ):
        return cast(array, dtype)
    if dtype.kind != "f" or dtype.itemsize > array.itemsize:  # Only then can NumPy not overflow.
        return array.astype(dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _finisher(job: Job) -> Callable[[Any], Any]:
    """What turns the function's results into the user's."""
    take_over, dtypes = job.library.take_over, [each.dtype for each in job.checked.listed]
    if isinstance(job.checked.results, MetaTensor):
        (dtype,) = dtypes
        return lambda x: take_over(x if x.dtype is dtype else _converted(x, dtype))
    container = type(job.checked.results)
    return lambda results: container(map(take_over, map(_converted, results, dtypes)))
