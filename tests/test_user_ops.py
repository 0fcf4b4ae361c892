"""`pk.elementwise` and `pk.reduction` make a function of numbers a full op."""

import functools
import inspect
import math
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import phikit as pk
from phikit import dispatch
from phikit.errors import ArgumentError, AxisError, DTypeError, RangeError, ShapeError, TraceError
from phikit.ops import call as single_calls
from tests.fused import REPEATS, assert_same, call, explained, whole

X, Y = whole((6, 40)), whole(40, seed=1)
SLOPE = 2


@pytest.fixture(autouse=True)
def table_as_it_was():
    with mock.patch.dict(dispatch.ops), mock.patch.dict(dispatch.functions):
        built_in = set(dispatch.ops)
        yield
        for name in set(dispatch.ops) - built_in:
            dispatch.forget(name)


def lerp(start, end, weight=0.5):
    """The point `weight` of the way from `start` to `end`."""
    return start + weight * (end - start)


def squares(total, x):
    return total + x * x


def largest(best, x):
    return x if x > best or x != x else best


def by_python(function, *arrays):
    return np.vectorize(function, [np.result_type(*arrays)])(*arrays)


def test_an_elementwise_op_broadcasts_and_fills_out(target):
    op, expected = pk.elementwise(lerp), lerp(X, Y, 0.25)
    assert_same(call(target, op, X, Y, 0.25), expected)
    assert_same(call(target, op, X, weight=0.75, end=target.put(Y)), lerp(X, Y, 0.75))
    assert_same(call(target, op, X, Y), lerp(X, Y))
    out = target.put(X)
    assert op(out, target.put(Y), 0.25, out=out) is out
    assert_same(target.get(out), expected)


def test_it_looks_like_a_built_in_op():
    op = pk.elementwise(lerp)
    assert (op.__name__, op.__doc__) == ("lerp", lerp.__doc__)
    assert str(inspect.signature(op)) == "(start, end, weight=0.5, *, out=None)"
    assert [each.key[1:] for each in pk.list_kernels("lerp")] == [
        each.key[1:] for each in pk.list_kernels("add")
    ]
    assert op(pk.MetaTensor((None, 1), "bfloat16"), pk.MetaTensor((3,), "int8")) == pk.MetaTensor(
        (None, 3), "bfloat16"
    )
    assert pk.explain(op, X, Y).key == ("lerp", "cpu", "contiguous")
    assert pk.explain(op, X, Y).steps[0].kernel.startswith("lerp(float32, float32, float32)")
    assert torch.equal(op(torch.from_numpy(X), Y), torch.from_numpy(lerp(X, Y)))
    with pytest.raises(ShapeError, match=r"^lerp: argument 'end' has size 6 in dim 0"):
        op(X, X[:, 0])


def test_on_python_numbers_it_is_the_python_function():
    result = pk.elementwise(lerp)(1, 3, weight=0.25)
    assert (type(result), result) == (float, 1.5)


def test_a_repeated_call_skips_planning():
    op = pk.elementwise(lerp)
    for _ in range(REPEATS):
        op(X, Y, 0.5)
    with mock.patch.object(single_calls, "_plan_for", side_effect=AssertionError):
        assert_same(op(X, Y, 2.0), lerp(X, Y, 2.0))


def tangled(x, y, *, limit=3):
    if x < 0 and not y > 1:
        return 0.0 if y == 0 else -1.0
    before = x
    for _ in range(2):
        x += min(y, limit)
    return before if -1 <= x < 2 else max(abs(x), y) / 2


def test_branches(target):
    assert_same(call(target, pk.elementwise(tangled), X, Y), by_python(tangled, X, Y))


def test_each_element_has_its_own_exponent(target):
    op = pk.elementwise(lambda x, y: x**y + x**2)
    x, y = abs(X) + 1, np.resize(np.float32([2, 0, 3, 1, 4]), X.shape)
    assert_same(call(target, op, x, y), x**y + x**2)


def test_narrow_floats_round_once(target):
    op = pk.elementwise(lambda x: (x * 1e5 + 1) / 1e5 if x != 0.1 else 7)
    x = np.float16([0.1, 1, 300])
    assert_same(call(target, op, x), np.float16([7, 1, 300]))


