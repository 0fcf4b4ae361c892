"""Library ops inside a fused function."""

import random
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import phikit as pk
from phikit import dispatch
from phikit.errors import ShapeError, TraceError
from phikit.meta import Checked, MetaTensor
from phikit.meta.elementwise import common_dtype
from phikit.ops import library
from phikit.trace.recorder import Recorder
from tests.fused import assert_same, whole

X, W = whole((6, 4)), whole((4, 4), seed=1)


def kernels_of(function, *arguments):
    return [step.kernel.split("(")[0] for step in pk.explain(pk.fuse(function), *arguments).steps]


@pytest.fixture
def products():
    """Each call of matmul's kernel: its operands, and its result while that lives."""
    calls = []

    def kernel(x, y, **transposed):
        result = x @ y
        calls.append(([x.ctypes.data, y.ctypes.data], weakref.ref(result)))
        return result

    entry = pk.register_kernel("matmul", "cpu", "strided", kernel)
    yield calls
    entry.remove()


def residual(x, w):
    for _ in range(3):
        x = x + pk.matmul(x * 0.5, w)
    return x


@pytest.mark.parametrize(
    ("function", "library_calls", "others"),
    [
        (lambda x, w: pk.matmul(x[::-2], w.T).T, 1, 0),
        (lambda x, w: pk.matmul(x.reshape(2, 3, 4), w).reshape(24), 1, 0),
        (lambda x, w: pk.matmul(x * 2 + 1, w) * x + 1, 1, 2),
        (lambda x, w: pk.matmul(x * 2, (x + 1).T), 1, 1),
        (lambda x, w: pk.matmul(x, w) * pk.matmul(x, w.T), 2, 1),
        (lambda x, w: (pk.matmul(x, w), x + 1)[1], 0, 1),
        (residual, 3, 4),
    ],
)
def test_it_takes_the_fewest_kernels(function, library_calls, others):
    kernels = kernels_of(function, X, W)
    assert (kernels.count("matmul"), len(kernels)) == (library_calls, library_calls + others)


@pytest.mark.parametrize("hold", [np.asarray, torch.tensor])
def test_repeated_calls_give_the_unfused_values(hold):
    def layer(x, w, gain):
        return {"y": residual(x, w) * gain, "z": pk.matmul(w, x.T)}

    fused = pk.fuse(layer)
    for seed in range(6):
        x, w = hold(whole((6, 4), seed=seed)), hold(W)
        got, expected = fused(x, w, seed + 0.5), layer(x, w, seed + 0.5)
        assert all(type(each) is type(x) for each in got.values())
        assert_same(tuple(got.values()), tuple(expected.values()))


def test_operands_and_results_are_not_copied(products):
    result = pk.fuse(lambda x, w: pk.matmul(x[1:], w.T).T)(X, W)
    ((pointers, made),) = products
    assert pointers == [X[1:].ctypes.data, W.ctypes.data]
    assert result.base is made()


def test_each_result_is_memory_of_its_own():
    def several(x, w):
        y = pk.matmul(x, w)
        return y, y, x

    results = pk.fuse(several)(X, W)
    assert_same(results, several(X, W))
    arrays = [*results, X]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_a_long_sum_of_products_holds_only_a_few():
    @pk.fuse
    def total(xs, w):
        result = pk.matmul(xs[0], w)
        for index in range(1, 21):
            result = result + pk.matmul(xs[index], w)
        return result

    xs = whole((21, 8192, 4))
    total(xs, W)
    tracemalloc.start()
    result, peak = total(xs, W), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(result, (xs @ W).sum(0))
    assert peak < 4.5 * result.nbytes


def test_a_reduction_is_not_done_twice():
    def function(x, w):
        top = x.max(1, keepdims=True)
        return pk.matmul(x - top, w) + top

    assert kernels_of(function, X, W).count("max") == 1


def test_a_narrow_float_stays_wide_between_fused_pieces():
    def function(x, w):
        mean = x.mean(1, keepdims=True)
        return (pk.matmul(x - mean, w) + x - mean).astype("float32")

    x = np.float16([[1000, 1000, 1000.5, 1000]])
    assert_same(pk.fuse(function)(x, np.zeros((4, 4), "float16")), x - x.mean(dtype="f4"))


@pytest.fixture
def positives():
    """An op with a number for an operand, and a result whose size depends on the data."""

    def above(x, least):
        return Checked(MetaTensor((None,), common_dtype(x, least)))

    caller = library.library_op(above, "x", "least")
    pk.register_kernel("above", "cpu", "strided", lambda x, least: x[x > least])
    yield caller.run
    dispatch.forget("above")
    del dispatch.ops["above"], library.callers["above"]


def test_a_size_that_depends_on_the_data_is_known_to_the_function(positives, products):
    def function(x, w, least):
        y = pk.matmul(x, w)
        kept = positives(y, least)
        return kept, kept[1:] * kept.shape[0], y, y

    fused = pk.fuse(function)
    for least in (0, 3, 0, 100, 0):
        expected = function(X, W, least)
        products.clear()
        assert_same(fused(X, W, least), expected)
        assert len(products) == 1
    assert pk.fuse(lambda x: positives(x, 0))(MetaTensor((3,), "int8")).shape == (None,)
    with pytest.raises(TraceError, match="follows above has a size that depends on the data"):
        pk.explain(pk.fuse(lambda x: positives(x, 0) + 1), X)


def test_a_lone_library_op_is_explained_and_not_run(products):
    assert repr(pk.explain(pk.matmul, X.astype("float16"), W)).splitlines() == [
        "key     ('matmul', 'cpu', 'strided')",
        "result  float32[6, 4]",
        "copies  x",
        "kernel  matmul(float16[6, 4], float32[4, 4]) -> float32[6, 4]",
        "launch  one call, on kernel",
    ]
    assert not products


def test_a_graph_runs_by_name_on_operands_of_its_shapes():
    recorder = Recorder()
    x, w = (recorder.array_argument(i, MetaTensor.like(a)) for i, a in enumerate((X, W)))
    graph = recorder.graph_of([pk.matmul(x, w) * x + 1])
    operands = [source.operand_in((X, W)) for source in recorder.sources]
    assert_same(dispatch.by_name.run_graph(graph, operands)[0], X @ W * X + 1)
    with pytest.raises(ShapeError, match=r"step: the operands have shapes \{0: \(5, 4\)"):
        dispatch.by_name.run_graph(graph, [X[1:], *operands[1:]], "step")


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(40))
def test_random_programs_give_the_unfused_values(seed):
    steps = [
        *[pk.matmul] * 3,
        pk.add,
        pk.subtract,
        lambda x, y: x.T,
        lambda x, y: x[::-1],
        lambda x, y: x.T.reshape(2, 8).reshape(4, 4),
        lambda x, y: x - y.max(1, keepdims=True),
        lambda x, y: pk.expand(x[1], (4, 4)),
    ]

    def program(*values):
        draw, values = random.Random(seed), list(values)
        for _ in range(10):
            values.append(draw.choice(steps)(*draw.choices(values[-4:], k=2)))
        return (values[-1], *draw.choices(values, k=2))

    x, y = whole((4, 4), "int64"), whole((4, 4), "int64", seed=1)
    assert_same(pk.fuse(program)(x, y), program(x, y))


def test_calls_with_equal_but_different_attributes_are_not_merged():
    padded = pk.fuse(lambda x: [pk.pad(x, 1, constant_values=zero) for zero in (0.0, -0.0)])
    assert [np.signbit(each[0]) for each in padded(np.ones(2))] == [False, True]
