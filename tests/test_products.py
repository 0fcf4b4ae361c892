"""Matrix products beyond the small examples: each way to BLAS, and what is refused."""

import ml_dtypes
import numpy as np
import pytest

import phikit as pk
from phikit import MetaTensor
from phikit.errors import ArgumentError, DTypeError, RangeError, ShapeError
from tests.samples import random_values


def floats(*shape, seed=0):
    return random_values("float64", shape, seed)


@pytest.mark.parametrize(
    "x_shape, y_shape",
    [
        ((1100,), (1100,)),
        ((40,), (3, 40, 30)),
        ((3, 30, 40), (40,)),
        ((3, 30, 40), (1, 1, 40, 20)),
        ((3, 1, 30, 40), (2, 40, 20)),
        ((30, 40), (2, 40, 20)),
        ((0, 30, 40), (40, 50)),
        ((2000, 0), (0, 3)),
        ((2, 70_001), (70_001, 3)),
    ],
)
def test_large_operands_of_any_rank_and_strides(x_shape, y_shape):
    x, y = floats(*x_shape), floats(*y_shape, seed=1)
    for view in (np.asarray, np.flip, np.asfortranarray):
        result = pk.matmul(view(x), view(y))
        np.testing.assert_allclose(result, view(x) @ view(y), atol=1e-9, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_products_are_exact_and_wrap(dtype):
    x, y = random_values(dtype, (40, 50)), random_values(dtype, (50, 30), seed=1)
    x[0, 0], y[0, 0] = np.iinfo(dtype).min, np.iinfo(dtype).max
    np.testing.assert_array_equal(pk.matmul(x, y), x @ y, strict=True)


def test_a_product_of_bools_is_any_of_ands():
    x = np.random.default_rng(0).random((40, 50)) < 0.1
    np.testing.assert_array_equal(pk.matmul(x, x.T), (x[:, None] & x).any(2), strict=True)


def test_narrow_floats_are_added_in_float32_and_rounded_once():
    ones = np.ones((1, 1001), ml_dtypes.bfloat16)  # Its own sums stop at 256.
    bias = np.array([-1000], ml_dtypes.bfloat16)  # 1001 would round to 1000 first.
    assert pk.linear_v2(ones, ones, bias) == 1
    dweight, dbias = pk.fused_linear_param_grad_add(ones.T, ones.T)
    assert (dweight.dtype, dweight.item(), dbias.item()) == (np.float32, 1001, 1001)


def test_long_sums_do_not_drift():
    x = np.full(1 << 22, 0.1, np.float32)
    exact = float(x[0]) * x.size
    # BLAS adds 65,536 terms at most, so 64 times as many have the same relative error.
    short = x[: 1 << 16]
    assert pk.matmul(x, np.ones_like(x)) == pytest.approx(64 * (short @ np.ones_like(short)))
    assert abs(float(pk.einsum("ij->j", x.reshape(-1, 2))[0]) * 2 / exact - 1) < 1e-6


@pytest.mark.parametrize("subscripts", ["ij->ij", "ij->ji", "ii->i", "..."])
def test_einsum_never_returns_a_view(subscripts):
    x = floats(3, 3)
    assert not np.shares_memory(pk.einsum(subscripts, x), x)


def test_einsum_finds_an_order_that_keeps_temporaries_small():
    vector = np.ones(200_000)  # From left to right, the first product would take 320 GB.
    assert pk.einsum("i,j,i,j->", vector, vector, vector, vector) == 200_000**2


def test_einsum_of_a_long_chain():
    chain = [floats(3, 3, seed=seed) for seed in range(7)]
    result = pk.einsum("ab,bc,cd,de,ef,fg,gh", *chain)
    np.testing.assert_allclose(result, np.linalg.multi_dot(chain))


def test_python_numbers_do_not_widen_an_einsum():
    x = np.float32([1, 2])
    np.testing.assert_array_equal(pk.einsum("i,->i", x, 2.0), x * 2, strict=True)


def meta(*shape, dtype="float32"):
    return MetaTensor(shape, dtype)


@pytest.mark.parametrize(
    "op, arguments, error, message",
    [
        ("matmul", (meta(8, 64), meta(32, 4)), ShapeError, "'y' has size 32 in dim 0, expected 64"),
        ("matmul", (meta(), meta(3)), ShapeError, "'x' is float32.., expected at least 1 dims"),
        ("matmul", (meta(2, 3, 4), meta(5, 4, 3)), ShapeError, "'y' has size 5 in dim 0"),
        ("bmm", (meta(1, 3, 4), meta(2, 4, 3)), ShapeError, "'y' has size 2 in dim 0, expected 1"),
        ("einsum", (meta(2), meta(2)), ArgumentError, "'subscripts' .* expected a string"),
        ("einsum", ("i1", meta(2, 2)), ShapeError, "terms of letters"),
        ("einsum", ("i,j", meta(2)), ShapeError, "a term for each of the 1 operands"),
        ("einsum", ("",), ShapeError, "a term for each of the 0 operands"),
        ("einsum", ("i", meta(2, 2)), ShapeError, r"a letter for each dim of 'operands\[0\]'"),
        ("einsum", ("i->ii", meta(2)), ShapeError, "letters after '->' that differ"),
        ("einsum", ("i->j", meta(2)), ShapeError, "each occur before it"),
        ("einsum", ("...i->i", meta(2, 2)), ShapeError, "'...' after '->' too"),
        ("einsum", ("ii", meta(1, 2)), ShapeError, "one size in all dims labelled 'i'"),
        ("einsum", ("i,i", meta(2), meta(3)), ShapeError, r"'operands\[1\]' has size 3"),
        ("linear_v2", (meta(2, 3), meta(4, 3), meta(3)), ShapeError, "'bias' has size 3"),
        (
            "fused_gemm_epilogue",
            (meta(2, 3), meta(3, 4), None, False, False, "tanh"),
            RangeError,
            "'activation' is 'tanh', expected one of",
        ),
        (
            "fused_gemm_epilogue",
            (meta(2, 3, dtype="int32"), meta(3, 4), None, False, False, "gelu"),
            DTypeError,
            "'x' has dtype int32",
        ),
        (
            "fused_linear_param_grad_add",
            (meta(2, 3), meta(2, 4), meta(4, 3)),
            ShapeError,
            "'dweight' has size 4 in dim 0, expected 3",
        ),
        (
            "fused_linear_param_grad_add",
            (meta(2, 3), meta(2, 4), None, meta(4), True, False),
            ArgumentError,
            "'dbias' is given",
        ),
    ],
)
def test_bad_calls_are_refused_by_name(op, arguments, error, message):
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        getattr(pk, op)(*arguments)
