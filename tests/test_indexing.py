"""Reads and writes by index: duplicates, bounds, edge values, and each way to compute them."""

import warnings

import ml_dtypes  # noqa: F401 (for the names of its dtypes)
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.errors import ArgumentError, BoundsError, DTypeError, RangeError, ShapeError
from phikit.kernels.library import scatter
from tests.portable import PORTABLE, assert_same_bits, by_default
from tests.samples import DTYPES, edge_values, random_values

RNG = np.random.default_rng(0)
X = np.arange(12, dtype="float32").reshape(3, 4)
REDUCES = ["assign", "add", "mul", "mean", "amax", "amin"]

# Each uses an index as one into the three rows of X, and names its argument.
USES = {
    "gather": (lambda i: pk.gather(X, i), "index"),
    "index_select": (lambda i: pk.index_select(X.T, i, 1), "index"),
    "gather_nd": (lambda i: pk.gather_nd(X, i[:, None]), "index"),
    "take_along_axis": (lambda i: pk.take_along_axis(X[:, 0].copy(), i), "indices"),
    "put_along_axis": (lambda i: pk.put_along_axis(X[:, 0], i, i.astype("f"), 0, "add"), "indices"),
    "index_put": (lambda i: pk.index_put(X, [i], 1), r"indices\[0\]"),
    "scatter": (lambda i: pk.scatter(X, i, 1), "index"),
    "scatter_nd_add": (lambda i: pk.scatter_nd_add(X, i[:, None], 1), "index"),
    "embedding": (lambda i: pk.embedding(i, X), "x"),
    "c_embedding": (lambda i: pk.c_embedding(X[:1], i, 1, 3), "x"),
    "one_hot": (lambda i: pk.one_hot(i, 3), "x"),
}


@pytest.mark.parametrize("op", USES)
@pytest.mark.parametrize("count", [2, 5000])
def test_an_index_out_of_range_is_named(op, count):
    use, argument = USES[op]
    bad = [(3, "int8"), (-4, "int32"), (2**32, "int64"), (-(2**63), "int64"), (2**64 - 1, "uint64")]
    if argument == "x":  # Ids and classes do not count from the end.
        bad.append((-1, "int64"))
    for value, dtype in bad:
        index = np.zeros(count, dtype)
        index[-1] = value
        with pytest.raises(BoundsError, match=rf"^{op}: argument '{argument}' holds {value}, "):
            use(index)


def test_an_index_is_checked_even_where_nothing_is_read():
    with pytest.raises(BoundsError, match="holds 5"):
        pk.gather(np.ones((3, 0)), np.array([5]))
    with pytest.raises(BoundsError, match="no index into an empty dim"):
        pk.take_along_axis(np.ones((2, 0)), np.zeros((2, 300), int))


def test_empty_operands():
    none = np.zeros(0, int)
    assert pk.gather(np.ones((0, 2)), none).shape == (0, 2)
    assert pk.gather_nd(X, np.zeros((0, 2), int)).shape == (0,)
    assert pk.gather_nd(X, np.zeros((2, 0), int)).shape == (2, 3, 4)
    assert pk.take_along_axis(np.ones((0, 3)), np.zeros((0, 2), int)).shape == (0, 2)
    assert pk.one_hot(none).shape == (0, 0)
    assert_array_equal(pk.c_embedding(X[:0], np.array([1]), 3, 3), np.zeros((1, 4)))
    assert_array_equal(pk.scatter(X, none, X[:0], overwrite=False), X)
    assert_array_equal(pk.scatter_nd_add(X, np.zeros((2, 0), int), 1), X + 2)


def test_numbers_and_lists_as_operands():
    assert_array_equal(pk.gather(X, -1, 1), X[:, -1])
    assert_array_equal(pk.embedding(2, X, padding_idx=-1), np.zeros(4))
    assert_array_equal(pk.one_hot([0, 2]), [[1, 0, 0], [0, 0, 1]])
    assert_array_equal(pk.index_put(np.uint8([[1, 2]]), (0, [1]), 255), [[1, 255]])
    assert_array_equal(pk.take_along_axis(X.T, np.array([1, -1]), None), [4, 11])
    assert_array_equal(pk.put_along_axis(X.T, np.array([1]), -1.0, None)[0], [0, -1, 8])