@pytest.mark.parametrize(
    "body, given, result",
    [
        (lambda x: x * 0.5, "float32", "float32"),
        (lambda x: x * 0.5, "int8", "float64"),
        (lambda x: x + 1, "int8", "int8"),
        (lambda x: x > 0, "float32", "bool"),
        (lambda x: 1.0 if x > 0 else -1.0, "float16", "float16"),
        (lambda x: 1 if x > 0 else -1, "float32", "int64"),
        (lambda x: x if x > 1 else 0.0 if x < 0 else 1.0, "float32", "float32"),
        (lambda x: x * np.float64(2), "float32", "float64"),
        (lambda x: pk.exp(x) * 1j, "float32", "complex64"),
    ],
)
def test_result_dtypes(body, given, result):
    assert pk.elementwise(body)(pk.MetaTensor((2,), given)).dtype == result


def test_dtypes_promote_or_refuse():
    op = pk.elementwise(dtypes=["float32", "float64"], name="double")(lambda x: x + x)
    assert_same(op(np.int8([100])), np.float32([200]))
    assert op(pk.MetaTensor((), "int32")).dtype == "float64"
    with pytest.raises(DTypeError, match=r"^double: .* complex64, expected .* float32 or float64"):
        op(np.complex64([1]))


def test_user_ops_fuse_with_each_other_and_the_built_in_ones(target):
    mix, energy = pk.elementwise(lerp), pk.reduction(squares, identity=0, partial="sum")
    nested = pk.elementwise(lambda x, y: mix(x, y, 2) + 1)
    fused = pk.fuse(lambda x, y: (energy(nested(x, y), 1) * 2, x.lerp(y).max(1)))
    expected = ((lerp(X, Y, 2) + 1) ** 2).sum(1) * 2, lerp(X, Y).max(1)
    assert_same(call(target, fused, X, Y), expected)
    assert len(explained(target, fused, X, Y).steps) == 1


def test_a_user_op_takes_a_custom_kernel_until_it_is_defined_again():
    op = pk.elementwise(lerp)
    pk.register_kernel("lerp", "cpu", "contiguous", lambda x, y, weight, out: out.fill(7))
    assert (op(X, Y) == 7).all()
    assert_same(pk.elementwise(lerp)(X, Y), lerp(X, Y))
    assert len(pk.list_kernels("lerp")) == 4


def test_a_name_defined_again_means_the_new_body(cpu):
    old = pk.elementwise(lambda x: x * 2, name="edited")
    by_name = pk.fuse(lambda x: x.edited())
    assert_same((call(cpu, old, X), call(cpu, by_name, X)), (X * 2, X * 2))
    new = pk.elementwise(lambda x: x * 3, name="edited")
    assert_same((call(cpu, new, X), by_name(X), old(X)), (X * 3, X * 3, X * 2))


def test_changed_values_meet_no_stale_kernel(cpu, monkeypatch):
    offset, table = 0, {"offset": 0}
    watched = pk.elementwise(lambda x: x * SLOPE + offset, name="line")
    blind = pk.elementwise(lambda x: x * SLOPE + table["offset"])
    folded = pk.reduction(lambda t, x: t + x * SLOPE + offset, identity=0, partial="sum", name="r")
    functions = [watched, blind, pk.fuse(lambda x: watched(x)), pk.fuse(lambda x: x.line())]
    for slope, offset in [(2, 0), (3, 0), (3, 1)]:
        monkeypatch.setitem(globals(), "SLOPE", slope)
        table["offset"] = offset
        for function in functions:
            assert_same(call(cpu, function, X), X * slope + offset)
        assert_same(call(cpu, folded, X), (X * slope + offset).sum())


@pytest.mark.parametrize("name", ["add", "softmax", "copy"])
def test_a_built_in_name_is_refused(name):
    before = pk.list_kernels()
    with pytest.raises(ArgumentError, match=f"^elementwise: the name '{name}' is a built-in op's"):
        pk.elementwise(lerp, name=name)
    with pytest.raises(ArgumentError, match=f"^reduction: the name '{name}' is a built-in op's"):
        pk.reduction(squares, identity=0, name=name)
    assert pk.list_kernels() == before


def endless(x):
    while x > 1:
        x /= 2
    return x


@pytest.mark.parametrize(
    "body, error, message",
    [
        (endless, TraceError, "loops on a value"),
        (lambda x: sum(1 for i in range(9) if x > i), TraceError, "more than 256 paths"),
        (lambda x: math.exp(x), TraceError, "such as pk.exp for math.exp"),
        (lambda x: x * Y, TraceError, "uses a ndarray, expected only numbers"),
        (lambda x: pk.sum(x), TraceError, "treats a number as an array"),
        (lambda x: (x, x), TraceError, "expected one number"),
        (lambda x: x if x > 0 else None, TraceError, "returned None"),
        (lambda x: x + 300, RangeError, "300, expected a number that fits in int8"),
    ],
)
def test_a_body_that_cannot_be_compiled(body, error, message):
    with pytest.raises(error, match=f"^mine: .*{message}"):
        pk.elementwise(body, name="mine")(np.int8([1]))


