"""Convolutions, and the pooling of boxes."""

import itertools
import math

import numpy as np
from torch.nn import functional

from tests.examples import call, example
from tests.examples.linalg import in_torch


def _layer(draw, answer, sizes, channels, weight, filters, **options):
    """A call of `answer`, which takes its channels first, in either data format."""
    data_format, shape = "NC" + "DHW"[-len(sizes) :], (draw.size(1, 4), channels, *sizes)
    bias, in_format = draw.array((filters,)) if draw.flag() else None, answer
    if draw.flag():
        data_format, shape = f"N{data_format[2:]}C", (shape[0], *sizes, channels)

        def in_format(x, weight, bias):
            return answer(x.movedim(-1, 1), weight, bias).movedim(1, -1)

    operands = draw.array(shape), draw.array(weight), bias
    return call(in_torch(in_format), *operands, **options, data_format=data_format)


def same_pairs(sizes, taps, stride, dilation):
    dims = zip(sizes, taps, stride, dilation, strict=True)
    needed = [max((math.ceil(n / s) - 1) * s + (t - 1) * d + 1 - n, 0) for n, t, s, d in dims]
    return [(each // 2, each - each // 2) for each in needed]


def _convolution(draw, rank, is_depthwise=False):
    groups = draw.size(1, 5) if is_depthwise else draw.choice([1, 1, 2, 3])
    seen, filters = 1 if is_depthwise else draw.size(1, 3), groups * draw.size(1, 3)
    taps, stride, dilation = ([draw.size(1, most) for _ in range(rank)] for most in (3, 3, 2))
    reaches = [(t - 1) * d + 1 for t, d in zip(taps, dilation, strict=True)]
    sizes = [reach + draw.size(0, 5) for reach in reaches]
    pairs = [(draw.size(0, 2), draw.size(0, 2)) for _ in range(rank)]
    padding = draw.choice([pairs, [*itertools.chain(*pairs)], "same", "valid", 0, 1])
    if draw.random() < 0.25:  # Windows that tile the image, as in a patch embedding.
        stride = [reach + draw.size(0, 1) for reach in reaches]
        sizes = [step * draw.size(1, 6 - rank) for step in stride]
        padding = draw.choice([0, "same"])
    if padding == "same":
        pairs = same_pairs(sizes, taps, stride, dilation)
    elif padding in ("valid", 0, 1):
        pairs = [(int(padding == 1),) * 2] * rank

    def answer(x, weight, bias):
        padded = functional.pad(x, [*itertools.chain(*pairs[::-1])])
        return getattr(functional, f"conv{rank}d")(
            padded, weight, bias, stride, 0, dilation, groups
        )

    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options |= {} if is_depthwise else {"groups": groups}
    return _layer(draw, answer, sizes, groups * seen, (filters, seen, *taps), filters, **options)


@example("complex64")
def conv2d(draw):
    return _convolution(draw, 2)


@example()
def conv3d(draw):
    return _convolution(draw, 3)


@example()
def depthwise_conv2d(draw):
    return _convolution(draw, 2, is_depthwise=True)


@example()
def conv2d_transpose(draw):
    groups, seen, each = draw.choice([1, 1, 2, 3]), draw.size(1, 3), draw.size(1, 3)
    sizes, taps, stride, dilation = ([draw.size(1, n) for _ in "hw"] for n in (5, 4, 4, 3))
    dims = list(zip(sizes, taps, stride, dilation, strict=True))
    options = {
        "stride": stride,
        "padding": [draw.size(0, min(((n - 1) * s + (t - 1) * d) // 2, 3)) for n, t, s, d in dims],
        "output_padding": [draw.randrange(max(s, d)) for *_, s, d in dims],
        "groups": groups,
        "dilation": dilation,
    }
    if draw.random() < 0.25:
        extra = draw.size(0, 1)
        stride = [(t - 1) * d + 1 + extra for _, t, _, d in dims]
        options |= {"stride": stride, "padding": 0, "output_padding": extra}

    def answer(x, weight, bias):
        return functional.conv_transpose2d(x.contiguous(), weight, bias, **options)

    weight = (groups * seen, each, *taps)
    return _layer(draw, answer, sizes, groups * seen, weight, groups * each, **options)


def _bilinear(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    return sum(
        image[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
        for row in {math.floor(y), math.ceil(y)}
        for column in {math.floor(x), math.ceil(x)}
    )


def roi_align_by_loops(x, boxes, boxes_num, output_size, spatial_scale, sampling_ratio, aligned):
    """`x` is a tensor, so that this has a gradient."""
    out = x.new_zeros((len(boxes), x.shape[1], *output_size))
    owners = [image for image, count in enumerate(boxes_num.tolist()) for _ in range(count)]
    for index, box in enumerate(boxes.tolist()):
        left, top, right, bottom = (each * spatial_scale - 0.5 * aligned for each in box)
        least = -math.inf if aligned else 1
        down = max(bottom - top, least) / output_size[0]
        across = max(right - left, least) / output_size[1]
        rows, columns = (
            sampling_ratio if sampling_ratio > 0 else math.ceil(n) for n in (down, across)
        )
        for i, j, a, b in itertools.product(*map(range, (*output_size, rows, columns))):
            at = top + (i + (a + 0.5) / rows) * down, left + (j + (b + 0.5) / columns) * across
            out[index, :, i, j] += _bilinear(x[owners[index]], *at) / (rows * columns)
    return out


@example()
def roi_align(draw):
    shape = draw.shape(4, 4)
    boxes_num = draw.integers(shape[:1], 0, 3, "int32")
    sides = [sorted(draw.uniform(-2, 7) for _ in "ab") for _ in range(2 * boxes_num.sum())]
    boxes = np.reshape(sides, (-1, 2, 2)).swapaxes(1, 2).reshape(-1, 4).astype(draw.dtype)
    bins, scale = (draw.size(1, 3), draw.size(1, 2)), draw.choice([1.0, 0.5])
    attributes = bins, scale, draw.choice([-1, -1, 1, 2]), draw.flag()
    return call(in_torch(roi_align_by_loops), draw.array(shape), boxes, boxes_num, *attributes)
