"""Shapes, dtypes and argument checks of the ops that draw random values."""

import functools
from typing import Any

import numpy as np

from phikit import loading
from phikit.dtypes import BOOL, FLOAT_FORMATS, DType, compute_dtype, kind_of, name_of
from phikit.errors import ArgumentError, RangeError, ShapeError
from phikit.meta.arguments import as_choice, as_integer, as_integers, check_rank, same_size
from phikit.meta.creation import (
    as_number,
    as_real,
    as_shape,
    as_size,
    check_held,
    dtype_among,
    integer_limits,
)
from phikit.meta.elementwise import common_dtype
from phikit.meta.tensor import Checked, MetaTensor, Number, as_flag, checked_result, shown

DROPOUT_MODES = ("upscale_in_train", "downscale_in_infer")
FARTHEST_CUT = 6
"""Standard deviations. Further out, too few float64s lie between the error function and 1."""


def as_seed(seed: Any, argument: str = "seed") -> Any:
    """None, or an integer. A traced one stays traced, so that new values need no new trace."""
    if seed is None or (isinstance(seed, Number) and seed.python_type is int):
        return seed
    seed = as_number(seed, argument)
    if type(seed) is not int:
        raise ArgumentError(f"argument '{argument}' is {seed}, expected an integer or None")
    if not 0 <= seed < 2**64:
        raise RangeError(f"argument '{argument}' is {shown(seed)}, expected 0 to 2**64 - 1")
    return seed


@functools.cache
def largest_float(dtype: DType) -> float:
    library = np if dtype.type.__module__ == "numpy" else loading.load("ml_dtypes:")
    return float(library.finfo(dtype).max)


def _as_held(value: Any, argument: str, dtype: DType) -> float:
    number = as_real(value, argument)
    if abs(number) > largest_float(dtype):
        raise RangeError(
            f"argument '{argument}' is {shown(number)}, expected a finite {name_of(dtype)}"
        )
    return float(number)


def uniform(shape: Any, low: Any, high: Any, dtype: Any, seed: Any) -> Checked:
    dtype = dtype_among(dtype, "f")
    low, high = _as_held(low, "low", dtype), _as_held(high, "high", dtype)
    if high < low:
        raise RangeError(f"argument 'high' is {high}, expected at least 'low', which is {low}")
    _as_held(high - low, "high - low", compute_dtype(dtype))
    attributes = {"low": low, "high": high, "seed": as_seed(seed)}
    return Checked(checked_result(as_shape(shape), dtype), attributes)


def gaussian(shape: Any, mean: Any, std: Any, dtype: Any, seed: Any) -> Checked:
    dtype = dtype_among(dtype, "f")
    mean, std = _as_held(mean, "mean", dtype), _as_held(std, "std", dtype)
    if std < 0:
        raise RangeError(f"argument 'std' is {std}, expected at least 0")
    attributes = {"mean": mean, "std": std, "seed": as_seed(seed)}
    return Checked(checked_result(as_shape(shape), dtype), attributes)


def truncated_gaussian_random(
    shape: Any, mean: Any, std: Any, a: Any, b: Any, dtype: Any, seed: Any
) -> Checked:
    result, attributes, _ = gaussian(shape, mean, std, dtype, seed)
    mean, std, largest = attributes["mean"], attributes["std"], largest_float(result.dtype)
    a, b = as_real(a, "a", finite=False), as_real(b, "b", finite=False)
    if b < a:
        raise RangeError(f"argument 'b' is {shown(b)}, expected at least 'a', which is {shown(a)}")
    if a > mean + FARTHEST_CUT * std or b < mean - FARTHEST_CUT * std:
        raise RangeError(
            f"arguments 'a' and 'b' are {shown(a)} and {shown(b)}, expected them to come within "
            f"{FARTHEST_CUT} standard deviations of the mean, {mean}"
        )
    a, b = (float(min(max(cut, -largest), largest)) for cut in (a, b))
    return Checked(result, {**attributes, "a": a, "b": b})


