"""The ops that make an array like another. Those that take none are in test_creation.py."""

import numpy as np
import scipy.stats

from tests import philox
from tests.examples import call, example


@example("int32", on_data=1)
def full_like(draw):
    value, dtype = draw.randint(-9, 9), draw.choice([None, None, "int16"])
    x = draw.array(draw.shape(0))
    return call(lambda x, value: np.full_like(x, value, dtype), x, value, dtype=dtype)


@example("int32", "bool", on_data=1)
def zeros_like(draw):
    return call(np.zeros_like, draw.array(draw.shape(0)))


@example("int32", "bool", on_data=1)
def ones_like(draw):
    return call(np.ones_like, draw.array(draw.shape(0)))


@example("int32", on_data=1)
def random(draw):
    seed, low, high = draw.getrandbits(64), draw.randint(-9, 0), draw.randint(1, 9)
    x = draw.array(draw.shape(0))
    return call(
        lambda x: philox.integers(seed, x.shape, low, high), x, low=low, high=high, seed=seed
    )


@example(on_data=1)
def bernoulli(draw):
    seed, x = draw.getrandbits(64), draw.integers(draw.shape(0), 0, 9) / 8
    numbers = philox.fractions(seed, x.shape, draw.dtype)
    return call(lambda x: 1.0 * (numbers < x), np.asarray(x, draw.dtype), seed=seed)


@example(on_data=1)
def poisson(draw):
    seed, x = draw.getrandbits(64), draw.integers(draw.shape(0), 1, 60) / 4
    numbers = philox.fractions(seed, (*x.shape, 2), "float64")[..., 0]
    return call(lambda x: scipy.stats.poisson.ppf(numbers, x), np.asarray(x, draw.dtype), seed=seed)


def _dropout_of(draw, count):
    seed, shape, p = draw.getrandbits(64), draw.shape(0), draw.choice([0.1, 0.5, 0.75])
    training, upscales, return_mask = draw.random() < 0.9, draw.flag(), draw.flag()

    def answer(x, y=0):
        mask = (philox.bits(seed, shape, np.uint32) >= p * 2**32) | (not training)
        scale = (1 / (1 - p) if training else 1) if upscales else (1 if training else 1 - p)
        return (x * mask * scale + y, mask) if return_mask else x * mask * scale + y

    mode = "upscale_in_train" if upscales else "downscale_in_infer"
    options = {"p": p, "training": training, "mode": mode, "return_mask": return_mask}
    return call(answer, *[draw.array(shape) for _ in range(count)], **options, seed=seed)


@example(on_data=1)
def dropout(draw):
    return _dropout_of(draw, 1)


@example(on_data=1)
def fused_dropout_add(draw):
    return _dropout_of(draw, 2)
