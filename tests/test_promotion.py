"""Operands of different dtypes, and Python numbers."""

import numpy as np
import pytest

import phikit as pk
from phikit.errors import DTypeError, RangeError
from tests.reference import assert_elementwise, assert_identical, quietly
from tests.samples import (
    COMPLEXES,
    DTYPES,
    ELEMENTWISE,
    NARROW_FLOATS,
    REDUCTIONS,
    all_pairs,
    edge_values,
    on_targets,
    run,
)

NUMBERS = [True, 1, 1.0, 1j]


@pytest.mark.parametrize("op", ELEMENTWISE)
@quietly
def test_result_dtypes_are_numpys(op):
    operands = [*(np.ones(1, dtype) for dtype in DTYPES), *NUMBERS]
    for x in operands[: len(DTYPES)]:
        meta = pk.MetaTensor(x.shape, x.dtype)
        for y in operands:
            is_complex = x.dtype.name in COMPLEXES or np.iscomplexobj(y)
            # NumPy has no complex remainder.
            like = np.divide if op == "remainder" and is_complex else getattr(np, op)
            try:
                expected = like(x, y).dtype
            except TypeError:
                with pytest.raises(DTypeError):
                    getattr(pk, op)(meta, y)
            else:
                assert getattr(pk, op)(meta, y).dtype == expected, (x, y)
                assert getattr(pk, op)(y, meta).dtype == expected, (y, x)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduced_dtypes_are_numpys(op):
    for dtype in DTYPES:
        expected = getattr(np, op)(np.ones((2, 2), dtype), 0).dtype
        assert getattr(pk, op)(pk.MetaTensor((2, 2), dtype), 0).dtype == expected, dtype


@pytest.mark.parametrize(
    "x, y, expected",
    [
        ("int32", "float32", "float64"),
        ("int64", "float16", "float64"),
        ("int32", "bfloat16", "float64"),
        ("int32", "int64", "int64"),
        ("uint8", "int8", "int16"),
        ("uint64", "int64", "float64"),
        ("bool", "float32", "float32"),
        ("int64", "complex64", "complex128"),
        ("float16", "bfloat16", "float32"),
        ("float8_e4m3fn", "float8_e5m2", "float32"),
        ("float32", np.float64(1), "float64"),
        ("int32", np.array(1, np.int64), "int64"),
        ("int8", 1, "int8"),
        ("bool", 1, "int64"),
        ("bool", 1.0, "float64"),
        ("int8", 1.0, "float64"),
        ("int8", 1j, "complex128"),
        ("bfloat16", 1.0, "bfloat16"),
        ("bfloat16", 1j, "complex64"),
    ],
)
def test_promotion(x, y, expected):
    y = pk.MetaTensor((3,), y) if isinstance(y, str) else y
    assert pk.add(pk.MetaTensor((3,), x), y) == pk.MetaTensor((3,), expected)


@on_targets(
    "x_dtype, y_dtype",
    [(a, b) for a in DTYPES for b in DTYPES if a < b],
    cpu=[
        *(("int8", "uint8"), ("float32", "int32"), ("bfloat16", "float16"), ("bool", "float32")),
        *(("complex64", "int64"), ("int64", "uint64"), ("float8_e4m3fn", "int8")),
    ],
    ptx=[("int8", "uint8"), ("bfloat16", "float16"), ("complex64", "int64")],
)
def test_mixed_dtypes(target, x_dtype, y_dtype):
    x, y = all_pairs(edge_values(x_dtype), edge_values(y_dtype))
    assert_elementwise("subtract", run(target, "subtract", x, y), x, y)


@on_targets(
    "op, dtype, number",
    [
        ("add", "int64", 2**53 + 1),
        ("add", "uint64", 2**64 - 1),
        ("multiply", "float32", 1),
        ("multiply", "float32", 0.1),
        ("multiply", "float32", 2**100),
        ("multiply", "bfloat16", 0.1),
        ("subtract", "int8", 0.5),
        ("subtract", "float32", 1j),
        ("divide", "uint8", 300),
        ("maximum", "int32", True),
    ],
    ptx=[("add", "int64", 2**53 + 1), ("multiply", "bfloat16", 0.1), ("subtract", "float32", 1j)],
)
def test_a_python_number_on_either_side(target, op, dtype, number):
    x = edge_values(dtype)
    assert_elementwise(op, run(target, op, x, number), x, number)
    assert_elementwise(op, run(target, op, number, x), number, x)


def test_a_repeated_call_reads_the_new_number(target):
    x = np.arange(40, dtype=np.float32)
    for number in (2.0, -0.0, 0.0, 3, 2.0):
        assert_identical(run(target, "multiply", x, number), x * number)


def test_two_python_numbers_give_a_numpy_scalar():
    assert repr(pk.add(1, 2)) == repr(np.int64(3))
    assert repr(pk.divide(1, 2)) == repr(np.float64(0.5))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@quietly
def test_a_huge_integer_meets_a_narrow_float_as_a_float(dtype):
    assert_identical(pk.multiply(np.ones(3, dtype), 2**70), np.full(3, 2.0**70, dtype))


def test_a_float_too_large_for_the_array_overflows_with_numpys_warning():
    with pytest.warns(RuntimeWarning, match="overflow"):
        got = pk.multiply(np.full(3, 1e-3, np.float16), 1e5)
    assert_identical(got, np.full(3, np.inf, np.float16))


@pytest.mark.parametrize(
    "dtype, number, shown",
    [
        ("uint8", 300, "300"),
        ("uint8", -1, "-1"),
        ("int64", 2**63, str(2**63)),
        pytest.param("bfloat16", 2**2000, "an integer of 2001 bits", id="bfloat16-huge"),
        pytest.param("float64", 2**20000, "an integer of 20001 bits", id="float64-huge"),
    ],
)
def test_an_integer_that_does_not_fit_is_refused(target, dtype, number, shown):
    with pytest.raises(OverflowError) as caught:
        run(target, "add", np.ones(3, dtype), number)
    assert isinstance(caught.value, RangeError)
    assert str(caught.value) == (
        f"add: argument 'y' is {shown}, expected a number that fits in {dtype}"
    )
