"""Ops that make arrays from numbers."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.arrays.adopt import adopt, meta_of
from phikit.arrays.device_array import DEVICE_ARRAYS
from phikit.arrays.driver import DEFAULT_STREAM
from phikit.arrays.operand import CPU, Device, DirectLibrary, Spec
from phikit.dtypes import FLOAT64, INT64, UINT64, as_dtype
from phikit.errors import ArgumentError, raised_by
from phikit.meta import MetaTensor, creation
from phikit.meta.tensor import checked_result
from phikit.ops.call import Caller
from phikit.ops.grid import Grid, generating
from phikit.ops.library import PATIENCE
from phikit.ops.logic import where
from phikit.ops.making import Maker, Recipe, as_device
from phikit.ops.registry import define, public, publish
from phikit.ops.replaying import Replaying, observer
from phikit.ops.transfer import to_device
from phikit.trace.scope import current_recorder

__all__ = [
    "arange",
    "assign_value",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "range",
    "tril_indices",
    "triu_indices",
    "zeros",
    "zeros_like",
]


_PLACE = """

`device` is "cpu" (the default) for a NumPy array, "cuda" or "cuda:<number>" for a DeviceArray,
"meta" for a MetaTensor, or a `spmd.Layout` for a sharded array. `block` is a tuple of slices: only
that part of the array is made."""


def making[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function public, with what all these ops have in common added to its docstring."""
    return publish(function, function.__name__, inspect.cleandoc(function.__doc__ or "") + _PLACE)


def _filling(result: MetaTensor, value: complex = 0) -> Recipe:
    return Grid.filled, value


def _uninitialised(device: Device, result: Any) -> Callable[[], Any]:
    shape, dtype = result.shape, result.dtype
    if device == CPU:
        return functools.partial(np.empty, shape, dtype)
    spec = Spec.dense(shape, dtype, device)
    return lambda: DEVICE_ARRAYS.allocator(spec)(DEFAULT_STREAM).array


def _zeroed(device: Device, result: MetaTensor) -> Callable[[], Any] | None:
    """The system hands out pages that are zero already."""
    return functools.partial(np.zeros, result.shape, result.dtype) if device == CPU else None


_empty = Maker("empty", creation.create, _filling, _uninitialised)
_zeros = Maker("zeros", creation.create, _filling, _zeroed)
_ones = Maker("ones", creation.create, functools.partial(_filling, value=1))
_full = Maker("full", creation.full, _filling)


@making
def empty(shape: Any, dtype: Any = "float64", *, device: Any = None, block: Any = None) -> Any:
    """An array whose values are whatever its memory held."""
    return _empty.make(device, block, shape, dtype)


@making
def zeros(shape: Any, dtype: Any = "float64", *, device: Any = None, block: Any = None) -> Any:
    """An array of zeros."""
    return _zeros.make(device, block, shape, dtype)


@making
def ones(shape: Any, dtype: Any = "float64", *, device: Any = None, block: Any = None) -> Any:
    """An array of ones."""
    return _ones.make(device, block, shape, dtype)


@making
def full(
    shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None, block: Any = None
) -> Any:
    """An array with one number in every element. By default, that decides the dtype too."""
    return _full.make(device, block, shape, fill_value, dtype)


_FULL_LIKE = define("full_like", ("x", "fill_value"), creation.full_like)
_fill_like = {
    op: Caller(_FULL_LIKE) for op in ("empty_like", "zeros_like", "ones_like", "full_like")
}
for _name, _caller in _fill_like.items():
    _caller.name = _name


def _elsewhere(name: str, make: Any, x: Any, dtype: Any, device: Any, *value: Any) -> Any:
    with raised_by(name):
        model = meta_of(x, "x")
        return make(model.shape, *value, model.dtype if dtype is None else dtype, device=device)


class _EmptyLike(Replaying):
    """The one op on data that runs no kernel."""

    patience = PATIENCE

    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any:
        x, dtype = arguments
        (shape, _, given, where, *_), _, _, library, _, stream = adopt(x, "x")
        dtype = checked_result(shape, as_dtype(given if dtype is None else dtype)).dtype
        spec = Spec.dense(shape, dtype, where)
        if self.note(library) and fingerprint and isinstance(library, DirectLibrary):
            new_array = library.factory(spec)
            self.remember(fingerprint, lambda _: new_array(), arguments, [0])
        return library.allocator(spec)(stream).array


_empty_like = _EmptyLike("empty_like", [1])


