"""Shapes and dtypes of the ops that make arrays from numbers alone."""

import builtins
import functools
import math
import numbers
import sys
from typing import Any

import numpy as np

from phikit.dtypes import BOOL, FLOAT64, INT64, UINT64, DType, as_dtype, kind_of, name_of
from phikit.errors import ArgumentError, DTypeError, RangeError, ShapeError, TooLargeError
from phikit.meta.arguments import as_integer, check_integers
from phikit.meta.elementwise import infer_pointwise
from phikit.meta.pointwise import EXPECTED, infer_fill
from phikit.meta.tensor import (
    MAX_RANK,
    MAX_SIZE,
    Checked,
    Inference,
    MetaTensor,
    Number,
    Shape,
    checked_result,
    shown,
)


def as_number(value: Any, argument: str) -> Any:
    """The Python number for any number, or for an array of one element."""
    if type(value) is int or type(value) is float:
        return value
    is_array = hasattr(value, "item") and not isinstance(value, Number)
    number = value.item() if is_array and all(size == 1 for size in value.shape) else value
    for kind, family in (int, numbers.Integral), (float, numbers.Real), (complex, numbers.Complex):
        if isinstance(number, family):
            return kind(number)  # type: ignore[arg-type, call-overload]
    raise ArgumentError(f"argument '{argument}' is {value!r}, expected a number")


def as_real(value: Any, argument: str, *, finite: bool = True) -> Any:
    """An int stays one."""
    number = as_number(value, argument)
    if type(number) is complex:
        raise ArgumentError(f"argument '{argument}' is {number}, expected a real number")
    if number != number or (finite and abs(number) == math.inf):
        expected = "a finite number" if finite else "a number"
        raise RangeError(f"argument '{argument}' is {number}, expected {expected}")
    return number


def _is_unknown(value: Any, argument: str) -> bool:
    if type(value) is MetaTensor and value.size not in (1, None):
        raise ShapeError(f"argument '{argument}' is {value}, expected one element")
    return type(value) is MetaTensor


def as_size(value: Any, argument: str) -> int | None:
    """None for None, and for a MetaTensor, whose value is not known."""
    if value is None:
        return None
    if _is_unknown(value, argument):
        check_integers(argument, value)
        return None
    size = as_integer(value, argument)
    if not 0 <= size <= MAX_SIZE:
        kind = ShapeError if size < 0 else TooLargeError
        raise kind(f"argument '{argument}' has size {shown(size)}, expected 0 to 2**63 - 1")
    return size


def as_shape(shape: Any, argument: str = "shape") -> Shape:
    """From one size, a sequence of them, or an array."""
    if type(shape) is tuple and len(shape) <= MAX_RANK:
        for size in shape:
            if type(size) is not int or not 0 <= size <= MAX_SIZE:
                break
        else:
            return shape
    if type(shape) is MetaTensor and shape.ndim:
        check_integers(argument, shape)
        if shape.ndim > 1 or shape.shape[0] is None:
            raise ShapeError(f"argument '{argument}' is {shape}, expected a vector of known size")
        return as_shape([None] * min(shape.shape[0], MAX_RANK + 1), argument)
    if shape is None or isinstance(shape, str | bytes | set | dict):
        raise ArgumentError(f"argument '{argument}' is {shape!r}, expected sizes")
    if not hasattr(shape, "__len__") or getattr(shape, "ndim", 1) == 0:
        return (as_size(shape, argument),)
    if len(shape) > MAX_RANK:
        raise ShapeError(f"argument '{argument}' has over {MAX_RANK} sizes, expected no more")
    return tuple([as_size(size, argument) for size in shape])


def dtype_among(dtype: Any, kinds: str, argument: str = "dtype") -> DType:
    """None stands for float64 if floats are among the kinds, and else for int64."""
    dtype = (FLOAT64 if "f" in kinds else INT64) if dtype is None else as_dtype(dtype, argument)
    if kind_of(dtype) not in kinds:
        raise DTypeError(
            f"argument '{argument}' has dtype {name_of(dtype)}, expected {EXPECTED[kinds]}"
        )
    return dtype


