"""Bad input gets NumPy's kind of exception, a message that says what to change, and no writes."""

import pickle

import numpy as np
import pytest

import phikit as pk
from phikit import errors
from tests.reference import assert_identical

AxisError = np.exceptions.AxisError


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def assert_refused(kind, beginning, op, *arguments, **options):
    with pytest.raises(kind) as caught:
        op(*arguments, **options)
    assert isinstance(caught.value, errors.PhikitError)
    assert str(caught.value).startswith(f"{op.__name__}: {beginning}")


BAD_CALLS = [
    (
        ("add", ones(2, 3), ones(4)),
        ValueError,
        "argument 'y' has size 4 in dim 0, expected 1 or 3 to match dim 1 of 'x'\n"
        "  x: float32[2, 3]\n  y: float32[4]",
    ),
    (("pow", ones(0), ones(2)), ValueError, "argument 'y' has size 2 in dim 0, expected 1 or 0"),
    (
        ("subtract", ones(2, dtype=bool), ones(2, dtype=bool)),
        TypeError,
        "arguments 'x' and 'y' have dtypes bool and bool, expected at least one that is not bool",
    ),
    (
        ("floor_divide", ones(2), 1j),
        TypeError,
        "arguments 'x' and 'y' have dtypes float32 and complex128, expected real dtypes",
    ),
    (
        ("sum", ones(2, 3), 2),
        AxisError,
        "argument 'axis' is 2, expected -2 to 1 for x: float32[2, 3]",
    ),
    (("all", ones(2, 3), (0, -3)), AxisError, "argument 'axis' is (0, -3), expected -2 to 1"),
    (("max", ones(), 1), AxisError, "argument 'axis' is 1, expected None or ()"),
    (
        ("mean", ones(2, 3), (1, -1)),
        ValueError,
        "argument 'axis' is (1, -1), expected each dim at most once",
    ),
    (("sum", ones(2, 3), []), TypeError, "argument 'axis' is [], expected None to reduce every"),
    (("sum", ones(2, 3), 1.0), TypeError, "argument 'axis' is 1.0, expected an integer"),
    (("sum", ones(2, 3), True), TypeError, "argument 'axis' is True, expected an integer"),
    (("sum", ones(2, 3), [[0]]), TypeError, "argument 'axis' is [[0]], expected an integer"),
    *(
        ((op, ones(3, 0), 1), ValueError, "argument 'x' is empty along axis 1, expected at least")
        for op in ("max", "min", "amax", "amin")
    ),
]


@pytest.mark.parametrize("call, kind, message", BAD_CALLS)
def test_bad_call_leaves_out_alone(target, call, kind, message):
    op, *arguments = (target.put(each) if isinstance(each, np.ndarray) else each for each in call)
    out = target.put(ones(2, 3))
    assert_refused(kind, message, getattr(pk, op), *arguments, out=out)
    assert_identical(target.get(out), ones(2, 3))


@pytest.mark.parametrize("call, kind, message", BAD_CALLS)
def test_numpy_raises_the_same_kind(call, kind, message):
    with pytest.raises(kind):
        getattr(np, call[0])(*call[1:])


@pytest.mark.parametrize("call, kind, message", BAD_CALLS)
def test_meta_tensors_are_checked_alike(call, kind, message):
    op, x, other = call
    assert_refused(kind, message, getattr(pk, op), pk.MetaTensor(x.shape, x.dtype), other)


@pytest.mark.parametrize(
    "y_shape, axis, kind, expected",
    [
        ((4, 1), 2, AxisError, "-2 to 1 so that the operand of lower rank does not overhang"),
        ((4,), -4, AxisError, "-3 to 2"),
        ((2, 1, 4), 1, AxisError, "-1 to 0"),
        ((4,), 1.5, TypeError, "an integer or None"),
        ((4,), (0,), TypeError, "an integer or None"),
        ((4,), np.arange(2), TypeError, "an integer or None"),
    ],
)
def test_bad_axis_of_a_binary_op(y_shape, axis, kind, expected):
    message = f"argument 'axis' is {axis!r}, expected {expected}"
    assert_refused(kind, message, pk.add, ones(2, 3, 4), ones(*y_shape), axis=axis)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"keepdims": "yes"}, "argument 'keepdims' is 'yes', expected True or False"),
        ({"dtype": "float7"}, "argument 'dtype' has dtype 'float7', expected one of bool, int8"),
        ({"dtype": object}, "argument 'dtype' has dtype object, expected one of"),
        ({"dtype": "float32"}, "argument 'dtype' is float32, expected a complex dtype"),
    ],
)
def test_bad_option_of_a_reduction(options, message):
    assert_refused(TypeError, message, pk.sum, ones(3, dtype="complex64"), **options)


