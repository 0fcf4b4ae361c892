"""The values of ranges and triangles' indices, by each element's position."""

from phikit.dtypes import FLOAT64, INT64
from phikit.kernels.lanes import Lanes, floor, sqrt, where
from phikit.kernels.scalar.registry import scalar

_ANCHOR = 2.0**52
"""Added to a smaller whole number, it leaves that in the last bits."""


def _as_float(whole: Lanes) -> Lanes:
    """For 0 to 2**52. Many processors have no such instruction for vectors."""
    return (whole | whole.target.constant(_ANCHOR, FLOAT64).view(INT64)).view(FLOAT64) - _ANCHOR


def _as_integer(whole: Lanes) -> Lanes:
    return (whole + _ANCHOR).view(INT64) & 2**52 - 1


@scalar(cost=6)
def arange(position: Lanes, start: Lanes, step: Lanes) -> Lanes:
    """Integers wrap round, and so come out right whenever the result fits."""
    return start + step * (_as_float(position) if start.kind == "f" else position.view(start.dtype))


@scalar(cost=60)
def tril_indices(
    position: Lanes, side: Lanes, first_length: Lanes, longest: Lanes, sloped: Lanes
) -> Lanes:
    """The row (side 0) or column (side 1) of a cell in rows that grow by one up to `longest`.

    The rows that are shorter than that have `sloped` cells in all.
    """
    cell, odd = _as_float(position), first_length + first_length - 1

    def cells_before(row: Lanes) -> Lanes:
        return row * (row + odd) * 0.5

    # Rounded to nearest, the root is the row or the one after it.
    row = floor((sqrt(odd * odd + 8 * cell) - odd) * 0.5 + 0.5)
    row = where(cells_before(row) > cell, row - 1, row)
    full_rows = floor((cell - sloped) / longest)
    is_sloped = cell < sloped
    column = cell - where(is_sloped, cells_before(row), sloped + full_rows * longest)
    row = where(is_sloped, row, longest - first_length + full_rows)
    return _as_integer(where(side == 0, row, column))
