"""Convolutions over any number of dims: blocks of windows, laid out as a matrix for BLAS.

Here images are views of shape (samples, groups, channels, *sizes), whatever their order in memory,
and filters are (groups, filters, channels, *taps).
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.kernels.library.formulas import FUSED_FROM, blocks, formula
from phikit.kernels.library.products import product
from phikit.meta.convolution import Pairs, reach_of, same_padding, spread_size, window_count

_SCRATCH = 1 << 20
"""The elements that a block's windows take up, unless that would be under `_LEAST_WINDOWS`."""
_LEAST_WINDOWS = 512
"""BLAS packs the filters anew for each block, which fewer windows would not pay for."""
_MOST_FUSED_TAPS = 64
_OWN_LOOPS_FROM = 1 << 15
"""Elements. From here phikit's loops copy short strided rows faster than NumPy's."""

Sizes = tuple[int, ...]
Box = tuple[Any, ...]


class _Walk(NamedTuple):
    """Along each dim, tap t of window i reads the element at start + i * stride + t * dilation."""

    start: Sizes
    stride: Sizes
    dilation: Sizes


class _Block(NamedTuple):
    windows: Box
    source: Box
    """The part of the images that these windows read."""
    has_zeros: bool
    padded: Sizes
    """Its sizes with the zeros around it."""
    inside: Box


@np.errstate(all="ignore")
def conv2d(
    xp: Any,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Pairs | str,
    dilation: Sizes,
    groups: int,
    data_format: str,
) -> Any:
    is_last = data_format[-1] == "C"
    sizes = input.shape[1:-1] if is_last else input.shape[2:]
    counts, walk = _slide(sizes, weight.shape[2:], stride, padding, dilation)
    out = _new_images(xp, input.dtype, input.shape[0], weight.shape[0], counts, is_last)
    if out.size:
        filters = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:])
        images, results = _grouped(input, groups, is_last), _grouped(out, groups, is_last)
        _correlate(xp, images, filters, bias, results, walk, is_last)
    return out


conv3d = conv2d


def depthwise_conv2d(xp: Any, input: Any, weight: Any, bias: Any, **attributes: Any) -> Any:
    groups = input.shape[attributes["data_format"].index("C")]
    return conv2d(xp, input, weight, bias, groups=groups, **attributes)


@np.errstate(all="ignore")
def conv2d_transpose(
    xp: Any,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
    data_format: str,
) -> Any:
    is_last = data_format[-1] == "C"
    sizes = input.shape[1:-1] if is_last else input.shape[2:]
    counts, phases = _spread(sizes, weight.shape[2:], stride, padding, output_padding, dilation)
    out = _new_images(xp, input.dtype, input.shape[0], weight.shape[1] * groups, counts, is_last)
    if not out.size:
        return out
    images, results = _grouped(input, groups, is_last), _grouped(out, groups, is_last)
    filters = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:]).swapaxes(1, 2)
    if len(phases) < math.prod(map(min, stride, counts)):
        results[...] = 0 if bias is None else _per_filter(bias, results)
    for pixels, taps, walk in phases:
        _correlate(xp, images, filters[taps], bias, results[pixels], walk, is_last)
    return out


@functools.lru_cache(maxsize=256)
def _slide(
    sizes: Sizes, taps: Sizes, stride: Sizes, padding: Pairs | str, dilation: Sizes
) -> tuple[Sizes, _Walk]:
    reaches = list(map(reach_of, taps, dilation))
    if isinstance(padding, str):
        padding = tuple(map(same_padding, sizes, reaches, stride))
    counts = tuple(map(window_count, sizes, reaches, stride, padding))
    return counts, _Walk(tuple(-before for before, _ in padding), stride, dilation)


