"""What the examples leave open about the shape ops: sharing, large copies, edges and refusals."""

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import ArgumentError, AxisError, BoundsError, RangeError, ShapeError
from phikit.kernels.library import copies
from tests.examples import EXAMPLES, calls_of, listed
from tests.reference import assert_identical
from tests.samples import random_bits

VIEWS = [op for op, found in EXAMPLES.items() if found.draw.__module__ == "tests.examples.views"]
X = np.arange(24, dtype="float32").reshape(2, 3, 4)


def meta(*shape):
    return pk.MetaTensor(shape, "float32")


def run(op, call, change=lambda x: x):
    arguments, options = call.with_arrays(change)
    return listed(getattr(pk, op)(*arguments, **options))


@pytest.mark.parametrize("op", VIEWS)
def test_a_view_shares_its_operands_memory(op):
    for call in calls_of(op, 30):
        assert all(np.shares_memory(x, call.arguments[0]) or not x.size for x in run(op, call))


@pytest.mark.parametrize("op", VIEWS)
def test_a_device_array_has_the_same_views(ptx, op):
    for call in calls_of(op, 12):
        for view, expected in zip(run(op, call, pk.to_device), run(op, call), strict=True):
            assert (view.shape, view.dtype) == (expected.shape, expected.dtype)
            dims = [dim for dim, size in enumerate(view.shape) if size > 1 and view.size]
            assert all(view.strides[dim] == expected.strides[dim] for dim in dims)
            first = (0,) * view.ndim
            assert not view.size or view[first].item() == expected[first].item()


@pytest.mark.parametrize("op", ["concat", "stack", "tile", "roll", "pad", "triu", "tril"])
def test_a_copy_is_new_even_if_nothing_moves(op):
    for call in calls_of(op, 60):
        (result,), operands = run(op, call), listed(call.arguments[0])
        assert not any(np.shares_memory(result, x) for x in operands)


def test_a_reshape_that_no_view_can_show_copies(target):
    result = target.get(pk.reshape(pk.transpose(target.put(X)), (6, 4)))
    assert_identical(result, X.T.reshape(6, 4))


def test_a_view_of_a_tensor_is_known_to_autograd():
    x = torch.ones(2, 3, requires_grad=True)
    pk.expand(pk.getitem(pk.transpose(x), slice(None, 0, -1)), (5, -1, -1)).sum().backward()
    assert x.grad.tolist() == [[0, 5, 5]] * 2


def test_an_expanded_array_cannot_be_written(target):
    with pytest.raises(ValueError, match="read-only"):
        pk.add(target.put(X), 1, out=pk.expand(target.put(X[:1]), X.shape))


LARGE = {
    "reshape": lambda xp, x: xp.reshape(x.T, (-1, 8)),
    "concat": lambda xp, x: xp.concat([x, x[:, :0], x[::-1, :3]], axis=1),
    "stack": lambda xp, x: xp.stack([x, x[::-1]], -1),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 3)),
    "roll": lambda xp, x: xp.roll(x, (1, -2), (0, 1)),
    "pad": lambda xp, x: xp.pad(x, ((2, 0), (1, 3)), "reflect"),
    "triu": lambda xp, x: xp.triu(x, -7),
    "tril": lambda xp, x: xp.tril(x.T, 3),
}
OTHER_WIDTHS = ["int8", "float16", "float64", ">f4", "complex128"]


@pytest.mark.parametrize("op", LARGE)
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in OTHER_WIDTHS)]
)
def test_a_large_copy_keeps_every_bit(op, dtype):
    x = random_bits(dtype, 2 * copies.OWN_KERNELS_FROM).reshape(256, -1)
    result, expected = LARGE[op](pk, x), LARGE[op](np, x)
    assert result.shape == expected.shape
    assert result.astype(dtype).tobytes() == expected.astype(dtype).tobytes()


def test_joined_arrays_and_numbers_are_promoted():
    assert_identical(pk.concat([X.astype("int32"), X]), np.concat([X, X]).astype("float64"))
    assert_identical(pk.stack([np.int8(1), 300]), np.array([1, 300]))
    large = np.ones(copies.OWN_KERNELS_FROM, "float32")
    assert_identical(pk.concat([2, large], None), np.append(2.0, large))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_a_border_of_any_width(mode):
    for before, after in np.ndindex(8, 8):
        widths = ((before, 1), (after, before))
        assert_identical(pk.pad(X[0], widths, mode), np.pad(X[0], widths, mode))


