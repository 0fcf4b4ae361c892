"""Random ops: the generator's bits, the distributions, and one array for one seed anywhere."""

import collections
import functools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phikit as pk
from phikit import errors
from tests import philox
from tests.test_creation import assert_same, made, random_block

SEED = 0xFEDCBA9876543210
COUNT = 200_000
UNLIKELY = 1e-3
rarely = functools.partial(pytest.param, marks=pytest.mark.exhaustive)

# Counter, key and result, from the file kat_vectors of Random123 (D. E. Shaw Research).
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_the_reference_gives_the_published_answers(line):
    words = [int(word, 16) for word in line.split()]
    assert philox.philox(words[:4], words[4:6]).tolist() == words[6:]


def test_the_bits_are_those_of_philox(target):
    first = made(target, pk.randint, 0, 2**64, 99, "uint64", seed=0).view("uint32")[:4]
    assert " ".join(f"{word:08x}" for word in first) == KNOWN_ANSWERS[0][-35:]
    for start in (0, 3, 2**34 - 50):
        options = {"seed": SEED, "block": slice(start, start + 301)}
        bits = made(target, pk.randint, 0, 2**64, 2**40, "uint64", **options)
        assert_same(bits, philox.bits(SEED, (301,), "uint64", start))
        floats = made(target, pk.uniform, 2**40, dtype="float32", **options)
        assert_same(floats, philox.fractions(SEED, (301,), "float32", start))


def test_threads_make_no_difference():
    assert_same(pk.uniform(10**6, seed=1), philox.fractions(1, (10**6,), "float64"))


CALLS = [
    (pk.uniform, (9, 50), -3, 7, "float32"),
    (pk.gaussian, (9, 50), 1, 2),
    (pk.truncated_gaussian_random, (9, 50)),
    (pk.randint, -5, 10**7, (9, 50)),
    (pk.randperm, 450),
]


def name_of(call):
    return call[0].__name__


@pytest.mark.parametrize("call", [CALLS[0], *map(rarely, CALLS[1:-1]), CALLS[-1]], ids=name_of)
def test_a_gpu_makes_the_same_array(cpu, cuda_target, call):
    assert_same(made(cuda_target, *call, seed=SEED), made(cpu, *call, seed=SEED))


@pytest.mark.parametrize("op", [pk.dropout, rarely(pk.poisson), rarely(pk.bernoulli)])
def test_a_gpu_draws_the_same_for_each_element(cuda_target, op):
    x = np.geomspace(0.01, 1000, 450, dtype="float32")
    assert_same(cuda_target.get(op(cuda_target.put(x), seed=SEED)), op(x, seed=SEED))


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_a_block_is_that_part_of_the_whole(cpu, call):
    whole, draw = made(cpu, *call, seed=SEED), random.Random(0)
    for _ in range(3):
        block = random_block(draw, whole.shape)
        assert_same(made(cpu, *call, seed=SEED, block=block), whole[block])


def test_positions_are_those_of_the_whole_array_in_any_layout():
    x = np.random.default_rng(0).random((9, 50), "float32")
    whole = pk.dropout(x, seed=1)
    assert_same(pk.dropout(np.asfortranarray(x), seed=1), whole)
    part = pk.dropout(x[2:, 7:40], seed=1, offsets=(2, 7), global_shape=x.shape)
    assert_same(part, whole[2:, 7:40])
    with pytest.raises(errors.ShapeError, match=r"^dropout: argument 'global_shape' is \(9, 50\)"):
        pk.dropout(x, offsets=(1, 0), global_shape=x.shape)


def draws(count):
    return [pk.uniform(2).tobytes() for _ in range(count)]


def test_a_seed_repeats_a_stream_in_which_all_draws_differ():
    assert_same(pk.seed(5), np.int32([5]))
    first = draws(400)
    pk.seed(5)
    with ThreadPoolExecutor(4) as pool:
        assert {x for some in pool.map(draws, [100] * 4) for x in some} == set(first)
    pk.seed(6)
    assert len({*first, *draws(400)}) == 800
    chosen, expected = pk.seed(), draws(1)
    pk.seed(chosen)
    assert draws(1) == expected


def test_a_fused_function_draws_anew_on_each_call_and_as_the_plain_one_does():
    def noisy(x):
        return pk.dropout(x + pk.uniform(x.shape), 0.25) - pk.uniform(x.shape)

    fused, x, results = pk.fuse(noisy), np.zeros(40), []
    for function in (noisy, fused):
        pk.seed(0)
        results.append(np.stack([function(x) for _ in range(5)]))
    assert_same(*results)
    assert len(np.unique(results[1], axis=0)) == 5


@pytest.mark.exhaustive
def test_a_seed_may_be_an_argument_of_a_fused_function():
    fused = pk.fuse(lambda seed: pk.uniform(40, seed=seed))
    for seed in (1, 2, SEED):
        assert_same(fused(seed), pk.uniform(40, seed=seed))


def test_what_a_trace_would_freeze_is_refused():
    with pytest.raises(errors.TraceError, match=r"^seed: .*only once"):
        pk.fuse(lambda x: x + pk.seed(1))(np.ones(2))
    with pytest.raises(errors.TraceError, match="function of scalars"):
        pk.elementwise(lambda x: x + pk.uniform(()))(np.ones(2))


