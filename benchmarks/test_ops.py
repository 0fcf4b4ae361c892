"""Every case on every chosen library, through its public API, with the result checked."""

import functools

import pytest

from benchmarks.cases import View
from benchmarks.suites import SUITES


def test_case(benchmark, pytestconfig, turns, case, library, attempt):
    call, facts = prepare(pytestconfig.option.suite, pytestconfig.option.device, case, library)
    with turns.alone():
        if isinstance(facts, Exception):
            if library == "phikit":
                raise facts
            pytest.skip(f"{library} cannot: {facts!r:.200}")
        assert facts["right"] or library != "phikit"
        benchmark.extra_info.update(facts, case=case.name, library=library)
        if facts["right"]:
            benchmark(call)
        else:
            benchmark.pedantic(call)


@functools.lru_cache(maxsize=1)
def prepare(suite_name, device, case, library):
    """An error is handed back, since the other processes still wait for this one's turn."""
    suite = SUITES[suite_name]
    try:
        bases = suite.base_arrays(case)
        timed = suite.libraries[device][library](case, bases, device)
        returned = timed.call()
        if library == "phikit":  # What is checked and timed is a repeated call.
            returned = [timed.call() for _ in range(3)][-1]
        returned = returned if isinstance(returned, tuple | list) else [returned]
        results = [timed.to_numpy(x) for x in returned]
        views = [*case.views, *[View(())] * len(bases)]
        inputs = [view.of(base) for view, base in zip(views, bases, strict=False)]
        right = suite.is_right(case, inputs, results, library != "phikit")
    except Exception as error:
        return None, error
    moved = sum(result.nbytes for result in results) + sum(map(bytes_touched, inputs))
    return timed.call, {"right": right, "bytes": moved}


def bytes_touched(array):
    """Memory moves whole cache lines, so the gaps of a small step count too."""
    return array.size * min(64, max(array.itemsize, min(map(abs, array.strides), default=0)))
