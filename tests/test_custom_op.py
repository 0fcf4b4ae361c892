"""A user's own op with its sharding rule, and what `verify` makes of wrong rules."""

import dataclasses

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose

import phikit as pk
from phikit.errors import ArgumentError, ShapeError, ShardingError, UnsoundError
from phikit.spmd import Factors

MESH = pk.Mesh(a=2, b=3)
X = np.random.default_rng(0).standard_normal((5, 4))


def of_rows(x, **attributes):
    return pk.MetaTensor(x.shape[:1], x.dtype)


def row_op(function, factors):
    return pk.custom_op(lambda x: factors, results=of_rows, name="row_op")(function)


@pytest.fixture
def quantile():
    @pk.custom_op(lambda x, q: Factors("m _ -> m"), results=of_rows)
    def row_quantile(x, *, q=0.5):
        return np.quantile(x, q, axis=1)

    return row_quantile


def test_it_takes_every_kind_of_array(quantile):
    expected = np.quantile(X, 0.25, axis=1)
    assert_allclose(quantile(X, q=0.25), expected)
    assert torch.equal(quantile(torch.from_numpy(X), q=0.25), torch.from_numpy(expected))
    assert quantile(pk.MetaTensor((7, 3), "float32")) == pk.MetaTensor((7,), "float32")
    assert_allclose(pk.fuse(lambda x: quantile(x + x, q=0.25))(X), 2 * expected)
    sharded = quantile(pk.shard(X, MESH, ("b", "a")), q=0.25)
    assert sharded.spec == ("b",)
    assert_allclose(sharded.gather(), expected)


def test_a_right_rule_is_proved(quantile):
    assert pk.spmd.verify(quantile, X) > 50


def test_a_new_definition_replaces_the_old():
    x = pk.shard(X, MESH, ("a", "b"))
    summed = row_op(lambda x: x.sum(1), Factors("m k -> m", reduced={"k": "sum"}))
    assert summed(x).partial == {"b": "sum"}
    largest = row_op(lambda x: x.max(1), Factors("m k -> m", reduced={"k": "max"}))
    assert largest(x).partial == {"b": "max"}
    assert_allclose(largest(x).gather(), X.max(1))


@pytest.mark.parametrize(
    ("function", "factors"),
    [
        (lambda x: x.max(1), Factors("m k -> m", reduced={"k": "sum"})),
        (lambda x: x.mean(1), Factors("m k -> m", reduced={"k": "sum"})),
        (lambda x: scipy.special.logsumexp(x, 1), Factors("m k -> m", reduced={"k": "sum"})),
        (lambda x: x.sum(1), Factors("m k -> m")),
        (lambda x: x.cumsum(0)[:, 0], Factors("m _ -> m")),
        (lambda x: np.abs(x).sum(1), Factors("m _ -> m", linear=["x"])),
        (lambda x: x.sum(1) + 1, Factors("m _ -> m", linear=["x"])),
        (lambda x: -x[:, 0], Factors("m _ -> m", linear=["x"], commutes=["max"])),
    ],
    ids=[
        *("max as a sum", "mean of means", "logsumexp as a sum", "forgotten sum"),
        *("scan that is split", "abs as linear", "bias on every shard", "negated max"),
    ],
)
def test_a_wrong_rule_is_caught(function, factors):
    with pytest.raises(UnsoundError, match=r"^row_op: on Mesh\(a=2, b=3\) the rule says"):
        pk.spmd.verify(row_op(function, factors), X)


def test_the_fallback_rules():
    def centred(x):
        return x - x.mean(1, keepdims=True)

    x = pk.shard(X, MESH, ("a", "b"))
    for rule, spec in (pk.spmd.replicated, None), (pk.spmd.default_data_parallel, "a"):
        result = pk.custom_op(rule)(centred)(x)
        assert result.spec == (spec, None)
        assert_allclose(result.gather(), centred(X))
    with pytest.raises(ShardingError, match="centred has no sharding rule"):
        pk.custom_op()(centred)(x)


def test_ops_of_scalar_functions_get_their_rules():
    @pk.elementwise
    def squared_gap(x, y):
        return (x - y) * (x - y)

    x = pk.shard(pk.MetaTensor((5, 4), "float32"), MESH, ("a", "b"))
    assert squared_gap(x, 1.0).spec == ("a", "b")
    assert pk.fuse(lambda x: squared_gap(x, 1.0).sum(1))(x).partial == {"b": "sum"}


def test_bad_ops_and_calls(quantile):
    with pytest.raises(ShapeError, match=r"^row_op: the function returned .* \[\(4,\)\], expected"):
        row_op(lambda x: x.sum(0), None)(X)
    with pytest.raises(ArgumentError, match=r"^row_quantile: .*unhashable"):
        quantile(X, q=[0.5])
    with pytest.raises(ArgumentError, match=r"^row_quantile: missing a required argument"):
        quantile()
    with pytest.raises(ArgumentError, match=r"^custom_op: the name 'matmul' is a built-in op's"):
        pk.custom_op(name="matmul")(lambda x: x)
    with pytest.raises(ArgumentError, match=r"^custom_op: argument 'function' takes \(\*xs\)"):
        pk.custom_op()(lambda *xs: xs)
    with pytest.raises(ArgumentError, match=r"^custom_op: argument 'rule' is 'm -> m'"):
        pk.custom_op("m -> m")(lambda x: x)


def test_an_op_that_has_been_replaced_never_runs_its_successor():
    double = pk.custom_op(name="scaled_up")(lambda x: x * 2)
    triple = pk.custom_op(name="scaled_up")(lambda x: x * 3)
    assert triple(np.ones(1)) == 3
    with pytest.raises(pk.errors.ArgumentError, match=r"scaled_up: .* defined again"):
        double(np.ones(1))


def test_attributes_that_print_alike_are_kept_apart():
    @dataclasses.dataclass(frozen=True, repr=False)
    class Gain:
        value: int
        __repr__ = lambda self: "Gain"  # noqa: E731

    amplified = pk.custom_op(name="amplified")(lambda x, *, gain: x * gain.value)
    assert [amplified(np.ones(1), gain=Gain(value)) for value in (2, 3)] == [2, 3]
