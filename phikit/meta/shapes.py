"""Shapes and dtypes of the ops that copy elements to new places."""

import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.dtypes import INT64, DType, kind_of, name_of
from phikit.errors import ArgumentError, RangeError, ShapeError
from phikit.meta.arguments import as_choice, as_dim, as_integer, as_integers, check_rank, same_size
from phikit.meta.elementwise import common_dtype
from phikit.meta.tensor import Checked, MetaTensor, Shape, checked_result

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def concat(arrays: Sequence[MetaTensor], axis: Any) -> Checked:
    dtype = _joined_dtype(arrays)
    if axis is None:
        dim, shape = None, [_total([x.size for x in arrays])]
    else:
        dim = as_dim(axis, arrays[0])
        shape = _shared_shape(arrays, dim)
    return Checked(checked_result(tuple(shape), dtype), {"axis": dim}, {"arrays": dtype})


def stack(arrays: Sequence[MetaTensor], axis: Any) -> Checked:
    dtype, shape = _joined_dtype(arrays), _shared_shape(arrays)
    dim = as_dim(axis, arrays[0], added=1)
    shape.insert(dim, len(arrays))
    return Checked(checked_result(tuple(shape), dtype), {"axis": dim}, {"arrays": dtype})


def tile(x: MetaTensor, reps: Any) -> Checked:
    counts = as_integers(reps, "reps", least=0)
    counts, sizes = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    shape = tuple(
        [count and size and count * size for count, size in zip(counts, sizes, strict=True)]
    )
    return Checked(checked_result(shape, x.dtype), {"reps": counts})


def roll(x: MetaTensor, shift: Any, axis: Any) -> Checked:
    result = MetaTensor.trusted(x.shape, x.dtype)
    if axis is None:
        total = sum(as_integers(shift, "shift"))
        return Checked(result, {"shift": total % x.size if x.size else total, "axis": None})
    dims, shifts = [as_dim(d, x) for d in as_integers(axis, "axis")], as_integers(shift, "shift")
    if len(dims) == 1:
        dims *= len(shifts)
    elif len(shifts) == 1:
        shifts *= len(dims)
    if len(dims) != len(shifts):
        raise ShapeError(f"argument 'shift' is {shift}, expected one for each of axes {axis}")
    moved = {}
    for dim in sorted(set(dims)):
        total, size = sum(s for s, d in zip(shifts, dims, strict=True) if d == dim), x.shape[dim]
        if places := total if size is None else total % (size or 1):
            moved[dim] = places
    return Checked(result, {"shift": tuple(moved.values()), "axis": tuple(moved)})


def pad(x: MetaTensor, pad_width: Any, mode: Any, constant_values: Any) -> Checked:
    widths, mode = _as_widths(pad_width, x), as_choice(mode, "mode", PAD_MODES)
    value = _as_element(constant_values, x.dtype, "constant_values")
    if mode != "constant":
        if value:
            raise ArgumentError(f"argument 'constant_values' is given, expected none for {mode!r}")
        if any(size == 0 and any(pair) for size, pair in zip(x.shape, widths, strict=True)):
            raise ShapeError(f"argument 'x' is {x}, expected elements to pad with for {mode!r}")
    shape = tuple([_total((size, *pair)) for size, pair in zip(x.shape, widths, strict=True)])
    attributes = {"pad_width": widths, "mode": mode, "constant_values": value}
    return Checked(checked_result(shape, x.dtype), attributes)


def triu(x: MetaTensor, k: Any) -> Checked:
    check_rank("x", x, 2)
    return Checked(MetaTensor.trusted(x.shape, x.dtype), {"k": as_integer(k, "k")})


def tril(x: MetaTensor, k: Any) -> Checked:
    return triu(x, k)


def numel(x: MetaTensor) -> Checked:
    return Checked(MetaTensor.trusted((), INT64))


