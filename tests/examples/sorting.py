"""Sorts, selections and scans."""

import numpy as np
import torch

from tests.examples import call, example


def with_ties(draw, shape):
    """Half of the time, few distinct values. A zero is among them."""
    if draw.flag():
        return draw.array(shape)
    pool = draw.array((4,))
    pool[0] = 0
    return pool[draw.integers(shape, 0, 4)]


def along(draw, least=0):
    """An array, an axis or None, and the means to give PyTorch the two."""
    x = with_ties(draw, draw.shape(least=least))
    axis = None if draw.random() < 0.15 else draw.axis(x.ndim)
    return x, axis, lambda x: (torch.tensor(x.ravel() if axis is None else x), axis or 0)


def a_sort(draw, part):
    (x, axis, given), descending = along(draw), draw.flag()

    def answer(x):
        tensor, dim = given(x)
        return tensor.sort(dim=dim, descending=descending, stable=True)[part]

    return call(answer, x, axis=axis, descending=descending)


@example("int32", "uint8", "bool")
def sort(draw):
    return a_sort(draw, 0)


@example("int64", "uint8", "bool")
def argsort(draw):
    return a_sort(draw, 1)


@example("int32", "float16")
def topk(draw):
    x, largest = with_ties(draw, draw.shape()), draw.flag()
    axis = draw.axis(x.ndim)
    k = draw.choice([1, draw.size(0, x.shape[axis])])

    def answer(x):
        ordered = torch.tensor(x).sort(dim=axis, descending=largest, stable=True)
        return [each.narrow(axis, 0, k) for each in ordered]

    return call(answer, x, k=k, axis=axis, largest=largest)


@example("int32", "bool", "complex64")
def unique(draw):
    x = with_ties(draw, draw.shape(1, 3))
    options = {f"return_{name}": draw.flag() for name in ("index", "inverse", "counts")}
    options["axis"] = draw.choice([None, draw.axis(x.ndim)])
    return call(lambda x: np.unique(x, **options), x, **options)


@example("int32", "bool", "complex64")
def nonzero(draw):
    x, as_tuple = with_ties(draw, draw.shape(least=0)), draw.flag()
    return call(lambda x: torch.tensor(x).nonzero(as_tuple=as_tuple), x, as_tuple=as_tuple)


@example("int32", "bool", "complex64")
def cumsum(draw):
    (x, axis, given), exclusive, reverse = along(draw), draw.flag(), draw.flag()

    def answer(x):
        tensor, dim = given(x)
        sums = tensor.flip(dim).cumsum(dim).flip(dim) if reverse else tensor.cumsum(dim)
        return sums - tensor.to(sums.dtype) if exclusive else sums

    return call(answer, x, axis=axis, exclusive=exclusive, reverse=reverse)


@example("int32", "uint8")
def cummax(draw):
    x, axis, given = along(draw)
    return call(lambda x: torch.cummax(*given(x)), x, axis=axis)


@example("int32", "uint8")
def cummin(draw):
    x, axis, given = along(draw)
    return call(lambda x: torch.cummin(*given(x)), x, axis=axis, dtype="int32")
