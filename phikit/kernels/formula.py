"""What a kernel computes, apart from its loops: a function of N operands, optionally reduced."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from phikit.arrays.operand import Spec
from phikit.dtypes import BOOL, UINT8, DType, as_dtype, compute_dtype, name_of, part_dtype
from phikit.kernels.call import Call
from phikit.kernels.lanes import Lanes
from phikit.kernels.scalar import arithmetic, division, power, reductions
from phikit.kernels.scalar.casts import cast

FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "copy": arithmetic.copy,
    "add": arithmetic.add,
    "subtract": arithmetic.subtract,
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "remainder": division.remainder,
    "floor_divide": division.floor_divide,
    "pow": power.pow,
    "pow_by_scalar": power.pow_by_scalar,
}
REDUCTIONS: dict[str, type[reductions.Reduction]] = {
    "sum": reductions.Sum,
    "nansum": reductions.NanSum,
    "mean": reductions.Mean,
    "prod": reductions.Product,
    "max": reductions.Max,
    "min": reductions.Min,
    "all": reductions.ForAll,
    "any": reductions.Exists,
}
_SYNONYMS = {"amax": "max", "amin": "min"}


class Storage(NamedTuple):
    """How an operand's values lie in memory."""

    dtype: DType
    swapped: bool = False
    conjugate: bool = False
    negative: bool = False

    @property
    def raw(self) -> DType:
        """The dtype of the lanes that are loaded and stored."""
        return UINT8 if self.dtype == BOOL else self.dtype

    def decode(self, raw: Lanes) -> Lanes:
        x = self._apply_signs(self._swap(raw))
        return x != 0 if self.dtype == BOOL else x

    def encode(self, x: Lanes) -> Lanes:
        return self._swap(self._apply_signs(cast(cast(x, self.dtype), self.raw)))

    def _apply_signs(self, x: Lanes) -> Lanes:
        x = arithmetic.conjugate(x) if self.conjugate else x
        return -x if self.negative else x

    def _swap(self, x: Lanes) -> Lanes:
        if not self.swapped:
            return x
        last, octets = part_dtype(x.dtype).itemsize - 1, x.view(UINT8)
        return octets.pick(index ^ last for index in range(octets.width)).view(x.dtype)

    def __repr__(self) -> str:
        return " ".join([*(f for f in self._fields[1:] if getattr(self, f)), name_of(self.dtype)])


class Formula(NamedTuple):
    """Its repr names it in full, and so keys the disk cache."""

    function: str
    inputs: tuple[Storage, ...]
    dtype: DType
    output: Storage
    reduces_by: str | None = None

    @property
    def storages(self) -> tuple[Storage, ...]:
        return (*self.inputs, self.output)

    @property
    def reduction(self) -> reductions.Reduction:
        assert self.reduces_by is not None
        return _reduction(self.reduces_by, self.inputs[0].dtype, self.dtype)

    def evaluate(self, *raw: Lanes) -> Lanes:
        """From the inputs' raw lanes, all of one width, to the output's, or else to a burst."""
        values = [storage.decode(x) for storage, x in zip(self.inputs, raw, strict=True)]
        function = FUNCTIONS[self.function]
        if self.reduces_by is not None:
            return self.reduction.lift(function(*values))
        values = [cast(x, self.dtype) for x in values]
        if function is not arithmetic.copy:  # A copy keeps the very bits, those of a NaN too.
            values = [cast(x, compute_dtype(self.dtype)) for x in values]
        return self.output.encode(cast(function(*values), self.dtype))

    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        """From the partial of all `count` elements to the output's raw lanes."""
        return self.output.encode(self.reduction.finish(partial, count))

    def __repr__(self) -> str:
        name = self.function
        if self.reduces_by is not None:
            name = self.reduces_by if name == "copy" else f"{self.reduces_by} of {name}"
        through = "" if self.dtype == self.output.dtype else f" in {name_of(self.dtype)}"
        return f"{name}({', '.join(map(repr, self.inputs))}){through} -> {self.output!r}"


@functools.cache
def _reduction(name: str, source: DType, dtype: DType) -> reductions.Reduction:
    return REDUCTIONS[name](source, dtype)


def _storage_of(spec: Spec) -> Storage:
    return Storage(as_dtype(spec.dtype), not spec.dtype.isnative, spec.conjugate, spec.negative)


def formula_of(call: Call) -> Formula:
    inputs, output = tuple(map(_storage_of, call.inputs)), _storage_of(call.output)
    if call.reduced is not None:
        return Formula("copy", inputs, call.dtype, output, _SYNONYMS.get(call.op, call.op))
    function = "pow_by_scalar" if call.op == "pow" and call.scalars[1] else call.op
    return Formula(function, inputs, call.dtype, output)
