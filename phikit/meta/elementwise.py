"""Shapes and dtypes of elementwise ops."""

import functools
from typing import Any

import numpy as np

from phikit.dtypes import DType, as_dtype, is_narrow, name_of
from phikit.errors import ArgumentError, AxisError, DTypeError, ShapeError
from phikit.meta.tensor import Inference, MetaTensor, Number, Shape, as_axis


def infer_binary(ufunc: np.ufunc, x: MetaTensor, y: MetaTensor, axis: Any) -> Inference:
    """A broadcasting op whose dtype rule is that of `ufunc`."""
    first_dims = _line_up(x, y, axis)
    shape = _broadcast(x, y, first_dims)
    dtype = _result_dtype(ufunc, _promotes_as(x, y), _promotes_as(y, x))
    return Inference(MetaTensor.trusted(shape, dtype), dtype, shape, first_dims)


def infer_copy(x: MetaTensor) -> Inference:
    return Inference(x, x.dtype, x.shape, (0,))


def _promotes_as(x: MetaTensor, other: MetaTensor) -> DType | type:
    if not isinstance(x, Number):
        return x.dtype
    # Not every release of ml_dtypes keeps its floats narrow beside a Python number.
    return other.dtype if is_narrow(other.dtype) and x.dtype.kind != "c" else x.python_type


# Typed, because the dtype float64 equals Python's float and yet promotes differently.
@functools.lru_cache(maxsize=None, typed=True)
def _result_dtype(ufunc: np.ufunc, x: DType | type, y: DType | type) -> DType:
    is_complex = [np.dtype(each).kind == "c" for each in (x, y)]
    if ufunc is np.remainder and any(is_complex):
        ufunc = np.divide  # NumPy has no complex remainder; Paddle's is built on the quotient.
    try:
        return as_dtype(ufunc.resolve_dtypes((x, y, None))[-1])
    except TypeError:
        x_name, y_name = (name_of(np.dtype(each)) for each in (x, y))
        expected = "real dtypes" if any(is_complex) else "at least one that is not bool"
        raise DTypeError(
            f"arguments 'x' and 'y' have dtypes {x_name} and {y_name}, expected {expected}"
        ) from None


def _line_up(x: MetaTensor, y: MetaTensor, axis: Any) -> tuple[int, int]:
    """Where each operand's dims start. Paddle's `axis` places the operand of lower rank."""
    spare = abs(x.ndim - y.ndim)
    start = spare
    if axis is not None:
        try:
            axis = as_axis(axis)
        except TypeError:
            raise ArgumentError(
                f"argument 'axis' is {axis!r}, expected an integer or None"
            ) from None
        if x.shape != y.shape:
            start = axis if axis >= 0 else spare + axis + 1
        if not 0 <= start <= spare:
            raise AxisError(
                f"argument 'axis' is {axis}, expected {-spare - 1} to {spare} so that the "
                f"operand of lower rank does not overhang the other\n  x: {x}\n  y: {y}"
            )
    return (start, 0) if x.ndim < y.ndim else (0, start)


def _broadcast(x: MetaTensor, y: MetaTensor, first_dims: tuple[int, int]) -> Shape:
    if x.shape == y.shape:
        return x.shape
    shape: list[int | None] = [1] * max(x.ndim, y.ndim)
    x_first, y_first = first_dims
    shape[x_first : x_first + x.ndim] = x.shape
    for dim, size in enumerate(y.shape, y_first):
        other = shape[dim]
        if other == 1 or (other is None and size != 1):
            shape[dim] = size
        elif size not in (1, None, other):
            raise ShapeError(
                f"argument 'y' has size {size} in dim {dim - y_first}, expected 1 or {other} "
                f"to match dim {dim - x_first} of 'x'\n  x: {x}\n  y: {y}"
            )
    return tuple(shape)
