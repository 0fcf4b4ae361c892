"""Which dtypes each family of pointwise ops takes, works in and gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phikit.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    as_dtype,
    compute_dtype,
    kind_of,
    name_of,
    part_dtype,
)
from phikit.errors import DTypeError
from phikit.meta.elementwise import common_dtype, infer_pointwise
from phikit.meta.tensor import Inference, MetaTensor, Number

EXPECTED = {
    "biuf": "a real dtype",
    "biu": "an integer dtype or bool",
    "iufc": "a dtype other than bool",
    "iuf": "an integer or float dtype",
    "iu": "an integer dtype",
    "f": "a float dtype",
}


def _same(dtype: DType) -> DType:
    return dtype


def _truth(dtype: DType) -> DType:
    return BOOL


def inexact(dtype: DType) -> DType:
    """As in NumPy, an integer becomes the smallest float that holds it, or else float64."""
    return dtype if kind_of(dtype) in "fc" else np.promote_types(dtype, np.float16)


def _countable(dtype: DType) -> DType:
    return as_dtype("int8") if dtype == BOOL else dtype


def _roundable(dtype: DType) -> DType:
    return inexact(dtype) if dtype == BOOL else dtype


class Rule(NamedTuple):
    kinds: str
    """The kinds of dtype that the op takes, by NumPy's letters."""
    working: Callable[[DType], DType] = _same
    """From the operands' common dtype to the one that they are cast to."""
    result: Callable[[DType], DType] = _same
    """From that to the result's."""

    def infer(
        self, names: tuple[str, ...], parameters: tuple[str, ...], *given: MetaTensor
    ) -> Inference:
        """Parameters, such as a slope, follow the operands and have no say in the dtype."""
        operands = dict(zip((*names, *parameters), given, strict=True))
        for name in names:
            check_kind(name, operands[name], self.kinds)
        for name in parameters:
            check_kind(name, operands[name], "biuf")
        common = common_dtype(*given[: len(names)])
        if kind_of(common) not in self.kinds:
            listed = " and ".join(name_of(operands[name].dtype) for name in names)
            raise DTypeError(f"the arguments have dtypes {listed}, which no integer dtype holds")
        dtype = self.working(common)
        casts = (dtype,) * len(names) + (compute_dtype(dtype),) * len(parameters)
        return infer_pointwise(operands, casts, self.result(dtype))


REAL = Rule("biuf")
SIGNED = Rule("iufc")
REAL_NUMBER = Rule("iuf")
BITS = Rule("biu")
ARITHMETIC = Rule("biufc", _countable)
REAL_ARITHMETIC = Rule("biuf", _countable)
ROUNDING = Rule("biufc", _roundable)
MAGNITUDE = Rule("biufc", result=part_dtype)
PREDICATE = Rule("biufc", result=_truth)
FLOAT = Rule("biuf", inexact)
FLOAT_OR_COMPLEX = Rule("biufc", inexact)


def check_kind(name: str, operand: MetaTensor, kinds: str) -> None:
    if kind_of(operand.dtype) not in kinds:
        raise DTypeError(
            f"argument '{name}' has dtype {name_of(operand.dtype)}, expected {EXPECTED[kinds]}"
        )


def infer_comparison(x: MetaTensor, y: MetaTensor) -> Inference:
    dtype = common_dtype(x, y)
    casts = (dtype, dtype)
    is_weak = isinstance(x, Number) or isinstance(y, Number)
    if {x.dtype.kind, y.dtype.kind} == {"i", "u"} and dtype.kind == "f" and not is_weak:
        # Their common dtype is float64, in which large integers that differ can be equal.
        casts = (INT64, UINT64) if x.dtype.kind == "i" else (UINT64, INT64)
    return infer_pointwise({"x": x, "y": y}, casts, BOOL)


def infer_logical(*operands: MetaTensor) -> Inference:
    return infer_pointwise(dict(zip("xy", operands, strict=False)), (BOOL,) * len(operands), BOOL)


def infer_where(condition: MetaTensor, x: MetaTensor, y: MetaTensor) -> Inference:
    dtype = common_dtype(x, y)
    return infer_pointwise({"condition": condition, "x": x, "y": y}, (BOOL, dtype, dtype), dtype)


def infer_cast(x: MetaTensor, dtype: Any) -> Inference:
    return infer_pointwise({"x": x}, (x.dtype,), as_dtype(dtype))


def infer_fill(x: MetaTensor, value: MetaTensor, name: str = "value") -> Inference:
    check_kind(name, value, "biufc" if x.dtype.kind == "c" else "biuf")
    # A Python float is left for the kernel to truncate, as `cast` does.
    given = common_dtype(x, value) if isinstance(value, Number) else x.dtype
    return infer_pointwise({"x": x, "value": value}, (x.dtype, given), x.dtype)


def infer_round_decimals(x: MetaTensor, up: MetaTensor, down: MetaTensor) -> Inference:
    dtype = _roundable(x.dtype)
    working = FLOAT64 if dtype.kind in "iu" else compute_dtype(dtype)
    return infer_pointwise({"x": x, "up": up, "down": down}, (working,) * 3, dtype)


def infer_scale(x: MetaTensor, scale: MetaTensor, bias: MetaTensor) -> Inference:
    dtype = common_dtype(x, scale, bias)
    casts = (dtype, compute_dtype(dtype), compute_dtype(dtype))
    return infer_pointwise({"x": x, "scale": scale, "bias": bias}, casts, dtype)