def test_results_share_no_memory_with_operands():
    results = [pk.gather(X.T, 0), pk.gather_nd(X.T, np.array([1])), pk.scatter(X, np.int8([]), 0)]
    assert not any(np.shares_memory(each, X) for each in results)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: pk.gather(X, np.ones(1)), DTypeError, "'index' has dtype float64"),
        (lambda: pk.gather(X, 2**70), RangeError, "'index' is 1180"),
        (lambda: pk.index_select(X, [[0]]), ShapeError, "'index' is int64"),
        (lambda: pk.gather_nd(X, [[0, 0, 0]]), ShapeError, "at most 2"),
        (lambda: pk.take_along_axis(X, [[0], [0]]), ShapeError, "broadcast against"),
        (lambda: pk.take_along_axis(X, [[0]] * 4, 1, False), ShapeError, "no larger than"),
        (lambda: pk.take_along_axis(1.0, [0], None), ArgumentError, "Python number"),
        (lambda: pk.put_along_axis(X, [[0]], 1, 0, "sum"), RangeError, "'reduce' is 'sum'"),
        (lambda: pk.put_along_axis([1j], [0], 1, 0, "amax"), DTypeError, "a real dtype"),
        (lambda: pk.put_along_axis([True], [0], True, 0, "mean"), DTypeError, "expected numbers"),
        (lambda: pk.scatter([1, 2], [0], 0.5), DTypeError, "'updates' has dtype float64"),
        (lambda: pk.scatter(np.uint8([1]), [0], 256), RangeError, "'updates' is 256"),
        (lambda: pk.scatter(X, [0], X), ShapeError, r"'updates' is float32\[3, 4\]"),
        (lambda: pk.index_put(X, [], 1), ShapeError, "stands for 0 dims"),
        (lambda: pk.index_put(X, [[True]], 1), ShapeError, r"'indices\[0\]' has size 1"),
        (lambda: pk.index_put(X, [X > 8], [1, 2]), BoundsError, "'indices' selects"),
        (lambda: pk.embedding([0], X, 3), RangeError, "'padding_idx' is 3"),
        (lambda: pk.one_hot([0], -2), RangeError, "'num_classes' is -2"),
        (lambda: pk.one_hot([0, 1], 2**62), ShapeError, "no memory"),
        (lambda: pk.one_hot([2**62]), BoundsError, "'x' holds 4611"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_mask_mixes_with_integer_indices():
    rows, expected = np.array([True, False, True]), X.copy()
    expected[rows, [3, 0]] = [-1, -2]
    assert_array_equal(pk.index_put(X, [rows, [3, 0]], [-1, -2]), expected)


def test_the_parts_of_a_table_add_up_to_its_embedding():
    ids = np.array([[2, 0], [1, 2]])
    parts = [
        pk.embedding(ids, X[a:b], -2, start_index=a, vocab_size=3) for a, b in [(0, 2), (2, 3)]
    ]
    assert_array_equal(sum(parts), X[ids] * (ids != 1)[..., None])
    assert_array_equal(pk.c_embedding(X, np.array([10**12])), np.zeros((1, 4)))


@pytest.mark.parametrize("dtype", by_default(DTYPES, "float32", "bfloat16", "complex128"))
@pytest.mark.parametrize("count", [5, 300])
def test_elements_move_bit_for_bit(dtype, count):
    x = edge_values(dtype)
    index = RNG.integers(-len(x), len(x), count)
    for result in (
        pk.gather(x, index),
        pk.take_along_axis(x, index),
        pk.gather_nd(x, index[:, None]),
    ):
        assert_same_bits(result, x[index])
    values, expected = np.resize(x, count), x.copy()
    for at, value in zip(index, values[:, None], strict=True):
        expected[[at]] = value
    assert_same_bits(pk.put_along_axis(x, index, values, 0), expected)
    assert_same_bits(pk.scatter(x, index, values), expected)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_large_lookups_along_any_axis(axis):
    x = random_values("float32", (30, 40, 50))[::-1, :, ::2]
    indices = RNG.integers(-25, 25, x.shape, "int16")
    assert_array_equal(pk.take_along_axis(x, indices, axis), np.take_along_axis(x, indices, axis))


@pytest.mark.parametrize("reduce", by_default(REDUCES, "assign", "add", "amin"))
@pytest.mark.parametrize("dtype", by_default(["float32", "float64", "int32", "uint8"], "float32"))
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("axis", [0, 1])
def test_many_duplicates_agree_with_pytorch_and_the_gpu_way(reduce, dtype, include_self, axis):
    x, values = (RNG.uniform(0.5, 3, (120, 130)).astype(dtype) for _ in range(2))
    indices = RNG.integers(0, 30, x.shape)
    wide = [torch.tensor(a.astype("f8" if dtype[0] == "f" else "i8")) for a in (x, values)]
    if reduce == "assign":
        expected = x.copy()
        np.put_along_axis(expected, indices, values, axis)
    else:
        name = {"add": "sum", "mul": "prod"}.get(reduce, reduce)
        arguments = axis, torch.tensor(indices), wide[1], name
        expected = wide[0].scatter_reduce(*arguments, include_self=include_self).numpy()
    options = {"axis": axis, "reduce": reduce, "include_self": include_self, "broadcast": True}
    for result in (
        pk.put_along_axis(x, indices, values, **options),
        scatter.put_along_axis(PORTABLE, x, indices, values, **options),
    ):
        rounding = 1e-14 if dtype == "float64" else 2**-23
        np.testing.assert_allclose(result, expected.astype(dtype), rtol=rounding)


@pytest.mark.parametrize("rows, width", [(2, 1), (2, 3), (2, 19), (2 * 10**7, 1)])
def test_sums_of_duplicates_do_not_drift(rows, width):
    count = 200_000
    updates = np.full((count, width), 0.1, "float32")
    sums = pk.scatter(np.zeros((rows, width), "float32"), np.ones(count, int), updates, False)
    np.testing.assert_allclose(sums[1], count * float(updates[0, 0]), rtol=2e-7)
    assert not sums[0].any()


@pytest.mark.parametrize("rows", [300, 3000])
def test_wide_rows_with_few_duplicates(rows):
    x, updates = random_values("float32", (rows, 256)), random_values("float32", (300, 256), 1)
    for index in (RNG.integers(0, 300, 300), RNG.permutation(300)):
        expected = x.astype("float64")
        np.add.at(expected, index, updates)
        result = pk.index_put(x, [index], updates, accumulate=True)
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_narrow_floats_round_once(dtype):
    x, updates = np.array([64], dtype), np.full(128, 2.0**-6, dtype)
    expected = np.array([66.0]).astype(dtype)
    assert_same_bits(pk.scatter_nd_add(x, np.zeros((128, 1), int), updates), expected)
    assert float(pk.scatter(x, np.zeros(128, int), updates, overwrite=False)[0]) == 2


def test_extremes_keep_nan_and_tell_the_zeros_apart():
    x, indices = np.float32([0.0, -0.0, 1, np.nan]), np.array([0, 1, 2, 3])
    values = np.float32([-0.0, 0.0, np.nan, 1])
    for reduce, zero in (("amax", 0.0), ("amin", -0.0)):
        result = pk.put_along_axis(x, indices, values, 0, reduce)
        assert_same_bits(result[:2], np.float32([zero, zero]))
        assert np.isnan(result[2:]).all()


def test_an_integer_mean_is_floored_and_does_not_wrap():
    result = pk.put_along_axis(np.int8([127, -4]), [0, 0, 1], np.int8([127, 126, 1]), 0, "mean")
    assert_same_bits(result, np.int8([126, -2]))


def test_overflow_is_quiet():
    x = np.float32([3e38, np.inf])
    with warnings.catch_warnings(action="error"):
        assert_array_equal(pk.index_put(x, [[0, 1]], x * [1, -1], True), [np.inf, np.nan])
        assert_array_equal(pk.scatter(x, [0], 1e300), [np.inf, np.inf])


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "float64"])
def test_many_long_rows(dtype):
    table = random_values(dtype, (50, 3, 37))
    index = np.random.default_rng(0).integers(-50, 50, (40, 30), np.int16).T
    assert pk.gather(table, index).tobytes() == table[index].tobytes()
    with pytest.raises(pk.errors.BoundsError, match="'x' holds -50"):
        pk.embedding(index, table.reshape(50, -1))
