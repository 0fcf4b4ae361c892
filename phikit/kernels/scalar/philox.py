"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of a counter."""

from phikit.dtypes import UINT32, UINT64, DType
from phikit.kernels.lanes import Lanes, branch, where

LOW_WORD = 2**32 - 1

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(low: Lanes, high: Lanes | int, key: Lanes) -> tuple[Lanes, Lanes]:
    """The halves of the 128 bits for a counter, given by its halves. All are uint64."""
    # Each word has a 64-bit lane, so that one instruction gives both halves of a product.
    # Only the lower half of a lane counts.
    high = low.constant(high) if isinstance(high, int) else high.broadcast(low.width)
    a, b, c, d, keys = low, low >> 32, high, high >> 32, (key, key >> 32)
    for turn in range(_ROUNDS):
        first, second = (x + turn * step for x, step in zip(keys, _KEY_STEPS, strict=True))
        p, q = (a & LOW_WORD) * _MULTIPLIERS[0], (c & LOW_WORD) * _MULTIPLIERS[1]
        a, b, c, d = (q >> 32) ^ (b ^ first), q, (p >> 32) ^ (d ^ second), p
    return (a & LOW_WORD) | (b << 32), (c & LOW_WORD) | (d << 32)


def random_bits(position: Lanes, seed: Lanes, dtype: DType, attempt: Lanes | int = 0) -> Lanes:
    """The uint32 or uint64 at each position in the bits for counters 0, 1, 2, ... laid end to end.

    The seed is the key, and is the same in all lanes. The attempt is each counter's upper half.
    """
    position, key, width = position.view(UINT64), seed[0], position.width
    group = 16 // dtype.itemsize
    shift = group.bit_length() - 1

    def one_by_one() -> Lanes:
        low, high = philox(position >> shift, attempt, key)
        half = where(position & group // 2 == 0, low, high)
        return (half >> ((position & 1) << 5)).convert(UINT32) if dtype == UINT32 else half

    if width % group or isinstance(attempt, Lanes):  # Retries are too rare to be worth more code.
        return one_by_one()
    first, count = position[0] >> shift, width // group

    def together() -> Lanes:
        low, high = philox(first + first.constant([*range(count)]), attempt, key)
        return low.pick([i + side for i in range(count) for side in (0, count)], high).view(dtype)

    # Neighbours share a counter. Either way gives the same bits, but that one in far less time.
    in_a_row = (first << shift) + first.constant([*range(width)])
    return branch((position != in_a_row).any(), one_by_one, together)
