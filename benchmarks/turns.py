"""Lets one process for each library time the same case in turn.

A shared machine changes speed from one second to the next, so times are only comparable if they
were taken moments apart. The processes prepare each case side by side, and all but one then wait.
"""

import contextlib
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing import connection
from threading import Barrier

import pytest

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


def run_in_turns(runs: Sequence[list[str]]) -> bool:
    """Run pytest with each list of arguments, and say whether all passed."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(runs))
    processes = [
        context.Process(target=_run_pytest, args=(arguments, barrier, place))
        for place, arguments in enumerate(runs)
    ]
    for process in processes:
        process.start()
    connection.wait([process.sentinel for process in processes])
    barrier.abort()  # Either all are done with it, or one has died and would be waited for.
    for process in processes:
        process.join()
    return not any(process.exitcode for process in processes)


def _run_pytest(arguments: list[str], barrier: Barrier, place: int) -> None:
    plugins = [Turns(barrier, place)]
    if place:  # One line of progress will do.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.exit(pytest.main(arguments, plugins=plugins))
