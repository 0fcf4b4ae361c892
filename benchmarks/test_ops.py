"""Every case on every chosen library, through its public API, with the result checked."""

import numpy as np
import pytest

from benchmarks.answers import is_right
from benchmarks.cases import base_arrays
from benchmarks.libraries import LIBRARIES


def test_op(benchmark, pytestconfig, case, library):
    device, is_peer = pytestconfig.option.device, library != "phikit"
    bases = base_arrays(case)
    try:
        timed = LIBRARIES[device][library](case, bases, device)
        for _ in range(3):  # Compiling, and caches of every kind, are not what is timed here.
            result = timed.call()
    except Exception as error:
        if not is_peer:
            raise
        pytest.skip(f"{library} cannot: {type(error).__name__}")
    result = timed.to_numpy(result)
    inputs = [view.of(base) for view, base in zip(case.views, bases, strict=True)]
    right = is_right(case, inputs, result, peer=is_peer)
    assert right or is_peer
    moved = result.nbytes + sum(map(_bytes_touched, inputs))
    benchmark.extra_info.update(case=case.name, library=library, right=right, bytes=moved)
    del result
    if right:
        benchmark(timed.call)
    else:
        benchmark.pedantic(timed.call)


def _bytes_touched(array):
    """Memory moves whole cache lines, so the gaps of a small step count too."""
    return array.size * min(64, max(array.itemsize, int(np.abs(array.strides).min())))
