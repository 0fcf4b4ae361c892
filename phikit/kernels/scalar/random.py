"""Random values, each a function of the seed and of its element's position, and of nothing else."""

import math

from phikit.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from phikit.kernels.lanes import Lanes, floor, fma, patched, repeat_while, sqrt, where
from phikit.kernels.scalar.exponential import exp
from phikit.kernels.scalar.floats import at_least, clamped, horner
from phikit.kernels.scalar.logarithm import log1p_in_range
from phikit.kernels.scalar.philox import LOW_WORD, philox, random_bits
from phikit.kernels.scalar.registry import scalar
from phikit.kernels.scalar.special import erfinv

_SPACING = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-52}
"""Of the uniform numbers."""
_SHUFFLE_ROUNDS = 12
_SEARCHED_BELOW = 16
"""The Poisson rate from which rejection takes over. Stirling's series is then accurate enough."""
_STIRLING = 1 / 12, -1 / 360, 1 / 1260


def _fraction(bits: Lanes) -> Lanes:
    """The leading bits of a uint32 or uint64, as a float of that size from 0 up to 1."""
    if bits.dtype == UINT32:
        return (bits >> 8).view(INT32).convert(FLOAT32) * _SPACING[FLOAT32]
    one = bits.target.constant(1, FLOAT64).bits()
    return ((bits >> 12) | one).view(FLOAT64) - 1


def _unit(position: Lanes, seed: Lanes, dtype: DType) -> Lanes:
    return _fraction(random_bits(position, seed, UINT32 if dtype == FLOAT32 else UINT64))


def _centred(position: Lanes, seed: Lanes, dtype: DType) -> Lanes:
    """Uniform between -1 and 1, symmetric, and never either."""
    return fma(_unit(position, seed, dtype), 2.0, _SPACING[dtype] - 1)


def _normal(centred: Lanes, mean: Lanes, std: Lanes) -> Lanes:
    """The inverse of the distribution function, which needs no second number and no retry."""
    return fma(erfinv(centred) * math.sqrt(2), std, mean)


@scalar(cost=70)
def uniform(
    position: Lanes, seed: Lanes, low: Lanes, width: Lanes, first: Lanes, last: Lanes
) -> Lanes:
    return clamped(fma(_unit(position, seed, low.dtype), width, low), first, last)


@scalar(cost=130)
def gaussian(position: Lanes, seed: Lanes, mean: Lanes, std: Lanes) -> Lanes:
    return _normal(_centred(position, seed, mean.dtype), mean, std)


@scalar(cost=140)
def truncated_gaussian_random(
    position: Lanes,
    seed: Lanes,
    mean: Lanes,
    std: Lanes,
    middle: Lanes,
    radius: Lanes,
    first: Lanes,
    last: Lanes,
) -> Lanes:
    """`middle` and `radius` are those of the interval that the error function maps the cuts to."""
    x, edge = fma(_centred(position, seed, mean.dtype), radius, middle), 1 - _SPACING[mean.dtype]
    return clamped(_normal(clamped(x, -edge, edge), mean, std), first, last)


