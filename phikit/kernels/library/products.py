"""The matrix product that the layers share: `xp.matmul`, led to where BLAS is at its best."""

import math
from typing import Any

import numpy as np

_SMALL = 1 << 10
"""Elements. Operands under this size are not worth a second look."""
_LONGEST_SUM = 1 << 16
"""BLAS adds its blocks up one by one, so longer sums are halved, and added pairwise."""
_LIMB_BITS = 16
"""The longest sum of products of two such integers is exact in float64."""


def product(xp: Any, x: Any, y: Any) -> Any:
    """`x @ y`, as a new array."""
    if x.size < _SMALL and y.size < _SMALL:
        return xp.asarray(xp.matmul(x, y))
    if x.ndim == 1:
        row = product(xp, x[None], y)
        return row[..., 0, :] if y.ndim > 1 else row[..., 0]
    if y.ndim == 1:
        return product(xp, x, y[:, None])[..., 0]
    depth = x.shape[-1]
    if x.ndim > 2 and math.prod(y.shape[:-2]) == 1:
        # One tall product packs y once, and is large enough to share between threads.
        leading = (1,) * (y.ndim - x.ndim) + x.shape[:-1]
        tall = product(xp, x.reshape(math.prod(leading), depth), y.reshape(y.shape[-2:]))
        return tall.reshape(*leading, y.shape[-1])
    if depth > _LONGEST_SUM:
        total = product(xp, x[..., : depth // 2], y[..., : depth // 2, :])
        total += product(xp, x[..., depth // 2 :], y[..., depth // 2 :, :])
        return total
    if xp is not np:
        return xp.matmul(x, y)
    if x.dtype.kind in "biu" and min(x.shape[-2], depth, y.shape[-1]) >= 16 and x.size and y.size:
        return _integer_product(x, y)
    return np.matmul(_for_blas(x), _for_blas(y))


def _for_blas(x: np.ndarray) -> np.ndarray:
    """BLAS reads matrices whose rows or columns are dense and lie apart, in rising order."""
    (rows, columns), (down, across), item = x.shape[-2:], x.strides[-2:], x.itemsize
    if (across == item and down >= columns * item) or (down == item and across >= rows * item):
        return x
    return x if rows == 1 or columns == 1 else np.ascontiguousarray(x)


def _integer_product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Exact, and wrapping as NumPy's own is, from float64 products of the integers' limbs."""
    total, y_limbs = np.zeros((), np.int64), _limbs(y)
    for x_shift, x_limb in _limbs(x):
        for y_shift, y_limb in y_limbs:
            if x_shift + y_shift < 8 * x.itemsize:
                part = product(np, x_limb, y_limb).astype(np.int64)
                part <<= x_shift + y_shift
                total = np.add(part, total, out=part)
    return total.astype(x.dtype, copy=False)


def _limbs(x: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Shifts and floats that add up to `x`, as few as its values need. The last has the sign."""
    bits = max(int(x.max()), ~int(x.min()), 1).bit_length()
    *low, top = range(0, bits, _LIMB_BITS)
    limbs = [(shift, (x >> shift) & (2**_LIMB_BITS - 1)) for shift in low]
    limbs.append((top, x >> top if top else x))
    return [(shift, limb.astype(np.float64)) for shift, limb in limbs]
