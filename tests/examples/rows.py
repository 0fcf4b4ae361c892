"""Reductions and row ops. All of them compile, so few run on data by default."""

import functools

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from tests.examples import call, example
from tests.examples.pointwise import by_torch


def axes(draw, rank):
    several = tuple(draw.sample(range(rank), draw.size(1, rank)))
    return draw.choice([None, draw.axis(rank), draw.axis(rank), several])


def add_reduction(op, answer, *dtypes, draw_axis=axes, choices=None):
    @example(*dtypes, op=op, on_data=int(op == "sum"))
    def draw_call(draw):
        x = draw.array(draw.shape(1, 3, least=2 if "ddof" in (choices or ()) else 1))
        x = np.sign(x) + x / 16 if op == "prod" else x  # A long product stays in range.
        options = {"axis": draw_axis(draw, x.ndim), "keepdims": draw.flag()}
        options |= {name: draw.choice(values) for name, values in (choices or {}).items()}
        return call(functools.partial(answer, **options), x.astype(draw.dtype), **options)


for _op in ["sum", "nansum", "mean", "max", "min", "amax", "amin"]:
    add_reduction(_op, getattr(np, _op), "int32")
for _op in ["all", "any"]:
    add_reduction(_op, getattr(np, _op), "bool")
for _op in ["var", "std"]:
    add_reduction(_op, getattr(np, _op), choices={"ddof": [0, 1]})
for _op in ["argmax", "argmin"]:
    add_reduction(
        _op, getattr(np, _op), draw_axis=lambda draw, rank: draw.choice([None, *range(-1, rank)])
    )
add_reduction("prod", np.prod)
add_reduction("logsumexp", special.logsumexp)
add_reduction("frobenius_norm", np.linalg.vector_norm, "complex64")
add_reduction("p_norm", np.linalg.vector_norm, choices={"ord": [0, 1, 2, 3, -1, np.inf, -np.inf]})


@example(on_data=0)
def mean_all(draw):
    return call(np.mean, draw.array(draw.shape(0, 3)))


@example(on_data=0)
def squared_l2_norm(draw):
    return call(lambda x: np.vdot(x, x), draw.array(draw.shape(0, 3)))


@example(on_data=0)
def softmax(draw):
    x = draw.array(draw.shape(1, 3))
    return call(special.softmax, x, draw.axis(x.ndim))


@example(on_data=0)
def log_softmax(draw):
    x = draw.array(draw.shape(1, 3))
    return call(special.log_softmax, x, draw.axis(x.ndim))


def optional(draw, shape):
    return draw.array(shape) if draw.size() > 2 else None


def with_stats(draw, function, stats, *arguments):
    """A call of a normalisation layer. `stats(x)` gives what `return_stats` adds."""
    answer = by_torch(function)
    if draw.flag():
        return call(answer, *arguments)
    return call(lambda *given: (answer(*given), *stats(given[0])), *arguments, return_stats=True)


def moments(x, axis):
    return x.mean(axis), x.var(axis)


@example(on_data=0)
def layer_norm(draw):
    lead, shape = draw.shape(0, 2), draw.shape(1, 2, least=2)
    arguments = draw.array(lead + shape), shape, optional(draw, shape), optional(draw, shape), 0.01
    return with_stats(
        draw, functional.layer_norm, lambda x: moments(x.reshape(*lead, -1), -1), *arguments
    )


@example(on_data=0)
def rms_norm(draw):
    def stats(x):
        return [((x.reshape(*lead, -1) ** 2).mean(-1) + 0.01) ** -0.5]

    lead, shape = draw.shape(0, 2), draw.shape(1, 2)
    arguments = draw.array(lead + shape), shape, optional(draw, shape), 0.01
    return with_stats(draw, functional.rms_norm, stats, *arguments)


@example(on_data=0)
def fast_ln(draw):
    def answer(x, scale, bias, epsilon):
        return functional.layer_norm(x, x.shape[-1:], scale, bias, epsilon)

    x = draw.array(draw.shape(1, 3, least=2))
    arguments = x, draw.array(x.shape[-1]), draw.array(x.shape[-1]), 0.01
    return with_stats(draw, answer, lambda x: (x.mean(-1), (x.var(-1) + 0.01) ** -0.5), *arguments)


@example(on_data=0)
def fused_rms_norm_ext(draw):
    def answer(x, scale, epsilon):
        return functional.rms_norm(x, x.shape[-1:], scale, epsilon)

    x = draw.array(draw.shape(1, 3))
    arguments = x, draw.array(x.shape[-1]), 0.01
    return with_stats(draw, answer, lambda x: [((x * x).mean(-1) + 0.01) ** -0.5], *arguments)


@example(on_data=0)
def group_norm(draw):
    def answer(x, groups, weight, bias, eps):
        weight = torch.ones(channels, dtype=x.dtype) if weight is None else weight
        return functional.group_norm(x, groups, weight, bias, eps)

    samples, groups = draw.size(), draw.size(1, 4)
    channels = groups * draw.size(1, 3)
    x = draw.array((samples, channels, *draw.shape(1, 2, least=2)))
    arguments = x, groups, optional(draw, channels), optional(draw, channels), 0.01
    return with_stats(
        draw, answer, lambda x: moments(x.reshape(samples, groups, -1), -1), *arguments
    )


def _channel_norm(draw, function, across_samples):
    """Running statistics are given only where they are read, as examples write nothing."""
    x, measures = draw.array((*draw.shape(2, 2), *draw.shape(1, 2, least=2))), draw.flag()
    channels, dims = x.shape[1], (*([0] if across_samples else []), *range(2, x.ndim))
    rest = optional(draw, channels), optional(draw, channels), measures, 0.1, 0.01
    if measures:
        return with_stats(draw, function, lambda x: moments(x, dims), x, None, None, *rest)
    return call(by_torch(function), x, draw.array(channels), abs(draw.array(channels)), *rest)


@example(on_data=0)
def batch_norm(draw):
    return _channel_norm(draw, functional.batch_norm, across_samples=True)


@example(on_data=0)
def instance_norm(draw):
    return _channel_norm(draw, functional.instance_norm, across_samples=False)
