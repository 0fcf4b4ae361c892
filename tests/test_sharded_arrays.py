"""Making sharded arrays, and getting values back out of them."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch

import phikit as pk
from phikit.errors import ArgumentError, DTypeError, RangeError, ShapeError, ShardingError
from phikit.spmd import from_blocks, from_local
from tests.meshes import assert_holds

MESH, PAIR = pk.Mesh(dp=2, mp=3), pk.Mesh(a=2)
WHOLE = np.arange(35, dtype=np.float32).reshape(5, 7)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "held",
    [WHOLE.T.copy().T, WHOLE[::-1].copy()[::-1], WHOLE.astype(">f4"), read_only(WHOLE)],
    ids=["transposed", "reversed", "swapped", "read-only"],
)
def test_any_array_gives_clean_shards(held):
    x = pk.shard(held, MESH, ("dp", "mp"))
    assert_holds(x, WHOLE)
    assert x.dtype == np.float32
    for each in x.shards:
        assert each.dtype == np.float32 and each.flags.c_contiguous and each.flags.writeable


def test_lists_numbers_and_tensors():
    assert_holds(pk.shard([[1, 2, 3]], MESH, (None, "mp")), np.array([[1, 2, 3]]))
    assert float(pk.shard(2.5, MESH)) == 2.5
    tensor = torch.from_numpy(WHOLE).bfloat16()
    x = pk.shard(tensor, MESH, ("mp", "dp"))
    assert type(x.local()) is torch.Tensor
    assert torch.equal(x.gather(), tensor)


@pytest.mark.parametrize("spec", [None, ("dp", None)])
def test_no_memory_is_shared(spec):
    x = pk.shard(WHOLE, MESH, spec)
    y = x.reshard(("dp", "mp"))
    arrays = [WHOLE, x.gather(), *x.shards, *y.shards, *x.reshard(spec).shards]
    for index, each in enumerate(arrays):
        assert not any(np.shares_memory(each, other) for other in arrays[:index])


def test_a_local_shard_can_be_written():
    x = pk.shard(np.zeros(4), PAIR, ("a",))
    x.local(1)[...] = 7
    assert np.asarray(x).tolist() == [0, 0, 7, 7]
    with pytest.raises(RangeError, match=r"^local: argument 'device' is 2, expected 0 to 1"):
        x.local(2)


def test_conversions():
    x = from_local([np.array([2]), np.array([3])], PAIR, partial={"a": "sum"})
    assert (x.item(), int(x), complex(x), bool(x)) == (5, 5, 5, True)
    assert repr(x) == "ShardedArray((1,), 'int64', Mesh(a=2), (None,), partial={'a': 'sum'})"
    with pytest.raises(ShapeError, match="has 35 elements, expected 1"):
        bool(pk.shard(WHOLE, MESH))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(TypeError, match=r"use \.gather\(\) or \.copy\(\)"):
        copy.deepcopy(x)
    with pk.spmd.strict():
        assert x.gather() == 5
        with pytest.raises(ShardingError, match=r"^item: argument 'x' .* all_reduce along a"):
            x.item()


def test_from_blocks_never_holds_the_whole():
    asked = []

    def rows(block):
        asked.append(block)
        return np.zeros((block[0].stop - block[0].start, 1000))

    tracemalloc.start()
    try:
        x = from_blocks(rows, (1000, 1000), pk.Mesh(a=8), ("a", None))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert asked == [x.block(device) for device in range(8)]
    assert peak < 1.1 * 8e6


def test_from_blocks_copies_views_and_replicas():
    x = from_blocks(WHOLE.__getitem__, WHOLE.shape, MESH, (None, "mp"))
    assert_holds(x, WHOLE)
    assert not np.shares_memory(x.local(0), WHOLE)
    assert not np.shares_memory(x.local(0), x.local(3))


@pytest.mark.parametrize(
    ("pieces", "options", "error", "message"),
    [
        ([np.ones(2)], {}, ArgumentError, "has 1 arrays, expected a list of 2"),
        ([np.ones(1), np.ones(2)], {}, ShapeError, r"device 0 is float64\[1\], expected shape \(2"),
        ([np.ones(2), np.ones((2, 1))], {}, ShapeError, r"device 1 is float64\[2, 1\]"),
        ([np.ones(2), np.ones(2, int)], {}, DTypeError, r"device 1 is int64\[2\], expected float"),
        ([np.ones(2)] * 2, {"shape": (5,)}, ShapeError, r"expected shape \(3,\)"),
    ],
)
def test_bad_pieces(pieces, options, error, message):
    with pytest.raises(error, match=f"^from_local: .*{message}"):
        from_local(pieces, PAIR, ("a",), **options)


def test_bad_meshes_and_reductions():
    with pytest.raises(ShardingError, match=r"^shard: argument 'x' is on Mesh\(a=2\), expected"):
        pk.shard(pk.shard(WHOLE, PAIR), MESH)
    with pytest.raises(ArgumentError, match=r"'mesh' is \(2, 3\), expected a pk.Mesh"):
        pk.shard(WHOLE, (2, 3))
    with pytest.raises(DTypeError, match="float32, expected bool for 'any' along 'a'"):
        pk.shard(WHOLE, PAIR, partial={"a": "any"})
