"""Sorts, selections and scans."""

import numpy as np

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _matrix(make: Maker) -> list[np.ndarray]:
    return [make.floats(*make.shape(2))]


@workload
def sort(make: Maker) -> Workload:
    return Workload(_matrix(make), pk.sort, lambda x: x.sort().values)


@workload
def argsort(make: Maker) -> Workload:
    return Workload(_matrix(make), pk.argsort, lambda x: x.argsort(dim=-1, stable=True))


@workload
def topk(make: Maker) -> Workload:
    """Only the values are compared, as PyTorch breaks ties in no fixed way."""
    (x,) = _matrix(make)
    k = x.shape[1] // 32 + 1
    return Workload([x], lambda x: pk.topk(x, k)[0], lambda x: x.topk(k).values)


@workload
def unique(make: Maker) -> Workload:
    return Workload(
        [make.integers(make.count // 8 + 1, make.count)],
        lambda x: pk.unique(x, return_inverse=True, return_counts=True),
        lambda x: x.unique(return_inverse=True, return_counts=True),
    )


@workload
def nonzero(make: Maker) -> Workload:
    (x,) = _matrix(make)
    return Workload([x * (x > 0.5)], pk.nonzero, lambda x: x.nonzero(as_tuple=True))


@workload
def cumsum(make: Maker) -> Workload:
    return Workload(_matrix(make), lambda x: pk.cumsum(x, 1), lambda x: x.cumsum(1))


@workload
def cummax(make: Maker) -> Workload:
    return Workload(_matrix(make), lambda x: pk.cummax(x, 1), lambda x: x.cummax(1))


@workload
def cummin(make: Maker) -> Workload:
    return Workload(_matrix(make), lambda x: pk.cummin(x, 0), lambda x: x.cummin(0))
