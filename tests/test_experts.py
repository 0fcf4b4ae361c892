"""The edges of mixture-of-experts routing. Its ordinary values are among the examples."""

import numpy as np
import pytest

import phikit as pk
from phikit.dtypes import as_dtype
from phikit.errors import BoundsError, DTypeError, RangeError, ShapeError
from tests.samples import random_values

X, GATES = random_values("float32", (6, 40)), random_values("float32", (6, 3), 1)


@pytest.mark.parametrize("capacity", [None, 6, 1])
def test_combining_undoes_dispatching(capacity):
    y, weights, index = pk.moe_gate_dispatch(X, abs(GATES), k=2, capacity=capacity)
    assert np.count_nonzero(weights) == (3 if capacity == 1 else 12)
    expected = X * weights.sum(1, keepdims=True)
    np.testing.assert_allclose(pk.moe_combine(y, weights, index), expected, rtol=1e-6)


def test_a_row_of_no_weight_adds_nothing():
    x = X.copy()
    x[0] = np.nan
    result = pk.moe_combine(x, np.float32([[0, 2]] * 6), [[0, 1]] * 6)
    np.testing.assert_array_equal(result, [2 * X[1]] * 6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("order", "CF")
def test_combining_many_wide_rows(dtype, order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.integers(-5, 6, (30, 37)).astype(as_dtype(dtype)), order=order)
    weights, index = rng.integers(0, 4, (3, 50)).T, rng.integers(1, 30, (50, 3))[::-1]
    expected = (x.astype(float)[index] * weights[..., None]).sum(1).astype(x.dtype)
    x[0], index[weights == 0] = np.nan, 0
    np.testing.assert_array_equal(pk.moe_combine(x, weights, index), expected, strict=True)


def test_more_experts_than_a_byte_counts():
    gates = np.eye(300, dtype="float32")[[299, 256, 0]]
    y, _, index, offsets, chosen = pk.moe_gate_dispatch(X[:3], gates, k=1, return_experts=True)
    np.testing.assert_array_equal(y, X[2::-1])
    assert (index.ravel().tolist(), chosen.ravel().tolist()) == ([2, 1, 0], [299, 256, 0])
    assert offsets[[0, 255, 256, 298, 299]].tolist() == [1, 1, 2, 2, 3]


def test_a_nan_score_is_chosen_last():
    gates = np.float32([[np.nan, -np.inf, 1]])
    *_, chosen = pk.moe_gate_dispatch(X[:1], gates, k=3, return_experts=True)
    assert chosen.tolist() == [[2, 1, 0]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": 4}, RangeError, "'k' is 4, expected at most the 3 experts"),
        ({"k": 0}, RangeError, "'k' is 0"),
        ({"capacity": 0}, RangeError, "'capacity' is 0"),
        ({"x": X[1:]}, ShapeError, "'gate_logits' has size 6 in dim 0, expected 5"),
        ({"corr_bias": np.ones(4)}, ShapeError, "'corr_bias' has size 4"),
        ({"gate_logits": GATES > 0}, DTypeError, "'gate_logits' has dtype bool"),
    ],
)
def test_errors_of_dispatching(change, error, message):
    with pytest.raises(error, match=f"^moe_gate_dispatch: argument {message}"):
        pk.moe_gate_dispatch(**{"x": X, "gate_logits": GATES, "k": 2, **change})


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ([[0, 6]], BoundsError, "holds 6, expected 0 to 5"),
        ([[0, -1]], BoundsError, "holds -1"),
        ([[0]], ShapeError, "has size 1 in dim 1, expected 2"),
        ([[0.0, 1.0]], DTypeError, "has dtype float64"),
    ],
)
def test_errors_of_combining(index, error, message):
    with pytest.raises(error, match=f"^moe_combine: argument 'scatter_index' {message}"):
        pk.moe_combine(X, [[0.5, 0.5]], index)
