"""Runs a few kernels on the best backend present, checks them against NumPy, and times both."""

import argparse
import functools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import phikit as pk
from phikit.arrays.driver import driver_for, nvidia_driver_present
from phikit.dtypes import as_dtype, kind_of
from phikit.errors import PhikitError

Job = Callable[[Any, Any], Any]
"""Takes phikit or NumPy, and an array."""


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m phikit", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a .npy file to use as x")
    file = parser.parse_args(arguments).file
    try:
        x = _sample() if file is None else np.lib.format.open_memmap(file, mode="r")
        shown = pk.MetaTensor(x.shape, as_dtype(x.dtype, "file"))
        if not x.size:
            raise ValueError("the array is empty, so there is nothing to time")
    except (OSError, ValueError, PhikitError) as error:
        parser.error(f"cannot use {file}: {error}")

    gpu = _find_gpu()
    ours = pk.to_device(x) if gpu else x
    print(f"phikit {pk.__version__} on {gpu or f'{pk.get_num_threads()} CPU threads'}, x: {shown}")
    print(f"{'':24}{'NumPy':>12}{'phikit':>12}{'speed-up':>10}")
    all_agree = True
    with np.errstate(all="ignore"):
        for label, job in _jobs(x.ndim):
            agrees = _agrees(job, x, pk.to_host(job(pk, ours)))
            theirs, mine = _seconds(job, np, x), _seconds(job, pk, ours)
            verdict = "agrees" if agrees else "DIFFERS"
            print(f"{label:24}{theirs * 1e3:9.3f} ms{mine * 1e3:9.3f} ms", end="")
            print(f"{theirs / mine:9.1f}x  {verdict}", flush=True)
            all_agree &= agrees
    return 0 if all_agree else 1


def _sample() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2000, 2000), np.float32)


def _find_gpu() -> str | None:
    """The first GPU's name, if it can be used."""
    try:
        return driver_for(0).name if nvidia_driver_present() else None
    except PhikitError as error:
        print(f"There is an NVIDIA driver, but the CPU will be used: {error}\n")
        return None


def _jobs(rank: int) -> Iterator[tuple[str, Job]]:
    yield "add(x, x)", lambda library, x: library.add(x, x)
    yield "pow(x, 3)", lambda library, x: library.pow(x, 3)
    yield "sum(x)", lambda library, x: library.sum(x)
    if rank > 0:
        yield "maximum(x, x[::-1])", lambda library, x: library.maximum(x, x[::-1])
    if rank > 1:
        yield "mean(x, axis=0)", lambda library, x: library.mean(x, axis=0)
        yield "max(x.T, axis=0)", lambda library, x: library.max(x.T, axis=0)


def _agrees(job: Job, x: np.ndarray, result: np.ndarray) -> bool:
    if kind_of(result.dtype) not in "fc":
        return np.array_equal(result, job(np, x))
    # NumPy's own sums drift, so it answers in double precision.
    wide = x.astype(np.result_type(x.dtype, np.float64))
    exact, limits = job(np, wide), np.finfo(result.dtype)
    allowed = max(1e-6, float(limits.eps)) * np.abs(job(np, np.abs(wide))) + limits.smallest_normal
    is_close = np.abs(result - exact) <= np.maximum(allowed, limits.eps * np.abs(exact))
    rounded = exact.astype(result.dtype)
    return bool(
        np.all(is_close | (result == rounded) | ~(np.isfinite(result) | np.isfinite(rounded)))
    )


def _seconds(job: Job, library: Any, x: Any) -> float:
    """The best of a few tries. On a GPU, each is a queue of calls and then one wait."""
    call, is_queued = functools.partial(job, library, x), not isinstance(x, np.ndarray)
    calls, times = 20 if is_queued else 1, []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        if is_queued:
            pk.to_host(result[(slice(0, 1),) * result.ndim])
        del result
        times.append((time.perf_counter() - start) / calls)
    return min(times)


if __name__ == "__main__":
    sys.exit(main())