def _wide_product(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """The upper and the lower half of the product of two uint32s or uint64s."""
    if x.dtype == UINT32:
        return ((x.convert(UINT64) * y.convert(UINT64)) >> 32).convert(UINT32), x * y
    a, b, c, d = x >> 32, x & LOW_WORD, y >> 32, y & LOW_WORD
    lowest = b * d
    inner = a * d + (lowest >> 32)
    outer = b * c + (inner & LOW_WORD)
    return a * c + (inner >> 32) + (outer >> 32), (outer << 32) | (lowest & LOW_WORD)


@scalar(cost=90)
def randint(position: Lanes, seed: Lanes, low: Lanes, span: Lanes, surplus: Lanes) -> Lanes:
    """Lemire's method, which has no bias. It takes as many bits as `span` has: 32 or 64.

    `surplus` is 2**bits % span, and a span of 0 is 2**bits.
    """

    def draw(attempt: Lanes | int) -> tuple[Lanes, Lanes]:
        bits = random_bits(position, seed, span.dtype, attempt)
        whole, rest = _wide_product(bits, span)
        return where(span == 0, bits, whole), rest

    def again(attempt: Lanes, *state: Lanes) -> tuple[Lanes, ...]:
        pairs = zip(draw(attempt), state, strict=True)
        return attempt + 1, *[where(state[1] < surplus, new, old) for new, old in pairs]

    def retried() -> Lanes:
        start: tuple[Lanes, ...] = seed[0].constant(1), first, rest
        return repeat_while(lambda *state: (state[-1] < surplus).any(), again, start)[1]

    first, rest = draw(0)
    result = patched(first, rest < surplus, retried)
    return (low + result.convert(UINT64)).view(INT64)


@scalar(cost=200)
def randperm(position: Lanes, seed: Lanes, n: Lanes, rows: Lanes, column_bits: Lanes) -> Lanes:
    """A Feistel network on a grid of at least n cells, applied until it gives one of the first n.

    Each round rotates every column, or every row, by a keyed hash of its number.
    """
    halves = philox(seed[0].constant([*range(_SHUFFLE_ROUNDS // 4)]), 0, seed[0])
    keys = [key for half in halves for key in half.view(UINT32).each()]
    shift, height, bits = column_bits[0], rows[0].convert(UINT32), column_bits[0].convert(UINT32)
    last_column = (bits.constant(1) << bits) - 1

    def hashed(x: Lanes, key: Lanes) -> Lanes:
        """Only its leading bits are well mixed."""
        x = (x ^ key) * 0x7FEB352D
        return (x ^ (x >> 15)) * 0x846CA68B

    def step(cell: Lanes, is_open: Lanes) -> tuple[Lanes, Lanes]:
        row, column = (cell >> shift).convert(UINT32), cell.convert(UINT32) & last_column
        for row_key, column_key in zip(keys[0::2], keys[1::2], strict=True):
            turn = (hashed(column, row_key).convert(UINT64) * height.convert(UINT64)) >> 32
            row = row + turn.convert(UINT32)
            row = where(row - height < row, row - height, row)
            column = (column + (hashed(row, column_key) >> (32 - bits))) & last_column
        cell = where(is_open != 0, (row.convert(UINT64) << shift) | column.convert(UINT64), cell)
        return cell, where(cell < n, 0, is_open)

    # A lane past the end might be on a cycle that never comes below n.
    start = position.view(UINT64), where(position.view(UINT64) < n, n.constant(1), 0)
    return repeat_while(lambda _, is_open: (is_open != 0).any(), step, start)[0].view(INT64)


@scalar(cost=70)
def bernoulli(position: Lanes, seed: Lanes, x: Lanes) -> Lanes:
    outcome = where(_unit(position, seed, x.dtype) < x, x.constant(1), 0)
    return where((x >= 0) & (x <= 1), outcome, math.nan)


@scalar(cost=65)
def dropout_mask(position: Lanes, seed: Lanes, dropped: Lanes) -> Lanes:
    """False with a probability of `dropped` in 2**31."""
    return random_bits(position, seed, UINT32) >> 1 >= dropped


@scalar(cost=800)
def poisson(position: Lanes, seed: Lanes, rate: Lanes) -> Lanes:
    def uniforms(attempt: Lanes | int) -> list[Lanes]:
        halves = philox(position.view(UINT64), attempt, seed[0])
        return [_fraction(half) + _SPACING[FLOAT64] / 2 for half in halves]

    is_small = (rate >= 0) & (rate < _SEARCHED_BELOW)
    is_large = (rate >= _SEARCHED_BELOW) & (rate < math.inf)

    def draw(attempt: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
        u, v = uniforms(attempt)
        is_open = count < 0
        count = patched(count, is_open & is_small, lambda: _searched(where(is_small, rate, 0), u))
        return attempt + 1, patched(count, is_open & is_large, lambda: _proposed(rate, u, v))

    start = where(is_small | is_large, -1, where(rate > 0, rate, math.nan))
    return repeat_while(lambda _, count: (count < 0).any(), draw, (seed[0].constant(0), start))[1]


def _searched(rate: Lanes, u: Lanes) -> Lanes:
    """The first count at which the Poisson probabilities add up to u."""

    def step(k: Lanes, count: Lanes, term: Lanes, rest: Lanes) -> tuple[Lanes, ...]:
        is_open, term = rest > 0, term * rate * (1 / k)
        # Rounding may keep the sum short of u for ever.
        return k + 1, where(is_open, k, count), term, where(term > 2.0**-64, rest - term, 0)

    first = exp(-rate)
    start: tuple[Lanes, ...] = rate[0].constant(1), rate.constant(0), first, u - first
    return repeat_while(lambda *state: (state[-1] > 0).any(), step, start)[1]


def _proposed(rate: Lanes, u: Lanes, v: Lanes) -> Lanes:
    """One try of Hörmann's transformed rejection (1993): a count, or else a negative number."""
    b = fma(sqrt(rate), 2.53, 0.931)
    a, inverse_margin = fma(b, 0.02483, -0.059), 1 / (0.5 - abs(u - 0.5))
    k = floor(fma(fma(a + a, inverse_margin, b), u - 0.5, rate + 0.43))
    hat = (1.1239 + 1.1328 / (b - 3.4)) / fma(a * inverse_margin, inverse_margin, b)
    # The probability of k, written so that no large terms cancel.
    positive = at_least(k, 1)
    excess, inverse = positive - rate, 1 / positive
    deviance = fma(positive, log1p_in_range(excess / rate), -excess)
    exponent = where(k > 0, fma(horner(inverse * inverse, _STIRLING), inverse, deviance), rate)
    probability = exp(-exponent) * where(k > 0, sqrt(inverse * (0.5 / math.pi)), 1)
    return where(v * hat <= probability, k, -1)
