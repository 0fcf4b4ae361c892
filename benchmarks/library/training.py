"""Optimizers and loss scaling. PyTorch's fused kernels work in place, so they get copies."""

import functools
from typing import Any

import numpy as np
from torch import (
    _amp_foreach_non_finite_check_and_unscale_,
    _amp_update_scale_,
    _fused_adam_,
    _fused_adamw_,
    float32,
)

import phikit as pk
from benchmarks.library import Maker, Workload, workload


@workload
def sgd(make: Maker) -> Workload:
    return Workload(
        [make.floats(make.count), make.floats(make.count)],
        functools.partial(pk.sgd, learning_rate=0.1),
        lambda param, grad: param.add(grad, alpha=-0.1),
    )


def _adam(make: Maker, ours: Any, theirs: Any, weight_decay: float) -> Workload:
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": weight_decay}

    def by_torch(param: Any, grad: Any, *moments: Any) -> Any:
        param, mean, square = (x.clone() for x in (param, *moments))
        state = [mean], [square], [], [param.new_full((), 7, dtype=float32)]
        theirs([param], [grad], *state, amsgrad=False, maximize=False, **options)
        return param, mean, square

    arrays = [*(make.floats(make.count) for _ in range(3)), abs(make.floats(make.count))]
    return Workload(arrays, lambda *arrays: ours(*arrays, 7, 0.1), by_torch)


@workload
def adam(make: Maker) -> Workload:
    return _adam(make, pk.adam, _fused_adam_, 0.0)


@workload
def adamw(make: Maker) -> Workload:
    return _adam(make, pk.adamw, _fused_adamw_, 0.01)


@workload
def check_finite_and_unscale(make: Maker) -> Workload:
    def by_torch(*grads: Any) -> Any:
        copies, found = [x.clone() for x in grads], grads[0].new_zeros((), dtype=float32)
        _amp_foreach_non_finite_check_and_unscale_(copies, found, found + 1 / 1024)
        return *copies, found.bool()

    grads = [make.floats(make.count), make.floats(make.count // 8)]
    return Workload(grads, lambda *grads: pk.check_finite_and_unscale(grads, 1024.0), by_torch)


@workload
def update_loss_scaling(make: Maker) -> Workload:
    def by_torch(grad: Any, found: Any, scale: Any, good: Any, bad: Any) -> Any:
        scale, good = scale.to(float32, copy=True), good.clone()
        _amp_update_scale_(scale, good, found.float(), 2.0, 0.5, 2000)
        return grad.masked_fill(found, 0), scale, good, bad.clone()

    state = np.zeros(1, bool), np.float32([1024]), np.int32([5]), np.int32([0])
    return Workload(
        [make.floats(make.count), *state],
        lambda grad, *state: pk.update_loss_scaling([grad], *state),
        by_torch,
    )