@pytest.mark.parametrize(
    "define, message",
    [
        (lambda: pk.elementwise(3), "elementwise: argument 'function' is 3"),
        (lambda: pk.elementwise(lambda *x: 0), r"elementwise: argument 'function' takes \(\*x\)"),
        (lambda: pk.elementwise(lambda x, out: x), "elementwise: .* none of them 'out'"),
        (lambda: pk.elementwise(functools.partial(lerp, 1)), "elementwise: argument 'name'"),
        (lambda: pk.elementwise(lerp, dtypes=["text"]), "elementwise: argument 'dtypes'"),
        (lambda: pk.elementwise(lerp)(X), "lerp: missing a required argument: 'end'"),
        (lambda: pk.reduction(squares, identity="0"), "reduction: argument 'identity' is '0'"),
        (lambda: pk.reduction(squares, identity=0, partial="mean"), "reduction: .*'partial'"),
    ],
)
def test_bad_arguments(define, message):
    with pytest.raises(TypeError, match=f"^{message}"):
        define()


@pytest.mark.parametrize("shape, axis", [((6, 40), 1), ((6, 40), 0), ((70_001,), None)])
def test_a_reduction_that_merges_by_its_step(target, shape, axis):
    op, x = pk.reduction(lambda bits, x: bits ^ x, identity=0), whole(shape, np.int32) * 12345
    assert_same(call(target, op, x, axis), np.bitwise_xor.reduce(x, axis))


def test_a_reduction_with_a_merge_of_its_own(target):
    @pk.reduction(identity=0.0, partial=lambda a, b: pk.sqrt(a * a + b * b))
    def doubled_length(length, x):
        return pk.sqrt(length * length + 4 * x * x)

    got = call(target, doubled_length, X, 1, keepdims=True)
    assert got.dtype == np.float32
    assert_allclose(got, 2 * np.linalg.norm(X, axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("partial", [None, "max"])
def test_an_infinite_identity(target, partial):
    op, x = pk.reduction(largest, identity=-math.inf, partial=partial), X - 9
    x[2, 7] = np.nan
    assert_same(call(target, op, x, 1), x.max(1))
    assert_same(call(target, op, whole((6, 40), np.int8) - 9, 1), np.int8(X.max(1) - 9))
    assert_same(call(target, op, X[:, :0], 1), np.full(6, -np.inf, np.float32))


def test_the_result_has_the_dtype_of_the_step(cpu):
    count = pk.reduction(lambda n, x: n + 1 if x > 0 else n, identity=0, partial="sum")
    found = pk.reduction(lambda seen, x: seen or x > 3, identity=False, partial=lambda a, b: a or b)
    energy = pk.reduction(squares, identity=lambda dtype: dtype.type(0), partial="sum")
    assert_same(call(cpu, count, X, 1), (X > 0).sum(1))
    assert_same(call(cpu, found, X, 0), (X > 3).any(0))
    # A sum in float16 itself would stop at 2048.
    assert_same(call(cpu, energy, np.ones(5000, np.float16)), np.float16(5000))


def test_a_reduction_looks_like_a_built_in_one():
    op, out = pk.reduction(squares, identity=0, partial="sum"), np.empty(6)
    assert inspect.signature(op) == inspect.signature(pk.max)
    assert op(pk.MetaTensor((None, 3), "int8"), 1) == pk.MetaTensor((None,), "int64")
    assert pk.explain(op, X, 1).key == ("squares", "cpu", "contiguous")
    assert op(X, 1, out=out) is out
    assert_same(out, (X * X).sum(1, np.float64))
    assert op.__wrapped__(1, 2) == 5
    with pytest.raises(AxisError, match=r"^squares: argument 'axis' is 2"):
        op(X, 2)


@pytest.mark.parametrize(
    "step, options",
    [
        (squares, {"identity": 0}),
        (squares, {"identity": 1, "partial": "sum"}),
        (squares, {"identity": 0, "partial": "max"}),
        (lambda last, x: x, {"identity": 0}),
        (lambda average, x: 0.9 * average + 0.1 * x, {"identity": 0, "partial": "sum"}),
    ],
)
def test_a_step_that_the_merge_cannot_reproduce_is_refused(step, options):
    with pytest.raises(ArgumentError, match=r"^mine: the steps over .* expected a 'partial'"):
        pk.reduction(step, name="mine", **options)(X)
