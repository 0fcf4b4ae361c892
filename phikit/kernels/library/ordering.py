"""Orders values of any dtype through integer keys.

NumPy and CuPy agree on integers, sort them fastest, and know nothing of the narrow floats' NaNs.
"""

import functools
from typing import Any

import numpy as np

from phikit.dtypes import FLOAT_FORMATS, INT32, INT64, UINT8, DType, integer_dtype, kind_of, name_of
from phikit.kernels.library.indexing import lanes_at

_PACKED_FROM = 512
"""Elements. Under this, packing takes longer than a stable sort does."""


def keys_of(xp: Any, x: Any, *, zeros_tie: bool = True, nan_is_least: bool = False) -> Any:
    """Integers in the order of the elements of `x`, which is not 0-d. It may be `x` itself.

    All NaNs have one key, the greatest. Complex numbers go by their real parts first, and their
    keys are ranks, which mean nothing beside those of another array.
    """
    kind = kind_of(x.dtype)
    if kind == "c":
        return _ranks(xp, x, nan_is_least)
    if kind != "f":
        return x.view(UINT8) if kind == "b" else x
    integer, sign_shift, all_ones, largest = _layout(x.dtype)
    bits = x.view(integer)
    keys, signs = bits & all_ones, bits >> sign_shift
    is_nan = keys > largest
    keys ^= signs
    if zeros_tie:
        keys -= signs
    xp.copyto(keys, ~all_ones if nan_is_least else all_ones, where=is_nan)
    return keys


def values_of(keys: Any, dtype: DType) -> Any:
    """The real values whose keys these are, with the zeros kept apart."""
    if kind_of(dtype) != "f":
        return keys.view(dtype)
    _, sign_shift, all_ones, _ = _layout(dtype)
    bits = keys >> sign_shift
    bits &= all_ones
    bits ^= keys
    return bits.view(dtype)


def is_not_zero(x: Any) -> Any:
    if kind_of(x.dtype) != "f" or x.itemsize >= 4:
        return x if x.dtype.kind == "b" else x != 0
    integer, _, all_ones, _ = _layout(x.dtype)
    return x.view(integer) & all_ones != 0


def sorted_keys(keys: Any) -> Any:
    """Integers sorted along their last dim, in a new row-major array."""
    # Every processor on which NumPy has a vector sort has it for 32 bits.
    wide = keys.astype(INT32 if keys.itemsize < 4 else keys.dtype, order="C")
    wide.sort()
    return wide.astype(keys.dtype, copy=False)


def stable_order(xp: Any, keys: Any) -> Any:
    """The indices that sort integers along their last dim, and keep equal ones in their order."""
    if xp is not np or keys.size < _PACKED_FROM:
        return xp.argsort(keys, axis=-1, kind="stable")
    # NumPy's unstable sort is many times quicker, and keys that end in their index never tie.
    index_bits, dropped_bits = (keys.shape[-1] - 1).bit_length(), 0
    if 8 * keys.itemsize + index_bits < 64:
        packed = np.left_shift(keys, index_bits, dtype=INT64, order="C")
    else:
        least = keys.min()
        dropped_bits = max((int(keys.max()) - int(least)).bit_length() + index_bits - 63, 0)
        distances = np.subtract(keys, least, order="C").view(f"u{keys.itemsize}")
        packed = np.left_shift(distances >> dropped_bits, index_bits, dtype="uint64").view(INT64)
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    packed &= (1 << index_bits) - 1
    if not dropped_bits:
        return packed
    # What is left out of order is little, and NumPy's stable sort is linear on that.
    last = keys.ndim - 1
    return lanes_at(np, packed, lanes_at(np, keys, packed, last).argsort(kind="stable"), last)


def order_of_rows(xp: Any, keys: Any) -> Any:
    """The stable order of the rows of a matrix of integers, which compare as tuples do."""
    count, width = keys.shape
    if width == 1:
        return stable_order(xp, keys[:, 0])
    if not keys.size:
        return xp.arange(count)
    if xp is not np:
        return xp.lexsort(xp.ascontiguousarray(keys.T[::-1]))
    # NumPy's lexsort sorts by every column. Big-endian bytes stop at the first that differs.
    unsigned = np.dtype(f">u{keys.itemsize}")
    digits = np.subtract(keys, keys.min()).astype(unsigned, order="C")
    return digits.view(f"S{width * keys.itemsize}").ravel().argsort(kind="stable")


def starts_a_run(xp: Any, ordered: Any) -> Any:
    """Whether each element of a vector, or row of a matrix, differs from the one before."""
    starts = xp.ones(len(ordered), bool)
    differs = ordered[1:] != ordered[:-1]
    starts[1:] = differs.any(axis=1) if differs.ndim > 1 else differs
    return starts


def run_numbers(xp: Any, order: Any, starts: Any) -> Any:
    """For each element, which run of equal ones it falls in once they are put in `order`."""
    numbers = xp.empty(len(order), INT64)
    numbers[order] = starts.cumsum() - 1
    return numbers


def _ranks(xp: Any, x: Any, nan_is_least: bool) -> Any:
    parts = xp.stack([x.real.ravel(), x.imag.ravel()], axis=1)
    parts[xp.isnan(x).ravel()] = np.nan
    keys = keys_of(xp, parts, nan_is_least=nan_is_least)
    order = order_of_rows(xp, keys)
    return run_numbers(xp, order, starts_a_run(xp, keys[order])).reshape(x.shape)


@functools.cache
def _layout(dtype: DType) -> tuple[DType, Any, Any, Any]:
    """The integer dtype of a float's bits, and in it: sign position, all others, largest value."""
    integer, form = integer_dtype(dtype.itemsize, signed=True), FLOAT_FORMATS[name_of(dtype)]
    numbers = 8 * dtype.itemsize - 1, form.sign_bit - 1, form.largest_bits
    sign_shift, all_ones, largest = map(integer.type, numbers)
    return integer, sign_shift, all_ones, largest
