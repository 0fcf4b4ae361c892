"""What `pk.fuse` refuses, how it says so, and its limits."""

import functools
import math
import operator

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, AxisError, DeviceError, RangeError, ShapeError, TraceError
from tests.fused import assert_same, call, replayed, whole

X = whole((3, 4))


def add_to_a_viewed_value(x):
    y = x * 2
    view = y.T
    y += 1
    return view


@pytest.mark.parametrize(
    "body, error, message",
    [
        (lambda x: x if x.sum() > 0 else -x, TraceError, "branches on .* expected pk.where"),
        (lambda x: max(x, 0), TraceError, "branches on"),
        (lambda x: x * math.exp(x.sum()), TraceError, "the value .* pk.exp for math.exp"),
        (lambda x: x * x.max().item(), TraceError, r"the value of an array \(float32\[\]\)"),
        (lambda x: np.cumsum(np.asarray(x)), TraceError, "the value of an array"),
        (lambda x: np.add.accumulate(x), TraceError, "numpy.add cannot be traced"),
        (lambda x: operator.iadd(x, 1), TraceError, "an argument or view .* in place"),
        (add_to_a_viewed_value, TraceError, "an argument or view .* in place"),
        (lambda x: operator.iadd(x.sum(0), x), TraceError, "which it cannot hold"),
        (lambda x: operator.iadd(x.astype(int), 0.5), TraceError, "which it cannot hold"),
        (lambda x: operator.setitem(x * 2, 0, 1), TraceError, "assigned to, .* pk.where"),
        (lambda x: None, TraceError, "the function returned None"),
        (lambda x: (), TraceError, r"the function returned \(\)"),
        (lambda x: (x, (x, x)), TraceError, "the function returned"),
        (lambda x: [x] * 129, TraceError, "1 to 128 arrays"),
    ],
)
def test_an_error_names_the_function(body, error, message):
    body.__name__ = "mine"
    with pytest.raises(error, match=f"^mine: .*{message}"):
        pk.fuse(body)(X)


@pytest.mark.parametrize(
    "body, error, message",
    [
        (lambda x: x + x.T, ShapeError, "^add: argument 'y' has size 4 in dim 0"),
        (lambda x: x.sum(2), AxisError, "^sum: argument 'axis' is 2"),
        (lambda x: pk.add(x, 1, out=X), TraceError, "^add: argument 'out' is given"),
        (lambda x: x + pk.MetaTensor((4,), "int8"), TraceError, "^add: .* is not of this call"),
        (lambda x: sum(x * i for i in range(200)), TraceError, "more than 128 arrays and numbers"),
        (lambda x: functools.reduce(pk.add, [x] * 3000), TraceError, "more than 2048 steps"),
        (lambda x: x.tolist(), AttributeError, "a Tracer has no 'tolist'"),
        (lambda x: x[x > 0], ArgumentError, "^getitem: index is of type Tracer"),
        (lambda x: x.reshape(5, -1), ShapeError, "^reshape: .* expected 12 elements"),
        (lambda x: x.squeeze(0), ShapeError, "^squeeze: .* is 0, expected dims of size 1"),
        (lambda x: x[3], IndexError, "index 3 is out of range for dim 0"),
    ],
)
def test_an_error_of_one_step_names_that_step(body, error, message):
    with pytest.raises(error, match=message):
        pk.fuse(body)(X)


def test_a_dim_of_unknown_size_may_be_sliced():
    x = pk.MetaTensor((None, 4), "int8")
    assert pk.fuse(lambda x: x[:, 1:].T)(x) == pk.MetaTensor((3, None), "int8")
    assert pk.fuse(lambda x: x[1] + x[2:])(x) == x


def test_only_functions_are_fused():
    with pytest.raises(ArgumentError, match=r"^fuse: argument 'function' is 3"):
        pk.fuse(3)


def test_a_tracer_that_outlives_its_call_is_refused():
    kept = []
    fused = pk.fuse(lambda x: kept.append(x) or x + kept[0])
    assert_same(fused(X), X + X)
    with pytest.raises(TraceError, match="is not of this call"):
        fused(X)


def test_bad_values_are_refused_even_by_a_shortcut():
    @pk.fuse
    def shifted(x, by, over):
        return (x + by) // (8 // over - 1)

    x = np.uint8([1, 2, 3])
    assert_same(replayed(shifted, x, 1, 4), x + 1)
    with pytest.raises(RangeError, match=r"^shifted: argument 'by' is 300"):
        shifted(x, 300, 4)
    with pytest.raises(ZeroDivisionError):
        shifted(x, 1, 0)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        shifted(x, 1, 8)
    with pytest.raises(ArgumentError, match=r"^shifted: argument 'x' is a masked array"):
        shifted(np.ma.array(x), 1, 4)


@pytest.mark.parametrize("body", [lambda x, y: (x // y).sum(1), lambda x, y: x.sum(1) % y[:, 0]])
def test_integer_division_by_zero_is_reported_from_a_reduction(body):
    fused, x = pk.fuse(body), whole((3, 40), np.int32)
    assert_same(replayed(fused, x, x + 9), body(x, x + 9))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert not fused(x, x * 0).any()


def test_arrays_on_two_devices(cuda_target):
    with pytest.raises(DeviceError, match="argument 'y' is on cpu, expected cuda:0 like 'x'"):
        pk.fuse(lambda x, y: x + y)(cuda_target.put(X), X)


def test_a_result_that_no_memory_can_hold():
    x = np.broadcast_to(np.float32(1), 2**40)
    with pytest.raises(ShapeError, match="no memory can hold"):
        pk.fuse(lambda x: x[:, None] * x)(x)


def test_a_kernel_with_too_many_operands():
    with pytest.raises(TraceError, match="more than 256 arrays, views and numbers"):
        pk.fuse(lambda x: sum(x[i] for i in range(300)))(whole((300, 4)))


@pytest.mark.exhaustive
def test_as_many_arguments_and_results_as_are_allowed(target):
    arrays = [whole(5, seed=seed) for seed in range(128)]
    got = call(target, pk.fuse(lambda *arrays: tuple(-x for x in arrays)), *arrays)
    assert_same(got, tuple(-x for x in arrays))
