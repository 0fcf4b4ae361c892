"""What a kernel computes for each element: a list of operations. A single op is a list of one."""

from collections.abc import Sequence
from typing import NamedTuple

from phikit.dtypes import FLOAT32, DType, compute_dtype, is_narrow
from phikit.meta import Inference

_SYNONYMS = {"amax": "max", "amin": "min", "elementwise_pow": "pow"}
_COPIES = ("copy", "cast", "assign", "fill", "full_like")
"""These give their last argument. One before it lends only its shape, and is not even loaded."""
_MOVING_BITS = ("abs", "negative", "conj", "where")
"""These never round, so narrow floats need not be widened for them."""


class Literal(NamedTuple):
    text: str
    """A number's repr, which unlike the number tells 0.0 from -0.0 and equals itself if NaN."""

    @property
    def value(self) -> complex:
        if self.text.lstrip("-").isdigit():
            return int(self.text)
        if self.text in ("False", "True"):
            return self.text == "True"
        return complex(self.text) if "j" in self.text else float(self.text)

    def __str__(self) -> str:
        return self.text


class Routine(NamedTuple):
    """A user's function of scalars."""

    name: str
    expression: "Expression"

    def __str__(self) -> str:
        return self.name


class Folding(NamedTuple):
    """A user's reduction."""

    merge: Routine
    identity: Literal

    def __str__(self) -> str:
        return self.merge.name


Function = str | Literal | Routine | Folding


class Operation(NamedTuple):
    function: Function
    arguments: tuple[int, ...]
    """Values are numbered: first the inputs, then the operations."""
    casts: tuple[DType, ...]
    """What each argument is cast to. For a reduction, the dtype that its argument has."""
    dtype: DType
    reduces: bool = False
    """If so, no other reduction comes before or after it in any chain of arguments."""


class Expression(NamedTuple):
    operations: tuple[Operation, ...]
    results: tuple[int, ...]


class Builder:
    """Turns ops into operations. Narrow floats stay float32 from one to the next."""

    def __init__(self, inputs: Sequence[DType]) -> None:
        self.dtypes = list(inputs)
        self.operations: list[Operation] = []

    def add(self, operation: Operation) -> int:
        self.operations.append(operation)
        self.dtypes.append(operation.dtype)
        return len(self.dtypes) - 1

    def literal(self, text: str, dtype: DType) -> int:
        return self.add(Operation(Literal(text), (), (), compute_dtype(dtype)))

    def round(self, value: int, dtype: DType) -> int:
        if self.dtypes[value] == dtype:
            return value
        return self.add(Operation("copy", (value,), (dtype,), dtype))

    def apply(
        self, op: str, inference: Inference, arguments: Sequence[int], is_scalar: Sequence[bool]
    ) -> int:
        """`is_scalar` says which arguments are 0-d."""
        dtype = inference.dtype
        if op in _COPIES:
            return self.round(arguments[-1], dtype)
        *first, last = inference.functions or (_SYNONYMS.get(op, op),)
        if last == "pow" and is_scalar[1]:
            last = "pow_by_scalar"
        if inference.reduced is None:
            is_stored = tuple(self.dtypes[each] for each in arguments) == inference.casts
            held = dtype if last in _MOVING_BITS and is_stored else compute_dtype(dtype)
            return self.add(Operation(last, tuple(arguments), inference.casts, held))
        (value,), (given,) = arguments, inference.casts
        for function in first:
            value = self.add(Operation(function, (value,), (given,), compute_dtype(dtype)))
        if is_narrow(dtype) and (first or given == dtype):
            # The extremes never round, so they may as well compare the narrow bits.
            dtype = self.dtypes[value] if last in ("max", "min") else FLOAT32
        return self.add(Operation(last, (value,), (self.dtypes[value],), dtype, reduces=True))

    def expression(self, results: Sequence[int]) -> Expression:
        return Expression(tuple(self.operations), tuple(results))
