"""Ops that make arrays of random values."""

import math
import secrets
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.dtypes import FLOAT64, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from phikit.errors import TraceError, raised_by
from phikit.meta import MetaTensor
from phikit.meta import random as checks
from phikit.ops import seeds
from phikit.ops.creation import assign_value, full_like, making
from phikit.ops.grid import Grid, generating
from phikit.ops.making import META, Drawer, Maker, Recipe, as_device
from phikit.ops.registry import public
from phikit.trace.scope import current_recorder

__all__ = [
    "gaussian",
    "randint",
    "random",
    "randperm",
    "seed",
    "truncated_gaussian_random",
    "uniform",
]

_LEAST_SIDE_BITS = 3
"""Of the grid that `randperm` shuffles. On a smaller one, some orders are likelier than others."""
_SHORT_SPAN = 2**24
"""Up to so many choices, 32 random bits seldom need a retry."""
_RARE = 0.25
"""A part of the normal distribution that is less likely than this needs float64 to resolve it."""

_UNIFORM = generating("uniform", "position", "seed", "low", "width", "first", "last")
_GAUSSIAN = generating("gaussian", "position", "seed", "mean", "std")
_TRUNCATED = generating(
    "truncated_gaussian_random",
    *("position", "seed", "mean", "std", "middle", "radius", "first", "last"),
)
_RANDINT = generating("randint", "position", "seed", "low", "span", "surplus")
_RANDPERM = generating("randperm", "position", "seed", "n", "rows", "column_bits")


@public
def seed(seed: int | None = None, *, device: Any = None) -> Any:
    """Restart the stream of seeds from which each random op without a `seed` takes the next.

    A process starts as after `seed(0)`.

    Args:
        seed: 0 to 2**64 - 1. If None, the system picks one below 2**31.
        device: Where the result goes. With "meta", the stream stays as it is.

    Returns:
        The seed's low 32 bits, as an int32 vector of one element.
    """
    with raised_by("seed"):
        if current_recorder.get():
            raise TraceError(
                "it is called in a traced function, which would run it only once; "
                "expected it before the call, or a 'seed' argument on each random op"
            )
        number = secrets.randbits(31) if seed is None else checks.as_seed(seed)
        result = assign_value(1, INT32, np.uint64(number).astype(INT32), device=device)
        if as_device(device) is not META:
            seeds.restart(number)
        return result


def _held_between(low: float, high: float, dtype: DType, *, is_closed: bool) -> tuple[float, float]:
    """The least and greatest values of a dtype in an interval, or else the one nearest to it."""
    ends = np.array([low, high]).astype(dtype)
    with np.errstate(over="ignore"):
        above, below = np.nextafter(ends, np.array([math.inf, -math.inf], dtype)).tolist()
    nearest, last = ends.tolist()
    first = nearest if nearest >= low else above
    last = last if last < high or (is_closed and last == high) else below
    return (first, last) if first <= last else (nearest, nearest)


def _uniform_recipe(result: MetaTensor, low: float, high: float, seed: Any) -> Recipe:
    ends = _held_between(low, high, result.dtype, is_closed=False)
    return _floats, _UNIFORM.name, compute_dtype(result.dtype), seed, low, high - low, *ends


def _gaussian_recipe(result: MetaTensor, mean: float, std: float, seed: Any) -> Recipe:
    return _floats, _GAUSSIAN.name, compute_dtype(result.dtype), seed, mean, std


def _truncated_recipe(
    result: MetaTensor, mean: float, std: float, a: float, b: float, seed: Any
) -> Recipe:
    low, high = (math.erf((cut - mean) / std / math.sqrt(2)) if std else 0.0 for cut in (a, b))
    middle, radius = (low + high) / 2, (high - low) / 2
    working = FLOAT64 if radius < _RARE else compute_dtype(result.dtype)
    ends = _held_between(a, b, result.dtype, is_closed=True)
    return _floats, _TRUNCATED.name, working, seed, mean, std, middle, radius, *ends


