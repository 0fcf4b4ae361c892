"""The reductions. Results are row-major, and the same from run to run at any thread count."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from phikit.meta.reduction import AVERAGE, EXTREME, TOTAL, TRUTH, ReductionRule, infer_reduction
from phikit.ops.call import Caller
from phikit.ops.registry import define, publish

__all__ = ["all", "amax", "amin", "any", "max", "mean", "min", "nansum", "prod", "sum"]

Axes = int | Sequence[int] | None

_ARGUMENTS = """

Args:
    x: An array of any supported library, or a MetaTensor.
    axis: The dim or dims to reduce. None means all of them, and () none.
    keepdims: Whether the reduced dims stay, with size 1.
    out: An array to fill and return. It may overlap `x`.
"""
_DTYPE = "    dtype: What the elements are cast to first, and so the dtype of the result.\n"


class Reduction(Protocol):
    __name__: str

    def __call__(
        self, x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None
    ) -> Any: ...


class CastingReduction(Protocol):
    __name__: str

    def __call__(
        self,
        x: Any,
        axis: Axes = None,
        *,
        dtype: Any = None,
        keepdims: bool = False,
        out: Any = None,
    ) -> Any: ...


def _reduction(name: str, rule: ReductionRule, summary: str) -> Reduction:
    caller = Caller(define(name, ("x",), functools.partial(infer_reduction, rule)))

    def function(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any:
        return caller.run(x, out, axis, keepdims)

    return publish(function, name, summary + _ARGUMENTS)


def _casting_reduction(name: str, rule: ReductionRule, summary: str) -> CastingReduction:
    caller = Caller(define(name, ("x",), functools.partial(infer_reduction, rule)))

    def function(
        x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Any:
        return caller.run(x, out, axis, keepdims, dtype)

    return publish(function, name, summary + _ARGUMENTS + _DTYPE)


sum = _casting_reduction("sum", TOTAL, "The sum, without drift. Integers add up in 64 bits.")
nansum = _casting_reduction("nansum", TOTAL, "The sum of the elements that are not NaN.")
mean = _casting_reduction("mean", AVERAGE, "The mean, without drift. Integers give float64.")
prod = _casting_reduction("prod", TOTAL, "The product. Integers multiply in 64 bits, and wrap.")
max = _reduction("max", EXTREME, "The largest element. NaN wins, and +0 beats -0.")
min = _reduction("min", EXTREME, "The smallest element. NaN wins, and -0 beats +0.")
amax = _reduction("amax", EXTREME, "The same as `max`.")
amin = _reduction("amin", EXTREME, "The same as `min`.")
all = _reduction("all", TRUTH, "Whether no element is zero. NaN counts as true.")
any = _reduction("any", TRUTH, "Whether some element is not zero. NaN counts as true.")
