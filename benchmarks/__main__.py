"""Times phikit and its peers, each in a process of its own, and reports the ratios."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

import pytest

from benchmarks import machine, report
from benchmarks.suites import SUITES
from benchmarks.turns import Turns


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="ops")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes and combinations")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--attempts", type=int, default=3, help="turns of each library on a case")
    parser.add_argument("--libraries", nargs="+", help="phikit and all its peers unless given")
    parser.add_argument("--output", type=Path, default=Path(".benchmarks"))
    parser.add_argument("-k", default="", help="only the cases that match, as in pytest")
    options = parser.parse_args()
    suite, seed, device = SUITES[options.suite], options.seed, options.device
    folder = options.output / f"{options.suite}-{device}-seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)

    files = {name: folder / f"{name}.json" for name in options.libraries or suite.libraries[device]}
    common = [str(Path(__file__).parent), "-k", options.k, "-q", "--disable-warnings"]
    common += [f"--{name}={getattr(options, name)}" for name in ("suite", "seed", "device", "attempts")]
    common += ["--benchmark-quiet", "-p", "no:cacheprovider"]
    runs = [[*common, f"--library={name}", f"--benchmark-json={file}"] for name, file in files.items()]
    if not _run_in_turns(runs):
        return 1

    bandwidth = machine.bandwidth(device)
    title = f"{machine.name_of(device)}, memory at {bandwidth / 1e9:.0f} GB/s, seed {seed}"
    rows = report.read_rows(suite.draw(seed, device), files.values(), bandwidth)
    summary = f"# {title}\n\n{report.summary(rows, suite.peer_groups)}"
    (folder / "report.md").write_text(f"{summary}\nAll cases:\n\n{report.details(rows)}", "utf-8")
    report.plot(rows, title, folder / "report.png")
    print(f"{summary}\nEvery case, and the plot, are in {folder}")
    return 0


def _run_in_turns(runs: Sequence[list[str]]) -> bool:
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


def _run_pytest(arguments: list[str], barrier: Any, place: int) -> None:
    plugins = [Turns(barrier, place)]
    if place:  # One line of progress will do.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.exit(pytest.main(arguments, plugins=plugins))


if __name__ == "__main__":
    sys.exit(main())
