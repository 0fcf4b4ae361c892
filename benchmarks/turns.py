"""Lets one process for each library time the same case in turn.

A shared machine changes speed from one second to the next, so times are only comparable if they
were taken moments apart. The processes prepare each case side by side, and all but one then wait.
"""

import contextlib
import time
from collections.abc import Iterator
from threading import Barrier

SETTLING_SECONDS = 0.012
"""For the last library's threads to stop spinning."""


class Turns:
    """A pytest plugin. Without a barrier there is nobody to wait for."""

    __name__ = "turns"

    def __init__(self, barrier: Barrier | None = None, place: int = 0) -> None:
        self.barrier, self.place = barrier, place

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._wait(self.place + 1)
        if self.barrier:
            time.sleep(SETTLING_SECONDS)
        try:
            yield
        finally:
            self._wait(self.barrier.parties - self.place if self.barrier else 0)

    def _wait(self, times: int) -> None:
        for _ in range(times if self.barrier else 0):
            self.barrier.wait()
