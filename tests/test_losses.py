"""The edges of the cross-entropy losses. Their ordinary values are among the examples."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import phikit as pk
from phikit.errors import ArgumentError, AxisError, BoundsError, DTypeError, RangeError, ShapeError
from tests.samples import random_values

LOGITS, LABEL = random_values("float32", (3, 40)), np.array([0, 39, 7])


def by_torch(logits, label):
    logits = torch.tensor(logits.astype("float64"))
    return functional.cross_entropy(logits, torch.tensor(label), reduction="none").numpy()


@pytest.mark.parametrize("offset", [0, 1e4, -1e7, 1e30])
def test_large_logits_lose_nothing(offset):
    logits = LOGITS + np.float32(offset)
    loss = pk.cross_entropy_with_softmax(logits, LABEL)
    np.testing.assert_allclose(loss, by_torch(logits, LABEL), rtol=1e-6)


def test_masked_classes_and_ignored_rows():
    logits, label = LOGITS.copy(), np.array([0, 39, -100])
    logits[:2, 20:], logits[2] = -np.inf, np.nan
    loss = pk.cross_entropy_with_softmax(logits, label)
    np.testing.assert_allclose(loss, [*by_torch(logits[:1], label[:1]), np.inf, 0], rtol=1e-6)


@pytest.mark.exhaustive
def test_an_impossible_class_of_no_weight_costs_nothing():
    logits, weights = np.float32([[0, 0, -np.inf]]), np.float32([[1, 0, 0]])
    soft = pk.cross_entropy_with_softmax(logits, weights, True)
    several = pk.c_softmax_with_multi_label_cross_entropy(logits, [[0, 1, 2]], weights)
    np.testing.assert_allclose([soft, several], np.full((2, 1, 1), np.log(2)), rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["uint8", "int8", ">i4", "uint64"])
def test_labels_of_any_integer_dtype(dtype):
    logits = np.asfortranarray(LOGITS).astype(">f4")
    loss = pk.cross_entropy_with_softmax(logits, LABEL.astype(dtype))
    np.testing.assert_allclose(loss, by_torch(LOGITS, LABEL), rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(0, 4), (0, 0)])
def test_no_rows(shape):
    logits, label = np.zeros(shape, "float32"), np.full((shape[0], 1), -100)
    for loss in (
        pk.cross_entropy_with_softmax(logits, label),
        pk.cross_entropy_with_softmax(logits, logits, True),
        pk.c_softmax_with_multi_label_cross_entropy(logits, label, np.ones(label.shape)),
    ):
        np.testing.assert_array_equal(loss, np.zeros(label.shape, "float32"), strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"label": [0, 40, 1]}, BoundsError, "'label' holds 40, expected 0 to 39, or -100"),
        ({"label": [0, -1, 1]}, BoundsError, "'label' holds -1"),
        ({"label": [0, 1]}, ShapeError, "'label' has size 2 in dim 0, expected 3"),
        ({"label": LOGITS}, DTypeError, "'label' has dtype float32, expected integers"),
        ({"label": np.zeros((3, 2), int)}, ShapeError, "'label' .* expected one class"),
        ({"soft_label": True}, ShapeError, "'label' .* expected 2 dims"),
        ({"logits": LOGITS * 1j}, DTypeError, "'logits' has dtype complex64"),
        ({"logits": LOGITS[:, :0]}, ShapeError, "'logits' .* expected at least one class"),
        ({"axis": 2}, AxisError, "'axis' is 2"),
        ({"ignore_index": 2**63}, RangeError, "'ignore_index'"),
        ({"return_softmax": "yes"}, ArgumentError, "'return_softmax' is 'yes'"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=f"^cross_entropy_with_softmax: argument {message}"):
        pk.cross_entropy_with_softmax(**{"logits": LOGITS, "label": LABEL, **change})


def test_each_of_several_labels_is_checked_and_has_a_weight():
    with pytest.raises(BoundsError, match="'label' holds 40"):
        pk.c_softmax_with_multi_label_cross_entropy(LOGITS, LABEL[:, None] + 1, LOGITS[:, :1])
    with pytest.raises(ShapeError, match="'smooth_weight' has size 2 in dim 1, expected 1"):
        pk.c_softmax_with_multi_label_cross_entropy(LOGITS, LABEL[:, None], LOGITS[:, :2])
