"""Convolutions and roi_align beyond the small examples: blocks, memory, and what is refused."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn import functional

import phikit as pk
from phikit.errors import BoundsError, RangeError, ShapeError
from phikit.kernels.library import convolution, regions
from tests.examples import calls_of
from tests.examples.convolution import roi_align_by_loops
from tests.samples import random_values
from tests.test_products import floats, meta


def peak_bytes(function, *arguments, **options):
    """What a call allocates, once its kernels are loaded."""
    function(*arguments, **options)
    pk.release_memory()
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_right_in_float64(op, count):
    for call in calls_of(op, count, ["float64"]):
        results, answers = (
            getattr(pk, op)(*call.arguments, **call.options),
            call.answer(*call.arguments),
        )
        pairs = (
            zip(results, answers, strict=True) if type(results) is tuple else [(results, answers)]
        )
        for result, answer in pairs:
            np.testing.assert_allclose(result, answer.numpy(), atol=1e-10, strict=True)


@pytest.mark.parametrize("op", ["conv2d", "conv3d", "conv2d_transpose", "roi_align"])
@pytest.mark.parametrize("windows", [1, 7])
def test_blocks_join_up(op, windows, monkeypatch):
    monkeypatch.setattr(convolution, "_SCRATCH", 1)
    monkeypatch.setattr(convolution, "_LEAST_WINDOWS", windows)
    monkeypatch.setattr(regions, "_SCRATCH", 16 * windows)
    assert_right_in_float64(op, 12)


@pytest.mark.parametrize(
    "data_format, multiplier, options",
    [
        ("NCHW", 1, {"padding": 1}),
        pytest.param("NHWC", 1, {"padding": 1}, marks=pytest.mark.exhaustive),
        pytest.param("NCHW", 2, {"stride": 2, "dilation": (2, 1)}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_large_depthwise_convolution(data_format, multiplier, options):
    operands = floats(2, 8, 33, 35), floats(8 * multiplier, 1, 3, 2), floats(8 * multiplier)
    answer = functional.conv2d(*map(torch.tensor, operands), groups=8, **options).numpy()
    dim = data_format.index("C")
    x = np.moveaxis(operands[0], 1, dim).copy()
    result = pk.depthwise_conv2d(x, *operands[1:], data_format=data_format, **options)
    np.testing.assert_allclose(np.moveaxis(result, dim, 1), answer, atol=1e-10)


@pytest.mark.parametrize(
    "op, peer, options",
    [
        (pk.conv2d, functional.conv2d, {"stride": 2, "padding": (1, 0)}),
        pytest.param(pk.conv2d, functional.conv2d, {}, marks=pytest.mark.exhaustive),
        pytest.param(
            pk.conv2d_transpose,
            functional.conv_transpose2d,
            {"stride": 2, "padding": 1},
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_large_layer_of_many_channels(op, peer, options):
    operands = floats(2, 16, 33, 40), floats(16, 16, 3, 3), floats(16)
    answer = peer(*map(torch.tensor, operands), **options)
    np.testing.assert_allclose(op(*operands, **options), answer, atol=1e-10)


@pytest.mark.exhaustive
def test_windows_are_never_all_laid_out():
    x, weight = np.ones((1, 4, 256, 256), np.float32), np.ones((1, 4, 9, 9), np.float32)
    assert peak_bytes(pk.conv2d, x, weight) < 81 * x.nbytes / 8


def test_integers_are_convolved_exactly():
    x, weight = random_values("int64", (1, 16, 9, 9)), random_values("int64", (16, 16, 2, 2))
    answer = functional.conv2d(torch.tensor(x), torch.tensor(weight)).numpy()
    np.testing.assert_array_equal(pk.conv2d(x, weight), answer, strict=True)


@pytest.mark.parametrize("op", [pk.conv2d, pk.conv2d_transpose])
def test_no_channels_give_the_bias_and_no_samples_nothing(op):
    weight = np.ones((2, 0, 1, 1) if op is pk.conv2d else (0, 2, 1, 1))
    result = op(np.ones((1, 0, 1, 2)), weight, np.array([3.0, 4.0]))
    assert result.tolist() == [[[[3, 3]], [[4, 4]]]]
    assert op(np.ones((0, 2, 3, 3)), np.ones((2, 2, 1, 1))).shape == (0, 2, 3, 3)


@pytest.mark.parametrize(
    "box", [(-40, -30, 50, 45), (1, -90, 3, 2), (4, 3, 1, 0), (2, 2, 2, 2), (20, 20, 30, 30)]
)
@pytest.mark.parametrize("aligned", [False, True])
def test_boxes_that_are_huge_reversed_empty_or_outside(box, aligned):
    x, rest = floats(1, 2, 4, 5), (np.float64([box]), np.array([1]), (2, 2), 1.0, -1, aligned)
    answer = roi_align_by_loops(torch.tensor(x), *rest)
    np.testing.assert_allclose(pk.roi_align(x, *rest), answer, atol=1e-12)


def test_the_work_for_a_box_is_bounded_by_the_image():
    box = np.float64([[-1e9, -1e9, 1e9, 1e9]])
    # Samples lie a pixel apart, and those from -1 to 4 count.
    mean = pk.roi_align(np.ones((1, 1, 4, 4)), box, np.array([1]), 1)
    assert mean.item() == pytest.approx((6 / 2e9) ** 2)


@pytest.mark.parametrize(
    "box, counts, message",
    [
        ((0, 0, np.nan, 1), [1, 0], r"'boxes' holds \[0.0, 0.0, nan, 1.0\], expected finite"),
        ((0, 0, 1, 1), [1, 1], "'boxes_num' adds up to 2, expected the 1 boxes"),
        ((0, 0, 1, 1), [-1, 2], "'boxes_num' holds -1"),
    ],
)
def test_bad_boxes_are_refused(box, counts, message):
    with pytest.raises(BoundsError, match=f"^roi_align: argument {message}"):
        pk.roi_align(floats(2, 1, 3, 3), np.float64([box]), np.array(counts), 2)


@pytest.mark.parametrize(
    "op, weight, options, error, message",
    [
        ("conv2d", (6, 3, 3, 3), {}, ShapeError, "'input' has 4 channels, expected 3"),
        ("conv2d", (5, 2, 3, 3), {"groups": 2}, ShapeError, "a multiple of 2 groups"),
        ("conv2d", (6, 4, 3, 3), {"groups": 0}, RangeError, "'groups' is 0"),
        ("conv2d", (6, 4, 3, 3), {"dilation": 4}, ShapeError, "at least the 9 that a filter spans"),
        ("conv2d", (6, 4, 0, 3), {}, ShapeError, "at least one tap"),
        ("conv2d", (6, 4, 3, 3), {"stride": 0}, RangeError, "'stride' is 0"),
        ("conv2d", (6, 4, 3, 3), {"padding": -1}, RangeError, "'padding' is -1"),
        ("conv2d", (6, 4, 3, 3), {"padding": (1, 1, 1)}, ShapeError, "'padding' is"),
        ("conv2d", (6, 4, 3, 3), {"padding": "full"}, RangeError, "'padding' is 'full'"),
        ("conv2d", (6, 4, 3, 3), {"data_format": "CHWN"}, RangeError, "'data_format' is 'CHWN'"),
        ("conv2d", (6, 4, 3, 3), {"bias": meta(4)}, ShapeError, "each of the 6 filters"),
        ("conv3d", (6, 4, 3, 3), {}, ShapeError, "'input' .* expected 5 dims"),
        ("depthwise_conv2d", (4, 2, 3, 3), {}, ShapeError, "expected size 1 in dim 1"),
        ("conv2d_transpose", (4, 2, 3, 3), {"output_padding": 1}, RangeError, "less than the"),
        ("conv2d_transpose", (4, 2, 3, 3), {"padding": 5}, ShapeError, "enough for a result"),
    ],
)
def test_bad_layers_are_refused_by_name(op, weight, options, error, message):
    with pytest.raises(error, match=f"^{op}: .*{message}"):
        getattr(pk, op)(meta(2, 4, 8, 8), meta(*weight), **options)
