"""The optimizers' steps and loss scaling, each one fused pass over its arrays."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.dispatch import by_name
from phikit.dtypes import NUMBERS, DType, compute_dtype
from phikit.errors import BoundsError


def sgd(
    xp: Any, param: Any, grad: Any, learning_rate: Any, master_param: Any, skip_update: Any
) -> Any:
    rate = _number(learning_rate, "learning_rate", least=0)
    return _sgd(param, grad, master_param, rate, _flag(skip_update))


def adam(
    xp: Any,
    param: Any,
    grad: Any,
    moment1: Any,
    moment2: Any,
    step: Any,
    learning_rate: Any,
    moment2_max: Any,
    master_param: Any,
    skip_update: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
    is_decoupled: bool = False,
) -> Any:
    step, rate = _number(step, "step", least=1), _number(learning_rate, "learning_rate", least=0)
    # All in float64: float32 would keep only four digits of 1 - 0.999.
    root = (1 - beta2**step) ** 0.5
    decay, penalty = (
        (1 - rate * weight_decay, None) if is_decoupled else (1.0, weight_decay or None)
    )
    rates = (penalty, decay, rate * root / (1 - beta1**step), epsilon * root)
    mixes = (beta1, 1 - beta1, beta2, 1 - beta2)
    state = (moment1, moment2, moment2_max, master_param)
    return _adam(param, grad, *state, _flag(skip_update), *rates, *mixes)


adamw = functools.partial(adam, is_decoupled=True)


@by_name.fuse
def _sgd(param: Any, grad: Any, master: Any, rate: Any, skip: Any) -> Any:
    dtype = _working_dtype(param, grad, master)
    new = (param if master is None else master).astype(dtype) - _as(dtype, rate) * grad
    results = _stored(skip, (param, new), (master, new))
    return results[0] if master is None else results


@by_name.fuse
def _adam(
    param: Any, grad: Any, mean: Any, square: Any, peak: Any, master: Any, skip: Any, *numbers: Any
) -> tuple[Any, ...]:
    dtype = _working_dtype(param, grad, mean, square, peak, master)
    penalty, decay, rate, epsilon, keep1, take1, keep2, take2 = (
        _as(dtype, each) for each in numbers
    )
    grad, old = grad.astype(dtype), (param if master is None else master).astype(dtype)
    grad = grad if penalty is None else grad + penalty * old
    new_mean = keep1 * mean.astype(dtype) + take1 * grad
    new_square = keep2 * square.astype(dtype) + take2 * grad * grad
    new_peak = new_square if peak is None else by_name.maximum(peak, new_square)
    new = decay * old - rate * new_mean / (new_peak.sqrt() + epsilon)
    moments = (mean, new_mean), (square, new_square), (peak, new_peak)
    return _stored(skip, (param, new), *moments, (master, new))


def _working_dtype(*arrays: Any) -> DType:
    return np.result_type(*(compute_dtype(x.dtype) for x in arrays if x is not None))


def _stored(skip: Any, *changes: tuple[Any, Any]) -> tuple[Any, ...]:
    """The new value of each array that is given, in its own dtype."""
    rounded = [(old, new.astype(old.dtype)) for old, new in changes if old is not None]
    return tuple(by_name.where(skip, old, new) for old, new in rounded)


def check_finite_and_unscale(xp: Any, grads: Sequence[Any], scale: Any) -> tuple[Any, ...]:
    scale = _number(scale, "scale", least=0)
    pairs = [_unscaled(grad, scale) for grad in grads]
    flags = [found for _, found in pairs] or [xp.asarray(False)]
    return *(grad for grad, _ in pairs), functools.reduce(xp.logical_or, flags)


@by_name.fuse
def _unscaled(grad: Any, scale: Any) -> tuple[Any, Any]:
    dtype = compute_dtype(grad.dtype)
    unscaled = (grad.astype(dtype) / _as(dtype, scale)).astype(grad.dtype)
    return unscaled, (~unscaled.isfinite()).any()


def update_loss_scaling(
    xp: Any,
    grads: Sequence[Any],
    found_infinite: Any,
    scale: Any,
    good_steps: Any,
    bad_steps: Any,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
    stop_update: bool,
) -> tuple[Any, ...]:
    found, state = _flag(found_infinite), [xp.asarray(x) for x in (scale, good_steps, bad_steps)]
    if stop_update:
        state = [x.copy() for x in state]
    else:
        periods = incr_every_n_steps, decr_every_n_nan_or_inf
        state = _rescaled(found, *state, *periods, incr_ratio, decr_ratio)
    return *(by_name.where(found, 0, grad) for grad in grads), *state


@by_name.fuse
def _rescaled(
    found: Any, scale: Any, good: Any, bad: Any, wait: int, patience: int, up: float, down: float
) -> list[Any]:
    where, shapes = by_name.where, (scale.shape, good.shape, bad.shape)
    good, bad = where(found, 0, good.reshape(()) + 1), where(found, bad.reshape(()) + 1, 0)
    grows, shrinks, scale = good >= wait, bad >= patience, scale.reshape(())
    grown = (scale * up).astype(scale.dtype)
    scale = where(grows & grown.isfinite(), grown, where(shrinks, (scale * down).maximum(1), scale))
    state = scale, where(grows, 0, good), where(shrinks, 0, bad)
    return [x.reshape(shape) for x, shape in zip(state, shapes, strict=True)]


def _number(x: Any, argument: str, least: int) -> Any:
    """One element as a Python float. On a GPU it stays there unchecked, so that nothing waits."""
    if type(x) not in NUMBERS:
        if not isinstance(x, np.ndarray):
            return x.reshape(()).astype("float64")
        x = x.item()
    if not least <= x < math.inf:
        raise BoundsError(f"argument '{argument}' is {x}, expected a finite {least} or more")
    return float(x)


def _flag(x: Any) -> Any:
    """An int, since a bool would select a trace, and with it a kernel, of its own."""
    if x is None or type(x) in NUMBERS:
        return int(bool(x))
    return int(bool(x)) if isinstance(x, np.ndarray) else x.reshape(())


def _as(dtype: DType, number: Any) -> Any:
    """A traced number that has no say in the dtype of what it is used with."""
    return number if isinstance(number, float | None) else number.astype(dtype)
