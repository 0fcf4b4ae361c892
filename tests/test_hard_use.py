"""Long runs, interrupts, and input past the limits of docs/limits.md."""

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import RangeError, ShapeError, TraceError
from phikit.kernels.partition import MAX_STEPS
from tests import processes
from tests.fused import assert_same, call, whole

CHANGING_SHAPES = """
    import itertools, resource, torch
    data, mesh = np.ones(1 << 16, np.float32), pk.Mesh(a=2)
    centre = pk.fuse(lambda x: x - x.mean(1, keepdims=True))
    kinds = [
        lambda x: pk.add(x, 1.5),
        lambda x: pk.sum(x, 0),
        centre,
        lambda x: pk.exp(torch.from_numpy(x)),
        lambda x: pk.concat([x, x]),
        lambda x: pk.tril(pk.transpose(x)),
        lambda x: pk.uniform(x.shape),
        lambda x: pk.softmax(pk.MetaTensor.like(x)),
        lambda x: pk.shard(x, mesh, ("a", None)).sum(0).gather(),
    ][: int(os.environ["KINDS"])]
    shapes = itertools.product(range(34, 256), range(17, 256))
    for half in range(2):
        for rows, columns in itertools.islice(shapes, int(os.environ["SHAPES"]) // 2):
            x = data[: rows * columns].reshape(rows, columns)
            for each in kinds * 3:  # What is repeated is kept in one more way.
                each(x)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


@pytest.mark.parametrize(
    ("kinds", "shapes"), [(1, 20_000), pytest.param(9, 40_000, marks=pytest.mark.exhaustive)]
)
def test_ever_changing_shapes_hold_memory_flat(kinds, shapes):
    printed = processes.finish(processes.start(CHANGING_SHAPES, KINDS=kinds, SHAPES=shapes), 1800)
    halfway, at_the_end = map(int, printed.split())
    print(f"{3 * kinds * shapes} calls; at most {halfway} MiB halfway, {at_the_end} at the end")
    assert at_the_end - halfway <= 4 * kinds


INTERRUPTED = """
    import signal
    x = np.arange(600_000.0).reshape(-1, 100) % 7
    below_top = pk.fuse(lambda x: (x - x.max(1, keepdims=True)).sum(1))
    expected = (x - x.max(1, keepdims=True)).sum(1)

    def work():
        assert (pk.add(x, 1) == x + 1).all() and (below_top(x) == expected).all()

    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for delay in np.random.default_rng(0).uniform(0.001, 0.03, 80):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:  # Only the interrupt ends this, so it is never lost.
                work()
        except KeyboardInterrupt:
            pass
    work()
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_ctrl_c_in_imports_compiles_and_loops_leaves_it_usable(tmp_path):
    assert processes.run(INTERRUPTED, PHIKIT_CACHE_DIR=tmp_path) == "True"


def _repeated(function, times):
    def formula(x):
        for _ in range(times):
            x = function(x)
        return x

    return formula


_ONE = np.ones(1, np.float32)
_MANY = pk.Mesh(dp=64, mp=16)


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (ShapeError, "65 dims, expected at most 64", lambda: pk.MetaTensor((1,) * 65, "int8")),
        (ShapeError, "65 dims, expected at most 64", lambda: pk.add(torch.ones((1,) * 65), 1)),
        (TraceError, "2048 steps", lambda: pk.fuse(_repeated(pk.tanh, 10**9))(_ONE)),
        (TraceError, "128 arrays", lambda: pk.fuse(lambda *x: sum(x))(*np.ones((129, 2)))),
        (RangeError, "at most 16 and 1048576", lambda: pk.Mesh(a=1 << 10, b=1 << 11)),
        (RangeError, "17 axes", lambda: pk.Mesh({f"a{n}": 1 for n in range(17)})),
        (RangeError, "at most 512 for data", lambda: pk.shard(_ONE, _MANY)),
        (RangeError, "at most 512 for data", lambda: pk.ones(4, device=pk.spmd.Layout(_MANY))),
        (RangeError, "at most 512 for data", lambda: pk.spmd.from_blocks(print, (4,), _MANY)),
    ],
)
def test_input_past_a_limit_is_refused(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt()


def test_a_mesh_too_large_to_run_can_be_planned_with_real_constants():
    x = pk.shard(pk.MetaTensor((1024, 1), "float32"), _MANY, ("dp", None))
    assert pk.plan(lambda x: (x + _ONE).sum().gather(), x).bytes_moved > 0


@pytest.mark.parametrize("size", [10**7, 10**10])
@pytest.mark.parametrize("vector", [np.broadcast_to, lambda x, n: torch.tensor(x).expand(n)])
@pytest.mark.parametrize(
    "op", [pk.add, pk.fuse(lambda x, y: x * y + 1), pk.matmul, lambda x, _: pk.eye(len(x))]
)
def test_an_impossible_allocation_is_a_memory_error(op, vector, size):
    x = vector(_ONE, size)
    with pytest.raises(MemoryError):
        op(x[:, None], x[None])


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_a_long_formula_is_cut_into_kernels_of_bounded_length(target, dtype):
    def formula(x):
        rows = _repeated(lambda row: 1 - abs(row), MAX_STEPS // 2 + 2)(x.max(1, keepdims=True))
        values = [x]
        for _ in range(MAX_STEPS + 4):
            values.append(values[-1] - x)
        return rows, values[MAX_STEPS + 1], values[-1]

    x = whole((3, 20), dtype)
    assert_same(call(target, pk.fuse(formula), x), formula(x))
    assert str(pk.explain(pk.fuse(formula), x)).count("\nkernel") > 2


def test_long_formulas_side_by_side_get_kernels_of_their_own():
    chains = pk.fuse(lambda *xs: [*map(_repeated(pk.tanh, MAX_STEPS - 1), xs)])
    assert len(pk.explain(chains, *np.ones((8, 64))).steps) >= 4


def test_a_view_that_has_to_be_a_copy_may_be_a_memory_error_too():
    with pytest.raises(MemoryError) as raised:
        pk.reshape(torch.ones(2).expand(10**13, 2), -1)
    assert isinstance(raised.value, torch.OutOfMemoryError)
