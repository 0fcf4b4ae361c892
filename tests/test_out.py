"""`out=`: any layout, a wider or narrower dtype, and memory shared with an input."""

import numpy as np
import pytest

import phikit as pk
from tests.reference import assert_identical
from tests.samples import on_targets, random_values, run


def test_out_is_filled_and_returned(target):
    x = random_values("float32", (37, 301)).round()
    source, out, totals = (target.put(each) for each in (x, x * 0, x[:, 0].copy()))
    assert pk.add(source, source, out=out) is out
    assert pk.sum(source, 1, out=totals) is totals
    assert_identical(target.get(out), x + x)
    assert_identical(target.get(totals), x.sum(1))


def test_a_zero_dimensional_out_stays_an_array():
    out = np.zeros((), np.float32)
    assert pk.sum(np.ones(100, np.float32), out=out) is out
    assert out == 100


@pytest.mark.parametrize("part", [np.s_[1:-1, 3:-3], np.s_[::-2, 1::3]])
def test_nothing_around_a_strided_out_is_touched(target, part):
    expected = np.full((40, 150), -1, np.float32)
    whole = target.put(expected)
    x = random_values("float32", expected[part].shape).round()
    pk.add(target.put(x), target.put(x), out=whole[part])
    expected[part] = x + x
    assert_identical(target.get(whole), expected)
    pk.sum(target.put(x), 1, keepdims=True, out=whole[part][:, :1])
    expected[part][:, 0] = x.sum(1)
    assert_identical(target.get(whole), expected)


def test_the_operands_broadcast_to_a_larger_out(target):
    x = np.arange(40, dtype=np.float32)
    got = run(target, "add", x, x, out=target.put(np.zeros((3, 40), np.float32)))
    assert_identical(got, np.tile(x + x, (3, 1)))


def test_an_elementwise_op_computes_in_its_own_dtype_whatever_out_is(target):
    x = np.arange(-128, 128, dtype=np.int8)
    got = run(target, "add", x, x, out=target.put(np.zeros(256, np.float32)))
    assert_identical(got, np.add(x, x, out=np.zeros(256, np.float32)))


@on_targets(
    "op, dtype, value, out_dtype",
    [
        ("sum", "float16", 60_000, "float32"),
        ("sum", "float32", 2.0**127, "float64"),
        ("sum", "int64", 2**62, "float64"),
        ("sum", "int32", 2**30 + 1, "int16"),
        ("sum", "float64", 2.0**120, "float32"),
        ("mean", "float32", 2.0**127, "float64"),
        ("prod", "float32", 2, "float64"),
        ("max", "int8", -3, "float32"),
        ("any", "int8", 2, "int8"),
    ],
    ptx=[("sum", "float16", 60_000, "float32")],
)
def test_a_reduction_gains_the_range_of_a_wider_out(target, op, dtype, value, out_dtype):
    x = np.full((2, 200), value, dtype)
    got = run(target, op, x, 1, out=target.put(np.zeros(2, out_dtype)))
    assert_identical(got, getattr(np, op)(x, 1, out=np.zeros(2, out_dtype)))


def test_dtype_outranks_out():
    got = pk.sum(np.full(200, 60_000, np.float16), dtype="float16", out=np.zeros((), np.float32))
    assert got == np.inf


OVERLAPS = {
    "in place": lambda a: (a[0], a[1], a[0]),
    "all one array": lambda a: (a, a, a),
    "one ahead": lambda a: (a[0, :-1], a[1, 1:], a[0, 1:]),
    "one behind": lambda a: (a[0, 1:], a[1, 1:], a[0, :-1]),
    "reversed": lambda a: (a[0, ::-1], a[1], a[0]),
    "transposed": lambda a: (a, a.T, a),
    "own first row": lambda a: (a, a[0], a),
    "own element": lambda a: (a, a[0, 0, ...], a),
    "interleaved": lambda a: (a[0, :-1:2], a[1, 1::2], a[0, 1::2]),
    "short rows in place": lambda a: (a[:, :3], a[:, 3:6], a[:, :3]),
}


@on_targets("case", list(OVERLAPS), ptx=["in place", "one ahead", "transposed", "own first row"])
def test_out_may_overlap_the_operands(target, case):
    expected = random_values("float32", (75, 75))
    whole = target.put(expected)
    apart = [target.put(each) for each in OVERLAPS[case](expected)]
    for _ in range(2):
        # The same layouts without any overlap first, so that the plan is already known.
        pk.add(*apart[:2], out=apart[2])
        x, y, out = OVERLAPS[case](whole)
        pk.add(x, y, out=out)
        x, y, out = OVERLAPS[case](expected)
        out[...] = x + y
        assert_identical(target.get(whole), expected)


@pytest.mark.parametrize("axis, part", [(0, np.s_[0]), (1, np.s_[-1])])
def test_out_may_lie_inside_what_is_reduced(target, axis, part):
    expected = random_values("float32", (75, 75)).round()
    whole = target.put(expected)
    pk.sum(whole, axis, out=whole[part])
    expected[part] = expected.sum(axis)
    assert_identical(target.get(whole), expected)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_out_may_be_the_operands_memory_as_another_dtype(dtype):
    out = np.zeros(100, np.float32)
    x = out.view(dtype)[:100]
    x[:] = np.arange(100)
    assert_identical(pk.add(x, x, out=out), np.arange(0, 200, 2, np.float32))
