"""The sets of cases that can be timed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import answers, cases, formulas, functions, libraries, library
from benchmarks.cases import Case
from benchmarks.libraries import Timed


class Suite(NamedTuple):
    draw: Callable[[int, str], list[Case]]
    base_arrays: Callable[[Case], list[np.ndarray]]
    libraries: Mapping[str, Mapping[str, Callable[[Case, Sequence[np.ndarray], str], Timed]]]
    """For each device, phikit and then its peers."""
    is_right: Callable[[Case, Sequence[np.ndarray], Sequence[np.ndarray], bool], bool]
    peer_groups: Sequence[Sequence[str]] = ()


SUITES = {
    "ops": Suite(cases.draw_cases, cases.base_arrays, libraries.LIBRARIES, answers.is_right),
    "fused": Suite(
        formulas.draw_cases,
        formulas.base_arrays,
        formulas.LIBRARIES,
        formulas.is_right,
        [("numpy", "torch"), ("jax", "torch.compile")],
    ),
    "functions": Suite(
        functions.draw_cases, functions.base_arrays, functions.LIBRARIES, functions.is_right
    ),
    "library": Suite(library.draw_cases, library.base_arrays, library.LIBRARIES, library.is_right),
}
