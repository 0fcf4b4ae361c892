"""Calls on sharded arrays: what is kept between them, `out`, strict mode, and making arrays."""

import functools
import gc
import tracemalloc
import types
import weakref

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import ArgumentError, OutputError, ShapeError, ShardingError, TraceError
from phikit.spmd import Layout, ShardedTensor, events
from phikit.spmd.local import Program
from tests.meshes import assert_holds, traffic_of

MESH, PAIR = pk.Mesh(dp=2, mp=3), pk.Mesh(a=2)
WHOLE = np.arange(36, dtype=np.float32).reshape(6, 6)
ROWS, COLUMNS = ("a", None), (None, "a")


@pytest.fixture
def x():
    return pk.shard(WHOLE, PAIR, ROWS)


@pytest.fixture
def summed():
    return pk.spmd.from_local([WHOLE + 1, -np.ones_like(WHOLE)], PAIR, partial={"a": "sum"})


def test_a_product_leaves_its_sum_pending():
    y = pk.shard(WHOLE, MESH, ("dp", "mp")) @ pk.shard(WHOLE, MESH, ("mp", None))
    assert (y.spec, y.partial) == (("dp", None), {"mp": "sum"})
    assert_holds(y, WHOLE @ WHOLE)


def test_plain_arrays_and_numbers_are_replicated(x, summed):
    for number in (1.0, 2.0, 3, np.float32(4), np.float32(5)):
        assert_holds(x + number, WHOLE + number)
        assert_holds(summed + number, WHOLE + number)
    for plain in (WHOLE, WHOLE * 2, WHOLE[0], WHOLE.astype(">f4")):
        assert_holds(plain + x, WHOLE + plain)
    assert (x + pk.MetaTensor((6,), "float32")).sharding == x.sharding
    assert type(x + pk.MetaTensor((6,), "float32")) is ShardedTensor


def test_a_repeated_call_is_traced_once_and_sees_what_changed(x, monkeypatch):
    bias, settings = pk.shard(WHOLE, PAIR, COLUMNS), types.SimpleNamespace(offset=0.0)
    stepped = pk.fuse(lambda x, step: x + step + x.T)
    for _ in range(2):
        assert_holds(stepped(x, 1.0), WHOLE + 1 + WHOLE.T)
    with monkeypatch.context() as patch:
        patch.delattr("phikit.spmd.calls._planned")
        assert_holds(stepped(x, 2.0), WHOLE + 2 + WHOLE.T)

    shifted = pk.fuse(lambda x, step: x + step + bias.T)
    assert_holds(shifted(x, 1.0), WHOLE + 1 + WHOLE.T)
    bias += bias
    assert_holds(shifted(x, 2.0), WHOLE + 2 + 2 * WHOLE.T)
    bias = pk.shard(WHOLE, PAIR)
    assert_holds(shifted(x, 2.0), WHOLE + 2 + WHOLE.T)

    by_axis = pk.fuse(lambda x, axis: x.sum(axis))
    by_object = pk.fuse(lambda x, settings: x + settings.offset)
    for axis in (0, 0, 1, 0, 1):
        settings.offset += 1
        assert_holds(by_axis(x, axis), WHOLE.sum(axis))
        assert_holds(by_object(x, settings), WHOLE + settings.offset)


@pytest.mark.parametrize(
    ("function", "expected", "is_plain"),
    [
        (lambda x: x + 1.0, WHOLE + 1, True),
        (lambda x: x.sum(0), WHOLE.sum(0), True),
        (lambda x: x @ WHOLE, WHOLE @ WHOLE, True),
        (lambda x: x.reshape(-1, 2, 3), WHOLE.reshape(6, 2, 3), True),
        (lambda x: pk.concat([x, x], 1), np.hstack([WHOLE, WHOLE]), True),
        (lambda x: x.split(2, 1)[1], WHOLE[:, 3:], True),
        (lambda x: x.reshape(6, 2, 3), WHOLE.reshape(6, 2, 3), False),
        (lambda x: x.reshape(2, -1), WHOLE.reshape(2, 18), False),
        (lambda x: x.mean(0), WHOLE.mean(0), False),
        (pk.triu, np.triu(WHOLE), False),
        (pk.fuse(lambda x: x + x.shape[0]), WHOLE + 6, False),
    ],
)
def test_a_repeated_call_goes_straight_to_the_shards_only_if_that_is_the_same(
    x, monkeypatch, function, expected, is_plain
):
    for _ in range(3):
        assert_holds(function(x), expected)
    runs, run = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda *given: runs.append(1) or run(*given))
    assert_holds(function(x), expected)
    assert (not runs) == is_plain