def _bounds(result: MetaTensor, low: Any, high: Any) -> dict[str, int]:
    if kind_of(result.dtype) == "f":
        most = 2 ** (FLOAT_FORMATS[name_of(result.dtype)].mantissa_bits + 1)
        least = -most
    else:
        least, most = integer_limits(result.dtype)
    low, high = as_integer(low, "low"), most + 1 if high is None else as_integer(high, "high")
    if not least <= low < high <= most + 1:
        raise RangeError(
            f"arguments 'low' and 'high' are {shown(low)} and {shown(high)}, expected "
            f"{least} <= low < high <= {most + 1} for {name_of(result.dtype)}"
        )
    return {"low": low, "high": high}


def randint(low: Any, high: Any, shape: Any, dtype: Any, seed: Any) -> Checked:
    if high is None:
        low, high = 0, low
    result = checked_result(as_shape(shape), dtype_among(dtype, "biu"))
    return Checked(result, {**_bounds(result, low, high), "seed": as_seed(seed)})


def random(x: MetaTensor, low: Any, high: Any, *place: Any) -> Checked:
    result = MetaTensor.trusted(x.shape, dtype_among(x.dtype, "biuf", "x"))
    return Checked(result, {**_bounds(result, low, high), **place_of(x, *place)})


def randperm(n: Any, dtype: Any, seed: Any) -> Checked:
    size, dtype = as_size(n, "n"), dtype_among(dtype, "iu")
    if size:
        check_held(size - 1, dtype, "the largest value")
    return Checked(MetaTensor.trusted((size,), dtype), {"seed": as_seed(seed)})


def place_of(x: MetaTensor, seed: Any, offsets: Any, global_shape: Any) -> dict[str, Any]:
    """Which draw it is, and where x lies in the array that the positions are counted in."""
    if offsets is not None or global_shape is not None:
        offsets = as_integers(0 if offsets is None else offsets, "offsets", count=x.ndim, least=0)
        global_shape = checked_result(as_shape(global_shape, "global_shape"), x.dtype).shape
        ends = [start + (size or 0) for start, size in zip(offsets, x.shape, strict=True)]
        if len(global_shape) != x.ndim or any(
            size is None or size < end for size, end in zip(global_shape, ends, strict=True)
        ):
            raise ShapeError(
                f"argument 'global_shape' is {global_shape}, expected known sizes with room for "
                f"{x} at offsets {offsets}"
            )
    return {"seed": as_seed(seed), "offsets": offsets, "global_shape": global_shape}


def bernoulli(x: MetaTensor, seed: Any, offsets: Any, global_shape: Any) -> Checked:
    result = MetaTensor.trusted(x.shape, dtype_among(x.dtype, "f", "x"))
    return Checked(result, place_of(x, seed, offsets, global_shape))


poisson = bernoulli


def dropout(
    x: MetaTensor, p: Any, training: Any, mode: Any, return_mask: Any, *place: Any
) -> Checked:
    result, attributes, _ = bernoulli(x, *place)
    p = as_real(p, "p")
    if not 0 <= p <= 1:
        raise RangeError(f"argument 'p' is {shown(p)}, expected 0 to 1")
    own = {
        "p": float(p),
        "training": as_flag(training, "training"),
        "mode": as_choice(mode, "mode", DROPOUT_MODES),
        "return_mask": as_flag(return_mask, "return_mask"),
    }
    results = (result, MetaTensor.trusted(x.shape, BOOL)) if own["return_mask"] else result
    return Checked(results, {**own, **attributes})


def fused_dropout_add(x: MetaTensor, y: MetaTensor, *attributes: Any) -> Checked:
    dtype_among(x.dtype, "f", "x"), dtype_among(y.dtype, "f", "y")
    if x.shape != y.shape or x.dtype != y.dtype:
        check_rank("y", y, x.ndim, x.ndim)
        shape = tuple([same_size({"x": (x, dim), "y": (y, dim)}) for dim in range(x.ndim)])
        x = MetaTensor.trusted(shape, common_dtype(x, y))
    return dropout(x, *attributes)
