"""The reductions, as the steps that every loop takes.

    element --lift--> burst --widen--> partial --accumulate--> total --settle--> partial --finish-->

A loop `combine`s a few lifted elements into a burst, in the cheapest dtype that holds it, and
`accumulate`s any number of bursts into a running total. Partials from different lanes, threads or
blocks are joined with `combine` (as a tree) or `accumulate` (in sequence).

A burst has at most 128 elements. A float burst should also be a tree, or at most 8 in a row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.dtypes import (
    BOOL,
    FLOAT64,
    FLOAT_FORMATS,
    INT64,
    UINT8,
    DType,
    compute_dtype,
    integer_dtype,
    kind_of,
    name_of,
    part_dtype,
)
from phikit.kernels.lanes import Lanes, Target, where
from phikit.kernels.scalar import arithmetic
from phikit.kernels.scalar.casts import cast

Total = tuple[Lanes, ...]


class Reduction(ABC):
    """One reduction of elements of dtype `source` to a result of dtype `dtype`."""

    identity: Any
    """The burst, and the partial, of no elements."""
    burst_dtype: DType
    partial_dtype: DType
    deciding_burst: Any = None
    """A burst that fixes the result whatever follows, if there is one."""

    def __init__(self, source: DType, dtype: DType) -> None:
        self.dtype = dtype
        self.burst_dtype = self.partial_dtype = compute_dtype(dtype)

    def lift(self, x: Lanes) -> Lanes:
        return cast(cast(x, self.dtype), self.burst_dtype)

    @abstractmethod
    def combine(self, x: Lanes, y: Lanes) -> Lanes: ...

    def widen(self, burst: Lanes) -> Lanes:
        return cast(burst, self.partial_dtype)

    def start(self, target: Target, width: int) -> Total:
        return (target.constant(self.identity, self.partial_dtype, width),)

    def accumulate(self, total: Total, partial: Lanes) -> Total:
        return (self.combine(total[0], partial),)

    def accumulate_loosely(self, total: Total, partial: Lanes) -> Total:
        """A step that waits less on the last. After a thousand or so, `tighten` the total."""
        return self.accumulate(total, partial)

    def tighten(self, total: Total) -> Total:
        return total

    def settle(self, total: Total) -> Lanes:
        return total[0]

    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        """The result, given the number of elements behind each lane as one int64."""
        return cast(partial, self.dtype)


class _Arithmetic(Reduction):
    """A sum or product. Bools are held as bytes, since partials are stored and shuffled."""

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        if dtype == BOOL:
            self.burst_dtype = self.partial_dtype = UINT8


class Sum(_Arithmetic):
    identity = 0

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        # Small integers add several times faster in lanes just wide enough for a burst.
        self.adds_small_integers = (
            kind_of(source) in "biu"
            and source.itemsize <= 2
            and dtype.itemsize == 8
            and dtype.kind != "c"
            and (dtype.kind != "u" or source.kind != "i")
        )
        if self.adds_small_integers:
            itemsize = 1 if source == BOOL else 2 * source.itemsize
            self.burst_dtype = integer_dtype(itemsize, signed=source.kind == "i")
            self.partial_dtype = INT64
        self.compensates = self.partial_dtype.kind in "fc"

    def lift(self, x: Lanes) -> Lanes:
        return x.convert(self.burst_dtype) if self.adds_small_integers else super().lift(x)

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        return x | y if self.dtype == BOOL else x + y

    def start(self, target: Target, width: int) -> Total:
        return super().start(target, width) * (2 if self.compensates else 1)

    def accumulate(self, total: Total, partial: Lanes) -> Total:
        if not self.compensates:
            return super().accumulate(total, partial)
        # Kahan's sum: what rounding dropped goes in with the next term, so nothing drifts.
        value, dropped = total
        term = partial + dropped
        updated = value + term
        return updated, _finite(term - (updated - value))

    def accumulate_loosely(self, total: Total, partial: Lanes) -> Total:
        if not self.compensates:
            return self.accumulate(total, partial)
        value, dropped = total
        updated = value + partial
        return updated, dropped + (partial - (updated - value))

    def tighten(self, total: Total) -> Total:
        if not self.compensates:
            return total
        value, dropped = total
        return self.accumulate((value, value.constant(0)), _finite(dropped))

    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        # A sum starts from +0, as NumPy's does, even in a loop that keeps no running total.
        return cast(partial + 0, self.dtype)


def _finite(dropped: Lanes) -> Lanes:
    """Beside an infinite sum, what was dropped comes out as NaN and means nothing."""
    return where(abs(dropped.parts()) < float("inf"), dropped.parts(), 0).view(dropped.dtype)


class NanSum(Sum):
    def lift(self, x: Lanes) -> Lanes:
        if x.kind == "c":
            x = where((x.real != x.real) | (x.imag != x.imag), 0, x)
        elif x.kind == "f" and compute_dtype(x.dtype) == x.dtype:
            x = where(x != x, 0, x)
        elif x.kind == "f":
            is_nan = abs(x).bits(signed=True) > FLOAT_FORMATS[name_of(x.dtype)].largest_bits
            x = where(is_nan, 0, x)
        return super().lift(x)


class Mean(Sum):
    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        if partial.kind not in "fc":
            partial = partial.convert(FLOAT64)
        mean = (partial + 0).parts() / count.convert(part_dtype(partial.dtype))
        return cast(mean.view(partial.dtype), self.dtype)


class Product(_Arithmetic):
    identity = 1

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        return arithmetic.multiply(x, y)


class _Extreme(Reduction):
    """max or min. Floats are compared as integer keys, in which NaN beats every number.

    That is one instruction a step instead of five, and narrow floats need no conversion.
    """

    direction: int

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        self.format = FLOAT_FORMATS.get(name_of(dtype))
        if dtype.kind == "c":
            worst = -self.direction * float("inf")
            self.identity = complex(worst, worst)
            return
        signed = kind_of(dtype) in "if"
        self.burst_dtype = self.partial_dtype = integer_dtype(dtype.itemsize, signed=signed)
        limits = np.iinfo(self.burst_dtype)
        self.identity = limits.min if self.direction > 0 else limits.max

    def lift(self, x: Lanes) -> Lanes:
        if self.format is None:
            return cast(x, self.burst_dtype)
        return self._flip_negatives(x.bits(signed=True)) - self._nan_shift()

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        return (arithmetic.maximum if self.direction > 0 else arithmetic.minimum)(x, y)

    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        if self.format is None:
            return cast(partial, self.dtype)
        return self._flip_negatives(partial + self._nan_shift()).view(self.dtype)

    @staticmethod
    def _flip_negatives(bits: Lanes) -> Lanes:
        """Order sign and magnitude as integers: -NaN, -inf, ..., -0, +0, ..., inf, NaN."""
        sign = bits >> (8 * bits.dtype.itemsize - 1)
        return bits ^ (sign.bits() >> 1).view(bits.dtype)

    def _nan_shift(self) -> int:
        """Subtracting this wraps the NaNs at the losing end round to the winning one."""
        assert self.format is not None
        return self.direction * (self.format.sign_bit - 1 - self.format.largest_bits)


class Max(_Extreme):
    direction = 1


class Min(_Extreme):
    direction = -1


class Exists(Reduction):
    """Counts in masks as wide as the elements, which is what a vector comparison gives."""

    identity = 0
    deciding_burst = -1

    def __init__(self, source: DType, dtype: DType) -> None:
        super().__init__(source, dtype)
        itemsize = part_dtype(source).itemsize
        self.burst_dtype = self.partial_dtype = integer_dtype(itemsize, signed=True)

    def lift(self, x: Lanes) -> Lanes:
        return -self.is_witness(cast(x, BOOL)).convert(self.burst_dtype)

    def is_witness(self, truth: Lanes) -> Lanes:
        return truth

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        return x | y

    def finish(self, partial: Lanes, count: Lanes) -> Lanes:
        return self.is_witness(partial != 0)


class ForAll(Exists):
    """No element is false."""

    def is_witness(self, truth: Lanes) -> Lanes:
        return ~truth


class Custom(_Arithmetic):
    """A user's own way to merge two partial results."""

    def __init__(self, dtype: DType, identity: Any, merge: Callable[..., Lanes]) -> None:
        super().__init__(dtype, dtype)
        self.identity, self.merge = identity, merge

    def combine(self, x: Lanes, y: Lanes) -> Lanes:
        dtype = compute_dtype(self.dtype)
        return cast(self.merge(cast(x, dtype), cast(y, dtype)), self.partial_dtype)


BY_NAME: dict[str, type[Reduction]] = {
    "sum": Sum,
    "nansum": NanSum,
    "mean": Mean,
    "prod": Product,
    "max": Max,
    "min": Min,
    "all": ForAll,
    "any": Exists,
}
