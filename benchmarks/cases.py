"""What is timed: a seeded draw from ops, dtypes, layouts, sizes and kinds of input."""

import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np

import phikit as pk

ORDERED = ("maximum", "minimum", "remainder", "floor_divide", "max", "min", "amax", "amin")
BINARY = ("add", "subtract", "multiply", "divide", *ORDERED[:4], "pow")
REDUCTIONS = ("sum", "nansum", "mean", "prod", *ORDERED[4:], "all", "any")
DTYPES = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int8",
    "int32",
    "int64",
    "bool",
    "complex64",
)

SMALL = {"10": (10, 10), "1k": (300, 2000), "10k": (6000, 10_000)}
LARGE = {"600k": (560_000, 800_000), "4M": (2_500_000, 5_000_000), "beyond-cache": None}
BEYOND_CACHE_BYTES = {"cpu": (64 << 20, 96 << 20), "cuda": (128 << 20, 192 << 20)}
"""Of the first operand. Well beyond the last-level cache of today's desktops and GPUs."""
PERIOD = 1_000_003
"""Values repeat, which keeps making them quick, at a prime that lines up with no row length."""


class View(NamedTuple):
    """A row-major base array, stepped along each dim and then transposed."""

    base: tuple[int, ...]
    steps: tuple[int, ...] = ()
    order: tuple[int, ...] = ()

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, step) for step in self.steps)

    def of(self, array: Any) -> Any:
        array = array[self.index] if self.steps else array
        return array.transpose(self.order) if self.order else array


class Layout(NamedTuple):
    views: tuple[View, ...]
    axis: int | tuple[int, ...] | None = None


class Case(NamedTuple):
    op: str
    dtype: str
    layout: str
    size: str
    holder: str
    """The library whose arrays the user has: "numpy" (CuPy on a GPU) or "torch"."""
    views: tuple[View, ...]
    axis: int | tuple[int, ...] | None

    @property
    def name(self) -> str:
        return "-".join(self[:5])

    @property
    def is_small(self) -> bool:
        return self.size in SMALL


def split(draw: random.Random, count: int, rank: int) -> tuple[int, ...]:
    """Sizes of about the same order whose product is at most `count`, and nearly that."""
    sizes = []
    for left in range(rank, 1, -1):
        sizes.append(max(2, round(count ** (1 / left) * draw.uniform(0.7, 1.4))))
        count //= sizes[-1]
    return (*sizes, max(count, 1))


