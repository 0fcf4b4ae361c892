"""Conversions between dtypes, which happen inside the kernels and round once."""

import itertools

import numpy as np
import pytest

import phikit as pk
from tests.reference import assert_identical, quietly
from tests.samples import (
    COMPLEXES,
    DTYPES,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    edge_values,
    every_value,
    on_targets,
    random_bits,
    random_values,
    run,
)


def converted(target, x, dtype):
    """`x` as `dtype`, by way of an op that changes nothing and an `out` of that dtype."""
    source, out = target.put(x), target.put(np.zeros(x.shape, dtype))
    return target.get(pk.maximum(source, source, out=out))


@quietly
def ladder(dtype):
    """A narrow float's finite values from 0 up, and the rung that would follow the largest."""
    values = every_value(dtype).astype(np.float64)
    values = values[np.isfinite(values) & ~np.signbit(values)]
    return np.append(values, 2 * values[-1] - values[-2])


@on_targets("dtype", NARROW_FLOATS, ptx=["float16", "float8_e4m3fn"])
@quietly
def test_every_narrow_float_widens_exactly(target, dtype):
    x = every_value(dtype)
    assert_identical(run(target, "multiply", x, np.float32(1)), x.astype(np.float32), [x])


@on_targets(
    "source, dtype",
    [(source, dtype) for source in ("float32", "float64") for dtype in NARROW_FLOATS],
    ptx=[("float32", "float16"), ("float64", "bfloat16"), ("float32", "float8_e4m3fn")],
)
@quietly
def test_narrowing_rounds_to_nearest_even_at_every_boundary(target, source, dtype):
    rungs = ladder(dtype)
    below, above = rungs[:-1], rungs[1:]
    ties = ((below + above) / 2).astype(source)
    even = np.where(np.arange(len(ties)) % 2, above, below)
    x = np.concatenate([below, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([below, below, even, above])
    beyond = [np.finfo(source).max, np.inf, np.nan]
    x, expected = (np.concatenate([each, beyond, -each]) for each in (x, expected))
    assert_identical(converted(target, x.astype(source), dtype), expected.astype(dtype), [x])


@on_targets("source", ["int32", "int64", "uint64"], ptx=["int64"])
@quietly
def test_integers_round_once_to_bfloat16(target, source):
    # Rounded to float64 or float32 first, the neighbours of a tie would become the tie.
    rungs = [int(each) for each in ladder("bfloat16") if 2**10 <= each < np.iinfo(source).max]
    cases = []
    for index, (below, above) in enumerate(itertools.pairwise(rungs)):
        tie = (below + above) // 2
        cases += [(tie - 1, below), (tie, above if index % 2 else below), (tie + 1, above)]
    if source != "uint64":
        cases += [(-value, -nearest) for value, nearest in cases]
    x, expected = np.array(cases, source).T.copy()
    assert_identical(converted(target, x, "bfloat16"), expected.astype("bfloat16"), [x])


def _rank(dtype):
    kinds = [["bool"], INTEGERS[1::2], INTEGERS[::2], FLOATS, COMPLEXES]
    return next(rank for rank, names in enumerate(kinds) if dtype in names)


@on_targets(
    "source, dtype",
    [(a, b) for a in DTYPES for b in DTYPES if a != b and _rank(a) <= _rank(b)],
    cpu=[
        *(("bool", "bfloat16"), ("bool", "int8"), ("int8", "int64"), ("uint8", "int16")),
        *(("int64", "int8"), ("uint64", "float32"), ("uint32", "complex128")),
        *(("int16", "float8_e4m3fn"), ("bfloat16", "float16"), ("float16", "complex64")),
        *(("float64", "float32"), ("complex128", "complex64")),
    ],
    ptx=[("uint64", "float32"), ("complex128", "complex64")],
)
@quietly
def test_cast_into_out(target, source, dtype):
    x = np.concatenate([edge_values(source), random_values(source, 301)])
    exactly = x.astype(np.float32) if source in NARROW_FLOATS else x
    assert_identical(converted(target, x, dtype), exactly.astype(dtype), [x])


@on_targets(
    "source, dtype",
    [(source, dtype) for source in ("float16", "float32", "float64") for dtype in INTEGERS],
    cpu=[("float64", "int64"), ("float64", "uint64"), ("float32", "int8")],
    ptx=[("float64", "uint64")],
)
@quietly
def test_floats_truncate_then_wrap_and_are_zero_beyond_64_bits(target, source, dtype):
    limits = np.array([2.0**63, -(2.0**63), 2.0**64, 1.5 * 2.0**63, 2.0**31, 300.5], source)
    x = np.concatenate([limits, edge_values(source), random_bits(source, 1000)])
    top = 2**64 if dtype == "uint64" else 2**63
    whole = [int(each) % 2**64 if -(2**63) <= each < top else 0 for each in x.tolist()]
    expected = np.array(whole, np.uint64).astype(dtype)
    assert_identical(run(target, "sum", x, (), dtype=dtype), expected, [x])


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_a_python_float_rounds_once(dtype):
    one, following = ladder(dtype)[ladder(dtype) >= 1][:2].tolist()
    just_past_the_tie = (one + following) / 2 + 2.0**-40
    got = pk.multiply(np.ones(3, dtype), just_past_the_tie)
    assert_identical(got, np.full(3, following, dtype))
