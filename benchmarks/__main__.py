"""Times phikit and its peers, each in a process of its own, and reports the ratios."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import machine, report
from benchmarks.suites import SUITES
from benchmarks.turns import run_in_turns


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="ops")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes and combinations")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--attempts", type=int, default=3, help="turns of each library on a case")
    parser.add_argument("--libraries", nargs="+", help="by default all that are installed")
    parser.add_argument("--output", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--match", default="", help="a regex that picks cases by name")
    options = parser.parse_args()
    suite, seed, device = SUITES[options.suite], options.seed, options.device
    folder = options.output / f"{options.suite}-{device}-seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)

    installed = [name for name in suite.libraries[device] if find_spec(name.partition(".")[0])]
    print("Libraries:", *options.libraries or installed)
    files = {name: folder / f"{name}.json" for name in options.libraries or installed}
    common = [str(Path(__file__).parent), "-q", "--disable-warnings"]
    common += [
        f"--{name}={getattr(options, name)}"
        for name in ("suite", "seed", "device", "attempts", "match")
    ]
    common += ["--benchmark-quiet", "-p", "no:cacheprovider"]
    runs = [
        [*common, f"--library={name}", f"--benchmark-json={file}"] for name, file in files.items()
    ]
    before = machine.bandwidth(device)
    if not run_in_turns(runs):
        return 1

    bandwidth = max(before, machine.bandwidth(device))
    title = f"{machine.name_of(device)}, memory at {bandwidth / 1e9:.0f} GB/s, seed {seed}"
    rows = report.read_rows(suite.draw(seed, device), files.values(), bandwidth)
    summary = f"# {title}\n\n{report.summary(rows, suite.peer_groups)}"
    (folder / "report.md").write_text(f"{summary}\nAll cases:\n\n{report.details(rows)}", "utf-8")
    report.plot(rows, title, folder / "report.png")
    print(f"{summary}\nEvery case, and the plot, are in {folder}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
