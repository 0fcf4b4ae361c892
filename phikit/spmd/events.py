"""Watching what sharded calls do, and forbidding communication that was not asked for."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from phikit.spmd.resharding import LOCAL_KINDS, Step

if TYPE_CHECKING:
    from phikit.spmd.propagation import Answer


class Resharding(NamedTuple):
    """A tensor took another sharding."""

    op: str
    """The op that needed it, or "shard", "reshard" or "gather" if the user did."""
    argument: str
    source: Any
    result: Any
    steps: tuple[Step, ...]

    @property
    def collectives(self) -> list[Step]:
        return [step for step in self.steps if step.kind not in LOCAL_KINDS]


class Computation(NamedTuple):
    """An op or a fused function ran on every shard."""

    op: str
    inputs: tuple[Any, ...]
    """The arrays that it read, after any `Resharding`."""
    outputs: tuple[Any, ...]
    is_view: bool = False
    """Whether the outputs show the memory of the first input."""


class Call(NamedTuple):
    """A call has ended, after its `Resharding`s and its `Computation`."""

    op: str
    answer: "Answer"
    inputs: tuple[Any, ...]
    """What the user gave for each input of the answer's graph. Without data, None for a number."""
    outputs: tuple[Any, ...]


class Update(NamedTuple):
    """A result was written over `out`, whose sharding it had taken."""

    op: str
    source: Any
    out: Any


Event = Resharding | Computation | Call | Update
Listener = Callable[[Event], None]

listeners: ContextVar[tuple[Listener, ...]] = ContextVar("phikit_listeners", default=())
is_strict = ContextVar("phikit_strict", default=False)
is_planning = ContextVar("phikit_planning", default=False)
"""If set, sharded arrays act as if they had no data."""


def emit(event: Event) -> None:
    for listener in listeners.get():
        listener(event)


@contextlib.contextmanager
def _setting[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def planning() -> AbstractContextManager[None]:
    return _setting(is_planning, True)


@contextlib.contextmanager
def observe(listener: Listener) -> Iterator[None]:
    """Call `listener` with each event in this thread or task.

    Sharded MetaTensors give the same events as arrays do.
    """
    with _setting(listeners, (*listeners.get(), listener)):
        yield


@contextlib.contextmanager
def strict(enabled: bool = True) -> Iterator[None]:
    """Make an op that would have to communicate raise instead, in this thread or task.

    `reshard` and `gather` still may.
    """
    with _setting(is_strict, enabled):
        yield
