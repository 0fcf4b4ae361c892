"""The activation functions. They keep their precision in the tails, and reach their limits."""

from decimal import Context
from fractions import Fraction

from phikit.dtypes import FLOAT32
from phikit.kernels.lanes import Lanes, fma, patched, where
from phikit.kernels.scalar import polynomials
from phikit.kernels.scalar.exponential import (
    NEGLIGIBLE,
    exp_in_range,
    exp_near_zero,
    expm1,
    reduced,
    saturation,
    slope,
)
from phikit.kernels.scalar.floats import (
    PI,
    anchor_of,
    at_least,
    at_most,
    clamped,
    horner,
    polynomial,
    power_of_two,
    scale,
    split,
    times_sign,
)
from phikit.kernels.scalar.hyperbolic import tanh, tanh_deficit
from phikit.kernels.scalar.logarithm import excess
from phikit.kernels.scalar.registry import scalar

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554804934, 1.6732632423543772848
_GELU_CUBIC = Fraction("0.044715")
_GELU_RATE = _GELU_CUBIC * Fraction(Context(prec=40).sqrt(int(8 * 10**80 / PI))) / 10**40


@scalar(cost=2)
def relu(x: Lanes) -> Lanes:
    return where(x <= 0, 0, x)


@scalar(cost=3)
def relu6(x: Lanes) -> Lanes:
    return at_most(relu(x), 6)


@scalar(cost=3)
def leaky_relu(x: Lanes, negative_slope: Lanes) -> Lanes:
    return where(x > 0, x, x * negative_slope)


@scalar(cost=2)
def thresholded_relu(x: Lanes, threshold: Lanes, value: Lanes) -> Lanes:
    return where(x <= threshold, value, x)


@scalar(cost=2)
def hardtanh(x: Lanes, min_val: Lanes, max_val: Lanes) -> Lanes:
    return clamped(x, min_val, max_val)


@scalar(cost=6)
def hardsigmoid(x: Lanes) -> Lanes:
    # A sixth rounds such that six of them are 1 in either dtype.
    return clamped(x + 3, 0, 6) * (1 / 6)


@scalar(cost=8)
def hardswish(x: Lanes) -> Lanes:
    return at_least(x, -3) * hardsigmoid(x)


@scalar(cost=3)
def hardshrink(x: Lanes, lambd: Lanes) -> Lanes:
    return where(abs(x) <= lambd, 0, x)


@scalar(cost=3)
def softshrink(x: Lanes, lambd: Lanes) -> Lanes:
    return x - clamped(x, -lambd, lambd)


@scalar(cost=10)
def softsign(x: Lanes) -> Lanes:
    x = clamped(x, -(2.0**64), 2.0**64)
    return x / (1 + abs(x))


@scalar(cost=24)
def elu(x: Lanes, alpha: Lanes) -> Lanes:
    return where(x > 0, x, alpha * expm1(x))


@scalar(cost=30)
def celu(x: Lanes, alpha: Lanes) -> Lanes:
    ratio = x / alpha
    # A ratio that is too small to bend the curve could also be subnormal, and so imprecise.
    return where((x > 0) | (abs(ratio) < 2.0**-64), x, alpha * expm1(ratio))


@scalar(cost=24)
def selu(x: Lanes) -> Lanes:
    return where(x > 0, _SELU_SCALE * x, _SELU_SCALE * _SELU_ALPHA * expm1(x))


@scalar(cost=30)
def stanh(x: Lanes, scale_a: Lanes, scale_b: Lanes) -> Lanes:
    return scale_b * tanh(scale_a * x)


