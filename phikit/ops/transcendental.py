"""Exponentials, logarithms, trigonometry and special functions."""

import math
from typing import Any

from phikit.meta.pointwise import FLOAT, FLOAT_OR_COMPLEX
from phikit.ops.pointwise import caller_of, of_one, published

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "digamma",
    "erf",
    "erfinv",
    "exp",
    "expm1",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logit",
    "sin",
    "sinh",
    "tan",
    "tanh",
]

exp = of_one("exp", FLOAT_OR_COMPLEX, "e to the power x.")
expm1 = of_one("expm1", FLOAT, "exp(x) - 1, precise near 0.")
log = of_one("log", FLOAT_OR_COMPLEX, "The natural logarithm of x.")
log2 = of_one("log2", FLOAT, "The logarithm of x to base 2.")
log10 = of_one("log10", FLOAT, "The logarithm of x to base 10.")
log1p = of_one("log1p", FLOAT, "log(1 + x), precise near 0.")

sin = of_one("sin", FLOAT, "The sine of x, in radians.")
cos = of_one("cos", FLOAT, "The cosine of x, in radians.")
tan = of_one("tan", FLOAT, "The tangent of x, in radians.")
asin = of_one("asin", FLOAT, "The inverse sine of x, from -pi / 2 to pi / 2.")
acos = of_one("acos", FLOAT, "The inverse cosine of x, from 0 to pi.")
atan = of_one("atan", FLOAT, "The inverse tangent of x, from -pi / 2 to pi / 2.")

sinh = of_one("sinh", FLOAT, "The hyperbolic sine of x.")
cosh = of_one("cosh", FLOAT, "The hyperbolic cosine of x.")
tanh = of_one("tanh", FLOAT, "The hyperbolic tangent of x.")
asinh = of_one("asinh", FLOAT, "The inverse hyperbolic sine of x.")
acosh = of_one("acosh", FLOAT, "The inverse hyperbolic cosine of x.")
atanh = of_one("atanh", FLOAT, "The inverse hyperbolic tangent of x.")

erf = of_one("erf", FLOAT, "The error function of x.")
erfinv = of_one("erfinv", FLOAT, "The inverse error function of x.")
lgamma = of_one("lgamma", FLOAT, "log(|gamma(x)|).")
digamma = of_one("digamma", FLOAT, "The derivative of lgamma at x.")

_logit = caller_of("logit", FLOAT, parameters=("eps",))


@published
def logit(x: Any, eps: float | None = None, *, out: Any = None) -> Any:
    """log(x / (1 - x)), the inverse of sigmoid. `eps` first clips x to [eps, 1 - eps]."""
    return _logit.run(x, -math.inf if eps is None else eps, out)
