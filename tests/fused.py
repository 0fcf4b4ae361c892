"""Ways to call a fused function, or any op, on a target."""

from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.ops import fuse

REPEATS = 5
"""Enough for a call on the CPU to become a shortcut, and to be replayed as one."""


def _placed(target, arguments):
    return [target.put(each) if isinstance(each, np.ndarray) else each for each in arguments]


def _each(results):
    return results if isinstance(results, tuple) else (results,)


def call(target, function, *arguments, **options):
    """The results as NumPy arrays. On the CPU, repeated calls must give the same bits."""
    placed = _placed(target, arguments)
    first = function(*placed, **options)
    results = tuple(map(target.get, _each(first)))
    for _ in range(REPEATS if target.name == "cpu" else 0):
        for again, result in zip(_each(function(*placed, **options)), results, strict=True):
            again = target.get(again)
            assert (again.dtype, again.shape) == (result.dtype, result.shape)
            assert again.tobytes() == result.tobytes()
    return results if isinstance(first, tuple) else results[0]


def replayed(function, *arguments, **options):
    """The result of a call that has become a shortcut."""
    for _ in range(REPEATS):
        function(*arguments, **options)
    with mock.patch.object(fuse, "launch", side_effect=AssertionError("went through Python")):
        return function(*arguments, **options)


def explained(target, function, *arguments, **options):
    return pk.explain(function, *_placed(target, arguments), **options)


def assert_same(got, expected):
    """Equal values, dtypes and shapes, of one result or of a tuple of them."""
    for one, other in zip(_each(got), _each(expected), strict=True):
        assert_array_equal(np.asarray(one), np.asarray(other), strict=True)


def whole(shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.asarray(np.random.default_rng(seed).integers(-4, 5, shape)).astype(dtype)
