"""The pointwise ops that round at most once or twice give NumPy's or PyTorch's very bits."""

import operator

import numpy as np
import pytest
import torch
from torch.nn import functional

import phikit as pk
from tests.reference import assert_identical, quietly
from tests.samples import (
    DTYPES,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    all_pairs,
    edge_values,
    on_targets,
    random_values,
    run,
)

COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}
BITS = ["bool", *INTEGERS]
REALS = [*BITS, *FLOATS]


def by_pytorch(function, *parameters):
    """PyTorch's zeros have either sign, and phikit's are positive."""
    return lambda x: function(torch.from_numpy(x), *parameters).numpy() + 0


def trunc_divide(x, y):
    if x.dtype.kind == "f":
        return np.trunc(x / y)
    return (x - np.fmod(x, y)) // y


def extreme(function, sign):
    """NumPy's, with +0 above -0."""

    def expected(x, y):
        if x.dtype.kind != "f":
            return function(x, y)
        return np.where((x == 0) & (y == 0), sign * (sign * x + sign * y), function(x, y))

    return expected


# For each op: the dtypes to try, what it should give, and its further arguments.
UNARY = {
    **{op: (DTYPES, getattr(np, op)) for op in ("conj", "round", "logical_not")},
    **{op: (DTYPES, getattr(np, op)) for op in ("isnan", "isinf", "isfinite")},
    **{op: (REALS, getattr(np, op)) for op in ("abs", "square", "floor", "ceil", "trunc")},
    "negative": (DTYPES[1:], np.negative),
    "sign": (REALS[1:], np.sign),
    "sqrt": (FLOATS, np.sqrt),
    "reciprocal": (FLOATS, np.reciprocal),
    "bitwise_not": (BITS, np.invert),
    "assign": (DTYPES, np.copy),
    "fill": (DTYPES, lambda x: np.full_like(x, 2.5), 2.5),
    "clip": (REALS[1:], lambda x: np.clip(x, 1, 3), 1, 3),
    "scale": (REALS[1:], lambda x: x * 3 + 2, 3, 2),
    "relu": (REALS[1:], lambda x: np.maximum(x, 0) + 0),
    "relu6": (REALS[1:], lambda x: np.clip(x, 0, 6) + 0),
    "leaky_relu": (FLOATS, lambda x: functional.leaky_relu(torch.from_numpy(x), 0.3).numpy(), 0.3),
    "hardtanh": (FLOATS, by_pytorch(functional.hardtanh, 0.25, 2), 0.25, 2),
    "hardshrink": (FLOATS, by_pytorch(functional.hardshrink)),
    "softshrink": (FLOATS, by_pytorch(functional.softshrink)),
    "thresholded_relu": (FLOATS, by_pytorch(functional.threshold, 1, -2), 1, -2),
}
BINARY = {
    **{op: (DTYPES, function) for op, function in COMPARISONS.items()},
    **{f"logical_{e}": (DTYPES, getattr(np, f"logical_{e}")) for e in ("and", "or", "xor")},
    **{f"bitwise_{e}": (BITS, getattr(np, f"bitwise_{e}")) for e in ("and", "or", "xor")},
    "fmax": (REALS, extreme(np.fmax, 1)),
    "fmin": (REALS, extreme(np.fmin, -1)),
    "heaviside": (FLOATS, np.heaviside),
    "trunc_divide": (REALS, trunc_divide),
}
ALL = UNARY | BINARY
CASES = [(op, dtype) for op, (dtypes, *_) in ALL.items() for dtype in dtypes]
ONE_EACH = [(op, "int32" if "bitwise" in op else "float32") for op in ALL]
ON_THE_CPU = [
    *ONE_EACH,
    *(case for case in CASES if case[1] == "float64"),
    *[("abs", "bfloat16"), ("abs", "int8"), ("sign", "uint8"), ("trunc_divide", "int32")],
    *[("less_equal", "complex64"), ("isinf", "complex64"), ("conj", "complex64")],
    *[("bitwise_not", "bool"), ("round", "bool"), ("scale", "bfloat16")],
]


def values_of(dtype):
    return np.concatenate([edge_values(dtype), random_values(dtype, 20)])


@on_targets("op, dtype", CASES, cpu=ON_THE_CPU, ptx=ONE_EACH)
@quietly
def test_values(target, op, dtype):
    _, function, *parameters = ALL[op]
    x = values_of(dtype)
    operands = all_pairs(x, x) if op in BINARY else [np.tile(x, 3)]
    if dtype in NARROW_FLOATS:
        expected = function(*(each.astype(np.float32) for each in operands))
        expected = expected if expected.dtype == bool else expected.astype(dtype)
    else:
        expected = function(*operands)
    assert_identical(run(target, op, *operands, *parameters), expected, operands)


