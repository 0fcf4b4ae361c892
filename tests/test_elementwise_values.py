"""Each elementwise op on each dtype, and the cases that other libraries have got wrong."""

import math
import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import phikit as pk
from tests.reference import assert_elementwise, assert_identical, quietly
from tests.samples import (
    COMPLEXES,
    DTYPES,
    ELEMENTWISE,
    PHI_DTYPES,
    all_pairs,
    edge_values,
    every_value,
    on_targets,
    random_bits,
    random_values,
    run,
)

INF, NAN = math.inf, math.nan
REFUSED = [("subtract", "bool"), *(("floor_divide", dtype) for dtype in COMPLEXES)]
PAIRS = [(op, dtype) for op in ELEMENTWISE for dtype in DTYPES if (op, dtype) not in REFUSED]
PHI_PAIRS = [(op, dtype) for op, dtype in PAIRS if dtype in PHI_DTYPES[op]]
# These take paths through the scalar code that none of PHI's pairs does.
MORE_PAIRS = [
    *(("floor_divide", "uint32"), ("floor_divide", "uint64"), ("remainder", "int8")),
    *(("pow", "uint8"), ("pow", "bool"), ("maximum", "bool"), ("maximum", "complex64")),
    *(("minimum", "complex128"), ("minimum", "uint64"), ("multiply", "float8_e5m2")),
]
DEFAULT_PAIRS = PHI_PAIRS + MORE_PAIRS


def test_the_matrix_has_all_of_phis_pairs():
    assert len(PHI_PAIRS) == 79


@on_targets("op, dtype", PAIRS, cpu=DEFAULT_PAIRS, ptx=DEFAULT_PAIRS)
@quietly
def test_op_on_dtype(target, op, dtype):
    edges = all_pairs(edge_values(dtype), edge_values(dtype))
    x, y = (np.concatenate([edges[i], random_values(dtype, 1003, seed=i)]) for i in range(2))
    assert_elementwise(op, run(target, op, x, y), x, y)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("op", ELEMENTWISE)
@quietly
def test_every_pair_of_bytes(target, op, dtype):
    x, y = all_pairs(every_value(dtype), every_value(dtype))
    assert_elementwise(op, run(target, op, x, y), x, y)


def test_any_byte_but_zero_is_true(target):
    x, y = (np.array(each, np.uint8).view(bool) for each in ([2, 0, 255, 0], [4, 128, 0, 0]))
    assert_identical(run(target, "add", x, y), [True, True, True, False])


