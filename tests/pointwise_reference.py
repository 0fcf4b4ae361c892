"""The maths functions in higher precision, worked out without phikit, and inputs that try them."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from scipy import special

from tests.reference import quietly
from tests.samples import NARROW_FLOATS, edge_values, every_value, random_bits


def _special(by_scipy, by_mpmath):
    """SciPy works in float64. Beyond that it gives only the edge values, and mpmath the rest."""

    def precisely(x):
        with mpmath.workdps(40):
            numerator, denominator = x.as_integer_ratio()
            return np.longdouble(str(by_mpmath(mpmath.mpf(numerator) / denominator)))

    def function(x):
        result = by_scipy(x.astype(np.float64)).astype(x.dtype)
        if x.dtype == np.longdouble:
            is_ordinary = np.isfinite(x) & np.isfinite(result) & (result != 0)
            result[is_ordinary] = [precisely(each) for each in x[is_ordinary]]
        return result

    return function


def _constant(x, text):
    return x.dtype.type(text)


def _gated(gate):
    """x * gate(x), with its limit at minus infinity."""
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


def _sigmoid(x):
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _softplus(x, beta=1, threshold=20):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def _elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def _selu(x):
    return _constant(x, "1.05070098735548049342") * _elu(x, _constant(x, "1.67326324235437728482"))


def _gelu_tanh(x):
    root = np.sqrt(2 / np.arccos(_constant(x, -1)))
    return _gated(lambda x: _sigmoid(2 * root * (x + _constant(x, "0.044715") * x**3)))(x)


def _tanh_shrink(x):
    # Lambert's continued fraction for tanh, from which x is taken without cancelling.
    rest = 0
    for odd in range(31, 1, -2):
        rest = x * x / (odd + rest)
    return np.where(abs(x) < 1, x * rest / (1 + rest), x - np.tanh(x))


def _logit(x, eps=-np.inf):
    x = np.clip(x, eps, 1 - eps)
    return np.where(abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))


def _hardsigmoid(x):
    return np.clip(x + 3, 0, 6) / 6


# SciPy's is 0 where the result is merely subnormal, and infinite for subnormals and -inf.
_normal = _special(
    lambda x: np.maximum(special.ndtr(x), 1e-300 * (x > -40)),
    lambda x: mpmath.ncdf(min(x, 40)),
)
_lgamma = _special(
    lambda x: np.where(
        abs(x) < 1e-300, -np.log(abs(x)), np.where(np.isinf(x), np.inf, special.gammaln(x))
    ),
    lambda x: mpmath.loggamma(x).real,
)
_digamma = _special(special.digamma, mpmath.digamma)


def _reflected(function):
    """Left of 0 these are f(1 - x) and a term with poles, which cancel. The larger one, or 1."""

    def size(x):
        x = x.astype(np.float64)
        mirror, result = function(1 - x), function(x)
        other = result + mirror if function is special.gammaln else result - mirror
        return np.where(x < 0, np.fmax(np.fmax(abs(mirror), abs(other)), 1), 0)

    return size


class Exact(NamedTuple):
    function: Callable
    ulps: float = 4
    least_size: Callable = np.zeros_like
    """The ulps are those of this, where the result is smaller."""
    op: str = ""
    options: dict = {}  # noqa: RUF012


EXACT = {
    **{op: Exact(getattr(np, op), 2) for op in ("exp", "log", "sin", "cos", "tanh")},
    **{op: Exact(getattr(np, op), 2) for op in ("expm1", "log2", "log10")},
    **{op: Exact(getattr(np, op)) for op in ("log1p", "tan", "sinh", "cosh")},
    **{op: Exact(getattr(np, op)) for op in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "rsqrt": Exact(lambda x: 1 / np.sqrt(x), 2),
    "erf": Exact(_special(special.erf, mpmath.erf), 2),
    "erfinv": Exact(_special(lambda x: np.copysign(special.erfinv(x), x), mpmath.erfinv)),
    "lgamma": Exact(_lgamma, least_size=_reflected(special.gammaln)),
    "digamma": Exact(_digamma, least_size=_reflected(special.digamma)),
    "logit": Exact(_logit),
    "sigmoid": Exact(_sigmoid, 2),
    "logsigmoid": Exact(lambda x: -np.logaddexp(0, -x)),
    **dict.fromkeys(["silu", "swish"], Exact(_gated(_sigmoid))),
    "mish": Exact(_gated(lambda x: np.tanh(np.logaddexp(0, x)))),
    "gelu": Exact(_gated(_normal)),
    "gelu_tanh": Exact(_gelu_tanh, op="gelu", options={"approximate": "tanh"}),
    "softplus": Exact(_softplus),
    "elu": Exact(_elu),
    "celu": Exact(lambda x: np.where(x > 0, x, 3 * np.expm1(x / 3)), options={"alpha": 3}),
    "selu": Exact(_selu),
    "stanh": Exact(
        lambda x: 1.75 * np.tanh(0.625 * x), options={"scale_a": 0.625, "scale_b": 1.75}
    ),
    "tanh_shrink": Exact(_tanh_shrink),
    "softsign": Exact(lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))), 2),
    "hardsigmoid": Exact(_hardsigmoid, 2),
    "hardswish": Exact(_gated(_hardsigmoid)),
    "logit_clipped": Exact(lambda x: _logit(x, 2**-10), op="logit", options={"eps": 2**-10}),
    "softplus_steep": Exact(
        lambda x: _softplus(x, 3, 30), op="softplus", options={"beta": 3, "threshold": 30}
    ),
}


@quietly
def exact_and_ulp(name, x):
    """The true results, and the unit of error at each. Narrow floats have that of float32."""
    case, info = EXACT[name], np.finfo(np.float64 if x.dtype == np.float64 else np.float32)
    wide = x.astype(info.dtype).astype(np.longdouble if info.bits == 64 else np.float64)
    exact = case.function(wide)
    size = np.clip(np.maximum(abs(exact), case.least_size(wide)), info.smallest_normal, info.max)
    return exact, np.ldexp(wide.dtype.type(info.eps), np.frexp(size)[1] - 1)


@quietly
def trying_values(dtype, count, seed=0):
    """Some `10 * count` floats of every size, most of them where the functions change form."""
    if dtype in NARROW_FLOATS:
        return every_value(dtype)
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    overflow, signs = np.log(float(info.max)), rng.choice([-1.0, 1.0], count)
    nearby = signs * 2.0 ** rng.uniform(-info.nmant - 2, -1, count)
    quarter_turns = np.pi / 2 * np.rint(2 ** rng.uniform(0, info.nmant, count))
    landmarks = [-3, -2, -1, 0.5, 0.625, 1, 1.4616321449683623, 2, 4, overflow, -overflow]
    sizes = [
        *(rng.uniform(-limit, limit, count) for limit in (1, 2, 6, 40, 1.3 * overflow)),
        signs * 2 ** rng.uniform(-30, 30, count),
        rng.choice(landmarks, count) * (1 + nearby),
        signs * quarter_turns,
        signs * info.smallest_normal * 2 ** rng.uniform(-info.nmant, 4, count),
    ]
    parts = [edge_values(dtype), landmarks, random_bits(dtype, count, seed), *sizes]
    return np.concatenate([np.asarray(each).astype(dtype) for each in parts])
