"""The worker threads, and the words of memory through which a call shares its tasks with them.

Numba's own pools will not do: `omp` kills a forked child, `workqueue` aborts when two threads
call at once, and `tbb` exists only for x86. These are Python threads that stay in compiled code,
without the GIL, and the loop that they run is in `pool_code`.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from phikit import settings
from phikit.kernels.cache import compile_lock
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import c_api

# The counters that threads contend for each have a cache line of their own.
BUSY, WORKERS, LIMIT, KERNEL, TABLE, FRAME, TASKS, SHARES = range(8)
UNFINISHED, SEATS = 16, 32
# Seat 0 is the caller's.
SEAT_WORDS, UNCLAIMED, ASLEEP, LOCK = 16, 0, 1, 2

_new_lock = c_api.python_function("PyThread_allocate_lock", ctypes.c_void_p)
_state = machine.keep_forever((ctypes.c_int64 * (SEATS + SEAT_WORDS * settings.MAX_THREADS))())
ADDRESS = ctypes.addressof(_state)

on_change: list[Callable[[], None]] = []
"""Called when the workers that a call could count on may no longer be the right ones."""


def code() -> int:
    return machine.load_function("phikit.kernels.cpu.runtime.pool_code:take_part")


@functools.cache
def _loop() -> Any:
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(code())


def run(kernel: int, table: int, frame: int, tasks: int, helpers: int) -> None:
    """Run the tasks here and on up to `helpers` workers, or on none if they are taken."""
    _loop()(ADDRESS, kernel, table, frame, tasks, helpers)


def hire(helpers: int) -> None:
    """Start workers until there are that many, or as many as the settings allow."""
    if _state[WORKERS] >= min(helpers, _state[LIMIT]):
        return
    with compile_lock:
        for seat in range(_state[WORKERS] + 1, min(helpers, _state[LIMIT]) + 1):
            _state[SEATS + SEAT_WORDS * seat + LOCK] = _new_lock()
            arguments = (ADDRESS, 0, 0, 0, 0, seat)
            worker = threading.Thread(target=_loop(), args=arguments, name="phikit", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # At exit, or at the system's limit. The caller can do it all.
                return
            _state[WORKERS] = seat


def _follow_settings() -> None:
    _state[LIMIT] = settings.get_num_threads() - 1
    for notify in on_change:
        notify()


def _forget_workers() -> None:
    """A forked child has none of the parent's threads, and no share in a call under way."""
    ctypes.memset(ADDRESS, 0, ctypes.sizeof(_state))
    _follow_settings()


_follow_settings()
settings.on_num_threads_change.append(_follow_settings)
os.register_at_fork(after_in_child=_forget_workers)
