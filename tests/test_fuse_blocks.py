"""On the CPU, each block of rows goes through a whole chain of passes while it is in cache."""

import tracemalloc

import numpy as np
import pytest

import phikit as pk
from tests.fused import assert_same, call, whole

IN_BLOCKS = [
    ((100_003, 5), 1),
    ((1501, 333), 1),
    ((9, 40_001), 1),
    ((61, 5003), 0),
    ((37, 101, 53), 1),
    ((13, 41, 29, 31), (0, 2, 3)),
]
WHOLE = [((2, 700_001), 1), ((200_003, 3), 0), ((1201, 401), None)]


@pytest.fixture(autouse=True)
def threads_as_they_were():
    before = pk.get_num_threads()
    yield
    pk.set_num_threads(before)


def chain(x, axis):
    below = x - x.max(axis, keepdims=True)
    total = below.sum(axis, keepdims=True)
    return below + total, total


@pytest.mark.parametrize("shape, axis", IN_BLOCKS + WHOLE)
def test_every_row_gets_its_own_values(cpu, shape, axis):
    x, fused = whole(shape) + np.indices(shape, np.float32).sum(0) % 5, pk.fuse(chain)
    assert_same(call(cpu, fused, x, axis), chain(x, axis))
    launches = [step.launch for step in pk.explain(fused, x, axis).steps]
    assert launches.count("in cache") == (2 if (shape, axis) in IN_BLOCKS else 0)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T.copy().T,
        lambda x: x[::-1],
        pytest.param(lambda x: x[:, ::-2], marks=pytest.mark.exhaustive),
        pytest.param(lambda x: np.broadcast_to(x[0], x.shape), marks=pytest.mark.exhaustive),
        pytest.param(lambda x: x.astype(">f4"), marks=pytest.mark.exhaustive),
    ],
)
def test_any_strides(cpu, view):
    x = view(whole((1501, 333)))
    assert_same(call(cpu, pk.fuse(chain), x, 1), chain(x, 1))


def test_chains_over_different_axes_hand_their_results_on(cpu):
    def function(x):
        return chain(chain(x, 1)[0] % 7, 0)[0][::2].sum(1)

    x = whole((301, 2003), np.int32)
    assert_same(call(cpu, pk.fuse(function), x), function(x))


@pytest.mark.parametrize("shape, axis", IN_BLOCKS + WHOLE)
def test_bits_do_not_depend_on_the_thread_count(shape, axis):
    x, fused, results = np.random.default_rng(0).random(shape, np.float32), pk.fuse(chain), set()
    for count in (1, 2, 3, 5):
        pk.set_num_threads(count)
        results |= {b"".join(each.tobytes() for each in fused(x, axis)) for _ in range(4)}
    assert len(results) == 1


@pytest.mark.parametrize("shape, axis", [((1501, 333), 1), ((61, 5003), 0), ((2, 700_001), 1)])
def test_no_temporary_is_as_large_as_the_input(shape, axis):
    x, fused = whole(shape), pk.fuse(lambda x, axis: (chain(x, axis)[0] * x).max(axis))
    for _ in range(4):
        fused(x, axis)
    pk.release_memory()
    tracemalloc.start()
    fused(x, axis)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 8
