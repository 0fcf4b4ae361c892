"""Times every op through each kind of array that users hold, and lists the widest gaps.

All of it runs in one process, so the figures are rougher than those of `python -m benchmarks`.
"""

import argparse
import functools
import math
import random
import re
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import phikit as pk
from benchmarks.cases import Case
from benchmarks.libraries import Timed
from benchmarks.suites import SUITES, Suite
from benchmarks.turns import SETTLING_SECONDS

MESH = pk.Mesh(dp=2)
COLUMNS = {
    "NumPy arrays": ("PyTorch", "NumPy arrays"),
    "tensors": ("PyTorch", "tensors"),
    "MetaTensors": ("PyTorch on meta", "MetaTensors"),
    "sharded": ("NumPy arrays", "sharded"),
}
"""The baseline and phikit, whose times are divided."""


def drawn(seed: int) -> Iterator[tuple[Suite, Case]]:
    """Each op once small and once large."""
    for name in ("ops", "functions", "library"):
        suite, chosen = SUITES[name], {}
        for extra in range(8):  # Until each has had a draw that is quick to make.
            listed = suite.draw(seed + 100 * extra, "cpu")
            for case in random.Random(seed).sample(listed, len(listed)):
                if case.size != "beyond-cache" and case.layout != "reversed":  # No tensor is.
                    chosen.setdefault((case.op, case.is_small), case)
        yield from ((suite, chosen[key]) for key in sorted(chosen))


def _with_arrays(timed: Timed, change: Callable[[Any], Any]) -> Callable[[], Any]:
    call: Any = timed.call
    arguments = [change(x) if hasattr(x, "shape") else x for x in call.args]
    return functools.partial(call.func, *arguments, **call.keywords)


def _by_rows(call: Any, x: Any) -> Any:
    """As in data parallelism: arrays as long as the first are split, and others are copied."""
    is_batch = x.ndim == call.args[0].ndim and x.shape[:1] == call.args[0].shape[:1]
    return pk.shard(x, MESH, ("dp", *[None] * (x.ndim - 1)) if is_batch and x.ndim else None)


def calls_of(suite: Suite, case: Case) -> dict[str, Callable[[], Any]]:
    bases, make = suite.base_arrays(case), suite.libraries["cpu"]
    ours, theirs = (
        make[name](case._replace(holder=holder), bases, "cpu")
        for name, holder in (("phikit", "numpy"), ("torch", "torch"))
    )
    calls = {
        "PyTorch": theirs.call,
        "NumPy arrays": ours.call,
        "tensors": make["phikit"](case._replace(holder="torch"), bases, "cpu").call,
        "MetaTensors": _with_arrays(ours, pk.MetaTensor.like),
        "sharded": _with_arrays(ours, functools.partial(_by_rows, ours.call)),
    }
    if isinstance(theirs.call, functools.partial):
        calls["PyTorch on meta"] = _with_arrays(theirs, lambda x: x.to("meta"))
    return calls


def microseconds(call: Callable[[], Any]) -> float:
    time.sleep(SETTLING_SECONDS)
    number = math.ceil(0.002 / min(timeit.repeat(call, number=1, repeat=4)))
    return min(timeit.repeat(call, number=number, repeat=3)) / number * 1e6


def times_of(suite: Suite, case: Case) -> dict[str, float]:
    """In turns, as a shared machine changes speed from one second to the next."""
    times: dict[str, float] = {}
    for name, call in [*calls_of(suite, case).items()] * 3:
        try:
            times[name] = min(microseconds(call), times.get(name, math.inf))
        except (NotImplementedError, RuntimeError):
            if not name.startswith("PyTorch"):
                raise
    return times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--match", default="", help="a regex that picks cases by name")
    options = parser.parse_args()
    ratios: dict[tuple[str, bool], dict[str, float]] = {}
    for suite, case in drawn(options.seed):
        if re.search(options.match, case.name):
            times = times_of(suite, case)
            print(f"{case.name}:", ", ".join(f"{k} {v:.1f}" for k, v in times.items()), flush=True)
            for column, (baseline, own) in COLUMNS.items():
                if baseline in times and own in times:
                    found = ratios.setdefault((column, case.is_small), {})
                    found[case.op] = times[baseline] / times[own]
    print("\nThose are µs. The baseline's time over phikit's:\n")
    print("| Through | Baseline | Size | Ops | Geometric mean | Worst |\n" + "|---" * 6 + "|")
    for (column, is_small), found in ratios.items():
        worst = ", ".join(f"`{op}` {found[op]:.2f}" for op in sorted(found, key=found.get)[:5])
        cells = column, COLUMNS[column][0], "small" if is_small else "large", len(found)
        mean = statistics.geometric_mean(found.values())
        print(f"| {' | '.join(map(str, cells))} | {mean:.2f} | {worst} |")


if __name__ == "__main__":
    main()
