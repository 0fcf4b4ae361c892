"""Convolutions, with the arguments of `torch.nn.functional`, and the pooling of boxes."""

from collections.abc import Sequence
from typing import Any, Literal

from phikit.meta import convolution, regions
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "depthwise_conv2d", "roi_align"]

Sizes = int | Sequence[int]
Padding = Sizes | Sequence[Sequence[int]] | Literal["valid", "same"]

_conv2d = library_op(convolution.conv2d, "input", "weight", "bias?")
_conv3d = library_op(convolution.conv3d, "input", "weight", "bias?")
_depthwise = library_op(convolution.depthwise_conv2d, "input", "weight", "bias?")
_transposed = library_op(convolution.conv2d_transpose, "input", "weight", "bias?")
_roi_align = library_op(regions.roi_align, "x", "boxes", "boxes_num")


@public
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Any:
    """Slide filters over images. As in other frameworks, the filters are not flipped.

    Args:
        input: Of shape (samples, channels, height, width).
        weight: Of shape (filters, channels / groups, height, width), in either data format.
        bias: Of shape (filters,), or None.
        stride: The step from one window to the next, for all spatial dims or for each.
        padding: How many zeros go around the input: one number, one for each dim, or a pair
            (before, after) for each. "valid" is none, and "same" gives ceil(size / stride) windows.
        dilation: The step from one tap of a filter to the next.
        groups: Into how many runs channels and filters are split. A filter sees only its own run.
        data_format: "NHWC" has the channels last, in the input and in the result.
    """
    return _conv2d.run(input, weight, bias, stride, padding, dilation, groups, data_format)


@public
def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Any:
    """`conv2d` over volumes, of shape (samples, channels, depth, height, width)."""
    return _conv3d.run(input, weight, bias, stride, padding, dilation, groups, data_format)


@public
def depthwise_conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Any:
    """`conv2d` with a group for each channel. `weight` is (channels * multiplier, 1, h, w)."""
    return _depthwise.run(input, weight, bias, stride, padding, dilation, data_format)


@public
def conv2d_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | Sequence[Sequence[int]] = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
) -> Any:
    """The gradient of the `conv2d` that has these arguments, with respect to its input.

    Args:
        weight: Of shape (channels, filters / groups, height, width).
        padding: How much is cut from the edges of the result.
        output_padding: How much is added to its far edges. It is less than the stride or dilation.
    """
    return _transposed.run(
        input, weight, bias, stride, padding, output_padding, groups, dilation, data_format
    )


@public
def roi_align(
    x: Any,
    boxes: Any,
    boxes_num: Any,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    *,
    part: Sequence[int] | None = None,
) -> Any:
    """Cut boxes into bins, and average bilinear samples of an image over each bin.

    Args:
        x: Images, of shape (samples, channels, height, width).
        boxes: Rows of (x1, y1, x2, y2): those of the first image, then of the second, and so on.
        boxes_num: How many boxes each image has.
        output_size: The bins of a box, down and across.
        spatial_scale: What turns the boxes' coordinates into pixels of `x`.
        sampling_ratio: Samples along each side of a bin. Under 1, a bin's size, rounded up.
        aligned: Whether pixel centres lie at halves. If not, a box is at least one pixel wide.
        part: (first image, first box, number of all boxes), if `x` and `boxes` are runs out of
            those that `boxes_num` counts, as shards are. Boxes in other images give zeros.

    Returns:
        An array of shape (boxes, channels, *output_size), in the dtype of `x`.
    """
    options = spatial_scale, sampling_ratio, aligned, part
    return _roi_align.run(x, boxes, boxes_num, output_size, *options)
