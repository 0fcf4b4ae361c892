"""Which function is being traced, for the ops that have no operand to tell them."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from phikit.trace.recorder import Recorder

current_recorder: ContextVar[Recorder | None] = ContextVar("phikit_recorder", default=None)


@contextlib.contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    """Have `recorder` take the calls that make arrays. Else a trace would freeze their results."""
    token = current_recorder.set(recorder)
    try:
        yield
    finally:
        current_recorder.reset(token)