def _binary_layouts(draw: random.Random, count: int) -> dict[str, Layout]:
    (m, n), (a, b, c) = split(draw, count, 2), split(draw, count, 3)
    matrix = View((m, n))
    return {
        "dense": Layout((View((count,)),) * 2),
        "row": Layout((matrix, View((n,)))),
        "column": Layout((matrix, View((m, 1)))),
        "inner3": Layout((View((count // 3, 3)), View((3,)))),
        "transposed": Layout((matrix, View((n, m), order=(1, 0)))),
        "permuted": Layout((View((a, b, c)), View((b, c, a), order=(2, 0, 1)))),
        "stepped": Layout((View((m, 2 * n), steps=(1, 2)), View((2 * m, n), steps=(2, 1)))),
        "reversed": Layout((View((m, n), steps=(1, -1)), matrix)),
    }


def _reduction_layouts(draw: random.Random, count: int) -> dict[str, Layout]:
    matrix, cube = View(split(draw, count, 2)), View(split(draw, count, 3))
    short, narrow = (draw.randint(2, min(most, count // 2)) for most in (16, 32))
    return {
        "all": Layout((View((count,)),)),
        "rows": Layout((matrix,), 1),
        "short-rows": Layout((View((count // short, short)),), 1),
        "columns": Layout((matrix,), 0),
        "tall": Layout((View((count // narrow, narrow)),), 0),
        "middle": Layout((cube,), 1),
        "nchw": Layout((View(split(draw, count, 4)),), (0, 2, 3)),
    }


def _layouts_of(op: str) -> Callable[[random.Random, int], dict[str, Layout]]:
    return _binary_layouts if op in BINARY else _reduction_layouts


def _makes_sense(op: str, dtype: str) -> bool:
    if dtype == "bool":
        return op in ("add", "multiply", "maximum", "minimum", "sum", "mean", "max", "all", "any")
    return dtype != "complex64" or op not in ORDERED


def cycle(draw: random.Random, options: list[Any]) -> Iterator[Any]:
    """Every option equally often, in a fresh order each time round."""
    while True:
        yield from draw.sample(options, len(options))


def regimes(device: str) -> list[list[str]]:
    """The small sizes and the large. On a GPU the small ones time the host."""
    return [[*SMALL], [*LARGE]] if device == "cpu" else [["1k"], ["beyond-cache"]]


def draw_count(draw: random.Random, size: str, dtype: str, device: str) -> int:
    itemsize = pk.MetaTensor((), dtype).dtype.itemsize
    low, high = {**SMALL, **LARGE}[size] or (n // itemsize for n in BEYOND_CACHE_BYTES[device])
    return draw.randint(low, high)


def draw_cases(seed: int, device: str = "cpu") -> list[Case]:
    """Each op and dtype once small and once large, and float32 add and sum in every way."""
    draw, cases = random.Random(seed), {}

    def add(op: str, dtype: str, layout: str, size: str, holder: str) -> None:
        chosen = _layouts_of(op)(draw, draw_count(draw, size, dtype, device))[layout]
        if any(step < 0 for view in chosen.views for step in view.steps):
            holder = "numpy"  # A tensor cannot have negative strides.
        case = Case(op, dtype, layout, size, holder, *chosen)
        cases.setdefault(case.name, case)

    for family in (BINARY, REDUCTIONS):
        layouts = [*_layouts_of(family[0])(draw, 1000)]
        pairs = [(op, dtype) for dtype in DTYPES for op in family if _makes_sense(op, dtype)]
        for sizes in regimes(device):
            for layout, size in ((layout, size) for layout in layouts for size in sizes):
                add(family[0], "float32", layout, size, "numpy")
            choices = [cycle(draw, each) for each in (layouts, sizes, ["numpy", "numpy", "torch"])]
            # Checking a GPU's results on the host is slow, so there a third of the pairs will do.
            for op, dtype in pairs if device == "cpu" else draw.sample(pairs, len(pairs) // 3):
                add(op, dtype, *map(next, choices))
    return list(cases.values())


def base_arrays(case: Case) -> list[np.ndarray]:
    """Values on which no op overflows, divides by zero or can stop early."""
    dtype, arrays = np.dtype(case.dtype), []
    for index, view in enumerate(case.views):
        rng, count = np.random.default_rng(index), min(math.prod(view.base), PERIOD)
        values = _values(rng, case.op, dtype, count, is_second=index == 1).astype(dtype)
        arrays.append(np.resize(values, view.base))
    return arrays


def _values(
    rng: np.random.Generator, op: str, dtype: np.dtype, count: int, *, is_second: bool
) -> np.ndarray:
    signs = rng.choice([-1, 1], count)
    if op == "any":
        return np.zeros(count)
    if op == "prod":
        return signs
    if dtype.kind == "b":
        return np.ones(count) if op == "all" else signs > 0
    if dtype.kind == "i":
        if op == "pow":
            return rng.integers(0, 8, count)
        largest = min(np.iinfo(dtype).max, 1000 if is_second else 10**6)
        return signs * rng.integers(1, largest, count)
    values = rng.uniform(0.5, 4, count) * (1 if op == "pow" and not is_second else signs)
    if op == "nansum":
        values[rng.random(count) < 0.05] = np.nan
    if op in ("sum", "nansum"):
        values /= 64  # The rounded values' bias must not add up past the largest float16.
    return values + 1j * rng.uniform(-1, 1, count) if dtype.kind == "c" else values