@public
def empty_like(x: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Like `full_like`, but the values are whatever the memory held, and it is row-major."""
    if device is not None:
        return _elsewhere("empty_like", empty, x, dtype, device)
    if isinstance(x, MetaTensor) or observer.get():
        return _fill_like["empty_like"].run(x, 0, None, dtype)
    return _empty_like.run(x, dtype)


@public
def zeros_like(x: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """`full_like(x, 0)`."""
    if device is not None:
        return _elsewhere("zeros_like", zeros, x, dtype, device)
    return _fill_like["zeros_like"].run(x, 0, None, dtype)


@public
def ones_like(x: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """`full_like(x, 1)`."""
    if device is not None:
        return _elsewhere("ones_like", ones, x, dtype, device)
    return _fill_like["ones_like"].run(x, 1, None, dtype)


@public
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """An array of the shape, dtype, library, device and sharding of x, with one number all over.

    Args:
        x: An array of any supported library, or a MetaTensor. Its values are not read.
        dtype: Another dtype for the result.
        device: If given, only the shape and dtype are those of x, as in `full`.
    """
    if device is not None:
        return _elsewhere("full_like", full, x, dtype, device, fill_value)
    return _fill_like["full_like"].run(x, fill_value, None, dtype)


@making
def assign_value(
    shape: Any, dtype: Any = "float64", values: Any = None, *, device: Any = None, block: Any = None
) -> Any:
    """An array of these values, in row-major order. Only a MetaTensor can do without them."""
    with raised_by("assign_value"):
        whole, attributes, _ = creation.assign_value(shape, dtype, values)
        if whole.size is None or str(device) == "meta":
            return empty(whole.shape, whole.dtype, device=device, block=block)
        if values is None:
            raise ArgumentError(f"argument 'values' is None, expected {whole.size} numbers")
        part = functools.partial(_part_of, attributes["values"].reshape(whole.shape))
        if hasattr(device, "maker") and block is None:
            return device.maker("assign_value", whole, lambda *at: lambda: part(*at))()
        return part(block, device)


def _part_of(array: Any, block: Any, device: Any) -> Any:
    where, recorder = as_device(device), current_recorder.get()
    if block is not None:
        offsets, part = creation.as_block(block, MetaTensor.like(array))
        array = array[(*map(slice, offsets, map(operator.add, offsets, part.shape)), ...)].copy()
    array = array if where == CPU else to_device(array, where.ordinal)
    return recorder.tracer_for(array).copy() if recorder else array


_ARANGE = generating("arange", "position", "start", "step")


def _stepping(result: MetaTensor, start: float, step: float) -> Recipe:
    return (_steps, start % 2**64, step % 2**64) if type(start) is int else (_steps, start, step)


def _steps(grid: Grid, start: float, step: float) -> Any:
    working = UINT64 if isinstance(start, int) else FLOAT64
    return grid.apply(_ARANGE, (INT64, working, working), working, grid.position(), start, step)


_arange = Maker("arange", creation.arange, _stepping)
_range = Maker("range", creation.range, _stepping)


@making
def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    block: Any = None,
) -> Any:
    """start, start + step, ... up to but without stop. A lone argument is the stop.

    The length is NumPy's, whatever the dtype. Integers are exact, and floats are rounded once.
    """
    return _arange.make(device, block, start, stop, step, dtype)


@making
def range(
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    block: Any = None,
) -> Any:
    """Like `arange`, but with the stop, even if rounding alone makes the steps miss it."""
    return _range.make(device, block, start, stop, step, dtype)


def _diagonal(grid: Grid, k: int) -> Any:
    return grid.coordinate(1) == grid.coordinate(0) + k


def _diagonal_within(result: Any, k: int) -> Recipe:
    rows, cols = result.shape
    return _diagonal, min(max(k, -rows), cols)


_eye = Maker("eye", creation.eye, _diagonal_within)


@making
def eye(
    N: Any,
    M: Any = None,
    k: int = 0,
    dtype: Any = "float64",
    *,
    device: Any = None,
    block: Any = None,
) -> Any:
    """N rows and M columns (N by default) of zeros, with ones where column - row is k."""
    return _eye.make(device, block, N, M, k, dtype)


_TRIL_INDICES = generating("tril_indices", "position", "side", "first_length", "longest", "sloped")


def _lower_triangle(result: MetaTensor, rows: int, cols: int, offset: int) -> Recipe:
    return _cells, 0, 1, *_outline(rows, cols, offset), 0


def _upper_triangle(result: Any, rows: int, cols: int, offset: int) -> Recipe:
    """It is a lower one, turned by half a turn."""
    *lengths, first_row = _outline(rows, cols, cols - rows - offset)
    return _cells, result.shape[1] - 1, -1, *lengths, rows - 1 - first_row, cols - 1


def _outline(rows: int, cols: int, offset: int) -> tuple[float, float, float, int]:
    """Of a lower triangle: the lengths that its kernel takes, and the first row with any cell."""
    first_length = min(max(offset + 1, 1), cols)
    sloped = (cols - first_length) * (cols + first_length - 1) // 2
    return float(first_length), float(cols), float(sloped), min(max(-offset, 0), rows)


def _cells(grid: Grid, first: int, direction: int, *numbers: Any) -> Any:
    """Count cells from the `first` one on. It is at the row and column that `numbers` end with."""
    *lengths, row, column = numbers
    side, position = grid.coordinate(0), grid.coordinate(1) * direction + first
    casts = INT64, INT64, FLOAT64, FLOAT64, FLOAT64
    index = grid.apply(_TRIL_INDICES, casts, INT64, position, side, *lengths)
    return index * direction + where(side == 0, row, column)


_tril_indices = Maker("tril_indices", creation.tril_indices, _lower_triangle)
_triu_indices = Maker("triu_indices", creation.triu_indices, _upper_triangle)


@making
def tril_indices(
    rows: Any,
    cols: Any = None,
    offset: Any = 0,
    dtype: Any = "int64",
    *,
    device: Any = None,
    block: Any = None,
) -> Any:
    """The rows i and the columns j of the cells with j - i <= offset, of shape (2, count)."""
    return _tril_indices.make(device, block, rows, cols, offset, dtype)


@making
def triu_indices(
    rows: Any,
    cols: Any = None,
    offset: Any = 0,
    dtype: Any = "int64",
    *,
    device: Any = None,
    block: Any = None,
) -> Any:
    """The rows i and the columns j of the cells with j - i >= offset, of shape (2, count)."""
    return _triu_indices.make(device, block, rows, cols, offset, dtype)
