"""The maths functions are within their ulps everywhere, on every target, and are vector code."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.kernels.scalar import polynomials
from tests import processes
from tests.pointwise_reference import EXACT, exact_and_ulp, trying_values
from tests.reference import assert_identical, assert_within, quietly
from tests.samples import FLOATS, all_pairs, complex_of, on_targets, random_values, run
from tests.test_cpu_assembly import ARM, X86, assembly

CASES = [(name, dtype) for name in EXACT for dtype in FLOATS]
SINGLE = [(name, "float32") for name in EXACT]
DOUBLE = [(name, "float64") for name in EXACT]
BY_MPMATH = ("erf", "erfinv", "lgamma", "digamma", "gelu")


def check(target, name, x):
    case = EXACT[name]
    exact, ulp = exact_and_ulp(name, x)
    got = run(target, case.op or name, x, **case.options)
    assert_within(got, exact, np.where(exact == 0, 0, case.ulps * ulp), x.dtype, [x])


@on_targets("name, dtype", CASES, cpu=[*SINGLE, *DOUBLE, ("gelu", "bfloat16")], ptx=SINGLE)
def test_the_whole_range(target, name, dtype):
    is_slow = target.name == "ptx" or (dtype == "float64" and name in BY_MPMATH)
    check(target, name, trying_values(dtype, 60 if is_slow else 3000))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", EXACT)
def test_a_dense_sweep_of_float32(cpu, name):
    check(cpu, name, np.arange(0, 2**32, 1021, dtype=np.uint32).view(np.float32))
    check(cpu, name, trying_values("float32", 300_000, seed=1))


@pytest.mark.parametrize("name", ["exp", "log", "sin", "gelu", "erfinv", "lgamma", "digamma"])
def test_a_result_does_not_depend_on_its_neighbours(name):
    x, op = trying_values("float32", 100), getattr(pk, name)
    order = np.random.default_rng(0).permutation(x.size)
    assert_identical(op(x[order]), op(x)[order])
    few = x[order][:7]  # Too few for a vector.
    assert_identical(op(few), op(x)[order][:7])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_round_results_are_exact(dtype):
    powers = np.arange(11, dtype=dtype)
    assert_identical(pk.log10((10 ** np.arange(11)).astype(dtype)), powers)
    assert_identical(pk.log2(np.ldexp(np.ones(11, dtype), -np.arange(11))), 0 - powers)
    ends = np.array([-np.inf, -1000, 0, 1000, np.inf], dtype)
    for op in (pk.tanh, pk.erf):
        assert_identical(op(ends), np.sign(ends))
    for op in (pk.sigmoid, pk.hardsigmoid):
        assert_identical(op(ends), (np.sign(ends) + 1) / 2)
    for op in (pk.gelu, pk.silu, pk.mish, pk.hardswish):
        assert_identical(op(ends), np.where(ends < 0, -0.0, ends))
    for op in (pk.exp, pk.cos, pk.cosh):
        assert_identical(op(0 * powers), 0 * powers + 1)


@pytest.mark.parametrize("name", [name for name in EXACT if name not in ("swish", "stanh")])
def test_the_definitions_and_defaults_are_those_of_pytorch(name):
    case = EXACT[name]
    op = case.op or name
    theirs = getattr(torch.nn.functional, op.replace("_", ""), None) or getattr(torch, op)
    x = torch.linspace(-25, 25, 1000, dtype=torch.float64)
    expected = theirs(x, **case.options)
    torch.testing.assert_close(getattr(pk, op)(x, **case.options), expected, equal_nan=True)


COMPLEX = [
    (op, t) for op in ("abs", "sign", "sqrt", "exp", "log") for t in ("complex64", "complex128")
]


@on_targets("op, dtype", COMPLEX, cpu=COMPLEX[::2], ptx=[("sqrt", "complex64")])
@quietly
def test_complex_functions(target, op, dtype):
    info, usual = np.finfo(dtype), random_values(dtype, 300)
    sizes = np.array([0, info.smallest_subnormal, 1e-30, 0.75, 1, 89, info.max, np.inf, np.nan])
    edges = complex_of(*all_pairs(*[np.concatenate([sizes, -sizes])] * 2), dtype)
    z = np.concatenate([usual, 1 + usual / 1000, edges])
    got, exact = run(target, op, z), getattr(np, op)(z.astype(np.clongdouble))
    expected = exact.astype(getattr(np, op)(z).dtype)
    is_finite = np.isfinite(expected) & np.isfinite(z)
    error = 2 * info.eps * abs(exact) + info.smallest_subnormal
    assert_within(
        got[is_finite], exact[is_finite], error[is_finite], expected.dtype, [z[is_finite]]
    )
    for part in (np.real, np.imag):
        # Beside a NaN, C leaves the sign of the other part open.
        a, b = (
            np.where(np.isnan(z) | np.isnan(expected), abs(part(e)), part(e))
            for e in (got, expected)
        )
        np.testing.assert_allclose(
            a[~is_finite], b[~is_finite], 4 * info.eps, info.smallest_subnormal
        )
    if op in ("sqrt", "log"):  # The side of the cut.
        assert_identical(np.signbit(got.imag)[z == z], np.signbit(z.imag)[z == z])


VECTORISED = ["exp", "log", "tanh", "erf", "sigmoid", "sin", "gelu"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(e, marks=[] if e in VECTORISED else pytest.mark.exhaustive)
        for e in EXACT
        if e != "hardsigmoid"
    ],
)
@pytest.mark.parametrize(
    ("processor", "vector", "double"),
    [
        (X86, r"v(fn?madd\d+|div|mul)ps.*ymm", r"cvtps2pd|cvtss2sd"),
        (ARM, r"f(mla|div|mul)\s+v\d+\.4s", r"fcvtl?\s"),
    ],
    ids=["x86", "arm"],
)
def test_kernels_are_float32_vector_code(name, processor, vector, double):
    case = EXACT[name]
    op = getattr(pk, case.op or name)
    text = assembly(
        lambda x: op(x, **case.options), [pk.MetaTensor((10_000,), "float32")], processor
    )
    assert re.search(vector, text)
    assert not re.search(double, text)
    # Only huge angles go to the C library.
    called = set(re.findall(r"^\s+(?:callq?|bl)\s+(\S+)", text, re.MULTILINE))
    assert not called or (name in ("sin", "cos", "tan") and f"{name}f" in text)


def test_a_processor_without_avx512_or_fma_instructions():
    script = """
        x = np.linspace(-104, 88, 1000, dtype=np.float32)
        exact = np.exp(x.astype(float))
        assert np.allclose(pk.exp(x), exact, rtol=2e-7, atol=2e-45)
        assert np.allclose(pk.sigmoid(x), exact / (1 + exact), rtol=2e-7, atol=2e-45)
    """
    processes.run(script, NUMBA_CPU_NAME="generic")


@pytest.mark.exhaustive
def test_the_coefficients_are_what_their_script_derives():
    script = Path(__file__).parents[1] / "tools" / "fit_polynomials.py"
    printed = subprocess.check_output([sys.executable, script], text=True)
    assert printed == Path(polynomials.__file__).read_text()