@functools.lru_cache(maxsize=256)
def _spread(
    sizes: Sizes, taps: Sizes, stride: Sizes, padding: Pairs, extra: Sizes, dilation: Sizes
) -> tuple[Sizes, list[tuple[Box, Box, _Walk]]]:
    """The sizes of a transposed convolution, and the plain ones that it is made of.

    Pixels that lie whole strides apart are reached by the same taps, so they are a convolution of
    stride 1 with those taps, reversed. No zeros are multiplied, and no pixel is written twice.
    """
    counts = tuple(map(spread_size, sizes, map(reach_of, taps, dilation), stride, padding, extra))
    phases = []
    for dims in itertools.product(*map(_phases, counts, taps, stride, padding, dilation)):
        pixels, used, start, steps = zip(*dims, strict=True)
        phases.append(((..., *pixels), (..., *used), _Walk(start, (1,) * len(dims), steps)))
    return counts, phases


def _phases(
    count: int, taps: int, stride: int, padding: Sequence[int], dilation: int
) -> Iterator[tuple[slice, slice, int, int]]:
    """Along one dim: pixels, their taps, and the start and dilation of the walk over the input."""
    shared = math.gcd(stride, dilation)
    period = stride // shared
    for last_tap in range(max(taps - period, 0), taps):
        shift, first = divmod(last_tap * dilation - padding[0], stride)
        if first < count:
            used = slice(last_tap, None, -period)
            yield slice(first, None, stride), used, -shift, dilation // shared


