"""The machine's name, its memory bandwidth, and a GPU's own clock."""

import functools
import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
import numpy as np

import phikit as pk

_PROBE_BYTES = 1 << 30


class DeviceClock:
    """Seconds on the GPU's current stream, read with events once the queued work is done."""

    __name__ = "device_events"

    def __init__(self) -> None:
        self._event = functools.partial(importlib.import_module("torch").cuda.Event, True)
        self._last, self._seconds = self._event(), 0.0
        self._last.record()

    def __call__(self) -> float:
        event = self._event()
        event.record()
        event.synchronize()
        # Intervals are float32, so they are kept short and added up here.
        self._seconds += self._last.elapsed_time(event) / 1000
        self._last = event
        return self._seconds


def name_of(device: str) -> str:
    if device == "cuda":
        return importlib.import_module("torch").cuda.get_device_name()
    return f"{pk.get_num_threads()} cores of {llvm.get_host_cpu_name()}"


def bandwidth(device: str) -> float:
    """Bytes a second, measured without phikit.

    On a GPU it is that of a copy. On the CPU it is the better of a copy and a plain read, by
    NumPy on all cores.
    """
    if device == "cuda":
        torch = importlib.import_module("torch")
        source, copy = torch.ones(2, _PROBE_BYTES // 2, dtype=torch.uint8, device=device)
        return (
            _PROBE_BYTES
            / _fastest(lambda: [copy.copy_(source) for _ in range(8)], DeviceClock())
            * 8
        )
    cores = pk.get_num_threads()
    pieces = np.ones((cores, 2, _PROBE_BYTES // cores // 2), np.uint8)
    with ThreadPoolExecutor(cores) as pool:
        jobs = (np.max, lambda piece: np.copyto(*piece))
        seconds = [_fastest(lambda job=job: [*pool.map(job, pieces)]) for job in jobs]
    return pieces.nbytes / min(seconds)


def _fastest(job: Callable[..., Any], clock: Callable[[], float] = time.perf_counter) -> float:
    times = []
    for _ in range(8):
        start = clock()
        job()
        times.append(clock() - start)
    return min(times)
