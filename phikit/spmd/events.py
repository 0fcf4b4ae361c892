"""Watching what sharded calls do, and forbidding communication that was not asked for."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from phikit.spmd.resharding import LOCAL_KINDS, Step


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
    """An op, or a stretch of a fused function, ran on every shard without communication."""

    op: str
    inputs: tuple[Any, ...]
    """The arrays that it read, after any `Resharding`."""
    outputs: tuple[Any, ...]


Listener = Callable[[Resharding | Computation], None]

listeners: ContextVar[tuple[Listener, ...]] = ContextVar("phikit_listeners", default=())
is_strict = ContextVar("phikit_strict", default=False)


def emit(event: Resharding | Computation) -> None:
    for listener in listeners.get():
        listener(event)


@contextlib.contextmanager
def observe(listener: Listener) -> Iterator[None]:
    """Call `listener` after each `Resharding` and `Computation` in this thread or task.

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
