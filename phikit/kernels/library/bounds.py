"""Checks index arrays before they are used: NumPy names no argument, and CuPy wraps around."""

from typing import Any

from phikit.arrays.host import number_as_array
from phikit.dtypes import INT64, UINT64
from phikit.errors import BoundsError

_FEW = 4096
"""Elements. Under this `argmax` is quicker than `max`, which takes longer to start."""


def within(
    xp: Any,
    indices: Any,
    size: int,
    argument: str,
    *,
    from_end: bool = False,
    ignored: int | None = None,
) -> Any:
    """`indices`, of any integer dtype, as int64 in 0 to `size` - 1. It may be the same array.

    With `from_end`, negative ones count back from `size`. Those that equal `ignored` become 0.
    On a GPU this waits for the device once if no index is negative or out of range.
    """
    if type(indices) is int:
        indices = xp.asarray(number_as_array(indices, INT64, argument))
    if ignored is not None:
        limits = xp.iinfo(indices.dtype)
        if limits.min <= ignored <= limits.max:
            indices = xp.where(indices == ignored, indices.dtype.type(0), indices)
    wide = indices.astype(INT64, copy=False)
    # Seen as unsigned, a negative index is a huge one, so a single pass checks both ends.
    if not wide.size or _largest(wide.view(UINT64)) < size:
        return wide
    least = -size if from_end else 0
    for extreme in (int(indices.min()), int(indices.max())):
        if not least <= extreme < size:
            expected = f"{least} to {size - 1}" if size else "no index into an empty dim"
            also = "" if ignored is None else f", or {ignored}"
            raise BoundsError(f"argument '{argument}' holds {extreme}, expected {expected}{also}")
    return xp.where(wide < 0, wide + size, wide)


def _largest(values: Any) -> int:
    if values.size >= _FEW:
        return int(values.max())
    values = values.ravel()
    return int(values[values.argmax()])
