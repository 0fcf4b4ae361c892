"""What a call allocates, and what becomes of the memory of freed results."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import phikit as pk
from tests.examples import EXAMPLES, calls_of, listed
from tests.test_sharded_examples import QUICK, scattered

MIB = 1 << 20
SIZED_BY_VALUES = ("unique", "nonzero")
ONES = np.ones(MIB, np.float32)


@pytest.fixture(autouse=True)
def nothing_kept():
    pk.release_memory()


def test_a_freed_result_is_reused_until_memory_is_released():
    addresses = {pk.add(ONES, ONES).ctypes.data for _ in range(5)}
    assert len(addresses) == 1
    assert pk.release_memory() == ONES.nbytes
    assert pk.release_memory() == 0


@pytest.mark.parametrize("hold", [lambda x: x[5:], memoryview, torch.from_numpy, np.from_dlpack])
def test_memory_that_anything_still_holds_is_not_handed_out(hold):
    held = hold(pk.add(ONES, 1))
    for _ in range(4):
        pk.add(ONES, 5)
    assert (np.asarray(held) == 2).all()


@pytest.mark.parametrize("way", ["plain", "fused", "sharded"])
@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[] if op in QUICK else pytest.mark.exhaustive) for op in EXAMPLES]
)
def test_nothing_holds_on_to_the_arrays_of_a_call(op, way, request):
    """Not even a cycle: the collector counts objects, and not their bytes."""
    [call], watched = calls_of(op, 1), []
    function = getattr(pk, op)
    function = pk.fuse(function) if way == "fused" and op not in SIZED_BY_VALUES else function

    def watch(x):
        watched.extend(weakref.ref(each) for each in getattr(x, "shards", [x]) if each.ndim)
        return x

    gc.disable()
    request.addfinalizer(gc.enable)
    for _ in range(4):
        place = scattered(0, np.copy) if way == "sharded" else np.copy
        arguments, options = call.with_arrays(lambda x, place=place: watch(place(x)))
        [*map(watch, listed(function(*arguments, **options)))]
        del arguments, options
        assert not [each() for each in watched if each() is not None]


def test_results_are_ordinary_arrays():
    result = pk.add(ONES, 1)
    assert result.flags.owndata
    result.resize(2 * MIB, refcheck=False)
    assert_array_equal(result[MIB - 1 : MIB + 1], [2, 0])
    assert np._core.multiarray.get_handler_name() == "default_allocator"
    assert pk.add(torch.ones(MIB), 1).resize_(2 * MIB)[0] == 2


@pytest.mark.parametrize(
    ("megabytes", "kept"), [([1] * 40, 32), ([200, 201, 202], 403), ([513], 0)]
)
def test_what_is_kept_is_bounded(megabytes, kept):
    results = [pk.add(np.broadcast_to(np.uint8(1), size * MIB), 1) for size in megabytes]
    while results:
        results.pop(0)
    assert pk.release_memory() == kept * MIB


@pytest.mark.parametrize(
    "call",
    [
        lambda x: pk.add(x.T, x[::-1]),
        lambda x: pk.add(x, x.view(np.int16)),
        lambda x: pk.sum(x.view(">f2"), dtype="float64"),
        lambda x: pk.mean(x, 0),
        lambda x: pk.max(x.reshape(-1, 4), 0),
    ],
)
def test_no_input_is_copied(call):
    x = np.ones((2000, 2000), np.float16)
    call(x), call(x), call(x)
    tracemalloc.start()
    result = call(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - result.nbytes < x.nbytes / 16
