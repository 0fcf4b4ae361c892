"""Views, broadcasting and axes: random ones against NumPy, and the memory order of results."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phikit as pk
from tests.reference import assert_elementwise, assert_identical, assert_reduction
from tests.samples import DTYPES, REDUCTIONS, on_targets, random_values, run

# Either side of the vector widths, with the small sizes that have loops of their own.
SIZES = [1, 2, 3, 5, 16, 17, 33, 70, 131]


def shapes(most_elements=40_000):
    sizes = st.lists(st.sampled_from(SIZES), min_size=1, max_size=4)
    return sizes.map(tuple).filter(lambda shape: math.prod(shape) <= most_elements)


@st.composite
def views(draw, shape, dtype, *, writable=False):
    """A view of this shape whose dims are shuffled, stepped, reversed, offset or broadcast."""
    order = draw(st.permutations(range(len(shape))))
    choices = [1, 1, -1, 2, -3] + [0] * (not writable)
    steps = [draw(st.sampled_from(choices)) for _ in shape]
    skips = [draw(st.integers(0, 1)) for _ in shape]
    room = [skip + max(n * abs(step), 1) for n, step, skip in zip(shape, steps, skips, strict=True)]
    base = random_values(dtype, [room[dim] for dim in order], draw(st.integers(0, 9)))
    view = base.transpose(np.argsort(order))[(*(slice(skip, None) for skip in skips), ...)]
    view = view[(*(slice(None, None, step or 1) for step in steps), ...)]
    return view if writable else np.broadcast_to(view, shape)


@st.composite
def broadcastable(draw, shape):
    kept = shape[draw(st.sampled_from([0, 0, 0, *range(len(shape) + 1)])) :]
    return tuple(draw(st.sampled_from([size, size, size, 1])) for size in kept)


def axes(rank):
    dims = st.lists(st.integers(-rank, rank - 1), unique_by=lambda dim: dim % rank, min_size=1)
    return st.one_of(st.integers(-rank, rank - 1), dims.map(tuple), st.none())


@on_targets(
    "x_dtype, y_dtype",
    [
        *(("float32", "float32"), ("int8", "int8"), ("float16", "complex128")),
        *(("bfloat16", "bfloat16"), ("int64", "uint8"), ("complex64", "complex64")),
    ],
    cpu=[("float32", "float32"), ("int8", "int8"), ("float16", "complex128")],
    ptx=[("float32", "float32")],
)
@given(data=st.data(), shape=shapes())
def test_elementwise_on_any_views(target, x_dtype, y_dtype, data, shape):
    x, y = (data.draw(views(data.draw(broadcastable(shape)), d)) for d in (x_dtype, y_dtype))
    assert_elementwise("subtract", run(target, "subtract", x, y), x, y)


@on_targets("dtype", ["int32", "uint8", "float64"], cpu=["int32"], ptx=[])
@given(data=st.data(), shape=shapes())
def test_elementwise_into_any_view(target, dtype, data, shape):
    x, out = data.draw(views(shape, dtype)), data.draw(views(shape, dtype, writable=True))
    y = data.draw(views(data.draw(broadcastable(shape)), dtype))
    got = run(target, "subtract", x, y, out=target.put(out))
    assert_elementwise("subtract", got, x, y)


@on_targets(
    "op, dtype",
    [("sum", dtype) for dtype in DTYPES] + [(op, "float64") for op in REDUCTIONS[4:]],
    cpu=[("sum", "float32"), ("sum", "int8"), ("max", "float64")],
    ptx=[("sum", "float32")],
)
@given(data=st.data(), shape=shapes(), keepdims=st.booleans())
def test_reduction_on_any_view(target, op, dtype, data, shape, keepdims):
    x, axis = data.draw(views(shape, dtype)), data.draw(axes(len(shape)))
    got = run(target, op, x, axis, keepdims=keepdims)
    assert_reduction(op, got, x, axis, keepdims=keepdims)
    assert got.flags.c_contiguous


CUBE = random_values("float32", (37, 40, 43))
VIEWS = {
    "transposed": CUBE[0].T,
    "channels last": CUBE.transpose(0, 2, 1),
    "stepped": CUBE[::3, :, ::2],
    "reversed": CUBE[::-1, :, ::-1],
    "broadcast": np.broadcast_to(CUBE[:, :1], CUBE.shape),
    "sliding windows": np.lib.stride_tricks.sliding_window_view(CUBE[0].ravel(), 40),
}


@on_targets("name", list(VIEWS), ptx=["channels last", "reversed"])
def test_a_view_beside_a_row_major_array(target, name):
    x = VIEWS[name]
    y = random_values("float32", x.shape, seed=1)
    assert_identical(run(target, "subtract", x, y), x - y)
    for axis in (0, -1):
        assert_reduction("sum", run(target, "sum", x, axis), x, axis)


def test_the_highest_rank(target):
    x = random_values("int32", (2,) * 10 + (1,) * 54)
    mirrored = x.transpose(*range(9, -1, -1), *range(10, 64))
    assert_identical(run(target, "subtract", x, mirrored), x - mirrored)
    every_other = tuple(range(0, 64, 2))
    assert_identical(run(target, "sum", x, every_other), x.sum(every_other))


@pytest.mark.parametrize(
    "x_shape, y_shape", [((0,), (0,)), ((3, 0), (1,)), ((0, 1), (1, 4)), ((), (0,)), ((), ())]
)
def test_empty_and_zero_dimensional_operands(target, x_shape, y_shape):
    x, y = np.full(x_shape, 3, np.float32), np.full(y_shape, 1, np.float32)
    assert_identical(run(target, "subtract", x, y), x - y)


@pytest.mark.parametrize(
    "shape, lower_shape, axis, lined_up",
    [
        ((2, 3, 4, 5), (3, 4), 1, (1, 3, 4, 1)),
        ((2, 1, 4), (3,), 1, (1, 3, 1)),
        ((4, 4), (4,), 0, (4, 1)),
        ((4, 4), (4,), -1, (1, 4)),
        ((4, 4), (4,), -2, (4, 1)),
        ((4, 4), (4, 4), 7, (4, 4)),
    ],
)
def test_paddles_axis_places_the_operand_of_lower_rank(target, shape, lower_shape, axis, lined_up):
    x, y = random_values("float32", shape), random_values("float32", lower_shape, seed=1)
    assert_identical(run(target, "subtract", x, y, axis=axis), x - y.reshape(lined_up))
    assert_identical(run(target, "subtract", y, x, axis=axis), y.reshape(lined_up) - x)


@pytest.mark.parametrize(
    "x, y",
    [
        (CUBE.T, CUBE.T),
        (CUBE.transpose(2, 0, 1), 1.0),
        (CUBE[0, :, 0], CUBE.transpose(0, 2, 1)),
        (CUBE.T[::-1, ::2], 1.0),
        (CUBE[:, :1, 0], CUBE[0, :1]),
    ],
)
def test_results_follow_their_inputs_memory_order(target, x, y):
    assert run(target, "subtract", x, y).strides == (x - y).strides


def test_where_the_inputs_disagree_the_first_sets_the_order(target):
    rows, columns = CUBE[0], np.asfortranarray(CUBE[1])
    assert run(target, "subtract", rows, columns).flags.c_contiguous
    assert run(target, "subtract", columns, rows).flags.f_contiguous


def test_views_and_conversions_need_no_temporary():
    x, y = np.ones((600, 1000), np.int8)[::-1, ::2].T, np.ones(600, np.float32)
    out = np.empty(x.shape, np.float32)

    def calls():
        pk.add(x, y, out=out)
        pk.sum(x, 0, dtype="float64")

    calls()  # Compiling takes memory too.
    tracemalloc.start()
    try:
        calls()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
