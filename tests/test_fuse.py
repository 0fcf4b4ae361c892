"""What `pk.fuse` computes, and in how many kernels."""

import collections
import functools
import inspect
import math
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
from numba import cuda
from numpy.testing import assert_allclose

import phikit as pk
from phikit.kernels import cache
from phikit.ops import fuse
from tests.fused import assert_same, call, explained, replayed, whole
from tests.samples import on_targets

X, Y, ROW = whole((12, 40)), whole((12, 40), seed=1), whole(40, seed=2)
Pair = collections.namedtuple("Pair", ["low", "high"])


def axpby(a, x, b, y):
    """a x + b y."""
    return a * x + b * y


def centred(x, axis=-1):
    return x - x.max(axis, keepdims=True)


# By name: a function of X and Y that NumPy can run too, and its number of passes.
FORMULAS = {
    "pointwise chain": (lambda x, y: np.maximum(abs(x - y) * 2, -y) + (x > y), 1),
    "several outputs": (lambda x, y: (x + y, x * y, x > y), 1),
    "before and after a reduction": (lambda x, y: np.sqrt(((x - y) ** 2).sum(1)) + y[:, 0], 1),
    "siblings": (lambda x, y: (x.max(1) - y.min(1), (x * y).sum(1), (x > 3).any(1)), 1),
    "a masked mean": (lambda x, y: (x * (y > 0)).sum() / (y > 0).sum(), 1),
    "views": (lambda x, y: x.T[::-2, 1:, None] * y.reshape(-1)[None, 5:16, None], 1),
    "reduce, broadcast, reduce": (lambda x, y: (centred(x) * y).sum(1), 2),
    "different axes": (lambda x, y: (x.sum(0), x.sum(1), y.max(0), y.max(1)), 2),
    "rows of columns": (lambda x, y: (x + y).sum(0).max(), 2),
    "a slice of a result": (lambda x, y: (x * y)[1:] - (x * y)[:-1], 2),
    "unused work": (lambda x, y: [x.sum(0), x + y][1], 1),
}


@on_targets("name", list(FORMULAS))
def test_formulas_take_the_fewest_kernels(target, name):
    function, passes = FORMULAS[name]
    fused = pk.fuse(function)
    assert_same(call(target, fused, X, Y), function(X, Y))
    explanation = explained(target, fused, X, Y)
    assert len(explanation.layouts) == passes
    if target.name == "cpu":
        assert len(explanation.steps) == passes
    elif target.name == "ptx":
        assert len(explanation.steps) == len(target.driver.launches) <= passes


def test_rows_that_fit_on_chip_are_read_in_one_launch(ptx):
    x = whole((300, 256))
    with ptx.driver.options(count=True):
        assert_same(call(ptx, pk.fuse(centred), x), centred(x))
    assert len(ptx.driver.launches) == 1


@on_targets("shape, axis", [((2, 70_001), 1), ((301, 70), 0), ((3, 50, 37), (0, 2))])
def test_long_rows_and_outer_axes(target, shape, axis):
    x = whole(shape) + np.indices(shape, np.float32).sum(0) % 7
    assert_same(call(target, pk.fuse(centred), x, axis), centred(x, axis))


def test_explain_lists_results_layouts_and_kernels():
    fused = pk.fuse(FORMULAS["different axes"][0])
    with mock.patch.object(cache, "_environment", side_effect=AssertionError("compiled")):
        text = repr(pk.explain(fused, pk.MetaTensor((12, 40), "int16"), Y))
    assert [line.split()[0] for line in text.splitlines()] == [
        *("key", *["result"] * 4, *["layout"] * 2, *["kernel", "launch"] * 2)
    ]
    assert text.count("sum.max(int16, float32) -> int64, float32") == 2


def test_narrow_floats_keep_float32_in_between(target):
    x = np.float16([[1, 300, 0.1]] * 2)
    fused = pk.fuse(lambda x, big: ((x * big + 1) / big, (x * big).sum(1) / big, x == 0.1))
    assert_same(call(target, fused, x, 1e6), (x, x.sum(1), x == 0.1))