@on_targets(
    "op, dtype",
    [(op, dtype) for op in ("floor_divide", "remainder") for dtype in ("int32", "int64")],
    ptx=[("floor_divide", "int32"), ("remainder", "int64")],
)
class TestIntegerDivision:
    def test_the_minimum_over_minus_one_wraps(self, target, op, dtype):
        lowest = np.full(37, np.iinfo(dtype).min, dtype)
        expected = lowest if op == "floor_divide" else np.zeros_like(lowest)
        assert_identical(run(target, op, lowest, np.full(37, -1, dtype)), expected)

    def test_agrees_with_python_next_to_whole_quotients(self, target, op, dtype):
        rng, pairs = np.random.default_rng(0), []
        for bits, x_sign, y_sign in product(range(4, np.iinfo(dtype).bits - 1), (1, -1), (1, -1)):
            for _ in range(16):
                divisor = y_sign * int(rng.integers(1, 2 ** rng.integers(1, bits)))
                multiple = x_sign * int(rng.integers(2**bits)) // divisor * divisor
                pairs += [(multiple + offset, divisor) for offset in (-1, 0, 1)]
        pairs.sort()  # One large lane sends its whole vector the slow way, so keep like with like.
        x, y = np.array(pairs, dtype).T.copy()
        expected = [a // b if op == "floor_divide" else a % b for a, b in pairs]
        assert run(target, op, x, y).tolist() == expected

    def test_by_zero_gives_zero_and_warns_on_the_cpu(self, target, op, dtype):
        x, y = np.full(37, 7, dtype), np.full(37, 4, dtype)
        for position in (0, 20, 36):
            divisors = np.where(np.arange(37) == position, 0, y)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                got = target.get(getattr(pk, op)(target.put(x), target.put(divisors)))
            assert_identical(got, np.where(divisors == 0, 0, getattr(np, op)(x, y)))
            messages = [str(w.message) for w in caught if w.category is RuntimeWarning]
            assert messages == [f"divide by zero encountered in {op}"] * (target.name == "cpu")


def test_integer_division_by_zero_obeys_errstate():
    x = np.arange(40)
    with np.errstate(divide="raise"):
        with pytest.raises(FloatingPointError, match="divide by zero"):
            pk.floor_divide(x, x)
        assert_identical(pk.floor_divide(x + 1, x + 1), np.ones_like(x))


@on_targets(
    "op, dtype",
    [
        (op, dtype)
        for op in ("floor_divide", "remainder")
        for dtype in ("float16", "bfloat16", "float32", "float64")
    ],
    ptx=[("floor_divide", "float32"), ("remainder", "float64")],
)
class TestFloatDivision:
    def test_quotients_of_any_size(self, target, op, dtype):
        x, y = (random_bits(dtype, 4001, seed) for seed in range(2))
        assert_elementwise(op, run(target, op, x, y), x, y)

    @quietly
    def test_quotients_next_to_whole_numbers(self, target, op, dtype):
        y = random_values(dtype, 2001)
        counts = np.rint(np.geomspace(1, 2.0 ** (7 * y.itemsize), y.size))
        multiples = (y.astype(np.float64) * counts).astype(dtype)
        neighbours = [np.nextafter(multiples, np.array(to, dtype)) for to in (-INF, INF)]
        x, y = np.concatenate([multiples, *neighbours]), np.tile(y, 3)
        assert_elementwise(op, run(target, op, x, y), x, y)


@on_targets(
    "op, dtype, x, y, expected",
    [
        ("floor_divide", "float32", 1, 0.1, 9),
        ("floor_divide", "float32", 1, 0, INF),
        ("floor_divide", "float32", INF, 2, NAN),
        ("floor_divide", "float32", -1, INF, -1),
        ("floor_divide", "int32", -7, 2, -4),
        ("remainder", "float64", -1, 1, 0.0),
        ("remainder", "float64", 2, -1, -0.0),
        ("remainder", "float64", 1, 0, NAN),
        ("remainder", "float64", -1, INF, INF),
        ("remainder", "float64", 1e300, 1e-3, float(Fraction(1e300) % Fraction(1e-3))),
        ("remainder", "complex64", 5, 2, -1),
        ("remainder", "complex64", -5 + 7j, 2, 1 - 1j),
        ("remainder", "complex64", 5, 0, complex(NAN, NAN)),
        ("divide", "complex128", 1 + 1j, 0, complex(INF, INF)),
        ("divide", "complex128", 2.0**1000 * 2j, 2.0**1000 * (1 + 1j), 1 + 1j),
        ("pow", "int64", 3, 39, 3**39),
        ("pow", "int64", 3, 41, 3**41 - 2 * 2**64),
        ("pow", "int64", 2, -1, 0),
        ("pow", "int64", 0, -1, 0),
        ("pow", "int64", -1, -3, -1),
        ("pow", "int64", -1, -4, 1),
        ("pow", "complex64", 0, 0, 1),
        ("pow", "complex64", 1 + 1j, 2, 2j),
        ("pow", "complex64", 1e30, 2, INF),
        ("pow", "complex64", INF, 0.5, complex(INF, NAN)),
    ],
)
def test_known_answer(target, op, dtype, x, y, expected):
    got = run(target, op, np.full(37, x, dtype), np.full(37, y, dtype))
    assert_identical(got, np.full(37, expected, dtype))


@on_targets(
    "op, dtype",
    [(op, dtype) for op in ("maximum", "minimum") for dtype in ("float16", "float32", "float64")],
    ptx=[("maximum", "float32"), ("minimum", "float16")],
)
def test_nan_and_zeros_give_one_answer_in_every_position(target, op, dtype):
    zero = 0.0 if op == "maximum" else -0.0
    cases = [(0.0, -0.0, zero), (-0.0, 0.0, zero), (NAN, INF, NAN), (-INF, -NAN, NAN)]
    for length in (1, 7, 16, 45):
        for case in cases:
            x, y, expected = (np.full(length, each, dtype) for each in case)
            # In place, the tail is computed by other code.
            out = target.put(x)
            getattr(pk, op)(out, target.put(y), out=out)
            results = np.stack([target.get(out), run(target, op, x, y)])
            assert_identical(results, np.stack([expected, expected]))
            assert len({each.tobytes() for each in results.flat}) == 1


@on_targets("dtype", ["float32", "float64"], ptx=["float32"])
class TestFloatPower:
    @quietly
    def test_within_two_ulp_from_underflow_to_overflow(self, target, dtype):
        rng, size = np.random.default_rng(0), 3000
        # Near 1 the exponents are huge, and near sqrt(2) the logarithm's series is at its longest.
        bases = [
            abs(random_bits(dtype, size)),
            rng.normal(1, 1e-5, size),
            rng.normal(1.41, 0.01, size),
        ]
        x = np.concatenate(bases).astype(dtype)
        reach = 1.2 * math.log(np.finfo(dtype).max)
        y = (rng.uniform(-reach, reach, x.size) / np.log(x)).astype(dtype)
        assert_elementwise("pow", run(target, "pow", x, y), x, y)

    def test_powers_that_fit_are_exact(self, target, dtype):
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        cases = [(b, e, b**e) for b in range(-300, 300) for e in range(30) if abs(b**e) <= limit]
        cases += [(2, e, 2.0**e) for e in range(-149, 128)]
        cases += [(root * root, 0.5, root) for root in range(1000)]
        cases += [(value, 1, value) for value in random_values(dtype, 1000)]
        x, y, expected = np.array(cases, dtype).T.copy()
        assert_identical(run(target, "pow", x, y), expected)

    @quietly
    def test_scalar_exponents(self, target, dtype):
        x = np.concatenate([edge_values(dtype), random_values(dtype, 100)])
        for exponent, expected in {2: x * x, 0.5: np.sqrt(x), -1: 1 / x, 1: x}.items():
            assert_identical(run(target, "pow", x, exponent), expected, [x])
        for exponent in (0, 3, -2, 1.5, -0.5, INF, NAN):
            assert_elementwise("pow", run(target, "pow", x, exponent), x, exponent)


def test_complex_root_of_a_number_too_large_to_measure(target):
    x, y = np.full(5, 3e38 - 3e38j, np.complex64), np.full(5, 0.5, np.complex64)
    assert_elementwise("pow", run(target, "pow", x, y), x, y)