@pytest.mark.parametrize("op", ["equal", "less_than", "greater_equal"])
def test_signed_and_unsigned_integers_compare_exactly(target, op):
    x, y = all_pairs(edge_values("int64"), edge_values("uint64"))
    expected = [COMPARISONS[op](a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert_identical(run(target, op, x, y), np.array(expected), (x, y))


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize(
    "number", [-1, 255, 256, 2**63 - 1, 2**63, -(2**63) - 1, 10**400], ids=lambda n: str(n)[:20]
)
def test_a_python_int_may_be_beyond_the_dtype(dtype, number):
    x = edge_values(dtype)
    expected = np.array([each < number for each in x.tolist()])
    for _ in range(3):
        assert_identical(pk.less_than(x, number), expected)
    assert_identical(pk.greater_than(number, x), expected)
    assert_identical(pk.fuse(lambda x: x < number)(x), expected)
    assert pk.less_than(number, number + 1)


@pytest.mark.parametrize("dtype", ["bool", "float32", "complex64"])
def test_where_takes_any_condition_and_broadcasts(target, dtype):
    condition, x = values_of(dtype)[:, None], random_values("float32", 37)
    assert_identical(run(target, "where", condition, x, 2), np.where(condition, x, 2))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "complex64"])
def test_where_keeps_the_dtype(target, dtype):
    condition, x, y = (random_values(t, 99, seed) for seed, t in enumerate(["bool", dtype, dtype]))
    assert_identical(run(target, "where", condition, x, y), np.where(condition, x, y))


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float64", "complex64"])
def test_cast(target, dtype):
    x = np.append(random_values("float32", 99) * 100, np.float32([0, 1e-39, -1e-40]))
    assert_identical(run(target, "cast", x, dtype), x.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex128"])
def test_round_to_decimals(target, dtype):
    x = random_values(dtype, 99) if dtype == "int32" else random_values(dtype, 99) * 100
    for decimals in (2, -1):
        assert_identical(run(target, "round", x, decimals), np.round(x, decimals))


def test_round_leaves_what_has_no_more_digits():
    assert pk.round(np.float32(3e38), 2) == np.float32(3e38)


def test_integer_reciprocals_truncate():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert pk.reciprocal(np.arange(-2, 3)).tolist() == [0, -1, 0, 1, 0]


def test_clip_takes_missing_unreachable_and_array_bounds():
    x = np.arange(0, 250, 10, dtype=np.uint8)
    for bounds in [
        (None, None),
        (50, None),
        (None, 50),
        (-1, 50),
        (50, 300),
        (x[::-1], 200),
        (9, 3),
    ]:
        assert_identical(pk.clip(x, *bounds), np.clip(x, *bounds))
    with pytest.raises(OverflowError, match="clip: argument 'min' is 300"):
        pk.clip(x, 300, 400)


def test_scale_may_add_first_and_promotes():
    x = np.arange(5, dtype=np.int32)
    assert_identical(pk.scale(x, 0.5, 3, bias_after_scale=False), (x + 3) * 0.5)


def test_elementwise_pow_is_pow(target):
    x, y = all_pairs(*[values_of("float32")] * 2)
    assert_identical(run(target, "elementwise_pow", x, y), run(target, "pow", x, y))


@pytest.mark.parametrize("count", [1, 3, pytest.param(34, marks=pytest.mark.exhaustive)])
def test_add_n(target, count):
    terms = [random_values("float32", (5, 7) if n else 7, seed=n) for n in range(count)]
    assert_identical(target.get(pk.add_n([target.put(each) for each in terms])), sum(terms))


def test_swiglu(target):
    x = random_values("float32", (3, 40))
    left, right = x[:, :20], x[:, 20:]
    expected = run(target, "silu", left) * right
    assert_identical(run(target, "swiglu", left, right), expected)
    assert_identical(run(target, "swiglu", x), expected)


def test_label_smooth(target):
    label, prior = np.eye(5, dtype=np.float32)[[0, 3]], np.float32([0.1, 0.2, 0.3, 0.4, 0])
    assert_identical(run(target, "label_smooth", label), 0.9 * label + 0.1 / 5)
    assert_identical(run(target, "label_smooth", label, prior, 0.25), 0.75 * label + 0.25 * prior)