def test_a_cast_rounds_even_in_between(cpu):
    fused = pk.fuse(lambda x: x.astype("bfloat16").astype("float32") - x)
    x = np.float32([1.001, 257])
    assert_same(call(cpu, fused, x), x.astype(ml_dtypes.bfloat16).astype(np.float32) - x)


def test_each_step_has_the_dtype_of_the_unfused_code(cpu):
    def function(x, number):
        return (x * 100 + 100) // 3, x / 2 + number, x.sum() * number

    x = whole(40, np.int8)
    for number in (3, 0.5, np.float32(2), True):
        assert_same(call(cpu, pk.fuse(function), x, number), function(x, number))


def test_a_new_size_or_number_compiles_nothing(target):
    fused = pk.fuse(lambda x, rate, step: (centred(x) * rate / (1 - rate**step)).sum(1))
    call(target, fused, whole((12, 200)), 0.5, 1)
    with mock.patch.object(cache, "_environment", side_effect=AssertionError("compiled")):
        for shape, rate, step in [((12, 200), 0.25, 2), ((13, 208), 0.75, 3), ((9, 240), 2.0, 1)]:
            expected = fused.__wrapped__(whole(shape), rate, step)
            assert_allclose(call(target, fused, whole(shape), rate, step), expected, rtol=1e-6)


def test_a_new_number_traces_nothing_and_the_rest_select_a_trace(capsys):
    @pk.fuse
    def function(x, scale, axis, mode, bias=None, *, keepdims=False):
        print("traced")
        y = x * (scale + 1) if bias is None else x * scale + bias
        return (y.sum if mode == "sum" else y.max)(axis, keepdims=keepdims)

    calls = [
        ((0, "sum"), {}),
        ((1, "sum"), {}),
        (((0, 1), "sum"), {}),
        ((1, "max"), {}),
        ((1, "max", 1.0), {}),
        ((1, "max"), {"keepdims": True}),
    ]
    for scale in (2.0, 3.0, -1.0):
        capsys.readouterr()
        got = [replayed(function, X, scale, *rest, **options) for rest, options in calls]
        assert ("traced" in capsys.readouterr().out) == (scale == 2.0)
        for result, (rest, options) in zip(got, calls, strict=True):
            assert_same(result, function.__wrapped__(X, scale, *rest, **options))


def newton(x, n):
    root = 1.0
    for _ in range(40):
        root = (root + n / root) / 2
    return x * root


@pytest.mark.parametrize(
    "function, values",
    [
        (lambda x, n: x * 2 if n > 0 else x * 3, [1, -1, 0.5, -0.5]),
        (lambda x, n: x * math.sqrt(n), [4, 9, 6.25]),
        (lambda x, n: x * float(np.sqrt(n)), [4, 9]),
        (lambda x, n: x * (np.float32(2) * n), [4, 9]),
        (lambda x, n: x * (n.real + (n & 1) + (1 << n) + round(n / 3)), [2, 3]),
        (lambda x, n: x * len(f"{n}{n!r}"), [4, 900]),
        (lambda x, n: x * (2 if isinstance(n, int) else 3), [1, 1.0]),
        (lambda x, n: x[:, :n] * 2, [40, 39, np.int64(40), np.int64(39)]),
        (lambda x, n: x.sum(n), [0, 1, np.int64(0), np.int64(1)]),
        (lambda x, n: x * 2 if n else x * 3, [True, False, np.True_, np.False_, *np.int8([0, 1])]),
        (lambda x, n: x.astype(n) * 2, ["float32", np.dtype("float32"), np.float64]),
        (lambda x, n: x.astype("int64") * 2**n, [-1, 2]),
        (lambda x, n: x * n[0], [(2,), (3,), (2.5,), [4], {0: 5}, {0: 6}]),
        (newton, [4.0, 9.0]),
    ],
)
def test_any_use_of_an_argument_gives_what_python_would(cpu, function, values):
    fused = pk.fuse(function)
    for value in values * 2:
        assert_same(call(cpu, fused, X, value), function(X, value))