def coalesce_tensor(arrays: Sequence[MetaTensor], alignment: Any, fill_value: Any) -> Checked:
    dtype, alignment = _joined_dtype(arrays), as_integer(alignment, "alignment", least=1)
    if alignment & (alignment - 1):
        raise RangeError(f"argument 'alignment' is {alignment}, expected a power of 2, in bytes")
    value = None if fill_value is None else _as_element(fill_value, dtype, "fill_value")
    sizes = tuple([x.size for x in arrays])
    total = None if None in sizes else coalesced_starts(sizes, dtype.itemsize, alignment)[-1]
    attributes = {"alignment": alignment, "fill_value": value}
    return Checked(checked_result((total,), dtype), attributes, {"arrays": dtype})


@functools.lru_cache(maxsize=64)
def coalesced_starts(sizes: tuple[int, ...], itemsize: int, alignment: int) -> tuple[int, ...]:
    """The element of the buffer at which each array starts, and then the buffer's length."""
    unit = max(alignment // itemsize, 1)
    return 0, *itertools.accumulate(-(-size // unit) * unit for size in sizes)


def _total(sizes: Sequence[Any]) -> int | None:
    return None if None in sizes else sum(sizes)


def _joined_dtype(arrays: Sequence[MetaTensor]) -> DType:
    if not arrays:
        raise ShapeError("argument 'arrays' is empty, expected at least one array")
    # A Python number counts as an array of its own dtype, as in `np.stack`, so that it fits.
    dtypes = dict.fromkeys([x.dtype for x in arrays])
    return common_dtype(*[MetaTensor.trusted((), dtype) for dtype in dtypes])


def _shared_shape(arrays: Sequence[MetaTensor], joined: int | None = None) -> list[int | None]:
    """The sizes that all the arrays have, with their sum in the dim along which they are joined."""
    named, rank = {f"arrays[{index}]": x for index, x in enumerate(arrays)}, arrays[0].ndim
    for name, x in named.items():
        check_rank(name, x, rank, rank)

    def size_of(dim: int, sizes: Shape) -> int | None:
        if dim == joined:
            return _total(sizes)
        is_settled = sizes.count(sizes[0]) == len(sizes)
        return sizes[0] if is_settled else same_size({name: (x, dim) for name, x in named.items()})

    return [size_of(*each) for each in enumerate(zip(*[x.shape for x in arrays], strict=True))]


def _as_widths(pad_width: Any, x: MetaTensor) -> tuple[tuple[int, ...], ...]:
    """A width before and one after each dim, to which `pad_width` broadcasts."""
    given = pad_width.tolist() if hasattr(type(pad_width), "tolist") else pad_width
    if isinstance(given, dict):
        of_dim = {as_dim(axis, x, "pad_width"): widths for axis, widths in given.items()}
        given = [as_integers(of_dim.get(dim, 0), "pad_width") for dim in range(x.ndim)]
    is_nested = isinstance(given, list | tuple) and all(hasattr(n, "__len__") for n in given)
    pairs = given if is_nested else [given]
    if len(pairs) not in (1, x.ndim):
        raise ShapeError(
            f"argument 'pad_width' is {pad_width}, expected one pair, or one for each dim of {x}"
        )
    widths = [as_integers(pair, "pad_width", least=0) for pair in pairs]
    widths = [as_integers(w[0] if len(w) == 1 else w, "pad_width", count=2) for w in widths]
    return tuple(widths if len(widths) == x.ndim else widths * x.ndim)


def _as_element(value: Any, dtype: DType, argument: str) -> Any:
    """The Python number that an element of `dtype` is once it has been set to `value`."""
    number = value.item() if getattr(value, "shape", None) == () else value
    kind = kind_of(dtype)
    if not isinstance(number, numbers.Complex if kind == "c" else numbers.Real):
        raise ArgumentError(
            f"argument '{argument}' is {value!r}, expected one number for {name_of(dtype)}"
        )
    try:
        with np.errstate(over="ignore"):
            element = dtype.type({"f": float, "c": complex}.get(kind, int)(number)).item()
    except (OverflowError, ValueError):
        element = None
    if element is None or (kind in "biu" and element != number):
        raise RangeError(f"argument '{argument}' is {value}, expected a value of {name_of(dtype)}")
    return element
