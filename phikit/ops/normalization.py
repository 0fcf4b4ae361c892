"""The normalisation layers, with the arguments of `torch.nn.functional`.

Results have the dtype of `x`, or float64 for integers. Statistics are at least float32.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit.dtypes import DType, compute_dtype
from phikit.errors import ArgumentError, ShapeError
from phikit.meta.arguments import as_integer, check_rank
from phikit.meta.pointwise import check_kind
from phikit.meta.tensor import Shape, as_flag
from phikit.ops.algebra import rsqrt
from phikit.ops.fuse import fused_op
from phikit.ops.in_place import write_back
from phikit.ops.registry import public
from phikit.ops.rows import (
    Array,
    Moments,
    as_float,
    as_real,
    count_of,
    moments_of,
    traced,
    unbiased,
)
from phikit.ops.writing import shapes_match

__all__ = [
    "batch_norm",
    "fast_ln",
    "fused_rms_norm_ext",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
]


@public
def layer_norm(
    x: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    return_stats: bool = False,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the statistics of the last dims.

    Args:
        x: An array of any supported library, or a MetaTensor.
        normalized_shape: The sizes of those last dims.
        weight, bias: Arrays of that shape, or None.
        eps: Added to the variance.
        return_stats: Whether to return (result, mean, variance). These two lack the last dims.
    """
    return _layer_norm.run(x, weight, bias, normalized_shape, eps, return_stats)


@traced(operands=3)
def _layer_norm(x: Array, weight: Array, bias: Array, shape: Any, eps: Any, stats: Any) -> Any:
    x, dims = as_float(x), _last_dims(x, shape)
    weight, bias = _parameters(x, x.shape[dims[0] :], weight=weight, bias=bias)
    moments = moments_of(x, dims)
    result = _scaled(_standardized(x, moments, eps), weight, bias, x.dtype)
    return _with_stats(result, stats, dims, moments.mean, moments.variance)


@public
def rms_norm(
    x: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    eps: float | None = None,
    *,
    return_stats: bool = False,
) -> Any:
    """x / sqrt(mean(x ** 2) + eps) * weight, with the mean over the last dims.

    Args:
        x: An array of any supported library, or a MetaTensor.
        normalized_shape: The sizes of those last dims.
        weight: An array of that shape, or None.
        eps: Added to the mean. By default the epsilon of float32, or of float64 for that dtype.
        return_stats: Whether to return the result and each row's 1 / sqrt(mean(x ** 2) + eps).
    """
    return _rms_norm.run(x, weight, normalized_shape, eps, return_stats)


@traced(operands=2)
def _rms_norm(x: Array, weight: Array, shape: Any, eps: Any, stats: Any) -> Any:
    x, dims = as_float(x), _last_dims(x, shape)
    (weight,) = _parameters(x, x.shape[dims[0] :], weight=weight)
    eps = np.finfo(compute_dtype(x.dtype)).eps if eps is None else eps
    return _over_rms(x, dims, weight, eps, stats)


def _over_rms(x: Array, dims: tuple[int, ...], weight: Array, eps: Any, stats: Any) -> Any:
    factor = _inverse_spread((x * x).mean(dims, keepdims=True), eps)
    return _with_stats(_scaled(x * factor, weight, None, x.dtype), stats, dims, factor)


@public
def fast_ln(
    x: Any, scale: Any, bias: Any, epsilon: float = 1e-5, *, return_stats: bool = False
) -> Any:
    """`layer_norm` of the last dim, with the statistics (mean, 1 / sqrt(variance + epsilon))."""
    return _fast_ln.run(x, scale, bias, epsilon, return_stats)


@traced(operands=3)
def _fast_ln(x: Array, scale: Array, bias: Array, epsilon: Any, stats: Any) -> Any:
    x, dims, eps = as_float(x), _last_dim(x), as_real(epsilon, "epsilon")
    scale, bias = _parameters(x, x.shape[-1:], scale=scale, bias=bias)
    moments = moments_of(x, dims)
    result = _scaled(_standardized(x, moments, eps), scale, bias, x.dtype)
    return _with_stats(result, stats, dims, moments.mean, _inverse_spread(moments.variance, eps))