def test_arrays_in_containers_and_closures(x):
    both = pk.fuse(lambda pair, *, named: {"sum": pair[0] + named["y"], "same": pair[1]})
    for scale in (1, 2):
        results = both([x, WHOLE * scale], named={"y": WHOLE * scale})
        assert_holds(results["sum"], WHOLE * (1 + scale))
        assert_holds(results["same"], WHOLE * scale)
    assert_holds(pk.fuse(lambda: x + x)(), 2 * WHOLE)
    assert_holds(pk.fuse(lambda plain: plain + x)(WHOLE), 2 * WHOLE)


def test_no_operand_outlives_its_call():
    x = pk.shard(np.ones((9, 2), np.float32), PAIR, ROWS)
    plain = np.ones((9, 2), np.float32)
    references = [weakref.ref(x), weakref.ref(plain)]
    pk.concat([x + plain, x, plain], 1)
    del x, plain
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_only_views_share_memory(x):
    for view in (x.T, x.reshape(2, 3, 6), x[:, 1]):
        assert np.shares_memory(view.local(), x.local())
    results = pk.fuse(lambda x: (x, x.T, x + x, x + x))(x)
    shards = [each.local() for each in (x, *results)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(shards) for b in shards[:i])


def test_out_keeps_its_sharding(x, summed):
    shard = x.local()
    x += summed
    x += x.T
    assert (x.spec, x.partial) == (ROWS, {}) and x.local() is shard
    assert_holds(x, 2 * (WHOLE + WHOLE.T))
    summed += 1.0
    assert_holds(summed, WHOLE + 1)
    assert pk.add(WHOLE[0], WHOLE[0], out=x) is x
    assert_holds(x, np.tile(2 * WHOLE[0], (6, 1)))


def test_bad_calls(x):
    with pytest.raises(ArgumentError, match=r"^add: argument 'out' is of type ndarray, expected a"):
        pk.add(x, x, out=WHOLE.copy())
    with pytest.raises((OutputError, ShapeError), match=r"^add: argument 'out'"):
        pk.add(x, x, out=x[:, :2])
    with pytest.raises(ShardingError, match=r"^add: argument 'out' is a ShardedArray, expected"):
        pk.add(x, pk.MetaTensor((), "float32"), out=x)
    with pytest.raises(ShardingError, match=r"^concat: argument '\w+\[1\]' is on Mesh\(dp=2"):
        pk.concat([x, pk.shard(WHOLE, MESH)])
    with pytest.raises(ShapeError, match=r"^matmul: argument 'y' has size 5"):
        x @ WHOLE[:5]
    assert_holds(x, WHOLE)


def test_strict_mode(x, summed):
    columns = x.reshard(COLUMNS)
    for _ in range(2):  # The second time the calls are known.
        with pk.spmd.strict():
            with pytest.raises(ShardingError, match=r"^add: argument 'y' .* all_to_all along a"):
                x + columns
            with pytest.raises(ShardingError, match=r"^abs: argument 'x' .* all_reduce along a"):
                abs(summed)
            with pytest.raises(ShardingError, match=r"^softmax: argument 'x' .* along a"):
                pk.softmax(pk.shard(pk.MetaTensor((2, 600), "float32"), PAIR, COLUMNS))
            with pytest.raises(ShardingError, match=r"^add: argument 'out' .* all_to_all"):
                pk.add(x, x, out=columns)
            assert traffic_of(PAIR, lambda: x + WHOLE)[1:] == ([], 0)
            assert_holds(x + columns.reshard(ROWS), 2 * WHOLE)
        assert_holds(x + columns, 2 * WHOLE)


def test_events(x):
    seen, columns = [], x.reshard(COLUMNS)
    with pk.spmd.observe(seen.append):
        y = x + columns
    moved, computed, called = seen
    assert (moved.op, moved.argument, moved.source.spec) == ("add", "y", COLUMNS)
    assert [step.kind for step in moved.collectives] == ["all_to_all"]
    assert type(computed) is events.Computation and computed.inputs[1] is moved.result
    assert called.inputs[1] is columns and called.outputs[0] is y


@pytest.mark.parametrize("op", ["rms_norm", "layer_norm"])
def test_narrow_floats_cross_a_reduction_in_float32(op):
    # Their squares overflow float16.
    whole = (1000 * np.random.default_rng(0).standard_normal((2, 601))).astype(np.float16)
    expected = getattr(torch.nn.functional, op)(torch.from_numpy(whole).double(), (601,))
    x = pk.shard(whole, PAIR, COLUMNS)
    result, steps, received = traffic_of(PAIR, lambda: getattr(pk, op)(x, 601))
    assert result.spec == COLUMNS and received == sum(step.bytes for step in steps)
    assert received == pk.spmd.infer(op, x, 601).bytes
    np.testing.assert_allclose(result.gather(), expected, rtol=2**-10, atol=2**-20)


