"""The table of instructions that compute registers from registers.

An opcode must match a pattern in full, so a modifier that no entry knows is never ignored.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .faults import Fault

DTYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"u{size}") for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f16x2": np.dtype("u4"),
    "bf16x2": np.dtype("u4"),
    "pred": np.dtype(bool),
}


class Operation(NamedTuple):
    """A function of arrays, and the PTX types to read its operands as.

    An operand has one element if all lanes agree on it, and must not be changed. A tuple of
    results fills the destinations in order. The carry flag comes last, among operands or results.
    """

    function: Callable
    operands: Sequence[str]
    reads_carry: bool = False
    writes_carry: bool = False


_BUILDERS: list[tuple[re.Pattern, Callable[..., Operation]]] = []


def instruction(pattern: str):
    """Register a builder, which takes the groups of `pattern`. A dot there is a literal dot."""

    def register(builder):
        _BUILDERS.append((re.compile(pattern.replace(".", r"\.")), builder))
        return builder

    return register


@functools.cache
def look_up(opcode: str) -> Operation:
    for pattern, builder in _BUILDERS:
        if match := pattern.fullmatch(opcode):
            return builder(*match.groups())
    raise Fault(f"unknown opcode or modifier '{opcode}'")


def bits(values: np.ndarray) -> np.ndarray:
    """The same bytes as unsigned integers."""
    return values.view(f"u{values.itemsize}")


def pack(*parts: np.ndarray) -> np.ndarray:
    """Join equally wide values into one, the first in the lowest bits."""
    columns = np.stack(np.broadcast_arrays(*map(bits, parts)), axis=1)
    return columns.view(f"u{parts[0].itemsize * len(parts)}")[:, 0]


def unpack(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    """The inverse of `pack`."""
    return tuple(np.ascontiguousarray(values).view(dtype).reshape(len(values), -1).T)
