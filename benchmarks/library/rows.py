"""The forms of the normalisation layers and of division that have names of their own in Paddle."""

import functools

from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


@workload
def fast_ln(make: Maker) -> Workload:
    rows, width = make.shape(2)
    return Workload(
        [make.floats(rows, width), make.floats(width), make.floats(width)],
        pk.fast_ln,
        lambda x, scale, bias: functional.layer_norm(x, (width,), scale, bias),
    )


@workload
def fused_rms_norm_ext(make: Maker) -> Workload:
    rows, width = make.shape(2)
    return Workload(
        [make.floats(rows, width), make.floats(width)],
        pk.fused_rms_norm_ext,
        lambda x, scale: functional.rms_norm(x, (width,), scale, 1e-5),
    )


@workload
def div_scale(make: Maker) -> Workload:
    ours = functools.partial(pk.div_scale, scale=3.0)
    return Workload([make.floats(make.count)], ours, lambda x: x / 3.0)
