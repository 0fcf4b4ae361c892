"""Comparisons, tests, logic on truth values and on bits, and `where`."""

import math
from typing import Any

import numpy as np

from phikit.arrays.adopt import meta_of
from phikit.dtypes import BOOL, INT64
from phikit.errors import RangeError
from phikit.meta import MetaTensor
from phikit.meta.pointwise import BITS, PREDICATE, infer_comparison, infer_logical, infer_where
from phikit.ops.pointwise import OfTwo, caller_of, of_one, of_two, published
from phikit.trace.tracer import Tracer

__all__ = [
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater_equal",
    "greater_than",
    "isfinite",
    "isinf",
    "isnan",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "where",
]


def _comparison(name: str, symbol: str) -> OfTwo:
    caller = caller_of(name, infer_comparison, ("x", "y"))

    def function(x: Any, y: Any, *, out: Any = None) -> Any:
        # A trace meets its numbers only later, so there it is too late to wait for the error.
        if type(x) is not Tracer and type(y) is not Tracer:
            try:
                return caller.run(x, y, out)
            except RangeError:
                pass
        return caller.run(*_in_the_same_order(x, y), out)

    return published(function, name, f"x {symbol} y, as bools. Integers compare exactly.")


def _in_the_same_order(x: Any, y: Any) -> tuple[Any, Any]:
    """The operands, with a stand-in for a Python int that the other's dtype cannot hold."""
    if type(x) is int and type(y) is int:
        return x > y, x < y
    return _infinite_if_beyond(x, meta_of(y, "y")), _infinite_if_beyond(y, meta_of(x, "x"))


def _infinite_if_beyond(number: Any, other: MetaTensor) -> Any:
    if type(number) is not int or other.dtype.kind not in "biu":
        return number
    limits = np.iinfo(INT64 if other.dtype == BOOL else other.dtype)
    return math.inf if number > limits.max else -math.inf if number < limits.min else number


equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less_than = _comparison("less_than", "<")
less_equal = _comparison("less_equal", "<=")
greater_than = _comparison("greater_than", ">")
greater_equal = _comparison("greater_equal", ">=")

isnan = of_one("isnan", PREDICATE, "Whether x, or either part of it, is NaN.")
isinf = of_one("isinf", PREDICATE, "Whether x, or either part of it, is infinite.")
isfinite = of_one("isfinite", PREDICATE, "Whether x is neither infinite nor NaN.")

logical_and = of_two("logical_and", infer_logical, "Whether x and y are both nonzero.")
logical_or = of_two("logical_or", infer_logical, "Whether x or y is nonzero.")
logical_xor = of_two("logical_xor", infer_logical, "Whether just one of x and y is nonzero.")
logical_not = of_one("logical_not", infer_logical, "Whether x is zero.")

bitwise_and = of_two("bitwise_and", BITS, "x & y, on integers and bools.")
bitwise_or = of_two("bitwise_or", BITS, "x | y, on integers and bools.")
bitwise_xor = of_two("bitwise_xor", BITS, "x ^ y, on integers and bools.")
bitwise_not = of_one("bitwise_not", BITS, "~x, on integers and bools.")

_where = caller_of("where", infer_where, ("condition", "x", "y"))


@published
def where(condition: Any, x: Any, y: Any, *, out: Any = None) -> Any:
    """x where the condition is nonzero, and y elsewhere."""
    return _where.run(condition, x, y, out)
