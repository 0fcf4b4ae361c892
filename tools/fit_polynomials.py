"""Derives the polynomials of the maths functions, and prints the module that holds them.

    python tools/fit_polynomials.py > phikit/kernels/scalar/polynomials.py

Each is a weighted least-squares fit at Chebyshev nodes, which comes close to the minimax one. The
coefficients are rounded one at a time, lowest first, so that the later ones make up for it. The
degree is the lowest at which the fit adds no more than `TOLERANCE` to the function's error.
"""

import itertools
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.dps = 100
NODES = 120
TOLERANCE = 0.35
"""In units of the largest relative error that one rounding makes."""
PRECISIONS = {"float32": 24, "float64": 53}
GELU_STEP = 3 / 16


class Fit(NamedTuple):
    summary: str
    low: float
    high: float | dict[str, float]
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf, mpf], mpf] = lambda t, p: 1 / p
    """From the variable and the polynomial's value, the result's relative change with it."""
    centre: float = 0


def odd(name, function, high):
    def tail(z):
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    return Fit(f"{name} = x + x^3 P(x^2)", 0, high**2, tail, lambda z, p: z / (1 + z * p))


def scaled_tail(u):
    a = 3 * u / (1 - u)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + 3)


def erfinv_over_x(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def lgamma_without_zeros(log):
    x = mp.exp(log)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def lgamma_series(z):
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def digamma_without_zero(u, zero=mp.findroot(mp.digamma, 1.46)):  # noqa: B008
    x = 3 * u / (1 - u)
    return mp.digamma(x) * x / (x - zero)


def cotangent_without_zero(z):
    angle = mp.pi * mp.sqrt(z)
    return angle * mp.cot(angle) / (1 - 4 * z)


def digamma_series(z):
    x = 1 / mp.sqrt(z)
    return (mp.digamma(x) - mp.log(x) + 1 / (2 * x)) / z


FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r + r^2 P(r)",
        -0.348,
        0.348,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r, p: r / (1 + r * p),
    ),
    "LOG": odd("atanh(x)", mp.atanh, 0.172),
    "WIDE_LOG": odd("atanh(x)", mp.atanh, 1 / 3),
    "SIN": odd("sin(x)", mp.sin, 0.81),
    "COS": Fit(
        "cos(x) = 1 + x^2 P(x^2)",
        0,
        0.81**2,
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z, p: z / (1 + z * p),
    ),
    "ASIN": odd("asin(x)", mp.asin, 0.5),
    "ATAN": odd("atan(x)", mp.atan, 1),
    "TANH": odd("tanh(x)", mp.tanh, 0.625),
    "TANH_SHRINK": Fit(
        "x - tanh(x) = x^3 P(x^2)", 0, 1, lambda z: (1 - mp.tanh(mp.sqrt(z)) / mp.sqrt(z)) / z
    ),
    "ERF": Fit(
        "erf(x) = x + x P(x^2)",
        0,
        1,
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z, p: 1 / (1 + p),
    ),
    "ERFC": Fit(
        "1 - erf(x) = P(x - 1)^4",
        1,
        {"float32": 4, "float64": 6},
        lambda x: mp.erfc(x) ** 0.25,
        lambda x, p: 4 * p**3,
        centre=1,
    ),
    "NORMAL_TAIL": Fit(
        "The normal distribution beyond x = exp(-x^2 / 2) P(u - 1/2) / (x + 3); u = x / (x + 3)",
        0,
        {"float32": 15 / 18, "float64": 39 / 42},
        scaled_tail,
        centre=0.5,
    ),
    "ERFINV": Fit("erfinv(x) = x P(w - 2); w = -log(1 - x^2)", 0, 6.25, erfinv_over_x, centre=2),
    "ERFINV_TAIL": Fit(
        "erfinv(x) = x P(v - 3.5); v = sqrt(w)",
        2.5,
        {"float32": 4, "float64": 6.01},
        lambda v: erfinv_over_x(v * v),
        centre=3.5,
    ),
    "LGAMMA_SMALL": Fit(
        "lgamma(1 + x) = x P(x)",
        0,
        0.5,
        lambda x: mp.loggamma(1 + x) / x,
        lambda x, p: x / mp.loggamma(x),
    ),
    "LGAMMA": Fit("lgamma(x) = (x - 1) (x - 2) P(log(x))", -0.694, 1.387, lgamma_without_zeros),
    "LGAMMA_LARGE": Fit(
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        0,
        1 / 16,
        lgamma_series,
        lambda z, p: mp.sqrt(z) / mp.loggamma(1 / mp.sqrt(z)),
    ),
    "SIN_PI": odd("sin(pi x) / pi", lambda x: mp.sinpi(x) / mp.pi, 0.5),
    "COT_PI": Fit("pi / tan(pi x) = (1 - 4 x^2) P(x^2) / x", 0, 0.25, cotangent_without_zero),
    "DIGAMMA": Fit(
        "digamma(x) = P(u - 1/4) (x - its zero) / x; u = x / (x + 3)",
        0,
        4 / 7,
        digamma_without_zero,
        centre=0.25,
    ),
    "DIGAMMA_LARGE": Fit(
        "digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2",
        0,
        1 / 16,
        digamma_series,
        lambda z, p: z,
    ),
}


