"""Ops that copy elements to new places."""

import math
from typing import Any

import numpy as np

from phikit.meta import MetaTensor, shapes
from phikit.ops.library import library_op
from phikit.ops.registry import public
from phikit.ops.replaying import observer

__all__ = ["coalesce_tensor", "concat", "numel", "pad", "roll", "stack", "tile", "tril", "triu"]

_concat = library_op(shapes.concat, "arrays[]")
_stack = library_op(shapes.stack, "arrays[]")
_tile = library_op(shapes.tile, "x")
_roll = library_op(shapes.roll, "x")
_pad = library_op(shapes.pad, "x")
_triu = library_op(shapes.triu, "x")
_tril = library_op(shapes.tril, "x")
_numel = library_op(shapes.numel, "x")
_coalesce_tensor = library_op(shapes.coalesce_tensor, "arrays[]")


@public
def concat(arrays: Any, axis: int | None = 0) -> Any:
    """The arrays joined along a dim that they have. With None they are flattened first."""
    return _concat.run(arrays, axis)


@public
def stack(arrays: Any, axis: int = 0) -> Any:
    """Arrays of one shape, joined along a new dim."""
    return _stack.run(arrays, axis)


@public
def tile(x: Any, reps: Any) -> Any:
    """`x` repeated whole, so many times along each of its last dims, or along new ones in front."""
    return _tile.run(x, reps)


@public
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    """`x` moved by `shift` places along each dim in `axis`, or as if flat. It wraps around."""
    return _roll.run(x, shift, axis)


@public
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """`x` with a border.

    Args:
        pad_width: A pair (before, after) for each dim, one pair or one width for all, or a
            dict of these by axis.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
        constant_values: The one value of a constant border.
    """
    return _pad.run(x, pad_width, mode, constant_values)


@public
def triu(x: Any, k: int = 0) -> Any:
    """Each matrix in the last two dims, with zeros below diagonal `k`. 0 is the main one."""
    return _triu.run(x, k)


@public
def tril(x: Any, k: int = 0) -> Any:
    """Each matrix in the last two dims, with zeros above diagonal `k`. 0 is the main one."""
    return _tril.run(x, k)


@public
def numel(x: Any) -> Any:
    """The number of elements, as an int64 array of no dims. `x.size` is the same as an int."""
    return _numel.run(x)


@public
def coalesce_tensor(arrays: Any, *, alignment: int = 1, fill_value: Any = None) -> list[Any]:
    """Copy arrays into one flat buffer, so that one call can update or send them all.

    Args:
        alignment: Each array takes a multiple of this many bytes, filled up with zeros.
        fill_value: If given, the whole buffer is set to it, and nothing is copied.

    Returns:
        The buffer, and then the view of it that stands for each array.
    """
    flat = _coalesce_tensor.run(arrays, alignment, fill_value)
    if observer.get():
        return flat
    each_shape = [tuple(x.shape) if hasattr(x, "shape") else np.shape(x) for x in arrays]
    if flat.shape[0] is None:
        return [flat, *[MetaTensor.trusted(shape, flat.dtype) for shape in each_shape]]
    sizes = tuple([0 if 0 in shape else math.prod(shape) for shape in each_shape])
    starts = shapes.coalesced_starts(sizes, flat.dtype.itemsize, int(alignment))
    places = zip(starts, sizes, each_shape, strict=False)
    return [flat, *[flat[at : at + size].reshape(shape) for at, size, shape in places]]
