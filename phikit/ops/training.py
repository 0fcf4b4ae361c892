"""Optimizers and loss scaling. Each returns new state, or with a trailing _ writes over the old."""

from collections.abc import Sequence
from typing import Any

from phikit.meta import training
from phikit.ops.in_place import in_place
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = [
    "adam",
    "adam_",
    "adamw",
    "adamw_",
    "check_finite_and_unscale",
    "check_finite_and_unscale_",
    "sgd",
    "sgd_",
    "update_loss_scaling",
    "update_loss_scaling_",
]

_OF_ADAM = (
    *("param", "grad", "moment1", "moment2", "step", "learning_rate"),
    *("moment2_max?", "master_param?", "skip_update?"),
)
_sgd = library_op(training.sgd, "param", "grad", "learning_rate", "master_param?", "skip_update?")
_adam = library_op(training.adam, *_OF_ADAM)
_adamw = library_op(training.adamw, *_OF_ADAM)
_unscale = library_op(training.check_finite_and_unscale, "grads[]", "scale")
_rescale = library_op(
    training.update_loss_scaling, "grads[]", "found_infinite", "scale", "good_steps", "bad_steps"
)


@public
def sgd(
    param: Any,
    grad: Any,
    learning_rate: Any = 0.001,
    master_param: Any = None,
    skip_update: Any = None,
) -> Any:
    """param - learning_rate * grad. See `adam` for the arguments.

    Returns:
        The new `param`, or with a master copy (param, master_param).
    """
    return _sgd.run(param, grad, learning_rate, master_param, skip_update)


@public
def adam(
    param: Any,
    grad: Any,
    moment1: Any,
    moment2: Any,
    step: Any,
    learning_rate: Any = 0.001,
    moment2_max: Any = None,
    master_param: Any = None,
    skip_update: Any = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.0,
) -> Any:
    """One step of Adam.

    Args:
        param, grad: Float arrays of one shape, which all the state has too. Dtypes may differ.
        moment1, moment2: The running means of the gradient and of its square, at first 0.
        step: The number of this step, from 1. A number, or an array of one element.
        learning_rate: A number, or an array of one element.
        moment2_max: The largest `moment2` so far. Giving it selects AMSGrad.
        master_param: A more precise copy of `param`. It takes the step, and `param` is its
            rounding.
        skip_update: A flag, or an array of one. If it is set, all state stays as it is.
        beta1, beta2: How much of each running mean is kept.
        epsilon: Added to the root of the corrected `moment2`.
        weight_decay: So many times `param` is added to the gradient.

    Returns:
        The new (param, moment1, moment2), and then moment2_max and master_param if given.
    """
    options = moment2_max, master_param, skip_update, beta1, beta2, epsilon, weight_decay
    return _adam.run(param, grad, moment1, moment2, step, learning_rate, *options)


@public
def adamw(
    param: Any,
    grad: Any,
    moment1: Any,
    moment2: Any,
    step: Any,
    learning_rate: Any = 0.001,
    moment2_max: Any = None,
    master_param: Any = None,
    skip_update: Any = None,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: float = 0.01,
) -> Any:
    """`adam`, but `weight_decay` multiplies `param` by 1 - learning_rate * weight_decay."""
    options = moment2_max, master_param, skip_update, beta1, beta2, epsilon, weight_decay
    return _adamw.run(param, grad, moment1, moment2, step, learning_rate, *options)


@public
def check_finite_and_unscale(grads: Sequence[Any], scale: Any) -> Any:
    """Divide each of a list of gradients by `scale`, a number or an array of one element.

    Returns:
        (*grads, found_infinite). That is a 0-d bool: whether any quotient is infinite or NaN.
    """
    return _unscale.run(grads, scale)


@public
def update_loss_scaling(
    grads: Sequence[Any],
    found_infinite: Any,
    scale: Any,
    good_steps: Any,
    bad_steps: Any,
    *,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    stop_update: bool = False,
) -> Any:
    """Raise the loss scale after a run of good steps, and lower it after a run of bad ones.

    Args:
        grads: A list of gradients, which may be empty. They become 0 if this step is bad.
        found_infinite: Whether it is. This and the next three have one element each.
        scale: A float. It never grows to infinity, nor shrinks below 1.
        good_steps, bad_steps: Integers, the lengths of the current runs.
        incr_every_n_steps, incr_ratio: After so many good steps, `scale` is multiplied by this.
        decr_every_n_nan_or_inf, decr_ratio: The same for bad steps.
        stop_update: Whether `scale` and the counts stay as they are.

    Returns:
        The new (*grads, scale, good_steps, bad_steps).
    """
    options = incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio, stop_update
    return _rescale.run(grads, found_infinite, scale, good_steps, bad_steps, *options)


sgd_ = in_place(sgd, "param", "master_param")
adam_ = in_place(adam, "param", "moment1", "moment2", "moment2_max", "master_param")
adamw_ = in_place(adamw, "param", "moment1", "moment2", "moment2_max", "master_param")
check_finite_and_unscale_ = in_place(check_finite_and_unscale, "grads[]")
update_loss_scaling_ = in_place(update_loss_scaling, "grads[]", "scale", "good_steps", "bad_steps")
