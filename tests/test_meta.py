"""MetaTensors: shapes and dtypes without data."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import phikit as pk
from phikit import MetaTensor
from phikit.errors import ArgumentError, DTypeError, ShapeError
from tests.samples import DTYPES, ELEMENTWISE, REDUCTIONS

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def test_a_meta_tensor_is_an_immutable_value():
    x = MetaTensor([np.int64(2), None], np.float32)
    assert (x.shape, x.dtype, x.ndim, x.size) == ((2, None), np.dtype("float32"), 2, None)
    assert (repr(x), str(x)) == ("MetaTensor((2, None), 'float32')", "float32[2, ?]")
    assert {x, MetaTensor((2, None), "float32"), pickle.loads(pickle.dumps(x))} == {x}
    assert x not in (MetaTensor((2, 3), "float32"), MetaTensor((2, None), "int32"), x.shape)
    with pytest.raises(AttributeError):
        x.shape = (1,)


@pytest.mark.parametrize("shape, size", [((), 1), ((2, 3), 6), ((None, 0), 0)])
def test_size(shape, size):
    assert MetaTensor(shape, "bool").size == size


def test_a_dtype_can_be_spelled_in_any_of_numpys_ways():
    for name in DTYPES:
        for spelling in (name, np.dtype(name), np.dtype(name).type):
            assert MetaTensor((), spelling).dtype == np.dtype(name)
    for spelling in (float, "f8", ">f8", np.dtype("<f8"), "double"):
        assert MetaTensor((), spelling).dtype == np.float64


@pytest.mark.parametrize(
    "shape, dtype, kind, argument",
    [
        ((2, -1), "int8", ShapeError, "shape"),
        ((1,) * 65, "int8", ShapeError, "shape"),
        ((2.0,), "int8", ArgumentError, "shape"),
        (3, "int8", ArgumentError, "shape"),
        ((2,), "int4", DTypeError, "dtype"),
        ((2,), None, DTypeError, "dtype"),
    ],
)
def test_bad_meta_tensor(shape, dtype, kind, argument):
    with pytest.raises(kind, match=f"^MetaTensor: argument '{argument}' .*, expected"):
        MetaTensor(shape, dtype)


@settings(max_examples=200)
@given(st.sampled_from(ELEMENTWISE), SHAPES, SHAPES)
def test_shapes_broadcast_as_in_numpy(op, x_shape, y_shape):
    x, y = MetaTensor(x_shape, "float32"), MetaTensor(y_shape, "float32")
    try:
        expected = np.broadcast_shapes(x_shape, y_shape)
    except ValueError:
        with pytest.raises(ShapeError):
            getattr(pk, op)(x, y)
    else:
        assert getattr(pk, op)(x, y).shape == expected


@settings(max_examples=200)
@given(st.sampled_from(REDUCTIONS), SHAPES, st.lists(st.integers(-4, 3), max_size=3), st.booleans())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_shapes_reduce_as_in_numpy(op, shape, axes, keepdims):
    x, axes = MetaTensor(shape, "float32"), tuple(axes)
    try:
        expected = getattr(np, op)(np.ones(shape), axes, keepdims=keepdims).shape
    except ValueError as error:
        with pytest.raises(type(error)):
            getattr(pk, op)(x, axes, keepdims=keepdims)
    else:
        assert getattr(pk, op)(x, axes, keepdims=keepdims).shape == expected


@pytest.mark.parametrize("axis", [[0, 2], (2, np.int8(0)), (-1, -3)])
def test_axes_come_in_any_order_and_of_any_integer_type(axis):
    assert pk.sum(MetaTensor((2, 3, 4), "int8"), axis).shape == (3,)


@pytest.mark.parametrize("size, expected", [(None, None), (1, None), (5, 5), (0, 0)])
def test_an_unknown_size_broadcasts(size, expected):
    x, y = MetaTensor((None,), "int8"), MetaTensor((size,), "int8")
    assert pk.add(x, y).shape == pk.add(y, x).shape == (expected,)


def test_an_unknown_size_reduces():
    x = MetaTensor((None, 128), "bfloat16")
    assert pk.sum(x, 1) == MetaTensor((None,), "bfloat16")
    assert pk.max(x, 0, keepdims=True) == MetaTensor((1, 128), "bfloat16")
    assert pk.mean(x, dtype="float32") == MetaTensor((), "float32")


def test_paddles_axis_with_unknown_sizes():
    x, y = MetaTensor((2, None, 4), "int8"), MetaTensor((3,), "int8")
    assert pk.add(x, y, axis=1).shape == (2, 3, 4)


def test_an_array_beside_a_meta_tensor_only_lends_its_shape_and_dtype():
    assert pk.add(np.ones((3, 1)), MetaTensor((None,), "int8")) == MetaTensor((3, None), "float64")


def test_out_is_checked_and_must_be_a_meta_tensor_too():
    x = MetaTensor((2, 3), "float32")
    assert pk.sum(x, 0, out=MetaTensor((3,), "float64")) == MetaTensor((3,), "float64")
    with pytest.raises(ShapeError, match=r"argument 'out' has shape \(2,\), expected \(3,\)"):
        pk.sum(x, 0, out=MetaTensor((2,), "float32"))
    with pytest.raises(ArgumentError, match="'out' is of type ndarray, expected a MetaTensor"):
        pk.sum(x, 0, out=np.ones(3, np.float32))
