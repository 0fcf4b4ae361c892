"""`reduction`: a user's identity and step as a full op."""

import cmath
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from phikit.dtypes import NUMBERS, DType, compute_dtype, kind_of
from phikit.errors import ArgumentError, raised_by
from phikit.kernels.expression import Folding, Literal
from phikit.meta import Inference, MetaTensor
from phikit.meta.elementwise import common_dtype
from phikit.meta.reduction import EXTREME, TOTAL, TRUTH, ReductionRule, infer_reduction
from phikit.ops.reduction import Axes
from phikit.ops.replaying import observed_by
from phikit.ops.user_op import UserOp
from phikit.trace.recorder import rounded

Step = Callable[[Any, Any], Any]


class _BuiltIn(NamedTuple):
    rule: ReductionRule
    on_numbers: Step


_BUILT_IN = {
    "sum": _BuiltIn(TOTAL, operator.add),
    "prod": _BuiltIn(TOTAL, operator.mul),
    "max": _BuiltIn(EXTREME, max),
    "min": _BuiltIn(EXTREME, min),
    "any": _BuiltIn(TRUTH, lambda x, y: bool(x or y)),
    "all": _BuiltIn(TRUTH, lambda x, y: bool(x and y)),
}
_PROBES: dict[str, tuple[complex, ...]] = {
    "b": (False, True),
    "u": (3, 0, 12, 1),
    "i": (3, 0, 12, -2),
    "f": (1.5, 0.0, 12.0, -0.375),
    "c": (1.5 + 2j, 0j, 3 - 1j, -0.375j),
}


def reduction(
    step: Step | None = None,
    *,
    identity: complex | Callable[[DType], complex],
    partial: str | Step | None = None,
    dtypes: Iterable[Any] | None = None,
    name: str | None = None,
) -> Any:
    """Make `step(result, x)` an op with the arguments of `max`, for both backends and fusion.

    The op gives what `functools.reduce(step, row, identity)` would. But loops work on many parts
    of a row at once, in any order: each element becomes `step(identity, x)`, and `partial` merges
    those. A step that cannot be reproduced so on a few sample numbers is refused when called.

    Args:
        step: A function of two numbers, which may do all that `elementwise` allows.
        identity: The result for no elements, or a function that gives it for a dtype. For
            integers, an infinity stands for the lowest or the highest.
        partial: A function that merges two results, or one of "sum", "prod", "max", "min", "any"
            and "all". By default, the step itself.
        dtypes: The dtypes that the step works in. Others become the first of these that holds them.
        name: The op's name, by default the step's. It replaces a user's op of that name.
    """
    if step is None:
        return functools.partial(
            reduction, identity=identity, partial=partial, dtypes=dtypes, name=name
        )
    with raised_by("reduction"):
        op = _UserReduction(name, dtypes, step, step if partial is None else partial, identity)

    def public(x: Any, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Any:
        return op.caller().run(x, out, axis, keepdims)

    return op.register(public, inspect.signature(public), ("x",), op.infer)


class _UserReduction(UserOp):
    def __init__(self, name: Any, dtypes: Any, step: Step, partial: Any, identity: Any) -> None:
        super().__init__(name, dtypes, step, partial, identity)
        if not (callable(partial) or (isinstance(partial, str) and partial in _BUILT_IN)):
            raise ArgumentError(
                f"argument 'partial' is {partial!r}, expected a function or one of "
                f"{', '.join(_BUILT_IN)}"
            )
        self.partial, self.identity = partial, identity
        if not callable(identity):
            _as_number(identity)

    def infer(self, x: MetaTensor, axis: Any, keepdims: Any) -> Inference:
        source = self.working_dtype(x.dtype)
        identity = _as_number(self.identity(source) if callable(self.identity) else self.identity)
        identity = _within(identity, source)
        lift, dtype = self.routine(functools.partial(self.body, identity), source)
        if callable(self.partial):
            merge, finish = self.partial, None
            merged = self.routine(merge, dtype, dtype)[1]
            dtype = common_dtype(MetaTensor.trusted((), dtype), MetaTensor.trusted((), merged))
        else:
            (rule, merge), finish = _BUILT_IN[self.partial], self.partial
            dtype = rule.result_dtype(dtype)
        with observed_by(None):
            _probe(self.body, merge, identity, _PROBES[kind_of(source)])
        inference = infer_reduction(ReductionRule(lambda _: dtype), x, axis, keepdims)
        if finish is None or x.size == 0:  # With no elements, only the user's identity is right.
            start = Literal(repr(rounded(_within(identity, dtype), compute_dtype(dtype))))
            merging = self.routine(merge if finish is None else lambda x, y: x, dtype, dtype)[0]
            finish = Folding(merging, start)
        return inference._replace(casts=(source,), functions=(lift, finish))


def _as_number(identity: Any) -> complex:
    number = identity.item() if isinstance(identity, np.generic) else identity
    if not isinstance(number, NUMBERS):
        raise ArgumentError(f"argument 'identity' is {identity!r}, expected a number")
    return number


def _within(identity: complex, dtype: DType) -> complex:
    if kind_of(dtype) not in "biu" or not isinstance(identity, float) or not cmath.isinf(identity):
        return identity
    if dtype.kind == "b":
        return identity > 0
    return np.iinfo(dtype).max if identity > 0 else np.iinfo(dtype).min


def _probe(step: Step, merge: Step, identity: complex, numbers: Iterable[complex]) -> None:
    """Compare the steps in sequence with a merge in another order, as the loops do it."""
    for row in itertools.product(numbers, repeat=3):
        try:
            wanted = functools.reduce(step, row, identity)
            first, second, third = (step(identity, each) for each in row)
            got = merge(merge(identity, second), merge(third, first))
        except (ArithmeticError, ValueError):
            continue  # These numbers are outside the step's domain.
        both_nan = cmath.isnan(got) and cmath.isnan(wanted)
        if not (both_nan or cmath.isclose(got, wanted, rel_tol=1e-5, abs_tol=1e-9)):
            raise ArgumentError(
                f"the steps over {list(row)} give {wanted}, but merging their parts gives {got}; "
                "expected a 'partial' that merges two results in any order, such as \"sum\", and "
                "an 'identity' that it ignores"
            )
