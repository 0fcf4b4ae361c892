"""Convolutions, and the pooling of boxes."""

import itertools

from torch.nn import functional

from tests.examples.convolution import roi_align_by_loops, same_pairs
from tests.twins import twin


def _flat(pairs, sign=1):
    return [sign * each for each in itertools.chain(*pairs[::-1])]


def _layer(input, weight, bias, data_format, convolve):
    dim = data_format.index("C")
    x = input.movedim(dim, 1).contiguous()
    out = convolve(x, weight)
    return (out if bias is None else out + bias.reshape(-1, *[1] * (x.ndim - 2))).movedim(1, dim)


def _with_channel(x, dim):
    """PyTorch convolves no empty dim of channels. One of zeros gives the same sums."""
    return x if x.shape[dim] else x.sum(dim, keepdim=True)


def convolution(input, weight, bias, stride, padding, dilation, data_format, groups=None):
    def convolve(x, weight):
        pairs = padding
        if padding == "same":
            pairs = same_pairs(x.shape[2:], weight.shape[2:], stride, dilation)
        x, weight = functional.pad(_with_channel(x, 1), _flat(pairs)), _with_channel(weight, 1)
        run = functional.conv2d if x.ndim == 4 else functional.conv3d
        return run(x, weight, None, stride, 0, dilation, groups or x.shape[1])

    return _layer(input, weight, bias, data_format, convolve)


twin(convolution, "conv2d", "conv3d", "depthwise_conv2d")


@twin
def conv2d_transpose(input, weight, bias, padding, data_format, **options):
    def convolve(x, weight):
        out = functional.conv_transpose2d(_with_channel(x, 1), _with_channel(weight, 0), **options)
        return functional.pad(out, _flat(padding, -1))

    return _layer(input, weight, bias, data_format, convolve)


@twin
def roi_align(x, boxes, boxes_num, part, **options):
    """The part is put back among images and boxes of zeros. Boxes get no gradient."""
    image, box, total = part or (0, 0, len(boxes))
    images = functional.pad(x, [0] * 6 + [image, len(boxes_num) - image - len(x)])
    all_boxes = functional.pad(boxes, [0, 0, box, total - box - len(boxes)])
    return roi_align_by_loops(images, all_boxes, boxes_num, **options)[box : box + len(boxes)]
