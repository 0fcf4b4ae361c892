"""`pk.explain` shows what a call would run, and runs nothing."""

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, AxisError
from tests.reference import assert_identical

X = np.ones((20, 30, 40), np.float32)


def test_it_prints_the_key_result_layout_kernel_and_launch(target):
    backend = "cpu" if target.name == "cpu" else "cuda"
    lines = repr(pk.explain(pk.sum, target.put(X.T), axis=0)).splitlines()
    assert lines[:3] == [
        f"key     ('sum', '{backend}', 'strided')",
        "result  float32[30, 20]",
        "layout  20 by (4800, 4) x 30 by (160, 80) x 40 reduced by (4, 0)",
    ]
    assert [line.split()[0] for line in lines[3:5]] == ["kernel", "launch"]
    assert "sum(float32) -> float32" in lines[3]


@pytest.mark.parametrize(
    "op, arguments, layout",
    [
        (pk.add, (X, X), "24000 by (4, 4, 4)"),
        (pk.add, (X.T, 1), "24000 by (4, 0, 4)"),
        (pk.add, (X[..., ::2], 1), "12000 by (8, 0, 4)"),
        (pk.add, (X, X[0, 0]), "600 by (160, 0, 160) x 40 by (4, 4, 4)"),
        (pk.add, (X[:1, :1, :1], 1), "one element"),
        (pk.max, (X[::-1, ::-1].T,), "24000 reduced by (4, 0)"),
        (pk.max, (X, (0, 1)), "600 reduced by (160, 0) x 40 by (4, 4)"),
    ],
)
def test_dims_are_sorted_and_merged(op, arguments, layout):
    assert str(pk.explain(op, *arguments).layout) == layout


def test_nothing_is_written(target):
    out = target.put(X)
    pk.explain(pk.add, target.put(X), 1, out=out)
    assert_identical(target.get(out), X)


def test_a_meta_tensor_stands_for_a_row_major_array():
    assert pk.explain(pk.mean, pk.MetaTensor(X.shape, X.dtype), 1) == pk.explain(pk.mean, X, 1)
    with pytest.raises(ArgumentError, match=r"'x' is float32\[\?\], expected known sizes"):
        pk.explain(pk.mean, pk.MetaTensor((None,), "float32"))


def test_an_empty_result_needs_no_kernel():
    assert pk.explain(pk.add, X[:0], 1).steps == ()


def test_a_bad_call_raises_its_own_error_and_later_calls_run():
    with pytest.raises(AxisError, match=r"^sum: argument 'axis' is 3"):
        pk.explain(pk.sum, X, 3)
    assert pk.sum(X) == X.size


@pytest.mark.parametrize("op", [np.sum, sum, "sum"])
def test_only_phikits_ops_are_explained(op):
    with pytest.raises(ArgumentError, match=r"^explain: argument 'op' is .*, expected an op"):
        pk.explain(op, X)


def test_ops_that_go_on_after_their_kernel():
    x = np.ones(4)
    assert pk.explain(pk.add_n, [x, x], out=x.copy()).steps
    assert pk.explain(pk.add_n, [x] * 33).steps
    assert "coalesce_tensor" in str(pk.explain(pk.coalesce_tensor, [x, x]))
