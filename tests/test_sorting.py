"""Sorts, selections and scans: NaN, the zeros, ties, every dtype, and each way to compute them."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.errors import ArgumentError, AxisError, DTypeError, RangeError, ShapeError
from phikit.kernels.library import scans, sorting
from tests.portable import PORTABLE, assert_same_bits, by_default
from tests.samples import (
    COMPLEXES,
    DTYPES,
    NARROW_FLOATS,
    edge_values,
    every_value,
    random_bits,
    random_values,
)

REALS = [dtype for dtype in DTYPES if dtype not in COMPLEXES]
SIZES = [20, 700]


def hard_values(dtype, shape):
    """Edge values and ordinary ones, most of them more than once."""
    pool = np.concatenate([edge_values(dtype), random_values(dtype, 100)])
    return np.random.default_rng(0).choice(pool, shape)


def numbers(x):
    return (x.astype("float64") if x.dtype.name in NARROW_FLOATS else x).tolist()


def rank(number):
    """Orders Python numbers as `argsort` is to."""
    return (1, 0, 0) if number != number else (0, number.real, number.imag)


def order_by_python(x, descending=False):
    ranks = [[*map(rank, row)] for row in numbers(x)]
    return np.array([sorted(range(len(r)), key=r.__getitem__, reverse=descending) for r in ranks])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_agree_with_pythons(dtype, size, descending):
    x = hard_values(dtype, (3, size))
    expected = order_by_python(x, descending)
    assert_array_equal(pk.argsort(x, descending=descending), expected)
    assert_array_equal(sorting.argsort(PORTABLE, x.T, axis=0, descending=descending), expected.T)
    values = pk.sort(x, descending=descending)
    assert values.dtype == x.dtype
    assert_array_equal(numbers(values), numbers(np.take_along_axis(x, expected, 1)))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_narrow_float_sorts(dtype):
    x = every_value(dtype)
    with np.errstate(invalid="ignore"):
        wide = x.astype("float32")
    assert_array_equal(pk.argsort(x), np.argsort(wide, kind="stable"))
    assert_array_equal(pk.sort(x).astype("float32"), np.sort(wide))


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_keys_that_differ_only_in_their_last_bits(dtype):
    bits = random_bits("uint64", 5000)
    x = ((bits & 0xB000_0000_0000_00FF) | 1 << 55).view(dtype)
    assert_array_equal(pk.argsort(x), np.argsort(x, kind="stable"))


def test_sort_puts_minus_zero_first():
    x = np.float32([0.0, -0.0] * 300)
    assert_same_bits(pk.sort(x), np.repeat(np.float32([-0.0, 0.0]), 300))


@pytest.mark.parametrize("dtype", by_default(DTYPES, "float32", "bfloat16", "uint64", "complex64"))
@pytest.mark.parametrize("size, k", [(20, 3), (700, 1), (700, 16), (700, 17), (700, 300)])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(dtype, size, k, largest):
    for x in (hard_values(dtype, (3, size)), random_values(dtype, (3, size))):
        expected = order_by_python(x, largest)[:, :k]
        values, indices = pk.topk(x.T, k, 0, largest)
        assert_array_equal(indices.T, expected)
        assert_array_equal(numbers(values.T), numbers(np.take_along_axis(x, expected, 1)))
        assert_array_equal(sorting.topk(PORTABLE, x, k=k, axis=1, largest=largest)[1], expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [None, 2])
def test_unique_agrees_with_a_dict(dtype, width):
    x = hard_values(dtype, 700 if width is None else (700, width))
    if width:
        x[1::3] = x[:-1:3]
    items = [tuple(map(rank, row)) for row in numbers(x.reshape(700, -1))]
    distinct, axis = sorted(set(items)), None if width is None else 0
    options = dict.fromkeys(["return_index", "return_inverse", "return_counts"], True)
    for values, index, inverse, counts in (
        pk.unique(x, **options, axis=axis),
        sorting.unique(PORTABLE, x, **options, axis=axis),
    ):
        assert index.tolist() == [*map(items.index, distinct)]
        assert [distinct[at] for at in inverse] == items
        assert counts.tolist() == [*map(items.count, distinct)]
        assert_same_bits(values, x[index])
    assert_same_bits(pk.unique(x, axis=axis), values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nonzero_counts_nan_and_subnormals_but_not_minus_zero(dtype):
    x = edge_values(dtype)
    assert pk.nonzero(x)[0].tolist() == [at for at, value in enumerate(numbers(x)) if value != 0]


@pytest.mark.parametrize("dtype", by_default(REALS, "float32", "bfloat16"))
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("op, sign", [("cummax", 1), ("cummin", -1)])
def test_running_extremes_agree_with_a_loop(dtype, size, op, sign):
    def merit(number):
        return (1,) if number != number else (0, sign * number, sign * math.copysign(1, number))

    x = hard_values(dtype, (size // 5, 8))
    if x.dtype.kind not in "biu":
        x[:2, :2] = np.array([[0.0, -0.0], [-0.0, 0.0]]).astype(dtype)
    expected = [
        [max(range(end, -1, -1), key=lambda at: merit(row[at])) for end in range(8)]
        for row in numbers(x)
    ]
    for values, indices in (
        getattr(pk, op)(x, 1),
        getattr(scans, op)(PORTABLE, x, axis=1, dtype="int64"),
    ):
        assert_array_equal(indices, expected)
        assert_same_bits(values, np.take_along_axis(x, indices, 1))


@pytest.mark.parametrize("shape", [(3, 9000, 2), (2, 40, 2100)])
def test_large_scans(shape):
    x = random_values("float32", shape)
    sums = np.cumsum(x[:, :0:-1], 1, "float64")[:, ::-1].astype("float32")
    result = pk.cumsum(x, 1, exclusive=True, reverse=True)
    assert_array_equal(result[:, :-1], sums)
    assert not result[:, -1].any()
    values, indices = pk.cummax(x, 1)
    assert_array_equal(values, np.maximum.accumulate(x, 1))
    assert_array_equal(values, np.take_along_axis(x, indices, 1))


@pytest.mark.parametrize("dtype", by_default(DTYPES, "float32", "int8", "complex64"))
def test_cumsum_has_the_dtype_of_sum_and_rounds_once(dtype):
    x = random_values(dtype, 700)
    result = pk.cumsum(x)
    assert result.dtype == pk.sum(pk.MetaTensor(x.shape, dtype)).dtype
    wide = {"b": "int64", "i": "int64", "u": "uint64", "c": "complex128"}.get(x.dtype.kind, "f8")
    expected = np.cumsum(x.astype(wide)).astype("float32" if dtype in NARROW_FLOATS else wide)
    assert_same_bits(result, expected.astype(result.dtype))


def test_cumsum_does_not_drift():
    x = np.full(3_000_000, 0.1, "float32")
    np.testing.assert_allclose(pk.cumsum(x), np.arange(1, x.size + 1) * float(x[0]), rtol=1e-7)


def test_cumsum_of_infinities_is_quiet_and_subtracts_nothing():
    with warnings.catch_warnings(action="error"):
        sums = pk.cumsum(np.float32([3e38, 3e38, -np.inf, np.inf, 1]), exclusive=True)
    assert_array_equal(sums, np.float32([0, 3e38, np.inf, -np.inf, np.nan]))
    assert_array_equal(pk.cumsum(np.int8([100, 100]), dtype="int8"), [100, -56])


def test_empty_and_0d_operands():
    empty, scalar = np.ones((2, 0)), np.array(3.0)
    assert [each.shape for each in pk.topk(empty, 0)] == [(2, 0), (2, 0)]
    assert [each.shape for each in pk.unique(empty, True, True, True)] == [(0,), (0,), (2, 0), (0,)]
    assert pk.unique(empty, axis=0).shape == (1, 0)
    assert pk.unique(empty, axis=1).shape == (2, 0)
    for result in (
        pk.sort(scalar, None),
        pk.cumsum(scalar),
        pk.unique(scalar),
        pk.cummin(scalar)[0],
    ):
        assert result.tolist() == [3]


def test_sizes_that_depend_on_the_data_are_unknown():
    x = pk.MetaTensor((4, 5), "float32")
    assert pk.nonzero(x, as_tuple=False).shape == (None, 2)
    assert [each.shape for each in pk.unique(x, return_inverse=True, axis=1)] == [(4, None), (5,)]
    assert pk.one_hot(pk.MetaTensor((4,), "int32")).shape == (4, None)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: pk.sort(np.array(1.0)), AxisError, "'axis' is -1"),
        (lambda: pk.cumsum(1.0), ArgumentError, "'x' is a Python number"),
        (lambda: pk.topk([1, 2], 3), RangeError, "'k' is 3, expected at most 2"),
        (lambda: pk.topk([1, 2], -1), RangeError, "'k' is -1"),
        (lambda: pk.nonzero(np.array(1)), ShapeError, "at least 1"),
        (lambda: pk.cumsum([1j], dtype="float32"), DTypeError, "'dtype' is float32"),
        (lambda: pk.cummax([1], dtype="int8"), DTypeError, "'dtype' is int8"),
        (lambda: pk.cummax(pk.MetaTensor([2**32], "i1"), dtype="i4"), DTypeError, "is int32"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize("end", ["min", "max"])
def test_unique_of_integers_that_lie_close_together(dtype, end):
    steps = np.random.default_rng(0).integers(0, 250, (20, 15)).astype(dtype)
    x = np.iinfo(dtype).min + steps if end == "min" else np.iinfo(dtype).max - steps
    options = {"return_inverse": True, "return_counts": True}
    for got, expected in zip(pk.unique(x, **options), np.unique(x, **options), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
