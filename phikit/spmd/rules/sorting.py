"""Sorts, selections and scans, which need the whole of the dim that they work along."""

from typing import Any

from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("sort", "argsort", "topk", "cummax", "cummin")
def along(x: MetaTensor, axis: int | None, **_: Any) -> Factors:
    if axis is None:
        return Factors([[None] * x.ndim], [[None]])
    term = [None if dim == axis else dim for dim in range(x.ndim)]
    return Factors([term], [term])


@rule("cumsum")
def cumsum(x: MetaTensor, axis: int | None, **_: Any) -> Factors:
    return Factors(*along(x, axis).terms(), linear=["x"])


@rule("unique", "nonzero")
def search(x: MetaTensor, **_: Any) -> Factors:
    # Where an element lands in the results depends on the values of all the others.
    return Factors("... -> ...", whole=range(-max(x.ndim, 2), 0))
