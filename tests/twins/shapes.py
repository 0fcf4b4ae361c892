"""Ops that copy elements to new places."""

import numpy as np
import torch

from tests.twins import twin


@twin
def concat(arrays, axis):
    return torch.cat([x.flatten() for x in arrays] if axis is None else arrays, axis or 0)


@twin
def stack(arrays, axis):
    return torch.stack(arrays, axis)


@twin
def tile(x, reps):
    return torch.tile(x, reps)


@twin
def roll(x, shift, axis):
    return x if axis == () else torch.roll(x, shift, axis)


@twin
def pad(x, pad_width, mode, constant_values):
    if mode == "constant":
        return torch.nn.functional.pad(x, sum(pad_width[::-1], ()), value=constant_values)
    # PyTorch pads so only the last dims, and only by less than their sizes.
    for dim, widths in enumerate(pad_width):
        x = x.index_select(dim, torch.from_numpy(np.pad(np.arange(x.shape[dim]), widths, mode)))
    return x


@twin
def triu(x, k):
    return torch.triu(x, k)


@twin
def tril(x, k):
    return torch.tril(x, k)


@twin
def numel(x):
    return torch.tensor(x.numel())


@twin
def coalesce_tensor(arrays, alignment, fill_value):
    unit = max(alignment // arrays[0].itemsize, 1)
    flat = torch.cat([torch.cat([x.flatten(), x.new_zeros(-x.numel() % unit)]) for x in arrays])
    return flat if fill_value is None else torch.full_like(flat, fill_value)
