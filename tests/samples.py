"""Inputs for the value tests, and the means to run a case on chosen targets."""

import ml_dtypes
import numpy as np
import pytest

import phikit as pk

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NARROW_FLOATS = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"]
FLOATS = [*NARROW_FLOATS, "float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEXES]

ELEMENTWISE = [
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    *("remainder", "floor_divide", "pow"),
]
REDUCTIONS = ["sum", "nansum", "mean", "prod", "max", "min", "amax", "amin", "all", "any"]

_COMMON = ["int32", "int64", "float32", "float64"]
_HALVES = ["float16", "bfloat16"]
_SMALL = ["uint8", "int8", "int16"]

# The dtypes that Paddle's PHI registers for each op on a GPU.
PHI_DTYPES = {
    **dict.fromkeys(
        ["add", "divide", "sum", "nansum"], ("bool", *_SMALL, *_COMMON, *_HALVES, *COMPLEXES)
    ),
    "subtract": ("int16", *_COMMON, *_HALVES, *COMPLEXES),
    "multiply": ("bool", *_COMMON, *_HALVES, *COMPLEXES),
    **dict.fromkeys(["maximum", "minimum"], (*_COMMON, *_HALVES)),
    **dict.fromkeys(["remainder", "pow", "prod"], (*_COMMON, *_HALVES, *COMPLEXES)),
    "floor_divide": (*_SMALL, *_COMMON, *_HALVES),
    **dict.fromkeys(["amax", "amin", "max", "min"], (*_COMMON,)),
    **dict.fromkeys(["all", "any"], ("bool", *_COMMON, *COMPLEXES)),
    "mean": ("bool", "float8_e4m3fn", *_COMMON, *_HALVES, *COMPLEXES),
}


def on_targets(names, cases, *, cpu=None, ptx=None):
    """Parametrize a test over `target` and `names`, leaving some cases to `--exhaustive`.

    `cpu` and `ptx` list the cases that run there by default; None means all. A GPU follows `ptx`.
    """
    params = []
    for target, by_default in (("cpu", cpu), ("ptx", ptx), ("gpu", ptx)):
        assert all(case in cases for case in by_default or ())
        for case in cases:
            marks = [] if target == "cpu" else [getattr(pytest.mark, target)]
            if by_default is not None and case not in by_default:
                marks.append(pytest.mark.exhaustive)
            values = case if "," in names else [case]
            params.append(pytest.param(target, *values, marks=marks))
    return pytest.mark.parametrize(f"target, {names}", params, indirect=["target"])


def run(target, op, *arguments, **options):
    """Call an op with copies of the NumPy arrays on `target`, and fetch the result."""
    placed = [target.put(each) if isinstance(each, np.ndarray) else each for each in arguments]
    result = target.get(getattr(pk, op)(*placed, **options))
    if target.name == "cpu":  # There a repeated call is replayed by other code, and costs little.
        again = target.get(getattr(pk, op)(*placed, **options))
        assert (again.dtype, again.strides) == (result.dtype, result.strides)
        assert _bits_of(again) == _bits_of(result)
    return result


def _bits_of(x):
    """With one NaN for all. Which NaN comes out can depend on the address of the result."""
    parts = np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x.copy()
    with np.errstate(invalid="ignore"):
        is_nan = parts != parts
    parts[is_nan] = 0
    return is_nan.tobytes() + parts.tobytes()


def complex_of(real, imag, dtype):
    """Unlike `real + 1j * imag`, this keeps infinities and signed zeros."""
    values = np.empty(np.broadcast(real, imag).shape, dtype)
    values.real, values.imag = real, imag
    return values


def all_pairs(xs, ys):
    return np.repeat(xs, len(ys)), np.tile(ys, len(xs))


def edge_values(dtype):
    """The values at which arithmetic tends to go wrong, and a few ordinary ones."""
    name = np.dtype(dtype).name
    if name == "bool":
        return np.array([False, True])
    if name in INTEGERS:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        sizes = [0, 1, 2, 3, 7, 39, 64, high // 2, high - 1, high, 2**24 + 1, 2**50, 2**53 + 1]
        values = {low, low + 1, *sizes, *(-size for size in sizes)}
        return np.array(sorted(value for value in values if low <= value <= high), dtype)
    if name in COMPLEXES:
        parts = [0.0, -0.0, 1.0, -2.0, 0.5, np.inf, -np.inf, np.nan]
        return complex_of(*all_pairs(parts, parts), dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [info.smallest_subnormal, info.smallest_normal, info.max, 1 + float(info.eps)]
    sizes = np.array([0, 0.1, 0.5, 1, 2, 2.5, 3, 7, np.inf, np.nan, *map(float, limits)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def random_values(dtype, shape, seed=0):
    """Integers of every bit length, or finite floats within a few powers of two of 1."""
    rng, name = np.random.default_rng(seed), np.dtype(dtype).name
    if name == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if name in INTEGERS:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.asarray(values >> rng.integers(0, info.bits, shape, dtype))
    real, imag = (rng.normal(size=shape) * 2.0 ** rng.integers(-2, 3, shape) for _ in range(2))
    return complex_of(real, imag, dtype) if name in COMPLEXES else np.asarray(real).astype(dtype)


def random_bits(dtype, size, seed=0):
    """Every bit pattern is as likely as any other, so floats come in all sizes."""
    return np.frombuffer(np.random.default_rng(seed).bytes(size * np.dtype(dtype).itemsize), dtype)


def every_value(dtype):
    """All the bit patterns of a dtype of one or two bytes."""
    itemsize = np.dtype(dtype).itemsize
    return np.arange(256**itemsize, dtype=f"u{itemsize}").view(dtype)