@pytest.mark.parametrize("dtype", [rarely("float32"), "float64"])
@pytest.mark.parametrize(
    ("op", "parameters", "distribution"),
    [
        (pk.uniform, (-3, 7), stats.uniform(-3, 10)),
        (pk.gaussian, (1, 2), stats.norm(1, 2)),
        (pk.truncated_gaussian_random, (1, 2, -1, 5), stats.truncnorm(-1, 2, 1, 2)),
        (pk.truncated_gaussian_random, (0, 1, 5.5, math.inf), stats.truncnorm(5.5, math.inf)),
    ],
)
def test_continuous_distributions(op, parameters, distribution, dtype):
    x, following = (op(COUNT, *parameters, dtype, seed=seed).astype(float) for seed in (1, 2))
    assert stats.kstest(x, distribution.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(x[1:], x[:-1]).pvalue > UNLIKELY
    assert stats.pearsonr(x, following).pvalue > UNLIKELY


def test_normal_values_are_right_far_into_the_tails():
    expected = stats.norm.ppf(philox.fractions(1, (COUNT,), "float64") + 2.0**-53)
    assert_allclose(pk.gaussian(COUNT, seed=1), expected, rtol=1e-13)


def test_rounding_never_reaches_the_open_end():
    x = pk.uniform(COUNT, 0.1, 1, "bfloat16", seed=0).astype(float)
    assert (x.min(), x.max()) == (205 / 2048, 1 - 2.0**-8)
    assert pk.uniform(3, 2, 2).tolist() == [2, 2, 2]


def assert_follows(x, distribution):
    """A chi-squared test, in up to 50 bins that are about equally likely."""
    edges = np.unique(distribution.ppf(np.linspace(0.001, 0.98, 50)))
    expected = np.diff(distribution.cdf(edges), prepend=0, append=1) * len(x)
    counts = np.bincount(np.searchsorted(edges, x), minlength=len(expected))
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > UNLIKELY


def test_integers_have_no_bias():
    assert_follows(pk.randint(-3, 8, COUNT, seed=0), stats.randint(-3, 8))
    # Without retries, one remainder in three would come up half of the time.
    wide = pk.randint(0, 3 * 2**62, COUNT, "uint64", seed=0)
    assert_follows(wide % 3, stats.randint(0, 3))
    words = philox.bits(0, (COUNT,), "uint32").astype("int64")
    first_try, rest = divmod(words * 10**7, 2**32)
    is_retried = pk.randint(10**7, shape=COUNT, seed=0) != first_try
    assert is_retried.any()
    assert_same(is_retried, rest < 2**32 % 10**7)


@pytest.mark.parametrize("rate", [0.05, 3, 15.9, 16, 40, 1e4, 1e9])
def test_poisson(rate):
    assert_follows(pk.poisson(np.full(COUNT, float(rate)), seed=0), stats.poisson(rate))


@pytest.mark.exhaustive
def test_values_outside_a_parameters_range():
    x = np.float32([0, 1, -1, 2, math.nan, math.inf])
    assert_same(pk.bernoulli(x), np.float32([0, 1, *[math.nan] * 4]))
    assert_same(pk.poisson(x)[[0, 2, 4, 5]], np.float32([0, math.nan, math.nan, math.inf]))
    assert_same(pk.dropout(x, 0), x)
    assert_same(pk.dropout(x, 1), np.zeros_like(x))


@pytest.mark.parametrize("x", [np.ones(6), pk.MetaTensor((6,), "float64")])
def test_refusals(x):
    with pytest.raises(errors.RangeError, match=r"^dropout: argument 'p' is 1\.5"):
        pk.dropout(x, 1.5)
    with pytest.raises(errors.DTypeError, match=r"^poisson: argument 'x' has dtype int64"):
        pk.poisson([1, 2])
    with pytest.raises(errors.ShapeError, match=r"^fused_dropout_add: argument 'y' has size 2"):
        pk.fused_dropout_add(x, x[:2])


@pytest.mark.parametrize("op", [pk.bernoulli, lambda x, seed: pk.dropout(x, 0.7, seed=seed)])
def test_rates_of_success(op):
    successes = np.count_nonzero(op(np.full(COUNT, 0.3, "float32"), seed=0))
    assert stats.binomtest(successes, COUNT, 0.3).pvalue > UNLIKELY


@pytest.mark.parametrize("n", [0, 1, 2, 63, 64, 65, 1000, 2**16 + 1])
def test_randperm_has_each_integer_once(n):
    assert_same(np.sort(pk.randperm(n)), np.arange(n))


def test_all_orders_are_equally_likely():
    counts = collections.Counter(pk.randperm(5, seed=seed).tobytes() for seed in range(6000))
    assert len(counts) == 120
    assert stats.chisquare([*counts.values()]).pvalue > UNLIKELY


def test_a_long_order_shows_no_pattern():
    order = pk.randperm(COUNT, seed=0)
    assert stats.pearsonr(order, np.arange(COUNT)).pvalue > UNLIKELY
    for lag in (1, 512):
        assert_follows((order[lag:] - order[:-lag]) % COUNT, stats.randint(1, COUNT))
