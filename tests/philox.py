"""Philox4x32-10 in NumPy, as its paper gives it, and the streams that phikit makes of it."""

import math

import numpy as np


def philox(counter, key):
    """From four and two 32-bit words, or arrays of them, to four words in the last dim."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter))
    first, second = key
    for _ in range(10):
        (p_high, p_low), (q_high, q_low) = (
            divmod(a * 0xD2511F53, 2**32),
            divmod(c * 0xCD9E8D57, 2**32),
        )
        a, b, c, d = q_high ^ b ^ first, q_low, p_high ^ d ^ second, p_low
        first, second = (first + 0x9E3779B9) % 2**32, (second + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d], -1).astype(np.uint32)


def bits(seed, shape, dtype, start=0):
    """The uint32s or uint64s from number `start` on, of counters 0, 1, 2, ... laid end to end."""
    count, group = math.prod(shape), 16 // np.dtype(dtype).itemsize
    high, low = divmod(start // group + np.arange(count // group + 2), 2**32)
    words = philox((low, high, 0, 0), divmod(seed, 2**32)[::-1])
    return words.view(dtype).ravel()[start % group :][:count].reshape(shape)


def fractions(seed, shape, dtype, start=0):
    if np.dtype(dtype) == np.float64:
        return (bits(seed, shape, np.uint64, start) >> 12) / 2.0**52
    return ((bits(seed, shape, np.uint32, start) >> 8) / 2.0**24).astype(np.float32)


def integers(seed, shape, low, high):
    """For a very short range, in which a retry is as good as never needed."""
    return low + (bits(seed, shape, np.uint32).astype(np.int64) * (high - low) >> 32)