def rounded_least_squares(moments, products, precision):
    """Solves the normal equations, eliminating from the highest power down."""
    count = len(products)
    rows = [[*moments[i : i + count], products[i]] for i in range(count)]
    for pivot in reversed(range(count)):
        for row in rows[:pivot]:
            factor = row[pivot] / rows[pivot][pivot]
            row[:] = [a - factor * b for a, b in zip(row, rows[pivot], strict=True)]
    coefficients = []
    for i, row in enumerate(rows):
        exact = (row[-1] - mp.fdot(row[:i], coefficients)) / row[i]
        with mp.workprec(precision):
            coefficients.append(+exact)
    return coefficients


def coefficients_of(fit, dtype, count=None):
    low, high = mpf(fit.low), mpf(fit.high[dtype] if isinstance(fit.high, dict) else fit.high)
    nodes = [low + (high - low) * mp.sinpi((n + 0.5) / (2 * NODES)) ** 2 for n in range(NODES)]
    values = [fit.function(t) for t in nodes]
    weights = [fit.weight(t, p) for t, p in zip(nodes, values, strict=True)]
    offsets, terms = [t - fit.centre for t in nodes], [w * w for w in weights]
    moments, products, precision = [], [], PRECISIONS[dtype]
    for _ in range(80):
        moments.append(mp.fsum(terms))
        products.append(mp.fdot(terms, values))
        terms = [term * t for term, t in zip(terms, offsets, strict=True)]

    def error(coefficients):
        points = zip(offsets, values, weights, strict=True)
        return max(abs((mp.polyval(coefficients[::-1], t) - p) * w) for t, p, w in points)

    # The degree is chosen before rounding, which can cost more than further terms win back.
    count = count or next(
        n
        for n in itertools.count(2)
        if error(rounded_least_squares(moments, products[:n], mp.prec)) * 2**precision <= TOLERANCE
    )
    return rounded_least_squares(moments, products[:count], precision)


def gelu_pieces(count=7):
    """For each power, its coefficient in each of 32 pieces. The first piece is exactly 0 at 0."""
    half = GELU_STEP / 2
    pieces = [[0, *coefficients_of(Fit("", 0, half, lambda x: mp.ncdf(-x)), "float32", count - 1)]]
    for centre in (n * GELU_STEP for n in range(1, 32)):
        fit = Fit("", centre - half, centre + half, lambda x: x * mp.ncdf(-x), centre=centre)
        pieces.append(coefficients_of(fit, "float32", count))
    return zip(*pieces, strict=True)


def listing(coefficients, dtype, label=""):
    form = ".9g" if dtype == "float32" else ""
    text = ", ".join(format(float(each), form) for each in coefficients)
    wrapped = textwrap.wrap(text + ",", 92, break_on_hyphens=False)
    return [f"    {label}(", *(8 * " " + line for line in wrapped), "    ),"]


def module():
    lines = [
        '"""Coefficients by dtype, lowest power first. tools/fit_polynomials.py writes them."""',
        "\n# fmt: off",
    ]
    for name, fit in FITS.items():
        lines += [f"\n# {fit.summary}", f"{name} = {{"]
        for dtype in PRECISIONS:
            lines += listing(coefficients_of(fit, dtype), dtype, f'"{dtype}": ')
        lines.append("}")
    lines += [
        "\n# x times the normal distribution beyond x = P_n(x - n GELU_STEP), at the nearest n.",
        "# A row is a power and a column an n. These are for float32 only.",
        f"GELU_STEP = {GELU_STEP}",
        "GELU_PIECES = (",
        *(line for row in gelu_pieces() for line in listing(row, "float32")),
        ")",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(module())
