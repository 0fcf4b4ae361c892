"""The worker threads, and the words of memory through which a call shares its tasks with them.

Numba's own pools will not do: `omp` kills a forked child, `workqueue` aborts when two threads
call at once, and `tbb` exists only for x86. Nor will Python's threads: `threading.stack_size` can
leave them too small for a kernel, and under gevent they are no threads at all. These are POSIX
threads, and the loop that they run is in `pool_code`.
"""

import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any

from phikit import loading, settings
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import c_api

# The counters that threads contend for each have a cache line of their own.
BUSY, WORKERS, LIMIT, KERNEL, TABLE, FRAME, TASKS, SHARES = range(8)
FLOAT_MODES, UNFINISHED, SEATS = 8, 16, 32
# Seat 0 is the caller's.
SEAT_WORDS, UNCLAIMED, ASLEEP, LOCK, POOL, NUMBER = 16, *range(5)
STACK_BYTES = 8 << 20
NANOSECONDS_PER_THREAD = 3000
"""The cost of one more thread. The time, work / n + n * cost, is least at sqrt(work / cost)."""

callable_at = functools.cache(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5))
"""A kernel's address as `kernel(table, frame, first_task, end_task)`."""

_new_lock = c_api.python_function("PyThread_allocate_lock", ctypes.c_void_p)
_libc = ctypes.CDLL(None)
_state = machine.keep_forever((ctypes.c_int64 * (SEATS + SEAT_WORDS * settings.MAX_THREADS))())
ADDRESS = ctypes.addressof(_state)

on_change: list[Callable[[], None]] = []
"""Called when the workers that a call could count on may no longer be the right ones."""


def helpers_for(tasks: int, nanoseconds: float) -> int:
    return max(min(tasks, math.isqrt(int(nanoseconds / NANOSECONDS_PER_THREAD))) - 1, 0)


def code() -> int:
    return machine.load_function(f"{__name__}_code:take_part")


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
    with loading.lock:
        for seat in range(_state[WORKERS] + 1, min(helpers, _state[LIMIT]) + 1):
            first = SEATS + SEAT_WORDS * seat
            _state[first + LOCK : first + NUMBER + 1] = [_new_lock(), ADDRESS, seat]
            if not _start_thread(ctypes.byref(_state, first * ctypes.sizeof(ctypes.c_int64))):
                return  # At the system's limit. The caller can do it all.
            _state[WORKERS] = seat


def _start_thread(seat: Any) -> bool:
    serve = ctypes.c_void_p(machine.load_function(f"{__name__}_code:serve"))
    thread, attributes = ctypes.c_void_p(), (ctypes.c_int64 * 16)()
    _libc.pthread_attr_init(attributes)
    _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(STACK_BYTES))
    has_started = _libc.pthread_create(ctypes.byref(thread), attributes, serve, seat) == 0
    _libc.pthread_attr_destroy(attributes)
    if has_started and sys.platform == "linux":
        _libc.pthread_setname_np(thread, b"phikit")
    return has_started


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