@public
def fused_rms_norm_ext(
    x: Any, scale: Any, epsilon: float = 1e-5, *, return_stats: bool = False
) -> Any:
    """`rms_norm` of the last dim."""
    return _fused_rms_norm_ext.run(x, scale, epsilon, return_stats)


@traced(operands=2)
def _fused_rms_norm_ext(x: Array, scale: Array, epsilon: Any, stats: Any) -> Any:
    x, dims = as_float(x), _last_dim(x)
    (scale,) = _parameters(x, x.shape[-1:], scale=scale)
    return _over_rms(x, dims, scale, as_real(epsilon, "epsilon"), stats)


@public
def group_norm(
    x: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    return_stats: bool = False,
) -> Any:
    """Normalise each group of channels of each sample, and then scale and shift each channel.

    Args:
        x: An array of shape (samples, channels, ...) of any supported library, or a MetaTensor.
        num_groups: Into how many equal runs the channels are split.
        weight, bias: Arrays of shape (channels,), or None.
        eps: Added to the variance.
        return_stats: Whether to return (result, mean, variance), these two as (samples, groups).
    """
    return _group_norm.run(x, weight, bias, num_groups, eps, return_stats)


@traced(operands=3)
def _group_norm(x: Array, weight: Array, bias: Array, groups: Any, eps: Any, stats: Any) -> Any:
    x, channels = as_float(x), _channels_of(x, least_rank=2)
    groups = as_integer(groups, "num_groups")
    if groups < 1 or (channels or 0) % groups:
        raise ShapeError(
            f"argument 'num_groups' is {groups}, expected a divisor of the channels of x: {x}"
        )
    split = (groups, channels and channels // groups)
    grouped, dims = x.reshape(x.shape[0], *split, *x.shape[2:]), tuple(range(2, x.ndim + 1))
    lined_up = (*split, *[1] * (x.ndim - 2))
    weight, bias = _parameters(x, (channels,), lined_up, weight=weight, bias=bias)
    moments = moments_of(grouped, dims)
    result = _scaled(_standardized(grouped, moments, eps), weight, bias, x.dtype)
    return _with_stats(result.reshape(x.shape), stats, dims, moments.mean, moments.variance)


@public
def instance_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    return_stats: bool = False,
) -> Any:
    """Normalise each channel of each sample, and then scale and shift each channel.

    It takes the arguments of `batch_norm`, with `use_input_stats` for `training`. The statistics
    of the input have the shape (samples, channels), and the running ones follow their average.
    """
    results = _instance_norm.run(
        x, running_mean, running_var, weight, bias, use_input_stats, momentum, eps, return_stats
    )
    if running_mean is None or not use_input_stats:
        return results
    return _after_update("instance_norm", results, running_mean, running_var)


@public
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    return_stats: bool = False,
) -> Any:
    """Normalise each channel across all samples, and then scale and shift it.

    Args:
        x: An array of shape (samples, channels, ...) of any supported library, or a MetaTensor.
        running_mean, running_var: Arrays of shape (channels,). In training they are updated in
            place, or may both be None.
        weight, bias: Arrays of shape (channels,), or None.
        training: Whether to use the statistics of `x` instead of the running ones.
        momentum: How far the running statistics move to the mean and unbiased variance of `x`.
        eps: Added to the variance.
        return_stats: Whether to return (result, mean, variance), with those that were used.
    """
    results = _batch_norm.run(
        x, running_mean, running_var, weight, bias, training, momentum, eps, return_stats
    )
    if running_mean is None or not training:
        return results
    return _after_update("batch_norm", results, running_mean, running_var)