@functools.cache
def integer_limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def check_held(number: float, dtype: DType, what: str) -> None:
    """Refuse a number whose whole part an integer dtype cannot hold."""
    least, most = integer_limits(dtype)
    if not least - 1 < number < most + 1:
        raise RangeError(
            f"{what} is {shown(number)}, expected {least} to {most} for {name_of(dtype)}"
        )


def _as_float(number: float, argument: str) -> float:
    if abs(number) > sys.float_info.max and type(number) is int:
        raise RangeError(f"argument '{argument}' is {shown(number)}, expected a float64 to hold it")
    return float(number)


def create(shape: Any, dtype: Any) -> Checked:
    return Checked(checked_result(as_shape(shape), FLOAT64 if dtype is None else as_dtype(dtype)))


def full(shape: Any, fill_value: Any, dtype: Any) -> Checked:
    value = as_number(fill_value, "fill_value")
    if dtype is None:
        dtype = getattr(fill_value, "dtype", None) if isinstance(fill_value, np.generic) else None
        dtype = dtype or (BOOL if isinstance(fill_value, bool) else _dtype_for(value))
    dtype = as_dtype(dtype)
    kind = kind_of(dtype)
    if kind == "b":
        value = int(value != 0)
    elif type(value) is complex:
        if kind != "c":
            raise DTypeError(
                f"argument 'fill_value' is {value}, expected a real number for {name_of(dtype)}"
            )
    elif kind in "iu":
        check_held(value, dtype, "argument 'fill_value'")
        value = int(value)
    else:
        value = _as_float(value, "fill_value")
    return Checked(checked_result(as_shape(shape), dtype), {"value": value})


def full_like(x: MetaTensor, fill_value: MetaTensor, dtype: Any) -> Inference:
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    if fill_value.shape:
        raise ShapeError(f"argument 'fill_value' is {fill_value}, expected a number")
    casts = infer_fill(MetaTensor.trusted(x.shape, dtype), fill_value, "fill_value").casts
    return infer_pointwise({"x": x, "fill_value": fill_value}, (x.dtype, casts[1]), dtype)


def _dtype_for(*values: Any) -> DType:
    if any(type(value) is not int for value in values):
        return as_dtype("complex128") if type(values[0]) is complex else FLOAT64
    for dtype in (INT64, UINT64):
        least, most = integer_limits(dtype)
        if least <= min(values) and max(values) <= most:
            return dtype
    return FLOAT64


def assign_value(shape: Any, dtype: Any, values: Any) -> Checked:
    """Its attribute is the array itself, or None if no values are given."""
    result = create(shape, dtype).results
    if values is None:
        return Checked(result, {"values": None})
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, result.dtype)
    except OverflowError as error:
        raise RangeError(f"argument 'values' does not fit its dtype: {error}") from None
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"argument 'values' is not of {result.dtype}: {error}") from None
    if result.size not in (None, array.size):
        raise ShapeError(
            f"argument 'values' has {array.size} elements, expected {result.size} for {result}"
        )
    return Checked(result, {"values": array})


