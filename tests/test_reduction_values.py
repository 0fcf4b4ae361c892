"""Each reduction on each dtype, and the cases that other libraries have got wrong."""

import math

import numpy as np
import pytest

import phikit as pk
from tests.reference import assert_identical, assert_reduction, quietly
from tests.samples import (
    COMPLEXES,
    DTYPES,
    FLOATS,
    PHI_DTYPES,
    REDUCTIONS,
    all_pairs,
    edge_values,
    every_value,
    on_targets,
    random_values,
    run,
)

INF, NAN = math.inf, math.nan
PAIRS = [(op, dtype) for op in REDUCTIONS for dtype in DTYPES]
PHI_PAIRS = [(op, dtype) for op, dtype in PAIRS if dtype in PHI_DTYPES[op]]
# These take paths through the scalar code that none of PHI's pairs does.
MORE_PAIRS = [
    *(("max", "bfloat16"), ("min", "float8_e4m3fn"), ("max", "complex64"), ("min", "bool")),
    *(("prod", "bool"), ("any", "float16"), ("nansum", "float8_e4m3fn"), ("mean", "uint16")),
]
DEFAULT_PAIRS = PHI_PAIRS + MORE_PAIRS
# A shape and an axis for each kind of loop.
LAYOUTS = {
    "rows": ((37, 301), 1),
    "columns": ((301, 37), 0),
    "short rows": ((301, 5), 1),
    "tall columns": ((3001, 3), 0),
    "whole": ((40_001,), None),
}


def test_the_matrix_has_all_of_phis_pairs():
    assert len(PHI_PAIRS) == 72


def telling_values(op, dtype, shape):
    """Random values for which the answer is not a foregone 0, infinity, True or False."""
    x, rng = random_values(dtype, shape), np.random.default_rng(1)
    is_rare = rng.random(shape) < 1 / max(shape)
    if op in ("all", "any") or (dtype == "bool" and op not in ("sum", "nansum", "mean")):
        is_zero = is_rare if op in ("all", "prod", "min", "amin") else ~is_rare
        return np.where(is_zero, np.zeros_like(x), np.where(x == 0, np.ones_like(x), x))
    if op == "prod" and dtype in COMPLEXES:
        return (x / abs(x)).astype(dtype)
    if op == "prod" and dtype in FLOATS:
        sizes = np.where(rng.random(shape) < 30 / max(shape), rng.uniform(0.8, 1.2, shape), 1)
        return (sizes * rng.choice([-1, 1], shape)).astype(dtype)
    if op == "nansum" and dtype in FLOATS + COMPLEXES:
        x[rng.random(shape) < 0.1] = NAN
    return x | 1 if op == "prod" else x


@on_targets("op, dtype", PAIRS, cpu=DEFAULT_PAIRS, ptx=DEFAULT_PAIRS)
def test_op_on_dtype(target, op, dtype):
    shape, axis = LAYOUTS["rows"]
    x = telling_values(op, dtype, shape)
    assert_reduction(op, run(target, op, x, axis), x, axis)


@on_targets(
    "op, dtype",
    [(op, dtype) for op, dtype in PAIRS if op not in ("amax", "amin")],
    cpu=[
        *(("sum", "bool"), ("sum", "int8"), ("sum", "float32"), ("nansum", "complex128")),
        *(("mean", "float16"), ("prod", "float64"), ("max", "float32"), ("min", "int64")),
        ("all", "bool"),
    ],
    ptx=[("sum", "float32"), ("max", "float32")],
)
@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_op_on_dtype_in_the_other_loops(target, op, dtype, layout):
    shape, axis = LAYOUTS[layout]
    x = telling_values(op, dtype, shape)
    assert_reduction(op, run(target, op, x, axis), x, axis)


def _has_one_answer(op, dtype):
    """With infinities or NaNs in it, a complex product or extreme depends on the order."""
    return dtype not in COMPLEXES or op not in ("prod", "mean", "max", "min", "amax", "amin")


EDGE_PAIRS = [pair for pair in PAIRS if _has_one_answer(*pair)]
DEFAULT_EDGE_PAIRS = [pair for pair in DEFAULT_PAIRS if _has_one_answer(*pair)]