def _channel_norm(*, across_samples: bool, flag: str) -> Callable[..., Any]:
    """The function's results end with the new running statistics, if they change."""

    def normalize(
        x: Array,
        running_mean: Array,
        running_var: Array,
        weight: Array,
        bias: Array,
        measures: Any,
        momentum: Any,
        eps: Any,
        stats: Any,
    ) -> Any:
        x, channels = as_float(x), _channels_of(x, least_rank=2 if across_samples else 3)
        running = {"running_mean": running_mean, "running_var": running_var}
        missing = [name for name, each in running.items() if each is None]
        if missing and (len(missing) == 1 or not as_flag(measures, flag)):
            raise ArgumentError(
                f"argument '{missing[0]}' is None, expected an array; only with {flag}=True may "
                "both running statistics be None"
            )
        lined_up = (1, channels, *[1] * (x.ndim - 2))
        mean, variance, weight, bias = _parameters(
            x, (channels,), lined_up, **running, weight=weight, bias=bias
        )
        dims = (0, *range(2, x.ndim))
        if not as_flag(measures, flag):
            scale = _scaled(_inverse_spread(variance, eps), weight).computed_once()
            result = _scaled(x - mean, scale, bias, x.dtype)
            return _with_stats(result, stats, dims, mean, variance)

        own = dims if across_samples else dims[1:]
        if (count := count_of(x, own)) == 1:
            raise ShapeError(f"argument 'x' is {x}, expected more than one value to a statistic")
        moments = moments_of(x, own)
        # All of this is per row, which leaves three steps for each element.
        scale = _scaled(_inverse_spread(moments.variance, eps), weight)
        shift = _scaled(-moments.correction, scale, bias)
        result = _scaled(x - moments.rough_mean, scale, shift, x.dtype)
        results = _with_stats(result, stats, own, moments.mean, moments.variance)
        if missing:
            return results
        rate, updated = as_real(momentum, "momentum"), []
        for old, new in ((mean, moments.mean), (variance, unbiased(moments.variance, count, 1))):
            new = new if across_samples else new.mean(0, keepdims=True)
            moved: Array = old if x.size == 0 else old * (1 - rate) + new * rate
            updated.append(moved.squeeze(dims))
        return (*results, *updated) if stats else (results, *updated)

    return normalize


_batch_norm = fused_op("batch_norm", _channel_norm(across_samples=True, flag="training"), 5)
_instance_norm = fused_op(
    "instance_norm", _channel_norm(across_samples=False, flag="use_input_stats"), 5
)


def _after_update(op: str, results: Any, running_mean: Any, running_var: Any) -> Any:
    if not isinstance(results, tuple):  # It is being explained.
        return results
    *kept, mean, variance = results
    write_back(op, {"running_mean": running_mean, "running_var": running_var}, (mean, variance))
    return tuple(kept) if len(kept) > 1 else kept[0]


def _last_dims(x: Array, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    except TypeError:
        raise ArgumentError(
            f"argument 'normalized_shape' is {shape!r}, expected an integer or a tuple of them"
        ) from None
    if not sizes or not shapes_match(x.shape[-len(sizes) :], sizes):
        raise ShapeError(f"argument 'normalized_shape' is {sizes}, expected last sizes of x: {x}")
    return tuple(range(x.ndim - len(sizes), x.ndim))


def _last_dim(x: Array) -> tuple[int]:
    check_rank("x", x, 1)
    return (x.ndim - 1,)


def _channels_of(x: Array, least_rank: int) -> Any:
    if x.ndim < least_rank:
        raise ShapeError(
            f"argument 'x' is {x}, expected at least {least_rank} dims: samples, channels, ..."
        )
    return x.shape[1]


def _parameters(x: Array, shape: Shape, view: Shape | None = None, **given: Array) -> list[Array]:
    """Checked against `shape`, reshaped to `view`, and in the dtype that `x` is computed in."""
    for name, each in given.items():
        if each is not None:
            check_kind(name, each, "biuf")
            if not shapes_match(each.shape, shape):
                raise ShapeError(
                    f"argument '{name}' has shape {each.shape}, expected {shape} for x: {x}"
                )
    return [
        each if each is None else _widened(each.reshape(view) if view else each, x.dtype)
        for each in given.values()
    ]


def _widened(x: Array, dtype: DType) -> Array:
    return x.astype(compute_dtype(dtype))


def _inverse_spread(variance: Array, eps: Any) -> Array:
    return rsqrt(variance + as_real(eps, "eps"))


def _standardized(x: Array, moments: Moments, eps: Any) -> Array:
    return (x - moments.rough_mean - moments.correction) * _inverse_spread(moments.variance, eps)


def _scaled(x: Array, weight: Array, bias: Array = None, dtype: DType | None = None) -> Array:
    x = x if weight is None else x * weight
    x = x if bias is None else x + bias
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def _with_stats(result: Array, wanted: Any, dims: tuple[int, ...], *stats: Array) -> Any:
    if not as_flag(wanted, "return_stats"):
        return result
    return result, *(_widened(each, result.dtype).squeeze(dims) for each in stats)
