"""A seeded differential fuzzer. `python -m tests.fuzz --help` is its long run.

Compiling takes a thousand times as long as checking a call. So a theme first draws what selects a
kernel: the op, dtypes and ways to hold the arrays. Each of its cases then draws sizes and values.
"""

import warnings

import numpy as np

from tests.fuzz import programs, single_ops
from tests.fuzz.arrays import Draw

KINDS = {
    each.__name__: each
    for each in (
        single_ops.arithmetic,
        single_ops.pointwise,
        single_ops.reduction,
        single_ops.library_op,
        programs.fused,
        programs.sharded,
    )
}
"""Each takes a target and a draw, and returns a function that checks one case from a draw."""


def check(target, kind, theme, cases):
    """Check these cases of a theme, and count those that could be. A failure says which it was."""
    with np.errstate(all="ignore"):
        check_case, checked = KINDS[kind](target, Draw(f"{kind} {theme}")), 0
    for case in cases:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, of an empty mean.
                check_case(Draw(f"{kind} {theme} {case}"))
            checked += 1
        except programs.Unsuitable:
            pass
        except Exception as error:
            error.add_note(f"again: check({target.name}, {kind!r}, {theme}, [{case}])")
            raise
    return checked
