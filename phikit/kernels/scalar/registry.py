"""The scalar functions by name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from phikit.kernels.lanes import Lanes


class Scalar(NamedTuple):
    function: Callable[..., Lanes]
    cost: int
    complex_factor: int


FUNCTIONS: dict[str, Scalar] = {}


def scalar[Function: Callable[..., Lanes]](
    cost: int = 1, *, complex_factor: int = 1, aliases: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Make a function the arithmetic of the op of its name, less any trailing underscore.

    Args:
        cost: Roughly its instructions on floats. Loops unroll and share out work by it.
        complex_factor: How many times more it takes on complex numbers.
        aliases: Other ops with the same arithmetic.
    """

    def register(function: Function) -> Function:
        for name in (function.__name__.rstrip("_"), *aliases):
            FUNCTIONS[name] = Scalar(function, cost, complex_factor)
        return function

    return register