@pytest.mark.parametrize(
    "widths", [{-1: (1, 2), 1: 3}, torch.tensor([[0, 0], [3, 3], [1, 2]]), [[0], [3], [1, 2]]]
)
def test_widths_in_any_spelling(widths):
    assert_identical(pk.pad(X, widths), np.pad(X, ((0, 0), (3, 3), (1, 2))))


@pytest.mark.parametrize("value", [0.0, -0.0, np.nan, np.array(2.5), np.int8(3)])
def test_a_constant_is_kept_exactly(value):
    assert_identical(pk.pad(X, 1, constant_values=value)[0, 0, 0], np.float32(value))
    assert_identical(pk.coalesce_tensor([X], fill_value=value)[1], np.full_like(X, value))


def test_attributes_that_look_alike_share_no_plan():
    wide, narrow = np.array([1], "<i8"), np.array([1, 0], "<i4")
    assert [len(pk.split(X, cuts)) for cuts in (wide, narrow, wide[0], 1)] == [2, 3, 1, 1]
    pk.getitem(X, 1), pk.unbind(X, 1)
    for call in (pk.getitem, pk.unbind):
        for one in (True, 1.0, "1"):
            with pytest.raises(ArgumentError):
                call(X, one)


def test_huge_attributes_cost_nothing():
    assert_identical(pk.roll(X, 3**80 + 1, 1), np.roll(X, 1, 1))
    assert_identical(pk.tril(X, 2**80), X)
    assert_identical(pk.strided_slice(X, [0], [-(2**80)], [2**80], [2**80]), X[:1])
    assert pk.tile(X[:0], (2**40, 1, 2)).shape == (0, 3, 8)


@pytest.mark.parametrize("held", [np.array, torch.tensor])
def test_coalesced_arrays_are_views_of_the_buffer(held):
    flat, scalar, matrix = pk.coalesce_tensor([held(X[0, 0, 1]), held(X[0, :2, :3])], alignment=16)
    assert flat.tolist() == [1, 0, 0, 0, 0, 1, 2, 4, 5, 6, 0, 0]
    flat += 1
    assert (scalar.tolist(), matrix.tolist()) == (2, [[1, 2, 3], [5, 6, 7]])


@pytest.mark.parametrize(
    "result, shape",
    [
        (lambda x: x.reshape(None, 2, 3), (None, 2, 3)),
        (lambda x: x.reshape(0, -1, 2, copy_zero=True), (None, 3, 2)),
        (lambda x: x.reshape(-1, 3), (None, 3)),
        (lambda x: x.reshape(4, 3), (4, 3)),
        (lambda x: x.reshape(None, 4), (None, 4)),
        (lambda x: x.reshape(None, 4, -1), (None, 4, None)),
        (lambda x: x[-1, 1:], (5,)),
        (lambda x: x[:2], (None, 6)),
        (lambda x: x.view_slice(1, 3), (2, 6)),
        (lambda x: x.tile((0, 2)), (0, 12)),
        (lambda x: pk.concat([x, meta(4, None)], 1), (4, None)),
        (lambda x: pk.stack([x, meta(4, None)], 1), (4, 2, 6)),
    ],
)
def test_what_can_be_known_of_a_size_is(result, shape):
    assert result(meta(None, 6)).shape == shape