def _floats(grid: Grid, op: str, working: DType, seed: Any, *parameters: float) -> Any:
    return grid.draw(dispatch.ops[op], seed, working, working, *parameters)


def _randint_recipe(result: Any, low: int, high: int, seed: Any) -> Recipe:
    span = high - low
    word, choices = (UINT32, 2**32) if span <= _SHORT_SPAN else (UINT64, 2**64)
    return _integers, word, seed, low % 2**64, span % choices, choices % span


def _integers(grid: Grid, word: DType, seed: Any, *parameters: Any) -> Any:
    return grid.draw(_RANDINT, seed, (UINT64, word, word), INT64, *parameters)


def _randperm_recipe(result: Any, seed: Any) -> Recipe:
    (n,) = result.shape
    column_bits = max(n.bit_length() // 2, _LEAST_SIDE_BITS)
    return _shuffled, seed, n, max(-(-n >> column_bits), 2**_LEAST_SIDE_BITS), column_bits


def _shuffled(grid: Grid, seed: Any, *parameters: int) -> Any:
    return grid.draw(_RANDPERM, seed, UINT64, INT64, *parameters)


_uniform = Maker("uniform", checks.uniform, _uniform_recipe)
_gaussian = Maker("gaussian", checks.gaussian, _gaussian_recipe)
_truncated = Maker(_TRUNCATED.name, checks.truncated_gaussian_random, _truncated_recipe)
_randint = Maker("randint", checks.randint, _randint_recipe)
_randperm = Maker("randperm", checks.randperm, _randperm_recipe)


@making
def uniform(
    shape: Any,
    low: float = 0.0,
    high: float = 1.0,
    dtype: Any = "float64",
    *,
    seed: int | None = None,
    device: Any = None,
    block: Any = None,
) -> Any:
    """Floats from low up to high, which is never reached, not even by rounding to the dtype."""
    return _uniform.make(device, block, shape, low, high, dtype, seed)


@making
def gaussian(
    shape: Any,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: Any = "float64",
    *,
    seed: int | None = None,
    device: Any = None,
    block: Any = None,
) -> Any:
    """Floats from a normal distribution."""
    return _gaussian.make(device, block, shape, mean, std, dtype, seed)


@making
def truncated_gaussian_random(
    shape: Any,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    dtype: Any = "float64",
    *,
    seed: int | None = None,
    device: Any = None,
    block: Any = None,
) -> Any:
    """Floats from the part of a normal distribution that lies between the values a and b."""
    return _truncated.make(device, block, shape, mean, std, a, b, dtype, seed)


@making
def randint(
    low: int,
    high: int | None = None,
    shape: Any = (),
    dtype: Any = "int64",
    *,
    seed: int | None = None,
    device: Any = None,
    block: Any = None,
) -> Any:
    """Integers from low up to but without high, all equally likely. A lone bound is high."""
    return _randint.make(device, block, low, high, shape, dtype, seed)


@making
def randperm(
    n: Any, dtype: Any = "int64", *, seed: int | None = None, device: Any = None, block: Any = None
) -> Any:
    """The integers 0 to n - 1 in a random order."""
    return _randperm.make(device, block, n, dtype, seed)


def _integers_like(grid: Grid, x: Any, low: int, high: int, seed: Any) -> Any:
    _, word, _, first, *others = _randint_recipe(x, low, high, seed)
    # By way of x, so that the result is laid out and sharded as that is.
    return _integers(grid, word, seed, full_like(x, first, UINT64), *others).astype(grid.dtype)


_random = Drawer("random", checks.random, _integers_like)


@public
def random(
    x: Any,
    low: int = 0,
    high: int | None = None,
    *,
    seed: int | None = None,
    offsets: Any = None,
    global_shape: Any = None,
) -> Any:
    """`randint`, in a new array like x, whose values are not read and whose dtype may be a float.

    By default the integers go up to the last that the dtype counts to exactly.
    `offsets` and `global_shape` are as in `dropout`.
    """
    return _random.run(x, low, high, seed, offsets, global_shape)
