"""Convolutions, and the pooling of boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import phikit as pk
from benchmarks.paddle_ops import translates

Sizes = int | Sequence[int]


@translates("conv2d", "conv3d", "depthwise_conv2d")
def convolution(
    input: Any,
    filter: Any,
    *,
    op: str,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    padding_algorithm: str = "EXPLICIT",
    dilations: Sizes = 1,
    groups: int = 1,
    data_format: str | None = None,
) -> Any:
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    options: dict[str, Any] = {} if op == "depthwise_conv2d" else {"groups": groups}
    options |= {"data_format": data_format} if data_format else {}
    return getattr(pk, op)(input, filter, None, strides, padding, dilations, **options)


@translates("conv2d_transpose")
def conv2d_transpose(
    x: Any,
    filter: Any,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilations: Sizes = 1,
    data_format: Any = "NCHW",
) -> Any:
    options = strides, paddings, output_padding or 0, groups, dilations
    return pk.conv2d_transpose(x, filter, None, *options, data_format=data_format)


def _boxes(draw: Any, x: Any, boxes: Any, boxes_num: Any, **attributes: Any) -> dict[str, Any]:
    corners = np.sort(draw.uniform(0, 1, (boxes.shape[0], 2, 2)), axis=1) * x.shape[:1:-1]
    counts = draw.multinomial(boxes.shape[0], [1 / x.shape[0]] * x.shape[0])
    return {"boxes": corners.reshape(-1, 4), "boxes_num": counts}


@translates("roi_align", values=_boxes, wrt="x")
def roi_align(
    x: Any,
    boxes: Any,
    boxes_num: Any,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Any:
    bins = pooled_height, pooled_width
    return pk.roi_align(x, boxes, boxes_num, bins, spatial_scale, sampling_ratio, aligned)
