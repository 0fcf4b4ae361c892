"""Imports and compiles on first use. Half done, either would leave the process unusable."""

import contextlib
import functools
import logging  # noqa: F401 (for the order of the fork hooks)
import os
import pkgutil
import signal
import threading
from collections.abc import Iterator
from typing import Any

lock = threading.RLock()
"""Held while code is loaded. A fork waits for it, so no child inherits half of that work."""
# The last hook registered runs first. That of `logging` takes a lock that Numba needs to finish.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Take the lock, and have Ctrl-C wait for the end of the block."""
    with lock:
        handler, held = signal.getsignal(signal.SIGINT), []
        # Python runs handlers in the main thread only.
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if held:
                handler(*held[0])


@functools.cache
def load(name: str) -> Any:
    """What "module:" or "module:attribute" names."""
    with undisturbed():
        return pkgutil.resolve_name(name)
