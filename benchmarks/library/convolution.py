"""Convolutions, and the pooling of boxes."""

import functools

import numpy as np
import torch
from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _images(make: Maker, rank: int = 2) -> np.ndarray:
    channels = min(2 * round(make.count**0.25), 64)
    samples = 1 + make.count // 500_000
    side = max(round((make.count / channels / samples) ** (1 / rank)), 3)
    return make.floats(samples, channels, *[side] * rank)


def _layer(make: Maker, op: str, peer: str, rank: int, taps: int, **options: int) -> Workload:
    x = _images(make, rank)
    channels = x.shape[1]
    weight = make.floats(channels, channels, *[taps] * rank)
    calls = (functools.partial(f, **options) for f in (getattr(pk, op), getattr(functional, peer)))
    return Workload([x, weight, make.floats(channels)], *calls)


@workload
def conv2d(make: Maker) -> Workload:
    return _layer(make, "conv2d", "conv2d", 2, 3, padding=1)


@workload
def conv3d(make: Maker) -> Workload:
    return _layer(make, "conv3d", "conv3d", 3, 3, padding=1, stride=2)


@workload
def conv2d_transpose(make: Maker) -> Workload:
    return _layer(make, "conv2d_transpose", "conv_transpose2d", 2, 4, padding=1, stride=2)


@workload
def depthwise_conv2d(make: Maker) -> Workload:
    x = _images(make)
    channels = x.shape[1]
    return Workload(
        [x, make.floats(channels, 1, 3, 3), make.floats(channels)],
        functools.partial(pk.depthwise_conv2d, padding=1),
        functools.partial(functional.conv2d, padding=1, groups=channels),
    )


@workload
def roi_align(make: Maker) -> Workload:
    """PyTorch itself has no such op. For boxes inside the image it is sampling and pooling."""
    x, bins, ratio = _images(make), 7, 2
    samples, channels, side, _ = x.shape
    each = max(side * side // (bins * ratio) ** 2, 2)
    corners = np.sort(make.rng.uniform(0, side, (samples * each, 2, 2)), axis=1)

    def by_sampling(x, boxes, boxes_num):
        wide = torch.promote_types(x.dtype, torch.float32)
        steps = (torch.arange(bins * ratio, dtype=wide, device=x.device) + 0.5) / (bins * ratio)
        low, high = (boxes.to(wide)[..., None] * (2 / side) - 1).split(2, dim=1)
        across, down = (low + (high - low) * steps).unbind(1)
        grid = torch.stack(torch.broadcast_tensors(across[:, None], down[..., None]), -1)
        grid = grid.reshape(samples, -1, bins * ratio, 2)
        sampled = functional.grid_sample(x.to(wide), grid, "bilinear", "border", False)
        pooled = functional.avg_pool2d(sampled, ratio).reshape(samples, channels, each, bins, bins)
        return pooled.transpose(1, 2).flatten(0, 1).to(x.dtype)

    return Workload(
        [x, corners.reshape(-1, 4).astype(x.dtype), np.full(samples, each)],
        functools.partial(pk.roi_align, output_size=bins, sampling_ratio=ratio),
        by_sampling,
    )