def _correlate(
    xp: Any, images: Any, filters: Any, bias: Any, results: Any, walk: _Walk, is_last: bool
) -> None:
    groups, count, channels = filters.shape[:3]
    taps, space = filters.shape[3:], (results.shape[0], *results.shape[3:])
    depth, is_large = channels * math.prod(taps), images.size >= FUSED_FROM
    # With a channel to a group, laying the windows out would cost more than all the arithmetic.
    by_taps = is_large and groups > 1 and channels == 1 and count < 4 and depth <= _MOST_FUSED_TAPS
    # Windows are copied in runs: of their rows, or of channels once those are moved last.
    run = space[-1] if walk.stride[-1] == 1 else 1
    by_pixels = is_last or (is_large and min(channels, depth // 4) > max(run // 2, 8))
    by_pixels &= is_last or math.prod(space) > count  # The filters have to be reordered too.
    if by_taps:
        filters = xp.ascontiguousarray(filters.reshape(groups, count, depth).transpose(2, 0, 1))
    else:
        filters = xp.moveaxis(filters, 2, -1) if by_pixels else filters
        filters = filters.reshape(groups, count, depth)
    bias = None if bias is None else _per_filter(bias, results)
    most = max(_SCRATCH // (groups * (count if by_taps else max(depth, count))), _LEAST_WINDOWS)
    for block in _blocks(space, images.shape[3:], taps, walk, most):
        region, target = images[block.source], results[block.windows]
        if block.has_zeros or by_pixels != is_last:
            region = _padded(xp, region, block, by_pixels)
        if by_taps:
            sums = _sum_of_taps(xp, region, filters, bias, taps, walk.stride, walk.dilation)
            _store(xp, target, sums)
        else:
            columns = _columns(xp, region, taps, target.shape[3:], walk, by_pixels)
            _store(xp, target, _sum_by_blas(xp, filters, columns, target.shape, is_last), bias)


@functools.lru_cache(maxsize=256)
def _blocks(space: Sizes, sizes: Sizes, taps: Sizes, walk: _Walk, most: int) -> list[_Block]:
    found, whole = [], slice(None)
    for samples, *spans in blocks(space, most):
        source, padded, inside = [], [], []
        for span, size, tap_count, start, step, gap in zip(spans, sizes, taps, *walk, strict=True):
            first = start + span.start * step
            end = start + (span.stop - 1) * step + reach_of(tap_count, gap)
            low = max(first, 0)
            high = max(min(end, size), low)
            source.append(slice(low, high))
            inside.append(slice(low - first, high - first))
            padded.append(end - first)
        has_zeros = padded != [each.stop - each.start for each in source]
        found.append(
            _Block(
                (samples, whole, whole, *spans),
                (samples, whole, whole, *source),
                has_zeros,
                tuple(padded),
                (..., *inside),
            )
        )
    return found


def _padded(xp: Any, region: Any, block: _Block, is_last: bool) -> Any:
    samples, groups, channels = region.shape[:3]
    padded = _new_images(xp, region.dtype, samples, groups * channels, block.padded, is_last)
    if block.has_zeros:
        padded.fill(0)
    padded = _grouped(padded, groups, is_last)
    _store(xp, padded[block.inside], region)
    return padded


def _columns(xp: Any, region: Any, taps: Sizes, counts: Sizes, walk: _Walk, by_pixels: bool) -> Any:
    """(groups, depth, windows), with the channels last in depth if `by_pixels`."""
    samples, groups, channels = region.shape[:3]
    by_sample, by_group, by_channel, *steps = region.strides
    by_tap, by_window = (map(operator.mul, steps, each) for each in (walk.dilation, walk.stride))
    depth, width = channels * math.prod(taps), samples * math.prod(counts)
    if by_pixels:
        shape = (groups, samples, *counts, *taps, channels)
        strides = (by_group, by_sample, *by_window, *by_tap, by_channel)
        return _laid_out(xp, region, shape, strides).reshape(groups, width, depth).swapaxes(1, 2)
    shape = (groups, channels, *taps, samples, *counts)
    strides = (by_group, by_channel, *by_tap, by_sample, *by_window)
    return _laid_out(xp, region, shape, strides).reshape(groups, depth, width)


def _laid_out(xp: Any, region: Any, shape: Sizes, strides: Sizes) -> Any:
    windows = xp.lib.stride_tricks.as_strided(region, shape, strides)
    if not _OWN_LOOPS_FROM <= region.size < windows.size:
        return windows
    return by_name.assign(windows, out=xp.empty(shape, region.dtype))


def _sum_by_blas(xp: Any, filters: Any, columns: Any, shape: Sizes, is_last: bool) -> Any:
    """A view of the results' shape, which lies in memory much as they do."""
    if is_last:
        sums = product(xp, columns.swapaxes(1, 2), filters.swapaxes(1, 2)).swapaxes(1, 2)
    else:
        sums = product(xp, filters, columns)
    samples, groups, count, *counts = shape
    return sums.reshape(groups, count, samples, *counts).transpose(2, 0, 1, *range(3, len(shape)))


def _store(xp: Any, target: Any, values: Any, bias: Any = None) -> None:
    is_large = target.size >= _OWN_LOOPS_FROM
    if bias is not None:
        (by_name if is_large else xp).add(values, bias, out=target)
    elif is_large:
        by_name.assign(values, out=target)
    else:
        target[...] = values


@formula
def _sum_of_taps(
    xp: Any, region: Any, weights: Any, bias: Any, taps: Sizes, stride: Sizes, dilation: Sizes
) -> Any:
    """`region` has a channel to a group, and `weights` is (taps, groups, filters)."""
    total = bias
    for index, tap in enumerate(itertools.product(*map(range, taps))):
        box = [
            slice(at * gap, size - (count - 1 - at) * gap, step)
            for at, count, size, step, gap in zip(
                tap, taps, region.shape[3:], stride, dilation, strict=True
            )
        ]
        term = region[(..., *box)] * weights[(index, ..., *[None] * len(taps))]
        total = term if total is None else total + term
    return total


def _new_images(
    xp: Any, dtype: Any, samples: int, channels: int, sizes: Sizes, is_last: bool
) -> Any:
    return xp.empty((samples, *sizes, channels) if is_last else (samples, channels, *sizes), dtype)


def _grouped(x: Any, groups: int, is_last: bool) -> Any:
    if is_last:
        x = x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _per_filter(bias: Any, results: Any) -> Any:
    return bias.reshape(results.shape[1:3] + (1,) * (results.ndim - 3))
