"""Checks random calls against NumPy until enough have been, and prints each theme that fails."""

import argparse
import collections
import contextlib
import itertools
import sys
import traceback

from phikit.arrays.driver import driver_for
from tests import targets
from tests.fuzz import KINDS, check

TARGETS = {
    "cpu": lambda: contextlib.nullcontext(targets.CpuTarget()),
    "ptx": targets.ptx_target,
    "gpu": lambda: contextlib.nullcontext(targets.GpuTarget(driver_for(0))),
}
SHARES = {"library_op": 0.3, "fused": 0.5, "sharded": 0.1}
"""A case of these kinds takes longer, so a theme gets only this share of the usual number."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("cases", type=int)
    parser.add_argument("--each", type=int, default=400, help="cases of one theme")
    parser.add_argument("--first", type=int, default=0, help="the number of the first theme")
    parser.add_argument("--kinds", nargs="+", choices=KINDS)
    options = parser.parse_args()
    # The executor cannot run CuPy's kernels.
    kinds = options.kinds or [k for k in KINDS if (k, options.target) != ("library_op", "ptx")]
    checked, themes, failed = collections.Counter(), 0, 0
    for theme, kind in ((n, kind) for n in itertools.count(options.first) for kind in kinds):
        if checked.total() >= options.cases:
            break
        cases, themes = range(max(round(options.each * SHARES.get(kind, 1)), 1)), themes + 1
        try:
            with TARGETS[options.target]() as target:
                checked[kind] += check(target, kind, theme, cases)
        except Exception:
            failed += 1
            traceback.print_exc(limit=-3)
        if themes % 500 == 0:
            print(f"{checked.total()} cases so far", flush=True)
    print(f"{checked.total()} cases in {themes} themes, of which {failed} failed: {dict(checked)}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
