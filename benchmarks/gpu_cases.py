"""The calls and layouts that the GPU's counters are taken on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import phikit as pk
from benchmarks.formulas import FORMULAS, written_for

FUSED_DTYPES = ("float32", "bfloat16")

Make = Callable[..., Any]
"""Gives a device array of the shape that its arguments spell."""


class Case(NamedTuple):
    inputs: Callable[[Make, int], tuple[Any, ...]]
    """From a maker and about how many elements the first input should have."""
    op: Callable[..., Any] = pk.add
    narrow_inputs: int = 0
    """How many inputs do not come in aligned runs of 16 bytes."""


def _even(n: int, by: int) -> int:
    """About n / by, as a multiple of 16."""
    return (n // by // 16 + 1) * 16


def _odd(n: int, by: int) -> int:
    return _even(n, by) + 1


def _sum(axis: int | tuple[int, ...] | None) -> Callable[..., Any]:
    return partial(pk.sum, axis=axis)


CASES = {
    "dense": Case(lambda a, n: (a(_even(n, 1)), a(_even(n, 1)))),
    "dense, odd": Case(lambda a, n: (a(_odd(n, 1)), a(_odd(n, 1)))),
    "row broadcast": Case(lambda a, n: (a(_even(n, 2000), 2000), a(2000))),
    "row broadcast, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003), a(2003)), narrow_inputs=1),
    "column broadcast": Case(
        lambda a, n: (a(_even(n, 2000), 2000), a(_even(n, 2000), 1)), narrow_inputs=1
    ),
    "column broadcast, odd": Case(
        lambda a, n: (a(_odd(n, 2003), 2003), a(_odd(n, 2003), 1)), narrow_inputs=1
    ),
    "inner dim of 3": Case(lambda a, n: (a(_odd(n, 3), 3), a(3)), narrow_inputs=1),
    "x + y.T": Case(lambda a, n: (a(_even(n, 2000), 2000), a(2000, _even(n, 2000)).T)),
    "x + y.T, odd": Case(
        lambda a, n: (a(_odd(n, 2003), 2003), a(2003, _odd(n, 2003)).T), narrow_inputs=2
    ),
    "x + y.T, 3 rows": Case(lambda a, n: (a(3, _even(n, 3)), a(_even(n, 3), 3).T), narrow_inputs=1),
    "permuted": Case(lambda a, n: (a(_even(n, 33280), 160, 208), a(208, 160, _even(n, 33280)).T)),
    "NCHW + NHWC": Case(
        lambda a, n: (
            a(n // 200704 + 1, 64, 56, 56),
            a(n // 200704 + 1, 56, 56, 64).transpose(0, 3, 1, 2),
        )
    ),
    "stepped": Case(lambda a, n: (a(2 * _even(n, 1))[::2], a(_even(n, 1))), narrow_inputs=1),
    "reversed": Case(lambda a, n: (a(_even(n, 1))[::-1], a(_even(n, 1)))),
    "reversed, odd": Case(lambda a, n: (a(_odd(n, 1))[::-1], a(_odd(n, 1))), narrow_inputs=1),
    "everything": Case(lambda a, n: (a(_odd(n, 1)),), _sum(None)),
    "rows": Case(lambda a, n: (a(_even(n, 2000), 2000),), _sum(1)),
    "rows, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003),), _sum(1)),
    "3 long rows": Case(lambda a, n: (a(3, _odd(n, 3)),), _sum(1)),
    "rows of 2": Case(lambda a, n: (a(_odd(n, 2), 2),), _sum(1)),
    "rows of 5": Case(lambda a, n: (a(_odd(n, 5), 5),), _sum(1)),
    "rows of 16": Case(lambda a, n: (a(_odd(n, 16), 16),), _sum(1)),
    "rows of 96": Case(lambda a, n: (a(_odd(n, 96), 96),), _sum(1)),
    "columns": Case(lambda a, n: (a(_even(n, 2000), 2000),), _sum(0)),
    "columns, odd": Case(lambda a, n: (a(_odd(n, 2003), 2003),), _sum(0)),
    "columns of 3": Case(lambda a, n: (a(3, _even(n, 3)),), _sum(0)),
    "tall-skinny": Case(lambda a, n: (a(_odd(n, 32), 32),), _sum(0)),
    "tall-skinny, 3 wide": Case(lambda a, n: (a(_odd(n, 3), 3),), _sum(0)),
    "middle axis": Case(lambda a, n: (a(n // 48000 + 1, 300, 160),), _sum(1)),
    "middle axis, odd": Case(lambda a, n: (a(n // 48461 + 1, 301, 161),), _sum(1), narrow_inputs=1),
    "NCHW over (0, 2, 3)": Case(lambda a, n: (a(n // 200704 + 1, 64, 56, 56),), _sum((0, 2, 3))),
    "NCHW, odd": Case(lambda a, n: (a(n // 193600 + 1, 64, 55, 55),), _sum((0, 2, 3))),
}


_MATRICES: dict[str, Callable[[Make, int], Any]] = {
    "dense": lambda a, n: a(_even(n, 2000), 2000),
    "transposed": lambda a, n: a(2000, _even(n, 2000)).T,
    "odd": lambda a, n: a(_odd(n, 2003), 2003),
    "rows of 5": lambda a, n: a(_odd(n, 5), 5),
    "rows of 96": lambda a, n: a(_odd(n, 96), 96),
    "rows of 20,000": lambda a, n: a(_odd(n, 20_000), 20_000),
    "3 long rows": lambda a, n: a(3, _even(n, 3)),
}


def _formula(name: str, layout: str) -> Case:
    operands = FORMULAS[name][0]

    def inputs(a: Make, n: int) -> tuple[Any, ...]:
        columns = _MATRICES[layout](a, n).shape[1]
        return tuple(a(columns) if kind == "V" else _MATRICES[layout](a, n) for kind in operands)

    # In these layouts a vector's packets do not line up with the matrix's.
    narrow_inputs = operands.count("V") * (layout in ("transposed", "odd", "rows of 5"))
    return Case(inputs, pk.fuse(written_for(pk, name)), narrow_inputs)


def _row_op(name: str, layout: str) -> Case:
    return Case(lambda a, n: (_MATRICES[layout](a, n),), partial(getattr(pk, name), axis=1))


_BOTH = ("dense", "transposed")
FUSED_CASES = {
    **{
        f"{name}, {layout}": _formula(name, layout)
        for name in FORMULAS
        for layout in (_MATRICES if name in ("softmax", "layer_norm") else _BOTH)
    },
    **{
        f"pk.{name}, {layout}": _row_op(name, layout)
        for name in ("argmax", "var", "log_softmax")
        for layout in _BOTH
    },
}