@on_targets("op, dtype", EDGE_PAIRS, cpu=DEFAULT_EDGE_PAIRS, ptx=DEFAULT_EDGE_PAIRS)
@quietly
def test_pairs_of_edge_values(target, op, dtype):
    edges = edge_values(dtype)
    if dtype in FLOATS and op in ("sum", "nansum", "mean", "prod"):
        # Where these overflow or underflow on the way, a wider reference would not.
        sizes = abs(edges.astype(np.float64))
        edges = edges[~((sizes > 100) & (sizes < INF) | (sizes < 0.01) & (sizes > 0))]
    first, last = all_pairs(edges[:: len(edges) // 30 + 1], edges)
    x = np.ones((len(first), 301), dtype) if op == "prod" else np.repeat(first[:, None], 301, 1)
    x[:, 0], x[:, -1] = first, last
    assert_reduction(op, run(target, op, x, 1), x, 1)


@on_targets(
    "op, dtype",
    [(op, dtype) for op in ("max", "min") for dtype in FLOATS[:4]],
    cpu=[("max", "bfloat16"), ("min", "float8_e4m3fn")],
    ptx=[("min", "float8_e4m3fn")],
)
def test_every_narrow_float_has_its_place_in_the_order(target, op, dtype):
    values = every_value(dtype)
    x = np.repeat(np.random.default_rng(0).permutation(values)[:, None], 17, 1)
    x[:, 5] = values
    assert_reduction(op, run(target, op, x, 1), x, 1)


@on_targets(
    "op, special, rest, expected",
    [
        *(("max", NAN, INF, NAN), ("max", -NAN, 1, NAN), ("max", 0.0, -0.0, 0.0)),
        *(("min", NAN, -INF, NAN), ("min", -0.0, 0.0, -0.0), ("sum", INF, 1, INF)),
        *(("sum", NAN, 1, NAN), ("sum", -0.0, -0.0, 0.0), ("nansum", NAN, -0.0, 0.0)),
        *(("any", NAN, -0.0, True), ("all", -0.0, NAN, False)),
    ],
    ptx=[
        *(("max", NAN, INF, NAN), ("max", 0.0, -0.0, 0.0)),
        *(("sum", INF, 1, INF), ("sum", -0.0, -0.0, 0.0)),
    ],
)
def test_nan_and_zeros_give_one_answer_in_every_position(target, op, special, rest, expected):
    for length, axis in ((301, 1), (37, 0), (5, 1), (4, 1)):
        positions = np.arange(max(length, 37)) % length
        x = np.where(np.arange(length) == positions[:, None], special, rest).astype(np.float32)
        got = run(target, op, x if axis else x.T.copy(), axis)
        assert_identical(got, np.full(len(x), expected, bool if op in ("all", "any") else x.dtype))


@on_targets(
    "shape, axis",
    [
        ((400_000,), None),
        ((2, 200_000), 1),
        ((200_000, 2), 0),
        ((20_000, 37), 0),
        ((500, 3, 301), (0, 2)),
        ((50_000, 2, 5), (0, 2)),
    ],
    ptx=[((400_000,), None), ((200_000, 2), 0), ((20_000, 37), 0)],
)
def test_float32_sums_do_not_drift(target, shape, axis):
    # Added in order, equal terms all round the same way, and small ones vanish behind a large one.
    tenths, behind_large = np.full(shape, 0.1, np.float32), np.ones(shape, np.float32)
    behind_large[(0,) * len(shape)] = 2**24
    for x in (tenths, behind_large):
        assert_reduction("sum", run(target, "sum", x, axis), x, axis)


@on_targets("rows", [20_000_000], ptx=[])
def test_float32_ones_sum_past_two_to_the_24(target, rows):
    x = np.ones((rows, 2), np.float32)
    assert_identical(run(target, "sum", x, 0), np.full(2, rows, np.float32))


@pytest.mark.parametrize(
    "op, dtype, value, shape, expected",
    [
        ("sum", "bfloat16", 1, (2, 1000), 1000),
        ("mean", "float16", 1, (2, 70_000), 1),
        ("mean", "float16", 60_000, (2, 301), 60_000),
        ("sum", "float32", 3e38, (2, 301), INF),
    ],
)
def test_narrow_floats_neither_stall_nor_overflow_early(target, op, dtype, value, shape, expected):
    got = run(target, op, np.full(shape, value, dtype), 1)
    assert_identical(got, np.full(2, expected, dtype))


@on_targets(
    "dtype, value",
    [("bool", 1), ("int8", -128), ("uint8", 255), ("int16", -32768), ("uint16", 65535)],
    cpu=[("bool", 1), ("int8", -128)],
    ptx=[("bool", 1), ("int8", -128)],
)
def test_small_integers_do_not_overflow_on_the_way(target, dtype, value):
    layouts = [((2, 70_000), 1), ((3001, 37), 0), ((3001, 16), 1)]
    for shape, axis in layouts if target.name != "ptx" else layouts[:2]:
        got = run(target, "sum", np.full(shape, value, dtype), axis)
        assert set(got.tolist()) == {value * shape[axis]}


@pytest.mark.parametrize(
    "op, values, dtype, expected",
    [
        ("sum", [100, 100], "int8", np.int64(200)),
        ("sum", [200, 100], "uint8", np.uint64(300)),
        ("prod", [2**20, 2**20], "int32", np.int64(2**40)),
        ("mean", [1, 2], "int32", np.float64(1.5)),
        ("mean", [2**31 - 1, 2**31 - 1], "int32", np.float64(2**31 - 1)),
        ("mean", [1, 0, 0], "bool", np.float64(1 / 3)),
        ("mean", [3e38] * 3, "float32", np.float32(INF)),
        ("nansum", [1 + 2j, complex(5, NAN), complex(NAN, 5)], "complex64", np.complex64(1 + 2j)),
        ("all", [1j, NAN], "complex64", np.True_),
    ],
)
def test_known_answer(op, values, dtype, expected):
    assert_identical(getattr(pk, op)(np.array(values, dtype)), expected)


@on_targets(
    "op, source, dtype",
    [
        ("sum", "int32", "int8"),
        ("sum", "int8", "uint64"),
        ("sum", "int8", "float64"),
        ("sum", "float32", "int32"),
        ("sum", "float32", "bool"),
        ("sum", "float32", "complex128"),
        ("nansum", "float32", "int64"),
        ("mean", "int32", "int32"),
        ("mean", "float32", "bool"),
        ("prod", "float32", "bool"),
    ],
    ptx=[("sum", "float32", "int32"), ("mean", "float32", "bool")],
)
def test_dtype_casts_each_element_first(target, op, source, dtype):
    # Quarters add up exactly in any order. Some rows are all zero, and some have no zero.
    x = (np.random.default_rng(0).integers(-400, 400, (37, 301)) / 4).astype(source)
    x[0], x[1] = 0, 3
    if op == "nansum":
        x[:, ::7] = NAN
    assert_identical(run(target, op, x, 1, dtype=dtype), getattr(np, op)(x, 1, dtype=dtype))


def test_a_narrow_dtype_rounds_the_elements_but_not_the_running_sum():
    x = np.full(5000, 1 + 2.0**-11, np.float32)
    assert_identical(pk.sum(x, dtype="float16"), np.float16(5000))


@on_targets(
    "op, expected",
    [("sum", 0), ("nansum", 0), ("prod", 1), ("mean", NAN), ("all", True), ("any", False)],
    ptx=[("sum", 0), ("mean", NAN), ("all", True)],
)
def test_no_elements_give_the_identity(target, op, expected):
    dtype = bool if op in ("all", "any") else np.float32
    for shape, axis, left in [((0,), None, ()), ((3, 0), 1, (3,)), ((0, 2, 3), (0, 1), (3,))]:
        got = run(target, op, np.empty(shape, np.float32), axis)
        assert_identical(got, np.full(left, expected, dtype))


@pytest.mark.parametrize("op", REDUCTIONS)
def test_an_empty_result_needs_no_identity(target, op):
    x = np.empty((0, 3), np.float32)
    assert_identical(run(target, op, x, 1), getattr(np, op)(x, 1))


@pytest.mark.parametrize("axis", [None, (), 0, -1])
def test_zero_dimensional_input(target, axis):
    assert_identical(run(target, "sum", np.array(2.5, np.float32), axis), np.float32(2.5))


def test_no_axes_reduce_nothing(target):
    x = random_values("int8", (5, 40))
    assert_identical(run(target, "sum", x, ()), x.astype(np.int64))


def test_the_same_call_gives_the_same_bits(target):
    x = random_values("float32", 40_001)
    assert len({run(target, "sum", x).tobytes() for _ in range(3)}) == 1
