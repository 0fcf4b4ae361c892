"""Sorts, selections and scans."""

import numpy as np
import torch

from tests.twins import twin


def _along(x, axis):
    return (x.flatten(), 0) if axis is None else (x, axis)


@twin
def sort(x, axis, descending):
    x, dim = _along(x, axis)
    return x.sort(dim=dim, descending=descending, stable=True).values


@twin
def topk(x, k, axis, largest):
    return [each.narrow(axis, 0, k) for each in x.sort(dim=axis, descending=largest, stable=True)]


@twin
def unique(x, return_index, return_inverse, return_counts, axis):
    _, *extras = np.unique(x.detach().numpy(), True, True, True, axis)
    x, dim = _along(x, axis)
    wanted = zip(extras, (return_index, return_inverse, return_counts), strict=True)
    return [
        x.index_select(dim, torch.tensor(extras[0])),
        *(each for each, is_in in wanted if is_in),
    ]


@twin
def cumsum(x, axis, dtype, exclusive, reverse):
    x, dim = _along(x, axis)
    sums = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    return sums - x if exclusive else sums


def _running(extreme):
    def scan(x, axis, dtype):
        values, indices = extreme(*_along(x, axis))
        return values, indices.to(getattr(torch, dtype.name))

    return scan


twin(_running(torch.cummax), "cummax")
twin(_running(torch.cummin), "cummin")
