"""What users can configure: the stride flags, the thread count and the cache folder."""

import contextlib
import operator
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from phikit import loading
from phikit.errors import ArgumentError, RangeError

MAX_THREADS = 1024


class Flags(NamedTuple):
    use_stride_kernel: bool = True
    use_stride_compute_kernel: bool = True
    force_stride_compute_contig_out: bool = False


DEFAULT_FLAGS = Flags()
current_flags = ContextVar("phikit_flags", default=DEFAULT_FLAGS)


@contextlib.contextmanager
def flags(
    *,
    use_stride_kernel: bool | None = None,
    use_stride_compute_kernel: bool | None = None,
    force_stride_compute_contig_out: bool | None = None,
) -> Iterator[Flags]:
    """Set PHI's stride flags for a `with` block, in this thread or asyncio task only.

    Args:
        use_stride_kernel: On by default. Off, views are copied to row-major memory and only
            "contiguous" kernels are picked.
        use_stride_compute_kernel: On by default. Off, elementwise ops copy views first.
        force_stride_compute_contig_out: Off by default. On, elementwise results are row-major
            instead of following their inputs' memory order.
    """
    asked = (use_stride_kernel, use_stride_compute_kernel, force_stride_compute_contig_out)
    for name, value in zip(Flags._fields, asked, strict=True):
        if value not in (None, True, False):
            raise ArgumentError(f"flags: argument '{name}' is {value!r}, expected True or False")
    pairs = zip(current_flags.get(), asked, strict=True)
    token = current_flags.set(Flags(*(old if new is None else bool(new) for old, new in pairs)))
    try:
        yield current_flags.get()
    finally:
        current_flags.reset(token)


_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
_num_threads = min(_cores or 1, MAX_THREADS)
on_num_threads_change: list[Callable[[], None]] = []


def get_num_threads() -> int:
    """The most threads that one CPU call uses: by default, the cores this process may run on."""
    return _num_threads


def set_num_threads(count: int) -> None:
    """Set the most threads that one CPU call uses. Results do not depend on it."""
    global _num_threads
    if not hasattr(count, "__index__"):
        raise ArgumentError(f"set_num_threads: argument 'count' is {count!r}, expected an integer")
    if not 1 <= count <= MAX_THREADS:
        raise RangeError(
            f"set_num_threads: argument 'count' is {count}, expected 1 to {MAX_THREADS}"
        )
    _num_threads = operator.index(count)
    for notify in on_num_threads_change:
        notify()


def cache_directory() -> Path:
    """Where compiled kernels are kept: $PHIKIT_CACHE_DIR, or the user's cache folder."""
    default = loading.load("platformdirs:user_cache_dir")
    return Path(os.environ.get("PHIKIT_CACHE_DIR") or default("phikit"))
