"""The layouts of sliced, transposed and reshaped views, by NumPy's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.arrays.operand import Spec, dense_strides
from phikit.meta.views import View


def viewed(spec: Spec, view: View) -> tuple[Spec | None, int]:
    """The layout of a view, unless it takes a copy, and the bytes from the pointer to its own."""
    shape: Any = view.shape
    if view.dims is None:
        return reshaped(spec, shape), 0
    part, offset = (spec, 0) if view.ranges is None else sliced(spec, view.ranges)
    return with_dims(part, view.dims, shape), offset


def with_dims(spec: Spec, dims: Sequence[int | None], shape: tuple[int, ...]) -> Spec:
    """The dims in this order, with a new one, along which values repeat, for each None."""
    return Spec(shape, tuple([0 if dim is None else spec.strides[dim] for dim in dims]), *spec[2:])


def sliced(spec: Spec, ranges: Sequence[range | None]) -> tuple[Spec, int]:
    """The layout of a part, and the bytes from the array's pointer to the part's."""
    parts = [range(n) if part is None else part for part, n in zip(ranges, spec.shape, strict=True)]
    pairs = list(zip(parts, spec.strides, strict=True))
    strides = tuple(part.step * stride for part, stride in pairs)
    offset = sum(part.start * stride for part, stride in pairs)
    return spec._replace(shape=tuple(map(len, parts)), strides=strides), offset


def reshaped(spec: Spec, shape: tuple[int, ...]) -> Spec | None:
    """The layout of the same elements in another shape, unless that takes a copy."""
    if spec.is_row_major:
        return Spec(shape, dense_strides(shape, spec.dtype.itemsize), *spec[2:])
    # NumPy only does arithmetic on the strides, so no memory need lie behind them.
    layout = np.lib.stride_tricks.as_strided(
        np.empty(0, f"V{spec.dtype.itemsize}"), spec.shape, spec.strides
    )
    try:
        return spec._replace(shape=shape, strides=layout.reshape(shape, copy=False).strides)
    except ValueError:
        return None
