"""For the tests of kernels that take another way on CuPy than on NumPy."""

import numpy as np
import pytest


class Portable:
    """NumPy under another identity, so that a kernel goes the way it does on a GPU."""

    def __getattr__(self, name):
        return getattr(np, name)


PORTABLE = Portable()


def by_default(values, *chosen):
    """Parameters of which all but the chosen ones are left to `--exhaustive`."""
    return [x if x in chosen else pytest.param(x, marks=pytest.mark.exhaustive) for x in values]


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(*[x.ravel().view("uint8") for x in (result, expected)])