def test_tensors_stay_tensors():
    tensor = torch.from_numpy(WHOLE)
    x = pk.shard(tensor, PAIR, COLUMNS)
    assert torch.equal((x @ x + 1.0).gather(), tensor @ tensor + 1)


@pytest.mark.exhaustive
def test_gpu_shards(cuda_target):
    x = pk.shard(cuda_target.put(WHOLE), PAIR, ROWS)
    assert_holds((x + x.T).sum(0) + 1.0, (WHOLE + WHOLE.T).sum(0) + 1, cuda_target.get)
    made = pk.arange(7, device=Layout(PAIR, ("a",), "cuda"))
    assert_holds(made, np.arange(7), cuda_target.get)


@pytest.mark.parametrize(
    ("op", "arguments", "options"),
    [
        ("zeros", [(5, 4)], {}),
        ("arange", [3, 20, 2], {}),
        ("uniform", [(5, 4)], {}),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [
                ("ones", [(5, 4)], {}),
                ("full", [(5, 4), 2.5], {}),
                ("eye", [5, 4], {}),
                ("gaussian", [(5, 4)], {"seed": 3}),
                ("truncated_gaussian_random", [(5, 4)], {}),
                ("randint", [0, 99, (5, 4)], {}),
                ("randperm", [11], {}),
                ("tril_indices", [4, 4], {}),
            ]
        ),
    ],
)
def test_arrays_are_made_with_the_values_of_one_device(op, arguments, options):
    def made(device):
        pk.seed(5)
        return getattr(pk, op)(*arguments, **options, device=device)

    whole = made(None)
    spec = ("mp", "dp") if whole.ndim == 2 else (("mp", "dp"),)
    assert made(Layout(MESH, spec)).spec == made(Layout(MESH, spec, "meta")).spec == spec
    assert_holds(made(Layout(MESH, spec)), whole)


def test_the_whole_is_never_made():
    layout = Layout(pk.Mesh(a=8), ROWS)
    pk.uniform((256, 1000), device=layout)
    tracemalloc.start()
    try:
        x = pk.uniform((256, 1000), device=layout)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * x.size * x.dtype.itemsize


def test_each_random_call_draws_anew(x):
    first, second = (pk.dropout(x + 1.0, 0.5).gather() for _ in range(2))
    assert not np.array_equal(first, second)
    for _ in range(3):
        assert np.array_equal(*pk.dropout(pk.shard(WHOLE, PAIR), 0.5).shards)


def test_bad_layouts(x):
    with pytest.raises(ShardingError, match=r"^zeros: argument 'spec' is .* each of 1 dims"):
        pk.zeros(3, device=Layout(PAIR, ROWS))
    with pytest.raises(ArgumentError, match=r"^Layout: argument 'device' has 1 entries"):
        Layout(PAIR, None, ["cpu"])
    with pytest.raises(TraceError, match="expected none in a fused function"):
        pk.fuse(lambda x: x + pk.ones(6, device=Layout(PAIR)))(x)


@pytest.mark.parametrize("op", [pk.sum, pk.mean, pk.cumsum])
def test_terms_that_cancel_are_added_before_they_are_narrowed(op):
    x = pk.spmd.from_local(
        [np.float32([1e5]), np.float32([-99999])], pk.Mesh(a=2), partial={"a": "sum"}
    )
    assert op(x, dtype="float16").gather() == 1


def test_a_sum_stays_pending_through_a_long_function():
    @pk.fuse
    def negated(x):
        return functools.reduce(lambda y, _: -y, range(1000), x.sum())

    assert negated(pk.shard(pk.MetaTensor((8,), "float32"), pk.Mesh(a=2), ("a",))).partial


def test_a_new_numpy_scalar_needs_no_new_trace(monkeypatch):
    x = pk.shard(np.ones(5, np.float32), pk.Mesh(a=2), ("a",))
    for value in range(3):
        x * np.float32(value)
    monkeypatch.setattr("phikit.spmd.calls._planned", None)
    assert ((x * np.float32(7)).gather() == 7).all()


def test_a_sharded_number_is_read_anew_for_each_call():
    for value in (1.0, 5.0):
        total = pk.shard(np.full(4, value), pk.Mesh(a=2), ("a",)).sum()
        assert pk.full(1, total) == pk.pad(np.ones(1), 1, constant_values=total)[0] == 4 * value
