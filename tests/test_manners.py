"""MetaTensors, tracers and device arrays have the operators and methods of a NumPy array."""

import operator

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import ArgumentError, PhikitError
from tests.reference import assert_identical

X = np.arange(1, 13, dtype="int32").reshape(3, 4)
Y = np.array([3, 1, 2, 4], "int32")

OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]
EXPRESSIONS = {
    **{name: getattr(operator, name) for name in OPERATORS},
    "reflected": lambda x, y: (7 - x) // (2**y) + 9 % y,
    "unary": lambda x, y: -x + abs(~y) * +y,
    "matmul": lambda x, y: x @ y,
    "transposed": lambda x, y: x.T - x.mT * x.transpose(1, 0) + y[None].transpose((1, 0)),
    "indexed": lambda x, y: x[::-1, None, 1:] - y[..., -1],
    "reshaped": lambda x, y: x.reshape(2, -1, 2) - y.reshape((2, 1, 2)) + x.flatten()[:2],
    "methods": lambda x, y: x.astype("float64").sum(axis=0, keepdims=True) - y.max(),
    "iterated": lambda x, y: sum(x) * len(y) - y,
    "ufunc": lambda x, y: np.maximum(x, np.power(y, 2)),
}


def expressions(*by_default):
    """Each one on data compiles kernels."""
    marks = {name: [] if name in by_default else [pytest.mark.exhaustive] for name in EXPRESSIONS}
    params = [pytest.param(EXPRESSIONS[name], id=name, marks=marks[name]) for name in marks]
    return pytest.mark.parametrize("expression", params)


@expressions(*EXPRESSIONS)
def test_on_meta_tensors(expression):
    x, y, expected = pk.MetaTensor.like(X), pk.MetaTensor.like(Y), expression(X, Y)
    for result in (expression(x, y), expression(X, y), expression(x, Y)):
        assert type(result) is pk.MetaTensor
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)


@expressions("reflected", "indexed")
def test_in_a_fused_function(expression):
    assert_identical(pk.fuse(lambda x, y: expression(x, y))(X, Y), expression(X, Y))


@expressions("indexed")
def test_on_device_arrays(cuda_target, expression):
    if expression is EXPRESSIONS["matmul"]:
        pytest.importorskip("cupy")
    assert_identical(pk.to_host(expression(pk.to_device(X), pk.to_device(Y))), expression(X, Y))


def test_a_device_array_is_updated_in_place(cuda_target):
    x = pk.to_device(X)
    row = x[1]
    row -= pk.to_device(Y)
    x[2] = x[1]
    assert_identical(pk.to_host(x), np.stack([X[0], X[1] - Y, X[1] - Y]))


@pytest.mark.parametrize("y", [0.5, pk.MetaTensor((2, 3, 4), "int32")])
def test_an_update_must_fit_a_meta_tensor(y):
    x = pk.MetaTensor.like(X)
    with pytest.raises(PhikitError, match="'out'"):
        x += y


@pytest.mark.parametrize(
    "array, shape, dtype",
    [
        (X.astype(">f4").T, (4, 3), "float32"),
        (torch.ones(2, dtype=torch.bfloat16, requires_grad=True), (2,), "bfloat16"),
        (torch.empty(2**40, device="meta"), (2**40,), "float32"),
        (memoryview(b"abc"), (3,), "uint8"),
        ([[1, 2]], (1, 2), "int64"),
        (1.5, (), "float64"),
        (pk.MetaTensor((None,), "bool"), (None,), "bool"),
    ],
)
def test_any_array_can_be_described(array, shape, dtype):
    assert pk.MetaTensor.like(array) == pk.MetaTensor(shape, dtype)


def test_equality_of_meta_tensors_is_an_op_and_a_truth():
    x, y = pk.MetaTensor.like(X), pk.MetaTensor.like(Y)
    assert ((x == y).shape, (x == y).dtype) == (X.shape, bool)
    assert x != y and x != x.T and x == x.T.T and x not in (None, "x")
    assert {x: 1}[x.T.T] == 1


@pytest.mark.parametrize("ask", [bool, np.asarray, pk.MetaTensor.item])
def test_a_meta_tensor_has_no_values(ask):
    with pytest.raises(ArgumentError, match="expected an array with data"):
        ask(pk.MetaTensor((), "int32") > 0)


def test_what_phikit_lacks_is_refused():
    x = pk.MetaTensor((None, 4), "int32")
    with pytest.raises(AttributeError, match="has no 'tolist', and phikit has no such op"):
        x.tolist()
    with pytest.raises(ArgumentError, match=r"numpy\.add cannot be called so"):
        np.add.reduce(x)
    with pytest.raises(TypeError, match="expected at least one dim of known size"):
        list(x)
