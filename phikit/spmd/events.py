"""Watching what sharded calls do, and forbidding communication that was not asked for."""

import contextlib
from collections.abc import Callable, Iterator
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
    """What the user gave for each input of the answer's graph."""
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


def emit(event: Event) -> None:
    for listener in listeners.get():
        listener(event)


@contextlib.contextmanager
def observe(listener: Listener) -> Iterator[None]:
    """Call `listener` with each event in this thread or task.

    Sharded MetaTensors give the same events as arrays do.
    """
    token = listeners.set((*listeners.get(), listener))
    try:
        yield
    finally:
        listeners.reset(token)


@contextlib.contextmanager
def strict(enabled: bool = True) -> Iterator[None]:
    """Make an op that would have to communicate raise instead, in this thread or task.

    `reshard` and `gather` still may.
    """
    token = is_strict.set(enabled)
    try:
        yield
    finally:
        is_strict.reset(token)