def _sequence(start: Any, stop: Any, step: Any, dtype: Any, *, is_closed: bool) -> Checked:
    if stop is None:
        start, stop = 0, start
    dtype = None if dtype is None else dtype_among(dtype, "iuf")
    given = {"start": start, "stop": stop, "step": step}
    known = {name: as_real(x, name) for name, x in given.items() if not _is_unknown(x, name)}
    if known.get("step") == 0:
        raise RangeError("argument 'step' is 0, expected any other number")
    if len(known) < len(given):
        unknown = [dtype_among(x.dtype, "iuf", n) for n, x in given.items() if n not in known]
        examples = [0.0 if kind_of(each) == "f" else 0 for each in unknown]
        return Checked(MetaTensor.trusted((None,), dtype or _dtype_for(*known.values(), *examples)))
    start, stop, step = known.values()
    count: float
    if type(start) is type(stop) is type(step) is int:
        count = max((stop - start) // step + 1 if is_closed else -((start - stop) // step), 0)
    else:
        start, stop, step = map(_as_float, known.values(), known)
        count = _count_of_floats(start, stop, step, is_closed)
    if count > MAX_SIZE:
        raise TooLargeError(f"the result would have {shown(count)} elements, expected under 2**63")
    last = start + step * max(int(count) - 1, 0)
    dtype = dtype or _dtype_for(start, last)
    if dtype.kind in "iu" and count:
        check_held(start, dtype, "argument 'start'")
        check_held(last, dtype, "the last value")
    elif count:
        start, step = _as_float(start, "start"), _as_float(step, "step")
    attributes = {"start": start, "step": step} if count else {"start": 0, "step": 0}
    return Checked(MetaTensor.trusted((int(count),), dtype), attributes)


def _count_of_floats(start: float, stop: float, step: float, is_closed: bool) -> float:
    if start == stop or (start < stop) != (step > 0):
        return int(is_closed and start == stop)
    steps = (stop - start) / step
    if steps > MAX_SIZE:
        return steps
    if not is_closed:
        return max(math.ceil(steps), 1)
    # An end that is missed only by the rounding of the three arguments counts as reached.
    slack = 2 * sys.float_info.epsilon * max(abs(start), abs(stop)) / abs(step)
    return math.floor(steps + min(slack, 0.5)) + 1


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Checked:
    return _sequence(start, stop, step, dtype, is_closed=False)


def range(start: Any, stop: Any, step: Any, dtype: Any) -> Checked:
    return _sequence(start, stop, step, dtype, is_closed=True)


def eye(N: Any, M: Any, k: Any, dtype: Any) -> Checked:
    rows = as_size(N, "N")
    shape = rows, rows if M is None else as_size(M, "M")
    return Checked(create(shape, dtype).results, {"k": as_integer(k, "k")})


def triangle_count(rows: int, cols: int, offset: int) -> int:
    """How many cells (i, j) have j - i <= offset."""

    def triangle(side: int) -> int:
        return side * (side + 1) // 2 if side > 0 else 0

    # The unbounded triangle, less its parts above the first row and right of the last column.
    side = rows + offset
    return triangle(side) - triangle(offset) - triangle(side - cols) + triangle(offset - cols)


def _triangle(rows: Any, cols: Any, offset: Any, dtype: Any, *, is_upper: bool) -> Checked:
    dtype, rows = dtype_among(dtype, "iu"), as_size(rows, "rows")
    cols = rows if cols is None else as_size(cols, "cols")
    offset = None if _is_unknown(offset, "offset") else as_integer(offset, "offset")
    if rows is None or cols is None or offset is None:
        return Checked(MetaTensor.trusted((2, None), dtype))
    # An upper triangle is a lower one turned by half a turn.
    count = triangle_count(rows, cols, cols - rows - offset if is_upper else offset)
    if count:
        last = (min(rows, cols - offset), cols) if is_upper else (rows, min(cols, rows + offset))
        check_held(max(last) - 1, dtype, "the largest index")
    return Checked(
        checked_result((2, count), dtype), {"rows": rows, "cols": cols, "offset": offset}
    )


def tril_indices(rows: Any, cols: Any, offset: Any, dtype: Any) -> Checked:
    return _triangle(rows, cols, offset, dtype, is_upper=False)


def triu_indices(rows: Any, cols: Any, offset: Any, dtype: Any) -> Checked:
    return _triangle(rows, cols, offset, dtype, is_upper=True)


def as_block(block: Any, whole: MetaTensor) -> tuple[tuple[int, ...], MetaTensor]:
    """Where the part of an array that some slices select starts, and that part."""
    slices = block if isinstance(block, tuple | list) else (block,)
    shape: Any = whole.shape
    if whole.size is None:
        raise ShapeError(f"argument 'block' is given for {whole}, expected known sizes")
    try:
        if len(slices) > whole.ndim or not all(type(each) is slice for each in slices):
            raise TypeError
        slices = (*slices, *[slice(None)] * (whole.ndim - len(slices)))
        parts = [builtins.range(size)[each] for size, each in zip(shape, slices, strict=True)]
        if any(part.step != 1 for part in parts):
            raise TypeError
    except (TypeError, ValueError):
        raise ArgumentError(
            f"argument 'block' is {block!r}, expected at most {whole.ndim} slices with no step"
        ) from None
    offsets = tuple([part.start for part in parts])
    return offsets, MetaTensor.trusted(tuple(map(len, parts)), whole.dtype)
