"""`cvt` and `cvta`."""

import ml_dtypes
import numpy as np

from .floats import MODE, canonical, flush, saturate
from .rounding import TO_INTEGER, round_to, two_sum
from .table import DTYPES, Operation, instruction, pack, unpack

INTEGER = "([su](?:8|16|32|64))"
FLOAT = "(f16|bf16|f32|f64)"

# Where each state space starts among generic addresses.
WINDOWS = {"global": 0, "shared": 1 << 36, "local": 2 << 36, "const": 3 << 36, "param": 4 << 36}


@instruction("cvta(.to)?.(global|shared|local|const).u64")
def _address(from_generic, space):
    move = np.subtract if from_generic else np.add
    return Operation(lambda address: move(address, WINDOWS[space]), ["u64"])


@instruction(f"cvt(.sat)?.{INTEGER}.{INTEGER}")
def _integer_to_integer(sat, target, source):
    to, of = np.iinfo(DTYPES[target]), np.iinfo(DTYPES[source])
    low, high = max(to.min, of.min), min(to.max, of.max)
    return Operation(lambda x: (np.clip(x, low, high) if sat else x).astype(to.dtype), [source])


@instruction(f"cvt.{MODE}.{FLOAT}.{INTEGER}")
def _integer_to_float(mode, target, source):
    def run(x):
        if x.itemsize < 8:
            return round_to(DTYPES[target], mode, x.astype(np.float64))
        high, low = (x >> 32).astype(np.float64), (x & 0xFFFFFFFF).astype(np.float64)
        return round_to(DTYPES[target], mode, *two_sum(high * 2.0**32, low))

    return Operation(run, [source])


@instruction(f"cvt.{MODE}i(.ftz)?(?:.sat)?.{INTEGER}.{FLOAT}")
def _float_to_integer(mode, ftz, target, source):
    limits = np.iinfo(DTYPES[target])
    top_bit = np.array(1 << limits.bits - 1, np.uint64).astype(limits.dtype)
    from_nan = top_bit if source == "f64" or limits.bits == 64 else 0

    def run(x):
        whole = TO_INTEGER[mode]((flush(x) if ftz else x).astype(np.float64))
        result = np.maximum(whole, float(limits.min)).astype(limits.dtype)
        result[whole >= float(limits.max + 1)] = limits.max
        result[np.isnan(whole)] = from_nan
        return result

    return Operation(run, [source])


@instruction(f"cvt(?:.{MODE}(i)?)?(.ftz)?(.sat)?.{FLOAT}.{FLOAT}")
def _float_to_float(mode, to_whole, ftz, sat, target, source):
    def run(x):
        x = (flush(x) if ftz and source == "f32" else x).astype(np.float64)
        x = round_to(DTYPES[target], mode or "rn", TO_INTEGER[mode](x) if to_whole else x)
        x = flush(x) if ftz and target == "f32" else x
        return saturate(x) if sat else canonical(x)

    return Operation(run, [source])


def _narrow(x, mode, finite, target):
    x = x.astype(np.float64)
    if finite:
        largest = float(ml_dtypes.finfo(DTYPES[target]).max)
        x = np.clip(x, -largest, largest)
    return canonical(round_to(DTYPES[target], mode, x))


@instruction("cvt.(rn|rz).satfinite.(f16|bf16).f32")
def _float_to_finite(mode, target):
    return Operation(lambda x: _narrow(x, mode, True, target), ["f32"])


@instruction("cvt.(rn|rz)(.satfinite)?.(f16|bf16)x2.f32")
@instruction("cvt.(rn)(.satfinite).(e4m3|e5m2)x2.f32")
def _floats_to_pair(mode, finite, target):
    def run(high, low):
        return pack(_narrow(low, mode, finite, target), _narrow(high, mode, finite, target))

    return Operation(run, ["f32"] * 2)


@instruction("cvt.rn(.satfinite).(e4m3|e5m2)x2.(f16)x2")
@instruction("cvt.rn().(f16)x2.(e4m3|e5m2)x2")
def _pair_to_pair(finite, target, source):
    def run(pair):
        return pack(*(_narrow(x, "rn", finite, target) for x in unpack(pair, DTYPES[source])))

    return Operation(run, [f"b{16 * DTYPES[source].itemsize}"])