@pytest.mark.parametrize("wrap", [int, lambda n: (n,), lambda n: torch.Size([n])])
def test_sizes_count_by_value_and_not_by_identity(wrap):
    fused, x = pk.fuse(lambda x, size: x.reshape(size).sum()), whole(480)
    replayed(fused, x, wrap(x.size))
    with mock.patch.object(fuse, "launch", side_effect=AssertionError("went through Python")):
        assert fused(x, wrap(x.size)) == x.sum()
    for size in (481, 480 + 2**62, 480 + 2**64):
        with pytest.raises(ValueError, match="expected 480 elements"):
            fused(x, wrap(size) if size < 2**63 else size)


def test_numbers_alone_and_numbers_as_results(cpu):
    assert_same(call(cpu, pk.fuse(lambda a, b: pk.add(a, b) * 2), 1, 2.5), np.float64(7))
    assert_same(call(cpu, pk.fuse(lambda x, a: (a + 1, 7)), X, 2.5), (np.float64(3.5), np.int64(7)))


def test_an_argument_that_is_returned_is_copied():
    same, again = pk.fuse(lambda x: (x, x))(X)
    assert_same((same, again), (X, X))
    assert not np.shares_memory(same, X) and not np.shares_memory(same, again)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Pair(x * 2, x * 3),
        lambda x: [x * 2, x * 3],
        lambda x: {"low": x * 2, "high": x * 3},
    ],
)
def test_results_come_in_the_container_that_was_returned(function):
    fused = pk.fuse(function)
    for got in (fused(X), replayed(fused, X)):
        assert type(got) is type(function(X))
        values = (got["low"], got["high"]) if isinstance(got, dict) else tuple(got)
        assert_same(values, (X * 2, X * 3))


def test_arrays_inside_containers_are_fused_too(target):
    fused = pk.fuse(lambda pair, table: pair[0] * pair[1] + table["bias"])
    arguments = [target.put(X), target.put(Y)], {"bias": target.put(ROW)}
    assert_same(call(target, fused, *arguments), X * Y + ROW)
    assert len(pk.explain(fused, *arguments).steps) == 1


def test_keywords_and_the_signature():
    fused = pk.fuse(axpby)
    assert (fused.__name__, fused.__doc__) == ("axpby", "a x + b y.")
    assert inspect.signature(fused) == inspect.signature(axpby)
    assert_same(replayed(fused, 2.0, X, b=3.0, y=Y), axpby(2, X, 3, Y))
    assert_same(replayed(fused, y=X, b=2.0, x=Y, a=3.0), axpby(3, Y, 2, X))
    assert_same(replayed(fused, x=X, a=2.0, y=Y, b=3.0), axpby(2, X, 3, Y))


def test_nested_functions_make_one_kernel(target):
    inner, row = pk.fuse(axpby), target.put(ROW)
    outer = pk.fuse(lambda x, a: inner(a, inner(1, x, 2, row), y=row, b=a + 1))
    assert_same(call(target, outer, X, 3), axpby(3, X + 2 * ROW, 4, ROW))
    assert len(explained(target, outer, X, 3).steps) == 1


def test_methods_and_other_callables(cpu):
    class Layer:
        def __init__(self, weight):
            self.weight = weight

        @pk.fuse
        def forward(self, x):
            return x * self.weight

        def __call__(self, x):
            return x * self.weight

    first, second = Layer(ROW), Layer(ROW + 1)
    for function in (second.forward, pk.fuse(second), pk.fuse(second.__call__)):
        assert_same(call(cpu, first.forward, X), X * ROW)
        assert_same(call(cpu, function, X), X * (ROW + 1))
    assert_same(call(cpu, pk.fuse(functools.partial(np.multiply, ROW)), X), ROW * X)
    assert_same(call(cpu, pk.fuse(np.multiply), X, ROW), X * ROW)
    assert len(pk.explain(first.forward, X).steps) == 1


