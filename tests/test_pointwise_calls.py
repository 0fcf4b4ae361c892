"""What all pointwise ops share: dtypes, MetaTensors, `out`, tracing, errors and help."""

import inspect
import pickle
import pydoc

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, DTypeError, RangeError, ShapeError
from tests.pointwise_reference import EXACT
from tests.reference import assert_identical
from tests.samples import DTYPES, NARROW_FLOATS, random_values
from tests.test_pointwise_values import BINARY, UNARY

OPS = sorted(
    {*UNARY, *BINARY, *(case.op or name for name, case in EXACT.items())}
    | {"cast", "where", "elementwise_pow", "add_n", "div_scale", "swiglu", "label_smooth"}
)
NUMPY_NAMES = {"less_than": "less", "greater_than": "greater", "elementwise_pow": "power"}


def call(name, x, **options):
    """The op, with `x` for each array that it needs."""
    op, others = getattr(pk, name), {"dtype": "float32", "value": 1, "inputs": [x, x]}
    parameters = inspect.signature(op).parameters.values()
    return op(*(others.get(p.name, x) for p in parameters if p.default is p.empty), **options)


@pytest.mark.parametrize("name", OPS)
def test_an_op_looks_like_a_function_written_by_hand(name):
    op = getattr(pk, name)
    assert name in pk.__all__
    assert pickle.loads(pickle.dumps(op)) is op
    assert f"\n{name}(" in pydoc.render_doc(op, renderer=pydoc.plaintext)
    assert inspect.signature(op).parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY


@pytest.mark.parametrize("name", OPS)
def test_meta_tensors_traces_and_out_agree_with_a_plain_call(name):
    x = random_values("int32" if "bitwise" in name else "float32", 64)
    expected = call(name, x)
    meta = pk.MetaTensor(expected.shape, expected.dtype)
    assert call(name, pk.MetaTensor(x.shape, x.dtype)) == meta
    assert pk.fuse(lambda x: call(name, x))(pk.MetaTensor(x.shape, x.dtype)) == meta
    out = np.empty_like(expected)
    assert call(name, x, out=out) is out
    assert_identical(out, expected)


def ufunc_of(name):
    function = getattr(np, NUMPY_NAMES.get(name, name), None)
    return function if isinstance(function, np.ufunc) else None


@pytest.mark.parametrize("name", [*filter(ufunc_of, OPS)])
def test_result_dtypes_are_numpys(name):
    ufunc = ufunc_of(name)
    for dtype in map(np.dtype, set(DTYPES) - set(NARROW_FLOATS) - {"complex64", "complex128"}):
        x = pk.MetaTensor((None, 3), dtype)
        try:
            expected = ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))[-1]
        except TypeError:
            with pytest.raises(DTypeError, match=f"^{name}: argument 'x' has dtype {dtype}, exp"):
                call(name, x)
        else:
            assert call(name, x) == pk.MetaTensor((None, 3), expected)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integers_are_converted_for_the_maths_functions(dtype):
    x = np.arange(10, dtype=dtype)
    assert_identical(pk.sqrt(x), np.sqrt(x))


def test_parameters_have_no_say_in_the_dtype_and_keep_their_precision():
    x = np.full(40, -1000, "float16")
    assert_identical(pk.leaky_relu(x, np.float64(1e-7)), np.full(40, -1e-4, "float16"))
    assert_identical(pk.leaky_relu(x, 1e-7), np.full(40, -1e-4, "float16"))


def test_a_new_parameter_runs_the_same_kernel():
    x = np.float32([-1, 1])
    assert [pk.leaky_relu(x, slope)[0] for slope in (0.5, 2.0, 3.0, 4.0)] == [-0.5, -2, -3, -4]
    assert pk.explain(pk.elu, x, 0.5).steps == pk.explain(pk.elu, x, 2.0).steps


def test_compositions_and_parameters_fuse():
    def block(x, slope):
        halves = pk.swiglu(x)
        return pk.add_n([pk.leaky_relu(halves, slope), pk.label_smooth(halves, None, slope)])

    x, fused = random_values("float32", (4, 64)), pk.fuse(block)
    for slope in (0.25, 0.5):
        assert_identical(fused(x, slope), block(x, slope))
    assert len(pk.explain(fused, x, 0.25).steps) == 1


REAL, WHOLE, COMPLEX = (np.ones(3, each) for each in ("float32", "int64", "complex64"))


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("sin", [COMPLEX], DTypeError, "'x' has dtype complex64, expected a real dtype"),
        ("relu", [WHOLE > 0], DTypeError, "'x' has dtype bool, expected an integer or float"),
        ("bitwise_or", [WHOLE, 1.0], DTypeError, "'y' has dtype float64, expected an integer"),
        ("bitwise_or", [WHOLE, WHOLE.view("u8")], DTypeError, "which no integer dtype holds"),
        ("elu", [REAL, 1j], DTypeError, "'alpha' has dtype complex128, expected a real dtype"),
        ("fill", [REAL, 1j], DTypeError, "'value' has dtype complex128, expected a real dtype"),
        ("fill", [WHOLE, 2**70], RangeError, "'value' is .*, expected a number that fits"),
        ("equal", [REAL, 10**400], RangeError, "'y' is .*, expected a number that fits"),
        (
            "cast",
            [REAL, "float" * 2],
            DTypeError,
            "'dtype' has dtype 'floatfloat', expected one of",
        ),
        ("where", [REAL, REAL, REAL[:2]], ShapeError, "'y' has size 2 in dim 0, expected 1 or 3"),
        ("gelu", [REAL, "fast"], ArgumentError, "'approximate' is 'fast', expected 'none'"),
        ("round", [REAL, 0.5], ArgumentError, "'decimals' is 0.5, expected an integer"),
        ("celu", [REAL, 0], ArgumentError, "'alpha' is 0"),
        ("hardtanh", [REAL, 2, 1], ArgumentError, "'min_val' is 2, expected at most"),
        ("softshrink", [REAL, -1], ArgumentError, "'lambd' is -1, expected at least 0"),
        ("swiglu", [REAL], ShapeError, r"'x' is float32\[3\], expected a last dim of even size"),
        ("add_n", [[]], ArgumentError, "'inputs' is empty"),
        ("label_smooth", [1.0], ShapeError, "expected a last dim"),
    ],
)
def test_errors(name, arguments, error, message):
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        getattr(pk, name)(*arguments)


def test_narrow_floats_pass_through_sign_ops_into_others(target):
    def spread(x):
        size = abs(x)
        return pk.sum(size, axis=1), pk.max(-x, axis=0), pk.where(x > 0, x, size) / 3

    x = random_values("bfloat16", (3, 40))
    wide = spread(x.astype(np.float32))
    for got, expected in zip(pk.fuse(spread)(target.put(x)), wide, strict=True):
        assert_identical(target.get(got), expected.astype(x.dtype))
