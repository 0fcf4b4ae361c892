"""Shapes and dtypes of the optimizers' steps and of loss scaling. State keeps those it has."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phikit.dtypes import BOOL
from phikit.errors import RangeError, ShapeError
from phikit.meta.arguments import (
    as_float,
    as_integer,
    check_array,
    check_integers,
    check_rank,
    same_size,
)
from phikit.meta.pointwise import check_kind
from phikit.meta.tensor import Checked, MetaTensor, as_flag


def sgd(
    param: MetaTensor,
    grad: MetaTensor,
    learning_rate: MetaTensor,
    master_param: MetaTensor | None,
    skip_update: MetaTensor | None,
) -> Checked:
    _check_scalars(learning_rate=learning_rate, skip_update=skip_update)
    state = _state(grad, param=param, master_param=master_param)
    return Checked(state[0] if master_param is None else state)


def adam(
    param: MetaTensor,
    grad: MetaTensor,
    moment1: MetaTensor,
    moment2: MetaTensor,
    step: MetaTensor,
    learning_rate: MetaTensor,
    moment2_max: MetaTensor | None,
    master_param: MetaTensor | None,
    skip_update: MetaTensor | None,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    weight_decay: Any,
) -> Checked:
    _check_scalars(step=step, learning_rate=learning_rate, skip_update=skip_update)
    moments = {"moment1": moment1, "moment2": moment2, "moment2_max": moment2_max}
    state = _state(grad, param=param, **moments, master_param=master_param)
    attributes = {
        "beta1": _as_float_in(beta1, "beta1", 0, 1),
        "beta2": _as_float_in(beta2, "beta2", 0, 1),
        "epsilon": _as_float_in(epsilon, "epsilon", 0),
        "weight_decay": _as_float_in(weight_decay, "weight_decay", 0),
    }
    return Checked(state, attributes)


@functools.wraps(adam, assigned=())
def adamw(*arguments: Any, **keywords: Any) -> Checked:
    return adam(*arguments, **keywords)


def check_finite_and_unscale(grads: Sequence[MetaTensor], scale: MetaTensor) -> Checked:
    _check_scalars(scale=scale)
    return Checked((*_gradients(grads), MetaTensor.trusted((), BOOL)))


def update_loss_scaling(
    grads: Sequence[MetaTensor],
    found_infinite: MetaTensor,
    scale: MetaTensor,
    good_steps: MetaTensor,
    bad_steps: MetaTensor,
    incr_every_n_steps: Any,
    decr_every_n_nan_or_inf: Any,
    incr_ratio: Any,
    decr_ratio: Any,
    stop_update: Any,
) -> Checked:
    counters = {"good_steps": good_steps, "bad_steps": bad_steps}
    _check_scalars(found_infinite=found_infinite, scale=scale, **counters)
    check_kind("scale", scale, "f")
    for name, counter in counters.items():
        check_integers(name, counter)
    attributes = {
        "incr_every_n_steps": _as_period(incr_every_n_steps, "incr_every_n_steps", good_steps),
        "decr_every_n_nan_or_inf": _as_period(
            decr_every_n_nan_or_inf, "decr_every_n_nan_or_inf", bad_steps
        ),
        "incr_ratio": _as_float_in(incr_ratio, "incr_ratio", 1),
        "decr_ratio": _as_float_in(decr_ratio, "decr_ratio", 0, 1),
        "stop_update": as_flag(stop_update, "stop_update"),
    }
    state = [MetaTensor.trusted(x.shape, x.dtype) for x in (scale, good_steps, bad_steps)]
    return Checked((*_gradients(grads), *state), attributes)


def _state(grad: MetaTensor, **state: MetaTensor | None) -> tuple[MetaTensor, ...]:
    """Those that are given, all of the gradient's shape."""
    kept = {name: x for name, x in state.items() if x is not None}
    operands, rank = {**kept, "grad": grad}, kept["param"].ndim
    for name, x in operands.items():
        _check_floats(name, x)
        check_rank(name, x, rank, rank)
    shape = tuple(same_size({name: (x, d) for name, x in operands.items()}) for d in range(rank))
    return tuple(MetaTensor.trusted(shape, x.dtype) for x in kept.values())


def _gradients(grads: Sequence[MetaTensor]) -> Sequence[MetaTensor]:
    for index, grad in enumerate(grads):
        _check_floats(f"grads[{index}]", grad)
    return grads


def _check_floats(name: str, x: MetaTensor) -> None:
    check_array(name, x)
    check_kind(name, x, "f")


def _check_scalars(**scalars: MetaTensor | None) -> None:
    for name, x in scalars.items():
        if x is not None:
            check_kind(name, x, "biuf")
            if any(size not in (1, None) for size in x.shape):
                raise ShapeError(f"argument '{name}' is {x}, expected one element")


def _as_float_in(value: Any, argument: str, least: float, bound: float = math.inf) -> float:
    number = as_float(value, argument)
    if not least <= number < bound:
        raise RangeError(
            f"argument '{argument}' is {number}, expected at least {least} and under {bound}"
        )
    return number


def _as_period(value: Any, argument: str, counter: MetaTensor) -> int:
    period, most = as_integer(value, argument, least=1), int(np.iinfo(counter.dtype).max)
    if period > most:
        raise RangeError(
            f"argument '{argument}' is {period}, expected at most {most}, for a count in {counter}"
        )
    return period
