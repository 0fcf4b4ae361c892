"""Times phikit and its peers, each in a process of its own, and reports the ratios."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import machine, report
from benchmarks.cases import draw_cases
from benchmarks.libraries import LIBRARIES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes and combinations")
    parser.add_argument("--device", choices=LIBRARIES, default="cpu")
    parser.add_argument("-k", default="", help="only cases that match, as in pytest")
    parser.add_argument("--output", type=Path, default=Path(".benchmarks"))
    parser.add_argument(
        "--only", nargs="*", metavar="LIBRARY", help="time these, and reuse the others' last times"
    )
    options = parser.parse_args()
    seed, device = options.seed, options.device
    folder = options.output / f"{device}-seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)

    files = {library: folder / f"{library}.json" for library in LIBRARIES[device]}
    failed = False
    for library in files if options.only is None else options.only:
        print(f"Timing {library}", flush=True)
        command = [
            sys.executable,
            "-m",
            "pytest",
            str(Path(__file__).parent),
            "-q",
            "-k",
            options.k,
        ]
        command += [f"--seed={seed}", f"--device={device}", f"--library={library}"]
        command += [f"--benchmark-json={files[library]}", "--benchmark-quiet", "--disable-warnings"]
        failed |= subprocess.run(command).returncode != 0

    bandwidth = machine.bandwidth(device)
    title = f"{machine.name_of(device)}, memory at {bandwidth / 1e9:.0f} GB/s, seed {seed}"
    timed = [file for file in files.values() if file.exists() and file.stat().st_size]
    rows = report.read_rows(draw_cases(seed, device), timed, bandwidth)
    summary = f"# {title}\n\n{report.summary(rows)}"
    (folder / "report.md").write_text(f"{summary}\nAll cases:\n\n{report.details(rows)}", "utf-8")
    report.plot(rows, title, folder / "report.png")
    print(f"{summary}\nEvery case, and the plot, are in {folder}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
