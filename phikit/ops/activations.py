"""The activation functions of neural networks."""

from typing import Any, Literal

from phikit.errors import ArgumentError
from phikit.meta.pointwise import FLOAT
from phikit.ops.pointwise import caller_of, published

_gelu, _gelu_tanh = caller_of("gelu", FLOAT), caller_of("gelu_tanh", FLOAT)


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
