"""Ops that draw a random value for each element of an array."""

from typing import Any

from phikit.dtypes import BOOL, FLOAT64, UINT32, compute_dtype
from phikit.meta import random as checks
from phikit.ops.creation import full_like
from phikit.ops.grid import Grid, generating
from phikit.ops.logic import where
from phikit.ops.making import Drawer
from phikit.ops.registry import public
from phikit.ops.rows import Array

__all__ = ["bernoulli", "dropout", "fused_dropout_add", "poisson"]

_BERNOULLI = generating("bernoulli", "position", "seed", "x")
_POISSON = generating("poisson", "position", "seed", "x")
_DROPOUT_MASK = generating("dropout_mask", "position", "seed", "dropped")


def _trials(grid: Grid, x: Array, seed: Any) -> Array:
    return grid.draw(_BERNOULLI, seed, compute_dtype(grid.dtype), grid.dtype, x)


def _counts(grid: Grid, x: Array, seed: Any) -> Array:
    return grid.draw(_POISSON, seed, FLOAT64, FLOAT64, x).astype(grid.dtype)


def _dropped(
    grid: Grid,
    x: Array,
    y: Array = None,
    *,
    p: float,
    training: bool,
    mode: str,
    return_mask: bool,
    seed: Any,
) -> Any:
    upscales = mode == "upscale_in_train"
    if training:
        mask = grid.draw(_DROPOUT_MASK, seed, UINT32, BOOL, round(p * 2**31))
        result = where(mask, x * (1 / (1 - p)) if upscales and p < 1 else x, 0)
    else:
        mask, result = full_like(x, 1, BOOL), x.copy() if upscales else x * (1 - p)
    result = result if y is None else result + y
    return (result, mask) if return_mask else result


_bernoulli = Drawer("bernoulli", checks.bernoulli, _trials)
_poisson = Drawer("poisson", checks.poisson, _counts)
_dropout = Drawer("dropout", checks.dropout, _dropped)
_fused_dropout_add = Drawer("fused_dropout_add", checks.fused_dropout_add, _dropped, 2)


@public
def bernoulli(
    x: Any, *, seed: int | None = None, offsets: Any = None, global_shape: Any = None
) -> Any:
    """1 with probability x, and else 0, in the float dtype of x. NaN where x is no probability.

    The keywords are as in `dropout`.
    """
    return _bernoulli.run(x, seed, offsets, global_shape)


@public
def poisson(
    x: Any, *, seed: int | None = None, offsets: Any = None, global_shape: Any = None
) -> Any:
    """Counts from Poisson distributions of mean x, in its float dtype. NaN where x is negative.

    The keywords are as in `dropout`.
    """
    return _poisson.run(x, seed, offsets, global_shape)


@public
def dropout(
    x: Any,
    p: float = 0.5,
    training: bool = True,
    *,
    mode: str = "upscale_in_train",
    return_mask: bool = False,
    seed: int | None = None,
    offsets: Any = None,
    global_shape: Any = None,
) -> Any:
    """x with each element set to zero with probability p, and the others divided by 1 - p.

    Args:
        x: A float array of any supported library, or a MetaTensor.
        training: If False, nothing is dropped or drawn.
        mode: "downscale_in_infer" multiplies by 1 - p outside training, and does not divide in it.
        return_mask: Also return a bool array that is True for the elements that were kept.
        seed: The seed of this one call. By default, the next in the stream of `pk.seed`.
        offsets: Where x starts in a larger array, if it is to get the values that it would there.
        global_shape: The shape of that array.
    """
    return _dropout.run(x, p, training, mode, return_mask, seed, offsets, global_shape)


@public
def fused_dropout_add(
    x: Any,
    y: Any,
    p: float = 0.5,
    training: bool = True,
    *,
    mode: str = "upscale_in_train",
    return_mask: bool = False,
    seed: int | None = None,
    offsets: Any = None,
    global_shape: Any = None,
) -> Any:
    """`dropout(x, ...) + y` in one pass, for float arrays of one shape."""
    return _fused_dropout_add.run(x, y, p, training, mode, return_mask, seed, offsets, global_shape)