@pytest.mark.parametrize(
    "y, kind, message",
    [
        (np.array(["a"]), TypeError, "has dtype str32, expected one of bool, int8"),
        (np.array([None]), TypeError, "has dtype object, expected one of"),
        (np.zeros(1, "M8[s]"), TypeError, "has dtype datetime64[s], expected one of"),
        (np.zeros(1, "i4,i4"), TypeError, "has dtype void64, expected one of"),
        (None, TypeError, "is of type NoneType, expected an array"),
        ({1: 2}, TypeError, "is of type dict, expected an array"),
        ([[1], [2, 3]], ValueError, "is not rectangular"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "is a masked array"),
    ],
)
def test_unsupported_operand(y, kind, message):
    assert_refused(kind, f"argument 'y' {message}", pk.add, ones(1), y)


def test_a_masked_array_is_refused_when_it_comes_from_array():
    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return np.ma.array([1, 2], mask=[0, 1])

    assert_refused(TypeError, "argument 'x' is a masked array", pk.sum, Wrapper())


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "out, kind, message",
    [
        (ones(3, 2), ValueError, "has shape (3, 2), expected (2, 3)"),
        (ones(3), ValueError, "has shape (3,), expected (2, 3)"),
        (ones(2, 1), ValueError, "has shape (2, 1), expected (2, 3)"),
        (ones(2, 3, dtype="int64"), TypeError, "has dtype int64, expected float32 or a dtype"),
        (read_only(ones(2, 3)), ValueError, "is read-only, expected an array that can be written"),
        (
            np.lib.stride_tricks.as_strided(ones(4), (2, 3), (4, 4)),
            ValueError,
            "has shape (2, 3) and byte strides (4, 4), so that its elements may overlap",
        ),
        (
            np.lib.stride_tricks.as_strided(ones(3), (2, 3), (0, 4)),
            ValueError,
            "has shape (2, 3) and byte strides (0, 4), so that its elements may overlap",
        ),
    ],
)
def test_bad_out_is_not_written(target, out, kind, message):
    x, placed, message = target.put(ones(2, 3, 4)), target.put(out), f"argument 'out' {message}"
    assert_refused(kind, message, pk.add, x[..., 0], 1, out=placed)
    assert_refused(kind, message, pk.sum, x, 2, out=placed)
    assert_identical(target.get(placed), np.ones_like(out))


@pytest.mark.parametrize("out", [[0.0], 0.0, np.float32(0)])
def test_out_must_be_an_array(out):
    message = f"argument 'out' is of type {type(out).__name__}, expected an array"
    assert_refused(TypeError, message, pk.sum, ones(1), out=out)


def test_a_repeated_call_is_checked_again():
    x, out = ones(2, 3), ones(3)
    pk.sum(x, 0, out=out)
    assert_refused(ValueError, "argument 'out' is read-only", pk.sum, x, 0, out=read_only(out))
    for equal_to_zero in (0.0, False):
        assert_refused(TypeError, "argument 'axis'", pk.sum, x, equal_to_zero, out=ones(3))


def test_mixed_devices(cuda_target):
    host, device = ones(3), cuda_target.put(ones(3))
    remedy = "; move one of them with pk.to_device or pk.to_host"
    message = "argument 'y' is on cpu, expected cuda:0 like 'x'"
    assert_refused(ValueError, message + remedy, pk.add, device, host)
    message = "argument 'out' is on cuda:0, expected cpu like 'x'"
    assert_refused(ValueError, message + remedy, pk.add, host, 1, out=device)


def test_a_result_too_large_for_any_memory():
    column = np.broadcast_to(np.float32(1), (2**40, 1))
    assert_refused(ValueError, "the result would be float32[", pk.add, column, column.T)


def test_errors_survive_the_trip_from_a_worker_process():
    with pytest.raises(AxisError) as caught:
        pk.sum(ones(2), 3)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (errors.AxisError, str(caught.value))