BAD_CALLS = [
    ("reshape", [(5, -1)], ShapeError, "argument 'shape' is (5, -1), expected 24 elements"),
    ("reshape", [(-1, -1)], ShapeError, "argument 'shape' is (-1, -1), expected at most one -1"),
    ("reshape", [(0, 3, 4)], ShapeError, "argument 'shape' is (0, 3, 4), expected 24 elements"),
    ("reshape", [(-2, 12)], RangeError, "argument 'shape' is -2, expected at least -1"),
    ("reshape", [(24.0,)], ArgumentError, "argument 'shape' is 24.0, expected an integer"),
    ("flatten", [2, 1], AxisError, "argument 'stop_axis' is 1, expected dim 2 or a later"),
    ("squeeze", [0], ShapeError, "argument 'axis' is 0, expected dims of size 1"),
    ("unsqueeze", [4], AxisError, "argument 'axis' is 4, expected -4 to 3"),
    ("unsqueeze", [(0, -5)], AxisError, "argument 'axis' is (0, -5), expected each dim at most"),
    ("transpose", [(0, 1, 1)], AxisError, "argument 'axes' is (0, 1, 1), expected each of 3"),
    ("expand", [(4, 3, 4)], ShapeError, "argument 'shape' is (4, 3, 4), expected a shape that x"),
    ("expand", [(-1, 2, 3, 4)], ShapeError, "argument 'shape' is (-1, 2, 3, 4), expected -1 only"),
    ("expand", [(2**62, 2, 3, 4)], ShapeError, "the result would be float32[4611686018427387904"),
    ("expand_as", [X[0]], ShapeError, "argument 'y' is float32[3, 4], expected a shape that x"),
    ("getitem", [2], BoundsError, "index 2 is out of range for dim 0, which has size 2"),
    ("getitem", [(0, 0, 0, 0)], BoundsError, "index is (0, 0, 0, 0), expected at most 3 entries"),
    ("getitem", [True], ArgumentError, "index is of type bool, expected integers, slices"),
    ("slice", [[0, 1], [0], [1, 1]], ShapeError, "argument 'starts' is (0,), expected one for"),
    ("strided_slice", [0, 0, 1, 0], RangeError, "argument 'strides' is 0, expected none to be 0"),
    ("view_slice", [1, 3], RangeError, "argument 'end' is 3, expected 1 to the length of"),
    ("split", [2, 1], ShapeError, "argument 'indices_or_sections' is 2, expected a divisor of"),
    ("split_with_num", [0], RangeError, "argument 'num' is 0, expected at least 1"),
    ("split_with_num", [2**40], ShapeError, "there would be 1099511627776 results, expected at"),
    ("unbind", [3], AxisError, "argument 'axis' is 3, expected -3 to 2"),
    ("concat", [], ArgumentError, "argument 'arrays' is of type "),
    ("tile", [-1], RangeError, "argument 'reps' is -1, expected at least 0"),
    ("tile", [2**60], ShapeError, "the result would be float32[2, 3, 4611686018427387904]"),
    ("roll", [(1, 2), (0, 1, 2)], ShapeError, "argument 'shift' is (1, 2), expected one for each"),
    ("pad", [-1], RangeError, "argument 'pad_width' is -1, expected at least 0"),
    ("pad", [[(1, 1)] * 2], ShapeError, "argument 'pad_width' is [(1, 1), (1, 1)], expected one"),
    ("pad", [1, "mean"], RangeError, "argument 'mode' is 'mean', expected one of 'constant'"),
    ("triu", [0.5], ArgumentError, "argument 'k' is 0.5, expected an integer"),
]


@pytest.mark.parametrize("x", [X, pk.MetaTensor.like(X)], ids=["data", "meta"])
@pytest.mark.parametrize("op, others, kind, message", BAD_CALLS)
def test_bad_attributes(x, op, others, kind, message):
    with pytest.raises(kind) as caught:
        getattr(pk, op)(x, *others)
    assert str(caught.value).startswith(f"{op}: {message}")


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: pk.concat([]), ShapeError, "'arrays' is empty"),
        (lambda: pk.concat([X, X[0]]), ShapeError, r"'arrays\[1\]' is .*, expected 3 dims"),
        (lambda: pk.stack([X, X[:1]]), ShapeError, r"'arrays\[1\]' has size 1 in dim 0, exp"),
        (lambda: pk.tril(X[0, 0]), ShapeError, "expected at least 2 dims"),
        (lambda: pk.pad(X[:0], 1, "edge"), ShapeError, "expected elements to pad with"),
        (lambda: pk.pad(X, 1, "wrap", constant_values=1), ArgumentError, "expected none for"),
        (lambda: pk.pad(X.astype("int8"), 1, constant_values=300), RangeError, "value of int8"),
        (lambda: pk.coalesce_tensor([X], alignment=24), RangeError, "expected a power of 2"),
        (lambda: pk.reshape(X, (None, 4)), ShapeError, "expected known sizes for data"),
        (lambda: pk.squeeze(meta(None, 1)), ShapeError, "expected known sizes or an 'axis'"),
    ],
)
def test_bad_operands(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
