"""Lets a kind of array take over the calls that it is given to, as a sharded one does."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from phikit.dispatch import Op
from phikit.meta import MetaTensor


class Interceptable:
    """What is known of the calls of one op or fused function, by whoever takes them over."""

    name: str
    run: Callable[..., Any]
    op: Op

    takes_out = False
    """Whether the argument after the operands is `out`."""
    gives_views = False
    is_blind = False
    """Whether it may depend on things that cannot be watched, so that no trace of it holds."""
    kept: Any = None
    """The interceptor's own, so that its plans last as long as the function does."""

    @property
    def operand_count(self) -> int | None:
        """How many arguments come before the attributes. None if any may be an operand."""
        return len(self.op.operands)

    def name_of(self, position: int, arguments: Sequence[Any]) -> str:
        return self.op.operands[position]

    def traced(self, arguments: Sequence[Any]) -> Any:
        """The call on tracers of the current recorder."""
        return self.run(*arguments)


def interceptor_among(things: Iterable[Any]) -> Any:
    """The first array that takes calls over, if there is one.

    It is of a subclass of MetaTensor that has `intercept(caller, arguments)`. A call returns what
    that does. The caller is an `Interceptable`, and `caller.run(*arguments)` is the call itself.
    """
    for thing in things:
        if issubclass(type(thing), MetaTensor):
            if hasattr(type(thing), "intercept"):
                return thing
        elif type(thing) in (tuple, list, dict):
            found = interceptor_among(thing.values() if type(thing) is dict else thing)
            if found is not None:
                return found
    return None