@scalar(cost=32)
def tanh_shrink(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    small = polynomial(square, polynomials.TANH_SHRINK) * square * size
    return times_sign(where(size < 1, small, (size - 1) + tanh_deficit(size)), x)


def _times_sigmoid(x: Lanes, k: Lanes, r: Lanes) -> Lanes:
    """x sigmoid(z), from k and r for exp(z). It is 2**k x / (2**k + exp(-r))."""
    power = power_of_two(at_least(k, -64))
    # The 1 of exp(-r) is added to the power exactly, so that the divisor is rounded only once.
    high = power + 1
    return scale(x / (high + fma(slope(-r), -r, (1 - high) + power)), k)


@scalar(cost=22)
def sigmoid(x: Lanes) -> Lanes:
    return _times_sigmoid(x.constant(1), *reduced(clamped(x, -saturation(x), NEGLIGIBLE)))


@scalar(cost=22, aliases=["swish"])
def silu(x: Lanes) -> Lanes:
    x = at_least(x, -saturation(x))
    return _times_sigmoid(x, *reduced(at_most(x, NEGLIGIBLE)))


@scalar(cost=24)
def swiglu(x: Lanes, y: Lanes) -> Lanes:
    return silu(x) * y


@scalar(cost=34)
def gelu(x: Lanes) -> Lanes:
    """max(x, 0) less |x| times the normal distribution beyond |x|, in which nothing cancels."""
    if not (x.target.looks_up and x.dtype == FLOAT32):
        return at_least(x, -0.0) - _gelu_tail(x)
    # Pieces take half the instructions. Right of the last, the tail is lost beside x anyway.
    step = polynomials.GELU_STEP
    end = 31.49 * step
    size = at_most(abs(x), end)
    anchored = fma(size, 1 / step, anchor_of(x))
    terms = [x.target.look_up(row, anchored.bits()) for row in polynomials.GELU_PIECES]
    tail = horner(fma(anchored - anchor_of(x), -step, size), terms)
    return at_least(x, -0.0) - patched(tail, x < -end, lambda: _gelu_tail(x))


def _gelu_tail(x: Lanes) -> Lanes:
    size = at_most(abs(x), 15 if x.dtype == FLOAT32 else 39)
    u, square = size / (size + 3), size * size
    factor = u * polynomial(u - 0.5, polynomials.NORMAL_TAIL)
    k, r = reduced(square, fma(size, size, -square), rate=Fraction(-1, 2))
    return scale(fma(factor * r, slope(r), factor), k)


@scalar(cost=32)
def gelu_tanh(x: Lanes) -> Lanes:
    """x sigmoid(rate * x * (x^2 + 1 / 0.044715))."""
    x = at_least(x, -11 if x.dtype == FLOAT32 else -23)
    near = at_most(x, 8)
    # exp magnifies the rounding errors of the cubic up to a hundredfold, so they are kept.
    linear, linear_low = split(x, 1 / _GELU_CUBIC, spare_bits=6)
    quadratic = fma(near, near, linear)
    quadratic_low = fma(near, near, linear - quadratic) + linear_low
    cubic = near * quadratic
    cubic_low = fma(near, quadratic_low, fma(near, quadratic, -cubic))
    return _times_sigmoid(x, *reduced(cubic, cubic_low, _GELU_RATE))


@scalar(cost=30)
def mish(x: Lanes) -> Lanes:
    """x (1 - 2 / d), which is also x e (1 - (e^2 + e) / d), for e = exp(x), d = (e + 1)^2 + 1."""
    near = clamped(x, -saturation(x), NEGLIGIBLE)
    k, r = reduced(near)
    e = exp_near_zero(r) * power_of_two(at_least(k, -64))
    is_negative = x < 0
    lost = where(is_negative, fma(e, e, e), 2) / fma(e, e + 2, 2.0)
    unscaled = fma(near * r, slope(r), near)
    result = where(is_negative, scale(fma(-lost, unscaled, unscaled), k), fma(-lost, near, x))
    return result.with_sign_of(x)


def _softplus(x: Lanes, low: Lanes | None = None) -> Lanes:
    """log(1 + exp(x + low))."""
    size = abs(x)
    if low is not None:
        low = where(size < saturation(x), times_sign(-low, x), 0)
    e = exp_in_range(-at_most(size, saturation(x)), low)
    return at_least(x, 0) + fma(*excess(e, polynomials.WIDE_LOG), e)


@scalar(cost=40)
def softplus(x: Lanes, beta: Lanes, threshold: Lanes) -> Lanes:
    product = x * beta
    return where(product > threshold, x, _softplus(product, fma(x, beta, -product)) / beta)


@scalar(cost=30)
def logsigmoid(x: Lanes) -> Lanes:
    return -_softplus(-x)
