"""Thread counts, calls from many threads, and forks."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import phikit as pk
from tests import processes

X = np.random.default_rng(0).standard_normal((1500, 1100), np.float32)


reads_threads = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's thread states")


@pytest.fixture(autouse=True)
def four_threads():
    before = pk.get_num_threads()
    pk.set_num_threads(4)
    yield
    pk.set_num_threads(before)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_bits_do_not_depend_on_the_thread_count(axis):
    results = set()
    for count in (1, 2, 3, 5):
        pk.set_num_threads(count)
        assert f"on {count} thread" in pk.explain(pk.sum, X, axis).steps[0].launch
        results |= {pk.sum(X, axis).tobytes() for _ in range(5)}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_a_bad_thread_count_changes_nothing(count, error):
    with pytest.raises(error, match="set_num_threads: argument 'count'"):
        pk.set_num_threads(count)
    assert pk.get_num_threads() == 4


def test_many_threads_call_at_once():
    def work(seed):
        x = np.random.default_rng(seed).integers(0, 100, (700 + seed % 3, 900), np.int32)
        total, doubled = x.sum(0), x + x
        for _ in range(30):
            assert_array_equal(pk.sum(x, 0), total)
            assert np.array_equal(pk.add(x, x), doubled)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_python_runs_while_a_kernel_does():
    # Only a thread that runs during a call can see one end of `out` written and the other not.
    out, stop = np.zeros(4_000_000), threading.Event()
    ones = np.ones_like(out)

    def count_up():
        while not stop.is_set():
            pk.add(out, ones, out=out)

    worker = threading.Thread(target=count_up)
    worker.start()
    try:
        ends, deadline = out[:: len(out) - 1], time.monotonic() + 120
        while len(seen := set(ends.tolist())) == 1 and time.monotonic() < deadline:
            pass
    finally:
        stop.set()
        worker.join()
    assert len(seen) == 2


@reads_threads
def test_idle_workers_go_to_sleep():
    pk.add(X, X)
    workers = processes.workers()

    def states():
        return {(worker / "stat").read_text().split(") ")[1][0] for worker in workers}

    deadline = time.monotonic() + 60
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(workers) >= 3
    assert states() == {"S"}


@reads_threads
def test_a_child_forked_in_the_middle_of_calls_works_and_gets_workers_of_its_own():
    script = """
        import threading
        from tests.processes import workers
        pk.set_num_threads(3)
        x = np.ones((1500, 1100), np.float32)

        def keep_calling():
            while True:
                pk.add(x, x)

        for _ in range(3):
            pk.sum(x), pk.add(x, x)
        threading.Thread(target=keep_calling, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                right = all(pk.sum(pk.add(x, x)) == 2 * x.size for _ in range(4))
                os._exit(0 if right and len(workers()) == 2 else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    processes.run(script)


def test_workers_owe_nothing_to_the_threading_module():
    script = """
        import threading
        threading.stack_size(64 << 10)  # Less than the tile of a transposed operand.
        pk.set_num_threads(3)
        x = np.ones((2000, 2000), np.float32)
        assert all((pk.add(x, x.T) == 2).all() for _ in range(20))
        print(threading.active_count())
    """
    assert processes.run(script) == "1"


def test_a_fork_while_another_thread_compiles(tmp_path):
    script = """
        import faulthandler, threading, time
        faulthandler.dump_traceback_later(120, exit=True)
        compiling = threading.Thread(target=pk.add, args=(np.ones(3), 1))
        compiling.start()
        while "numba" not in sys.modules or not hasattr(sys.modules.get("logging"), "shutdown"):
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            os._exit(int(pk.sum(np.ones(3)) != 3))
        assert os.waitpid(child, 0)[1] == 0
    """
    processes.run(script, PHIKIT_CACHE_DIR=tmp_path)


def test_workers_treat_subnormals_as_the_caller_does():
    tiny = np.full(2_000_000, 1e-40, np.float32)
    pk.add(tiny, tiny)
    try:
        for flushes in (True, False):
            torch.set_flush_denormal(flushes)
            expected = (tiny + tiny).view(np.int32)
            for _ in range(50):
                assert np.array_equal(pk.add(tiny, tiny).view(np.int32), expected)
    finally:
        torch.set_flush_denormal(False)
