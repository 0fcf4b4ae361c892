"""The scalar functions by name."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from phikit.kernels.lanes import Lanes

_Function = TypeVar("_Function", bound=Callable[..., Lanes])


class Scalar(NamedTuple):
    function: Callable[..., Lanes]
    cost: int
    complex_factor: int


FUNCTIONS: dict[str, Scalar] = {}


def scalar(
    cost: int = 1, *, complex_factor: int = 1, aliases: Sequence[str] = ()
) -> Callable[[_Function], _Function]:
    """Make a function the arithmetic of the op of its name, less any trailing underscore.

    Args:
        cost: Roughly its instructions on floats. Loops unroll and share out work by it.
        complex_factor: How many times more it takes on complex numbers.
        aliases: Other ops with the same arithmetic.
    """

    def register(function: _Function) -> _Function:
        for name in (function.__name__.rstrip("_"), *aliases):
            FUNCTIONS[name] = Scalar(function, cost, complex_factor)
        return function

    return register
