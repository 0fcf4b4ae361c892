"""Runs phikit's answer to each call in a file of Paddle's recorded ones, and compares the bytes.

    python benchmarks/paddle_rules.py cases.jsonl [--family NAME ...] [--verbose]

An answer's bytes are those to reshard the inputs, those inside the op, and those to reduce the
pending results or, in reverse, to get from the results to the ones asked for. The exit status is 0
only if every valid call is answered and sound, and at least 99% move no more than Paddle's answer.
"""

import argparse
import collections
import concurrent.futures
import functools
import json
import multiprocessing
import os
import sys
from pathlib import Path

if not __package__:  # Run as a script, it finds its neighbours but not their package.
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.paddle_records import judge

LEAST_SHARE = 0.99
COLUMNS = ("calls", "invalid", "skipped", "unanswered", "unsound", "sound", "less", "same", "more")


def judged(lines, options):
    records = [(number, json.loads(line)) for number, line in enumerate(lines, 1) if line.strip()]
    records = [x for x in records if not options.family or x[1]["family"] in options.family]
    work = functools.partial(judge, compiled=options.compiled)
    if options.jobs == 1 or not records:
        return zip(records, map(work, records), strict=True)
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, context) as pool:
        return zip(records, list(pool.map(work, records, chunksize=25)), strict=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--family", nargs="+", help="only these")
    parser.add_argument("--verbose", action="store_true", help="list invalid and costlier calls")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument(
        "--compiled",
        action="store_true",
        help="run pointwise ops and reductions on phikit's kernels, and not on PyTorch's",
    )
    options = parser.parse_args(arguments)
    counts = collections.defaultdict(collections.Counter)
    with options.file.open(encoding="utf-8") as lines:
        for (number, record), verdict in judged(lines, options):
            counts[record["family"]].update(["calls", verdict.status, verdict.comparison])
            is_failure = verdict.status not in ("sound", "invalid")
            if verdict.remark and (is_failure or options.verbose):
                what = f"{record['op']} {record['direction']}"
                print(f"line {number}: {what}: {verdict.status}: {verdict.remark}")
    total = sum(counts.values(), collections.Counter())
    width = max(map(len, ["family", *counts]))
    print("family".ljust(width), *(f"{column:>10}" for column in COLUMNS))
    for family, row in (*sorted(counts.items()), ("all", total)):
        print(family.ljust(width), *(f"{row[column]:>10}" for column in COLUMNS))
    good = total["less"] + total["same"]
    compared, valid = good + total["more"], total["calls"] - total["invalid"]
    passes = 0 < valid == total["sound"] and good >= LEAST_SHARE * compared
    print(
        f"{'PASS' if passes else 'FAIL'}: {total['sound']} of {valid} valid calls sound, "
        f"{total['unsound']} unsound, {total['unanswered']} unanswered, "
        f"{total['skipped']} skipped, {total['invalid']} invalid; "
        f"no more bytes than Paddle on {good} of {compared} "
        f"({good / max(compared, 1):.2%}), fewer on {total['less']}"
    )
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
