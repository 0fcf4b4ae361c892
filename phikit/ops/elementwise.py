"""The elementwise ops.

Operands broadcast and promote as in NumPy 2, and the result is of the first array's library.
"""

import functools
from typing import Any, Protocol

import numpy as np

from phikit.meta.elementwise import infer_binary
from phikit.ops.call import Caller
from phikit.ops.registry import define, publish

__all__ = [
    "add",
    "divide",
    "floor_divide",
    "maximum",
    "minimum",
    "multiply",
    "pow",
    "remainder",
    "subtract",
]

_ARGUMENTS = """

Args:
    x, y: Arrays of any supported library, Python numbers or MetaTensors.
    axis: The dim at which the operand of lower rank is lined up with the other, as in Paddle.
        By default their last dims line up, as in NumPy.
    out: An array to fill and return. It may overlap the operands.
"""


class Binary(Protocol):
    __name__: str

    def __call__(self, x: Any, y: Any, *, axis: int | None = None, out: Any = None) -> Any: ...


def _binary(name: str, promotes_like: np.ufunc, summary: str) -> Binary:
    caller = Caller(define(name, ("x", "y"), functools.partial(infer_binary, promotes_like)))

    def function(x: Any, y: Any, *, axis: int | None = None, out: Any = None) -> Any:
        return caller.run(x, y, out, axis)

    return publish(function, name, summary + _ARGUMENTS)


add = _binary("add", np.add, "x + y. On bools, logical or.")
subtract = _binary("subtract", np.subtract, "x - y.")
multiply = _binary("multiply", np.multiply, "x * y. On bools, logical and.")
divide = _binary("divide", np.divide, "x / y. Integers and bools give float64.")
maximum = _binary("maximum", np.maximum, "The larger of x and y. NaN wins, and +0 beats -0.")
minimum = _binary("minimum", np.minimum, "The smaller of x and y. NaN wins, and -0 beats +0.")
remainder = _binary(
    "remainder",
    np.remainder,
    "x % y, with the sign of y. On complex numbers, x - y * round(x / y), as in Paddle.",
)
floor_divide = _binary(
    "floor_divide", np.floor_divide, "x // y. An integer divided by zero gives 0."
)
pow = _binary("pow", np.power, "x ** y. An integer to a negative power truncates towards zero.")
