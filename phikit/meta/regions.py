"""Shapes and dtypes of the pooling of boxes."""

import math
from typing import Any

from phikit.dtypes import FLOAT64, compute_dtype
from phikit.errors import RangeError, ShapeError
from phikit.meta.arguments import (
    as_float,
    as_integer,
    as_integers,
    check_integers,
    check_rank,
    same_size,
)
from phikit.meta.pointwise import check_kind
from phikit.meta.tensor import Checked, MetaTensor, as_flag

MOST_SAMPLES = 1024
"""Along a side of a bin, if their number is given."""


def roi_align(
    x: MetaTensor,
    boxes: MetaTensor,
    boxes_num: MetaTensor,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: Any,
    aligned: Any,
    part: Any,
) -> Checked:
    check_rank("x", x, 4, 4)
    check_kind("x", x, "f")
    if 0 in x.shape[2:]:
        raise ShapeError(f"argument 'x' is {x}, expected at least one pixel")
    check_kind("boxes", boxes, "iuf")
    if boxes.shape[1:] not in ((4,), (None,)):
        raise ShapeError(f"argument 'boxes' is {boxes}, expected rows of (x1, y1, x2, y2)")
    check_rank("boxes_num", boxes_num, 1, 1)
    check_integers("boxes_num", boxes_num)
    if part is None:
        same_size({"x": (x, 0), "boxes_num": (boxes_num, 0)})
    else:
        _, first_box, total = part = as_integers(part, "part", count=3, least=0)
        if first_box + (boxes.shape[0] or 0) > total:
            raise RangeError(f"argument 'part' is {part}, expected room for the boxes of {boxes}")
    bins = as_integers(output_size, "output_size", count=2, least=1)
    scale = as_float(spatial_scale, "spatial_scale")
    ratio = as_integer(sampling_ratio, "sampling_ratio")
    if not 0 < scale < math.inf:
        raise RangeError(f"argument 'spatial_scale' is {scale}, expected a positive number")
    if ratio > MOST_SAMPLES:
        raise RangeError(f"argument 'sampling_ratio' is {ratio}, expected at most {MOST_SAMPLES}")
    attributes = {
        "output_size": bins,
        "spatial_scale": scale,
        "sampling_ratio": max(ratio, 0),
        "aligned": as_flag(aligned, "aligned"),
        "part": part,
    }
    result = MetaTensor.trusted((boxes.shape[0], x.shape[1], *bins), x.dtype)
    return Checked(result, attributes, {"x": compute_dtype(x.dtype), "boxes": FLOAT64})
