"""Allocates, copies and fills shards, whatever their library and device."""

import functools
from typing import Any

import numpy as np

from phikit.arrays import host
from phikit.arrays.adopt import adopt
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import CPU, Spec
from phikit.dispatch import by_name
from phikit.dtypes import DType, as_dtype
from phikit.meta.tensor import MetaTensor
from phikit.spmd.sharding import Block


def sliceable(x: Any, argument: str) -> Any:
    """Any array, list or scalar as an array that can be sliced, copied only if it must be."""
    operand = adopt(x, argument)
    if operand.spec.is_plain and (operand.array is x or isinstance(operand.array, np.ndarray)):
        return operand.array
    return as_shard(by_name.assign(x))


def as_shard(result: Any) -> Any:
    """An op's 0-d NumPy result is a scalar, which cannot be written."""
    return np.asarray(result) if isinstance(result, np.generic) else result


def is_view(array: Any) -> bool:
    """Whether an array is known to show another's memory. PyTorch calls that its `_base`."""
    return any(getattr(array, name, None) is not None for name in ("base", "_base"))


def part(array: Any, index: Block) -> Any:
    return array[index] if index else array


def empty(like: Any, shape: tuple[int, ...], dtype: DType | None = None) -> Any:
    """New row-major memory of the library, device and by default the dtype of `like`."""
    if type(like) is np.ndarray:
        return _host_allocator(shape, dtype or like.dtype)()
    model = adopt(like, "like")
    dtype = dtype or as_dtype(model.spec.dtype)
    spec = Spec.dense(shape, dtype, model.spec.device)
    return model.library.allocator(spec)(model.stream).array


@functools.lru_cache(maxsize=1024)
def _host_allocator(shape: tuple[int, ...], dtype: DType) -> Any:
    new_array = functools.partial(np.empty, shape, dtype)
    return by_name.recycling(new_array, host.NUMPY, MetaTensor.trusted(shape, dtype))


def copied(array: Any) -> Any:
    result = empty(array, tuple(array.shape))
    copy(result, array)
    return result


def copy(destination: Any, source: Any) -> None:
    """Between arrays of one shape and dtype. Between two GPUs it goes through the host."""
    if type(destination) is type(source) is np.ndarray:
        destination[...] = source
        return
    to = adopt(destination, "destination")
    if not to.spec.size:
        return
    if to.spec.device == CPU:
        host.view_of(to.spec, to, writable=True)[...] = on_host(source)
    elif to.spec.device == adopt(source, "source").spec.device:
        by_name.assign(source, out=destination)
    else:
        dense = to if to.spec.is_row_major else adopt(empty(destination, to.spec.shape), "dense")
        values = np.ascontiguousarray(on_host(source))
        driver_for(to.spec.device.ordinal).copy_to_device(dense.pointer, values, dense.stream)
        if dense is not to:
            by_name.assign(dense.array, out=destination)


def on_host(array: Any) -> np.ndarray:
    """A view of an array in host memory, or a copy of one on a GPU."""
    operand = adopt(sliceable(array, "array"), "array")
    spec = operand.spec
    if not spec.size:
        return np.empty(spec.shape, spec.dtype)
    if spec.device == CPU:
        return host.view_of(spec, operand, writable=False)
    dense = operand if spec.is_row_major else adopt(copied(operand.array), "dense")
    values = np.empty(spec.shape, spec.dtype)
    driver_for(spec.device.ordinal).copy_to_host(values, dense.pointer, dense.stream)
    return values


def fill(array: Any, value: complex) -> None:
    operand = adopt(array, "array")
    if operand.spec.device != CPU:
        one = empty(array, ())
        copy(one, np.full((), value, operand.spec.dtype))
        by_name.assign(one, out=array)
    elif operand.spec.size:
        host.view_of(operand.spec, operand, writable=True)[...] = value
