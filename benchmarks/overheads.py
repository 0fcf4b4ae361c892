"""What a call costs beyond its kernel: python -m benchmarks.overheads"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import phikit as pk
from benchmarks import formulas

CALLS: dict[str, Callable[[np.ndarray], Any]] = {
    "add(x, x)": lambda x: pk.add(x, x),
    "add(x, x.T)": lambda x: pk.add(x, x.T),
    "pow(x, x)": lambda x: pk.pow(x, x),
    "sum(x, 0)": lambda x: pk.sum(x, 0),
}


def _square(side: int) -> np.ndarray:
    return np.full((side, side), 1.5, np.float32)


def _times(call: Callable[[], Any], seconds: float = 1.0) -> list[float]:
    for _ in range(4):
        call()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return times


def _in_new_process(setup: str, statement: str, cache: str) -> float:
    code = (
        f"{setup}; from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    )
    environment = os.environ | {"PHIKIT_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def start_up() -> Iterator[str]:
    arrays = "import numpy as np, phikit as pk; x = np.ones((1000, 1000), np.float32)"
    for name in CALLS:
        with tempfile.TemporaryDirectory() as cache:
            cold = _in_new_process(arrays, f"pk.{name}", cache)
            warm = _in_new_process("pass", f"{arrays}; pk.{name}", cache)
            other = _in_new_process(f"{arrays}; x = x.astype(float)", f"pk.{name}", cache)
        yield (
            f"{name}: with an empty cache {cold:.2f} s; a new kernel {other:.2f} s; "
            f"from the cache, imports included, {warm:.2f} s"
        )
    seconds = min(_in_new_process("pass", "import torch", "") for _ in range(3))
    yield f"import torch: {seconds:.2f} s"


def fused_start_up() -> Iterator[str]:
    seconds = {}
    runtime = "import numpy as np, phikit as pk; x = np.ones(10**6, bool)"
    for name, (operands, _) in formulas.FORMULAS.items():
        shapes = [(1000,) if letter == "V" else (1000, 1000) for letter in operands]
        setup = "import numpy as np, phikit as pk; from benchmarks import formulas; "
        setup += f"formulas.xp = pk; arrays = [np.ones(shape, np.float32) for shape in {shapes}]"
        with tempfile.TemporaryDirectory() as cache:
            _in_new_process(runtime, "pk.add(x, x)", cache)  # What is compiled once for all ops.
            call = f"pk.fuse(formulas.FORMULAS[{name!r}][1])(*arrays)"
            seconds[name] = _in_new_process(setup, call, cache)
    slowest = max(seconds, key=seconds.__getitem__)
    yield (
        f"first call of a fused formula: median {statistics.median(seconds.values()):.2f} s, "
        f"worst {seconds[slowest]:.2f} s ({slowest})"
    )


def new_shapes() -> Iterator[str]:
    for name, call in CALLS.items():
        times = []
        for side in range(33, 64):
            x, start = _square(side), time.perf_counter()
            call(x)
            first = time.perf_counter() - start
            times.append(first - min(_times(functools.partial(call, x), 0.001)))
        yield f"{name}: a new shape adds {statistics.median(times) * 1e6:.0f} µs"


def busy_core() -> Iterator[str]:
    threads = pk.get_num_threads()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            for name, call in CALLS.items():
                for side in (800, 4000):
                    job = functools.partial(call, _square(side))
                    pk.set_num_threads(1)
                    alone = statistics.median(_times(job))
                    pk.set_num_threads(threads)
                    ratios = np.array(_times(job)) / alone
                    yield (
                        f"{name}, {side}x{side}, one core busy, over its one-thread time: mean "
                        f"{ratios.mean():.2f}, 99th percentile {np.quantile(ratios, 0.99):.2f}, "
                        f"{np.mean(ratios > 2):.2%} of calls over 2"
                    )
        finally:
            hog.kill()


def idle_workers() -> Iterator[str]:
    pk.sum(_square(2000))
    start = time.process_time()
    time.sleep(1)
    yield f"CPU time in the second after a call: {(time.process_time() - start) * 1e3:.2f} ms"


def scaling() -> Iterator[str]:
    for name, call in CALLS.items():
        nanoseconds = [
            statistics.median(_times(functools.partial(call, _square(side)))) / side**2 * 1e9
            for side in (4001, 12_653)
        ]
        yield "{}: {:.3f} ns an element at 16M, {:.3f} at 160M".format(name, *nanoseconds)


if __name__ == "__main__":
    for measure in (start_up, fused_start_up, new_shapes, busy_core, idle_workers, scaling):
        for line in measure():
            print(line, flush=True)
