"""What the row ops share. Each is a public function that hands its arguments to a traced one."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phikit.dtypes import FLOAT64, as_dtype, kind_of, name_of
from phikit.errors import ArgumentError, DTypeError
from phikit.meta.pointwise import check_kind
from phikit.ops.elementwise import maximum
from phikit.ops.fuse import fused_op
from phikit.ops.replaying import Replaying

Array = Any
"""A `Tracer`, whose operators are added in ways that a type checker does not follow."""


def traced(operands: int = 1) -> Callable[[Callable[..., Any]], Replaying]:
    """Fuse the body of the op whose name, after an underscore, the function has."""
    return lambda function: fused_op(function.__name__.removeprefix("_"), function, operands)


def as_float(x: Array, dtype: Any = None, *, takes_complex: bool = False) -> Array:
    """`x` as `dtype`. Without one, integers become float64, as they do in a mean."""
    if not takes_complex:
        check_kind("x", x, "biuf")
    if dtype is None:
        return x if kind_of(x.dtype) in "fc" else x.astype(FLOAT64)
    dtype, is_complex = as_dtype(dtype), x.dtype.kind == "c"
    if kind_of(dtype) != ("c" if is_complex else "f"):
        expected = "complex" if is_complex else "float"
        raise DTypeError(f"argument 'dtype' is {name_of(dtype)}, expected a {expected} dtype")
    return x.astype(dtype)


def as_real(value: Any, argument: str) -> Any:
    """A number that has no say in the result's dtype."""
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"argument '{argument}' is {value!r}, expected a real number")
    return float(value) if isinstance(value, np.generic) or type(value) is bool else value


def count_of(x: Array, dims: tuple[int, ...]) -> int | None:
    sizes = [x.shape[dim] for dim in dims]
    return None if None in sizes else math.prod(sizes)


def squared(x: Array) -> Array:
    """Each element's magnitude, squared."""
    size = abs(x) if x.dtype.kind == "c" else x
    return size * size


class Moments(NamedTuple):
    """Of each row. The mean is held in two parts, as one float is too coarse beside the spread."""

    rough_mean: Array
    correction: Array
    variance: Array

    @property
    def mean(self) -> Array:
        return self.rough_mean + self.correction


def moments_of(x: Array, dims: tuple[int, ...]) -> Moments:
    """Two passes: the mean, and then the deviations from it, whose own mean is its error."""
    rough_mean = x.mean(dims, keepdims=True)
    deviation = x - rough_mean
    correction = deviation.mean(dims, keepdims=True)
    variance = squared(deviation).mean(dims, keepdims=True) - squared(correction)
    return Moments(rough_mean, correction, maximum(variance, 0))


def unbiased(variance: Array, count: int | None, ddof: float) -> Array:
    """The variance of a population as estimated from a sample, infinite if that is too small."""
    if count is None or not ddof:
        return variance
    return variance * (count / (count - ddof) if count > ddof else math.inf)
