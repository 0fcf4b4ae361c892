"""Shapes and dtypes of elementwise ops."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phikit.dtypes import BOOL, DType, as_dtype, is_narrow, name_of
from phikit.errors import ArgumentError, AxisError, DTypeError, ShapeError
from phikit.meta.tensor import Inference, MetaTensor, Number, Shape, as_axis


def infer_binary(ufunc: np.ufunc, x: MetaTensor, y: MetaTensor, axis: Any) -> Inference:
    """A broadcasting op whose dtype rule is that of `ufunc`."""
    first_dims = _line_up(x, y, axis)
    shape = _ending_in_all([x.shape, y.shape]) if axis is None else None
    if shape is None:
        shape = _broadcast({"x": x, "y": y}, first_dims)
    dtype = _result_dtype(ufunc, _promotes_as(x, y), _promotes_as(y, x))
    return Inference(MetaTensor.trusted(shape, dtype), dtype, (dtype, dtype), shape, first_dims)


def infer_copy(x: MetaTensor) -> Inference:
    return Inference(x, x.dtype, (x.dtype,), x.shape, (0,))


def infer_pointwise(
    operands: Mapping[str, MetaTensor], casts: tuple[DType, ...], dtype: DType
) -> Inference:
    """An op that broadcasts any number of operands, casts them as given, and yields `dtype`."""
    shapes = [each.shape for each in operands.values()]
    ranks = [*map(len, shapes)]
    first_dims = tuple(map(max(ranks).__sub__, ranks))
    shape = _ending_in_all(shapes)
    if shape is None:
        shape = _broadcast(operands, first_dims)
    return Inference(MetaTensor.trusted(shape, dtype), dtype, casts, shape, first_dims)


def broadcast_shape(operands: Mapping[str, MetaTensor], *, skipped: int = 0) -> Shape:
    """What the operands broadcast to, but for the last `skipped` dims of each."""
    shapes = [x.shape[:-skipped] if skipped else x.shape for x in operands.values()]
    if (longest := _ending_in_all(shapes)) is not None:
        return longest
    leading = {
        name: MetaTensor.trusted(shape, x.dtype)
        for (name, x), shape in zip(operands.items(), shapes, strict=True)
    }
    return infer_pointwise(leading, (), BOOL).space


def common_dtype(*operands: MetaTensor) -> DType:
    """What NumPy 2 promotes these to. Python numbers come last, and count only by their kind."""
    dtype = operands[0].dtype
    for each in operands:
        if each.dtype is not dtype or type(each) is Number:
            break
    else:
        return dtype
    first, *others = sorted(operands, key=lambda each: isinstance(each, Number))
    dtype = first.dtype
    for other in others:
        so_far = MetaTensor.trusted((), dtype)
        dtype = _result_dtype(np.add, dtype, _promotes_as(other, so_far))
    return dtype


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


def _ending_in_all(shapes: Sequence[Shape]) -> Shape | None:
    """The longest shape, if the others are its last dims. Most broadcasts are no more than that."""
    longest = shapes[0]
    for shape in shapes:
        if len(shape) > len(longest):
            longest, shape = shape, longest
        if shape and shape != longest[-len(shape) :]:
            return None
    return longest


def _broadcast(operands: Mapping[str, MetaTensor], first_dims: Sequence[int]) -> Shape:
    shape: list[int | None] = [1] * max(each.ndim for each in operands.values())
    deciders: dict[int, tuple[str, int]] = {}
    for (name, operand), first in zip(operands.items(), first_dims, strict=True):
        for own, size in enumerate(operand.shape):
            other = shape[first + own]
            if other == 1 or (other is None and size != 1):
                shape[first + own], deciders[first + own] = size, (name, own)
            elif size not in (1, None, other):
                decider, dim = deciders[first + own]
                raise ShapeError(
                    f"argument '{name}' has size {size} in dim {own}, expected 1 or {other} "
                    f"to match dim {dim} of '{decider}'\n"
                    f"  {decider}: {operands[decider]}\n  {name}: {operand}"
                )
    return tuple(shape)
