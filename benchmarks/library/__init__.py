"""Each of the remaining ops beside PyTorch's, on data and on shapes alone.

Every module here adds the workloads of its own ops.
"""

import functools
import importlib
import pkgutil
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import phikit as pk
from benchmarks import answers, cases
from benchmarks.cases import Case, View
from benchmarks.libraries import Timed, arrays_of, from_tensor, tensors_of


class Workload(NamedTuple):
    arrays: Sequence[np.ndarray]
    ours: Callable[..., Any]
    torch: Callable[..., Any]
    """Both take the arrays. PyTorch's result in float64 is the answer."""
    accepts: Callable[..., bool] | None = None
    """Judges the results instead, where they are random or depend on ties."""


class Maker:
    """Makes the operands of a workload, the largest of which has about `count` elements."""

    def __init__(self, count: int, dtype: str) -> None:
        self.count, self.dtype, self.rng = count, dtype, np.random.default_rng(count)

    def shape(self, rank: int, count: int | None = None) -> tuple[int, ...]:
        return cases.split(random.Random(self.count), count or self.count, rank)

    def floats(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32).astype(self.dtype)

    def integers(self, high: int, *shape: int) -> np.ndarray:
        return self.rng.integers(0, high, shape)


WORKLOADS: dict[str, Callable[[Maker], Workload]] = {}


def workload(function: Callable[[Maker], Workload]) -> Callable[[Maker], Workload]:
    WORKLOADS[function.__name__] = function
    return function


def draw_cases(seed: int, device: str, regimes: Sequence[Sequence[str]] = ()) -> list[Case]:
    """Each workload small and large. A case's draw does not depend on which others there are."""
    drawn = []
    for name in sorted(WORKLOADS):
        draw = random.Random(f"{name}-{seed}")
        for sizes in regimes or (["1k", "10k"], ["600k", "4M"]):
            size, dtype = draw.choice(sizes), draw.choice(["float32"] * 3 + ["bfloat16", "float64"])
            count = cases.draw_count(draw, size, dtype, device)
            holder = draw.choice(["numpy", "numpy", "torch"])
            drawn.append(Case(name, dtype, "dense", size, holder, (View((count,)),), None))
    return drawn


@functools.lru_cache(maxsize=1)
def _workload_of(case: Case) -> Workload:
    return WORKLOADS[case.op](Maker(case.views[0].base[0], case.dtype))


def _whole(case: Case, bases: Sequence[np.ndarray]) -> Case:
    return case._replace(views=tuple(View(base.shape) for base in bases))


def base_arrays(case: Case) -> list[np.ndarray]:
    return list(_workload_of(case).arrays)


def is_right(
    case: Case, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], peer: bool
) -> bool:
    work = _workload_of(case)
    if work.accepts:
        return bool(work.accepts(*results))
    wide = [importlib.import_module("torch").tensor(answers.widened(x)) for x in inputs]
    expected = work.torch(*wide)
    expected = expected if isinstance(expected, tuple | list) else [expected]
    # Both libraries add up in float32, and over thousands of terms.
    return answers.all_close(results, [each.numpy() for each in expected], peer=True)


def phikit(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    arrays = (tensors_of if case.holder == "torch" else arrays_of)(
        _whole(case, bases), bases, device
    )
    return Timed(functools.partial(_workload_of(case).ours, *arrays), pk.to_host)


def torch(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    tensors = tensors_of(_whole(case, bases), bases, device)
    return Timed(functools.partial(_workload_of(case).torch, *tensors), from_tensor)


LIBRARIES = {device: {"phikit": phikit, "torch": torch} for device in ("cpu", "cuda")}

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
