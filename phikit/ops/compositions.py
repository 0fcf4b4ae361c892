"""The pointwise ops that take any number of arrays, or depend on a shape."""

import functools
from collections.abc import Sequence
from typing import Any

from phikit.arrays.adopt import meta_of
from phikit.errors import ArgumentError, ShapeError
from phikit.meta.pointwise import FLOAT, check_kind
from phikit.ops.algebra import assign, scale
from phikit.ops.elementwise import add, divide
from phikit.ops.fuse import fused_op
from phikit.ops.pointwise import caller_of, published
from phikit.ops.replaying import observer

__all__ = ["add_n", "div_scale", "label_smooth", "swiglu"]

MAX_TERMS = 32
"""The most arrays that one kernel adds. More would be slow to compile, and no faster to read."""


def _sum_of(*terms: Any) -> Any:
    return functools.reduce(add, terms) if len(terms) > 1 else assign(terms[0])


def _gate_halves(x: Any) -> Any:
    meta = meta_of(x, "x")
    size = meta.shape[-1] if meta.ndim else None
    if size is None or size % 2:
        raise ShapeError(
            f"argument 'x' is {meta}, expected a last dim of even size, as 'y' is None"
        )
    return swiglu(x[..., : size // 2], x[..., size // 2 :])


def _smoothed(label: Any, prior_dist: Any, epsilon: Any) -> Any:
    meta = meta_of(label, "label")
    check_kind("label", meta, "biuf")
    # A float, so that the result is one even for an epsilon of 0.
    kept = 1.0 - epsilon
    if prior_dist is not None:
        return scale(label, kept, scale(prior_dist, epsilon))
    if not meta.ndim or meta.shape[-1] is None:
        raise ShapeError(f"argument 'label' is {meta}, expected a last dim of known size")
    return scale(label, kept, epsilon / max(meta.shape[-1], 1))


_add_n = fused_op("add_n", _sum_of)
_div_scale = fused_op("div_scale", lambda x, scale: divide(x, scale))
_swiglu = caller_of("swiglu", FLOAT, ("x", "y"))
_swiglu_of_halves = fused_op("swiglu", _gate_halves)
_label_smooth = fused_op("label_smooth", _smoothed)


@published
def add_n(inputs: Sequence[Any], *, out: Any = None) -> Any:
    """The sum of a list or tuple of arrays, added in order. A lone array is copied."""
    terms = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not terms:
        raise ArgumentError("add_n: argument 'inputs' is empty, expected at least one array")
    while len(terms) > MAX_TERMS and not observer.get():
        terms = [_add_n.run(*terms[:MAX_TERMS]), *terms[MAX_TERMS:]]
    return _into(out, _add_n.run(*terms[:MAX_TERMS]))


@published
def div_scale(x: Any, scale: Any = 1, *, out: Any = None) -> Any:
    """x / scale, which unlike x * (1 / scale) is rounded once."""
    return _into(out, _div_scale.run(x, scale))


@published
def swiglu(x: Any, y: Any = None, *, out: Any = None) -> Any:
    """silu(x) * y. Without y, the two are the halves of x along its last dim."""
    return _into(out, _swiglu_of_halves.run(x)) if y is None else _swiglu.run(x, y, out)


@published
def label_smooth(
    label: Any, prior_dist: Any = None, epsilon: float = 0.1, *, out: Any = None
) -> Any:
    """(1 - epsilon) * label + epsilon * prior_dist, by default uniform over label's last dim."""
    return _into(out, _label_smooth.run(label, prior_dist, epsilon))


def _into(out: Any, result: Any) -> Any:
    return result if out is None or observer.get() else assign(result, out=out)