def test_updates_in_place_of_values_made_inside(cpu):
    def function(x):
        y = x * 2
        alias, copy, total = y, +y, y.sum()
        kept = total
        y += x
        total += 1
        return alias - copy + kept * total

    assert_same(call(cpu, pk.fuse(function), X), function(X))


def test_results_follow_the_memory_order_of_the_inputs():
    fused = pk.fuse(axpby)
    assert replayed(fused, 2, X.T, 3, Y.T).flags.f_contiguous
    with pk.flags(force_stride_compute_contig_out=True):
        assert replayed(fused, 2, X.T, 3, Y.T).flags.c_contiguous


def test_tensors_in_tensors_out():
    fused, x = pk.fuse(lambda a, x, y: (a * x + y, x.sum())), torch.from_numpy(X)
    for got in (fused(2, x, Y), replayed(fused, 2, x, Y)):
        assert [type(each) for each in got] == [torch.Tensor] * 2
        assert_same(got, (2 * X + Y, X.sum()))
    assert type(replayed(fused, 2, X, x)[1]) is np.float32


def test_grad_mode():
    fused, weight = pk.fuse(axpby), torch.nn.Parameter(torch.from_numpy(Y))
    with torch.no_grad():
        assert_same(replayed(fused, 2, X, 3, weight), axpby(2, X, 3, Y))
    with pytest.raises(TypeError, match=r"^axpby: argument 'y' .*requires grad"):
        fused(2, X, 3, weight)


def test_an_op_with_a_custom_kernel_runs_on_its_own(cpu):
    def offset_sum(x, out):
        out[...] = x.sum(1, keepdims=True) + 1000

    fused = pk.fuse(lambda x, y: pk.maximum(x * 2, y).sum(1) * 3)
    assert_same(replayed(fused, X, ROW), np.maximum(X * 2, ROW).sum(1) * 3)
    entries = [
        pk.register_kernel(
            "maximum", "cpu", "strided", lambda x, y, out: np.minimum(x, y, out=out)
        ),
        pk.register_kernel("sum", "cpu", "contiguous", offset_sum),
    ]
    try:
        assert_same(call(cpu, fused, X, ROW), (np.minimum(X * 2, ROW).sum(1) + 1000) * 3)
        assert len(pk.explain(fused, X, ROW).steps) == 4
    finally:
        for entry in entries:
            entry.remove()
    assert_same(fused(X, ROW), np.maximum(X * 2, ROW).sum(1) * 3)


def test_a_custom_cuda_kernel_between_fused_ones(cuda_target):
    @cuda.jit
    def difference(x, y, out):
        i = cuda.grid(1)
        if i < out.size:
            out.flat[i] = x.flat[i] - y.flat[i]

    fused = pk.fuse(lambda x, y: pk.maximum(x * 2, y).sum(1))
    entry = pk.register_kernel("maximum", "cuda", "contiguous", difference)
    try:
        assert_same(call(cuda_target, fused, X, Y), (X * 2 - Y).sum(1))
    finally:
        entry.remove()


def test_an_empty_temporary(target):
    fused = pk.fuse(lambda x: (x * 2).reshape(3, 0).sum(1) + x.sum(1).sum())
    assert_same(call(target, fused, np.zeros((0, 5), np.float32)), np.zeros(3, np.float32))


def test_many_threads_call_one_function():
    fused = pk.fuse(lambda x, axis, sign: centred(x, axis) * (1 if sign > 0 else -1))

    def work(seed):
        x, axis, sign = whole((12 + seed % 3, 40), seed=seed), seed % 2, (1, -1)[seed // 2 % 2]
        for _ in range(40):
            assert_same(fused(x, axis, sign), centred(x, axis) * sign)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
