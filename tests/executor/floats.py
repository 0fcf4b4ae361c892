"""Floating-point instructions."""

import ml_dtypes
import numpy as np

from .integers import COMPARISONS, comparison
from .rounding import fused_multiply_add, round_to
from .table import DTYPES, Operation, bits, instruction, pack, unpack

FLOAT = "(f32|f64|b?f16(?:x2)?)"
MODE = "(rn|rz|rm|rp)"


def _is_subnormal(x):
    return (np.abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal) & (x != 0)


def flush(x: np.ndarray) -> np.ndarray:
    """`.ftz`: subnormals become zeros of the same sign."""
    return np.where(_is_subnormal(x), np.copysign(np.zeros_like(x), x), x)


def saturate(x: np.ndarray) -> np.ndarray:
    """`.sat`: clamp to [0, 1], with NaN going to 0."""
    return np.where(x > 0, np.minimum(x, np.ones_like(x)), np.zeros_like(x))


def canonical(x: np.ndarray) -> np.ndarray:
    """Below float64 a GPU makes only the NaN 0x7F...F, which trips careless rounding by bits."""
    if x.itemsize == 8 or not (is_nan := np.isnan(x)).any():
        return x
    return np.where(is_nan, 2 ** (8 * x.itemsize - 1) - 1, bits(x)).view(x.dtype)


def _element(type_: str) -> np.dtype:
    return DTYPES[type_.removesuffix("x2")]


def _operation(function, type_, arity, ftz=None, sat=None) -> Operation:
    """Add what float instructions have in common: `.ftz`, `.sat`, one NaN and packed pairs."""

    def scalar(*operands):
        result = flush(function(*map(flush, operands))) if ftz else function(*operands)
        return saturate(result) if sat else canonical(result)

    def packed(*operands):
        halves = zip(*(unpack(x, _element(type_)) for x in operands), strict=True)
        return pack(*(scalar(*half) for half in halves))

    return Operation(packed if type_.endswith("x2") else scalar, [type_] * arity)


def _through_float64(function, type_, mode="rn"):
    """For one division or root of narrower floats, rounding twice this way is exact."""
    return lambda *xs: round_to(_element(type_), mode, function(*(x.astype("f8") for x in xs)))


@instruction(f"(add|sub|mul)(?:.{MODE})?(.ftz)?(.sat)?.{FLOAT}")
def _arithmetic(name, mode, ftz, sat, type_):
    mode = mode or "rn"
    if mode == "rn" and type_ in ("f32", "f64"):
        function = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[name]
        return _operation(function, type_, 2, ftz, sat)
    # Adding this zero leaves a product of either zero as it is.
    neutral = np.array([0.0 if mode == "rm" else -0.0])

    def run(a, b):
        if name == "mul":
            return fused_multiply_add(a.dtype, mode, a, b, neutral)
        return fused_multiply_add(a.dtype, mode, b, np.array([1.0 if name == "add" else -1.0]), a)

    return _operation(run, type_, 2, ftz, sat)


@instruction(f"(?:fma|mad).{MODE}(.ftz)?(.sat)?.{FLOAT}")
def _fma(mode, ftz, sat, type_):
    return _operation(lambda *xs: fused_multiply_add(xs[0].dtype, mode, *xs), type_, 3, ftz, sat)


@instruction(f"(div|rcp|sqrt).{MODE}(.ftz)?.(f32)")
@instruction("(div|rcp|sqrt).(rn)().(f64)")
def _divide_or_root(name, mode, ftz, type_):
    function = {"div": np.divide, "rcp": np.reciprocal, "sqrt": np.sqrt}[name]
    arity = function.nin
    if mode != "rn":
        function = _through_float64(function, type_, mode)
    return _operation(function, type_, arity, ftz)


_APPROXIMATIONS = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@instruction(f"({'|'.join(_APPROXIMATIONS)}).approx(.ftz)?.(f32)")
@instruction("(rsqrt).approx().(f64)")
def _approximate(name, ftz, type_):
    return _operation(_through_float64(_APPROXIMATIONS[name], type_), type_, 1, ftz)


@instruction("(rcp|rsqrt).approx.ftz.f64")
def _approximate_upper_word(name):
    def upper(x):
        return np.where(np.isnan(x), x, (bits(x) >> 32 << 32).view(np.float64))

    return _operation(lambda x: upper(_APPROXIMATIONS[name](upper(x))), "f64", 1, ftz=True)


@instruction("div.(approx|full)(.ftz)?.f32")
def _approximate_divide(kind, ftz):
    def by_reciprocal(a, b):
        # The reciprocal of a huge divisor underflows.
        return np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), a / b)

    return _operation(by_reciprocal if kind == "approx" else np.divide, "f32", 2, ftz)


@instruction("(min|max)(.ftz)?(.NaN)?.(f32|b?f16(?:x2)?)")
@instruction("(min|max)()().(f64)")
def _extreme(name, ftz, nan_wins, type_):
    beats = np.less if name == "min" else np.greater

    def run(a, b):
        # Of two zeros, -0 is the lower.
        tie = (a == b) & (np.signbit(a) == (name == "min"))
        return np.where(beats(a, b) | tie | np.isnan(a if nan_wins else b), a, b)

    return _operation(run, type_, 2, ftz)


@instruction(f"(neg|abs)(.ftz)?.{FLOAT}")
def _sign(name, ftz, type_):
    return _operation(np.negative if name == "neg" else np.abs, type_, 1, ftz)


@instruction("copysign.(f32|f64)")
def _copy_sign(type_):
    return Operation(lambda sign, magnitude: np.copysign(magnitude, sign), [type_] * 2)


_CLASSES = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & ~_is_subnormal(x),  # PTX counts zero as normal.
    "subnormal": _is_subnormal,
}


@instruction(f"testp.({'|'.join(_CLASSES)}).(f32|f64)")
def _classify(name, type_):
    return Operation(_CLASSES[name], [type_])


def _is_ordered(a, b):
    return ~(np.isnan(a) | np.isnan(b))


_TESTS = {
    **COMPARISONS,
    "ne": lambda a, b: (a < b) | (a > b),
    "num": _is_ordered,
    "nan": lambda a, b: ~_is_ordered(a, b),
    **{
        f"{name}u": lambda a, b, test=test: test(a, b) | ~_is_ordered(a, b)
        for name, test in COMPARISONS.items()
    },
}


@instruction(f"setp.({'|'.join(_TESTS)})(?:.(and|or|xor))?(.ftz)?.(f32|f64|b?f16)")
def _compare(name, combine, ftz, type_):
    test = _TESTS[name]
    return comparison((lambda a, b: test(flush(a), flush(b))) if ftz else test, combine, type_)
