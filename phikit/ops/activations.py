"""The activation functions of neural networks."""

from typing import Any, Literal

from phikit.errors import ArgumentError
from phikit.meta.pointwise import FLOAT, REAL_NUMBER
from phikit.ops.pointwise import caller_of, of_one, published

__all__ = [
    "celu",
    "elu",
    "gelu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "logsigmoid",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "stanh",
    "swish",
    "tanh_shrink",
    "thresholded_relu",
]

relu = of_one("relu", REAL_NUMBER, "max(x, 0).")
relu6 = of_one("relu6", REAL_NUMBER, "min(max(x, 0), 6).")
selu = of_one("selu", FLOAT, "1.0507 * elu(x, 1.6733), with both constants at full precision.")
sigmoid = of_one("sigmoid", FLOAT, "1 / (1 + exp(-x)).")
logsigmoid = of_one("logsigmoid", FLOAT, "log(sigmoid(x)).")
silu = of_one("silu", FLOAT, "x * sigmoid(x).")
swish = of_one("swish", FLOAT, "x * sigmoid(x), the same as silu.")
mish = of_one("mish", FLOAT, "x * tanh(log(1 + exp(x))).")
hardsigmoid = of_one("hardsigmoid", FLOAT, "relu6(x + 3) / 6.")
hardswish = of_one("hardswish", FLOAT, "x * hardsigmoid(x).")
softsign = of_one("softsign", FLOAT, "x / (1 + |x|).")
tanh_shrink = of_one("tanh_shrink", FLOAT, "x - tanh(x), precise near 0.")

_PLAIN = (int, float)
"""The parameters whose values can be checked. Arrays and traced numbers are taken on trust."""

_leaky_relu = caller_of("leaky_relu", FLOAT, parameters=("negative_slope",))
_thresholded_relu = caller_of("thresholded_relu", FLOAT, parameters=("threshold", "value"))
_elu = caller_of("elu", FLOAT, parameters=("alpha",))
_celu = caller_of("celu", FLOAT, parameters=("alpha",))
_hardtanh = caller_of("hardtanh", FLOAT, parameters=("min_val", "max_val"))
_hardshrink = caller_of("hardshrink", FLOAT, parameters=("lambd",))
_softshrink = caller_of("softshrink", FLOAT, parameters=("lambd",))
_softplus = caller_of("softplus", FLOAT, parameters=("beta", "threshold"))
_stanh = caller_of("stanh", FLOAT, parameters=("scale_a", "scale_b"))
_gelu, _gelu_tanh = caller_of("gelu", FLOAT), caller_of("gelu_tanh", FLOAT, form_of="gelu")


@published
def gelu(x: Any, approximate: Literal["none", "tanh"] | bool = "none", *, out: Any = None) -> Any:
    """x times the standard normal distribution function of x.

    With `approximate` "tanh" or True, x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))).
    """
    if approximate == "none" or approximate is False:
        return _gelu.run(x, out)
    if approximate == "tanh" or approximate is True:
        return _gelu_tanh.run(x, out)
    raise ArgumentError(
        f"gelu: argument 'approximate' is {approximate!r}, expected 'none', 'tanh' or a bool"
    )


@published
def leaky_relu(x: Any, negative_slope: float = 0.01, *, out: Any = None) -> Any:
    """x where it is positive, and negative_slope * x elsewhere."""
    return _leaky_relu.run(x, negative_slope, out)


@published
def thresholded_relu(x: Any, threshold: float = 1.0, value: float = 0.0, *, out: Any = None) -> Any:
    """`value` where x is at most `threshold`, and x elsewhere."""
    return _thresholded_relu.run(x, threshold, value, out)


@published
def elu(x: Any, alpha: float = 1.0, *, out: Any = None) -> Any:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _elu.run(x, alpha, out)


@published
def celu(x: Any, alpha: float = 1.0, *, out: Any = None) -> Any:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    if type(alpha) in _PLAIN and alpha == 0:
        raise ArgumentError("celu: argument 'alpha' is 0, expected any other number")
    return _celu.run(x, alpha, out)


@published
def hardtanh(x: Any, min_val: float = -1.0, max_val: float = 1.0, *, out: Any = None) -> Any:
    """x, clipped to [min_val, max_val]."""
    if type(min_val) in _PLAIN and type(max_val) in _PLAIN and min_val > max_val:
        raise ArgumentError(
            f"hardtanh: argument 'min_val' is {min_val}, expected at most 'max_val', {max_val}"
        )
    return _hardtanh.run(x, min_val, max_val, out)


@published
def hardshrink(x: Any, lambd: float = 0.5, *, out: Any = None) -> Any:
    """0 where |x| is at most `lambd`, and x elsewhere."""
    return _hardshrink.run(x, lambd, out)


@published
def softshrink(x: Any, lambd: float = 0.5, *, out: Any = None) -> Any:
    """x moved towards 0 by `lambd`, but not past it."""
    if type(lambd) in _PLAIN and lambd < 0:
        raise ArgumentError(f"softshrink: argument 'lambd' is {lambd}, expected at least 0")
    return _softshrink.run(x, lambd, out)


@published
def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0, *, out: Any = None) -> Any:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""
    return _softplus.run(x, beta, threshold, out)


@published
def stanh(x: Any, scale_a: float = 0.67, scale_b: float = 1.7159, *, out: Any = None) -> Any:
    """scale_b * tanh(scale_a * x)."""
    return _stanh.run(x, scale_a, scale_b, out)
