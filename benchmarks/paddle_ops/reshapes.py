"""The ops that keep elements in their order."""

import phikit as pk
from benchmarks.paddle_ops import translates


@translates("reshape")
def reshape(x, shape):
    return pk.reshape(x, shape, copy_zero=True)


@translates("flatten")
def flatten(x, start_axis=1, stop_axis=1):
    return pk.flatten(x, start_axis, stop_axis)


@translates("squeeze")
def squeeze(x, axis=()):
    """Paddle passes over the dims that are not of size 1."""
    return pk.squeeze(x, tuple({a % x.ndim for a in axis if x.shape[a] == 1}) if axis else None)


@translates("unsqueeze")
def unsqueeze(x, axis=()):
    for each in axis:
        x = pk.unsqueeze(x, each)
    return x
