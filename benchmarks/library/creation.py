"""Ops that make arrays, or draw random values. Those with no operand take one for its shape."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import phikit as pk
from benchmarks.library import WORKLOADS, Maker, Workload, workload


def _making(
    make: Maker, ours: Callable[..., Any], theirs: Callable[..., Any], accepts: Any = None
) -> Workload:
    """`ours` and `theirs` take the keywords `dtype` and `device`."""
    outer = [None] * (ours(dtype=make.dtype, device="meta").ndim - 1)

    def on_device_of(x: Any) -> Any:
        if type(x) is pk.spmd.ShardedArray:
            return ours(dtype=make.dtype, device=pk.spmd.Layout(x.mesh, (*outer, *x.spec)))
        return ours(dtype=make.dtype, device=getattr(x, "device", "meta"))

    return Workload(
        [make.floats(1)], on_device_of, lambda x: theirs(dtype=x.dtype, device=x.device), accepts
    )


def _has_moments(mean: float, std: float) -> Callable[[np.ndarray], bool]:
    def accepts(result: np.ndarray) -> bool:
        values, slack = result.astype(np.float64), std * (0.01 + 5 / math.sqrt(result.size))
        return bool(abs(values.mean() - mean) < slack and abs(values.std() - std) < slack)

    return accepts


def _of_count(make: Maker, ours: Any, theirs: Any, accepts: Any = None) -> Workload:
    return _making(make, partial(ours, make.count), partial(theirs, make.count), accepts)


@workload
def zeros(make: Maker) -> Workload:
    return _of_count(make, pk.zeros, torch.zeros)


@workload
def ones(make: Maker) -> Workload:
    return _of_count(make, pk.ones, torch.ones)


@workload
def empty(make: Maker) -> Workload:
    return _of_count(make, pk.empty, torch.empty, lambda x: x.size == make.count)


@workload
def full(make: Maker) -> Workload:
    return _making(make, *(partial(each.full, (make.count,), 2.5) for each in (pk, torch)))


@workload
def assign_value(make: Maker) -> Workload:
    values = make.floats(min(make.count, 100_000)).tolist()
    ours = partial(pk.assign_value, (len(values),), values=values)
    return _making(make, ours, partial(torch.tensor, values))


def _like(make: Maker, op: str, *arguments: Any, accepts: Any = None) -> Workload:
    ours, theirs = getattr(pk, op), getattr(torch, op)
    calls = (lambda x: ours(x, *arguments)), (lambda x: theirs(x, *arguments))
    return Workload([make.floats(*make.shape(2))], *calls, accepts)


WORKLOADS["empty_like"] = lambda make: _like(make, "empty_like", accepts=lambda x: x.ndim == 2)
WORKLOADS["full_like"] = lambda make: _like(make, "full_like", 2.5)
WORKLOADS["ones_like"] = lambda make: _like(make, "ones_like")
WORKLOADS["zeros_like"] = lambda make: _like(make, "zeros_like")


@workload
def range(make: Maker) -> Workload:
    return _making(make, partial(pk.range, 1, make.count), partial(torch.arange, 1, make.count + 1))


@workload
def arange(make: Maker) -> Workload:
    return _of_count(make, pk.arange, torch.arange)


@workload
def eye(make: Maker) -> Workload:
    shape = make.shape(2)
    return _making(make, partial(pk.eye, *shape), partial(torch.eye, *shape))


def _triangle(op: str, make: Maker) -> Workload:
    n, ours, theirs = math.isqrt(make.count), getattr(pk, op), getattr(torch, op)
    return _making(
        make,
        lambda dtype, device: ours(n, n, device=device),
        lambda dtype, device: theirs(n, n, device=device),
    )


WORKLOADS.update({op: partial(_triangle, op) for op in ("tril_indices", "triu_indices")})


@workload
def uniform(make: Maker) -> Workload:
    return _of_count(make, pk.uniform, torch.rand, _has_moments(0.5, math.sqrt(1 / 12)))


@workload
def gaussian(make: Maker) -> Workload:
    return _of_count(make, pk.gaussian, torch.randn, _has_moments(0, 1))


@workload
def truncated_gaussian_random(make: Maker) -> Workload:
    def theirs(count: int, **options: Any) -> torch.Tensor:
        return torch.nn.init.trunc_normal_(torch.empty(count, **options))

    return _of_count(make, pk.truncated_gaussian_random, theirs, _has_moments(0, 0.88))


@workload
def randint(make: Maker) -> Workload:
    return _making(
        make,
        lambda dtype, device: pk.randint(0, 101, make.count, device=device),
        lambda dtype, device: torch.randint(0, 101, (make.count,), device=device),
        _has_moments(50, math.sqrt(850)),
    )


@workload
def randperm(make: Maker) -> Workload:
    return _making(
        make,
        lambda dtype, device: pk.randperm(make.count, device=device),
        lambda dtype, device: torch.randperm(make.count, device=device),
        lambda order: np.array_equal(np.sort(order), np.arange(make.count)),
    )


def _filled(make: Maker, value: float) -> np.ndarray:
    return np.full(make.shape(2), value, make.dtype)


@workload
def bernoulli(make: Maker) -> Workload:
    return Workload([_filled(make, 0.5)], pk.bernoulli, torch.bernoulli, _has_moments(0.5, 0.5))


@workload
def random(make: Maker) -> Workload:
    return Workload(
        [_filled(make, 0)],
        lambda x: pk.random(x, 0, 101),
        lambda x: torch.randint_like(x, 0, 101),
        _has_moments(50, math.sqrt(850)),
    )


@workload
def poisson(make: Maker) -> Workload:
    return Workload([_filled(make, 9)], pk.poisson, torch.poisson, _has_moments(9, 3))


@workload
def dropout(make: Maker) -> Workload:
    return Workload([_filled(make, 1)], pk.dropout, torch.nn.functional.dropout, _has_moments(1, 1))


@workload
def fused_dropout_add(make: Maker) -> Workload:
    return Workload(
        [_filled(make, 1), _filled(make, 2)],
        pk.fused_dropout_add,
        lambda x, y: torch.nn.functional.dropout(x) + y,
        _has_moments(3, 1),
    )
