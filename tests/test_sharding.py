"""Meshes, shardings, and Paddle's spellings of them."""

import pickle

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, RangeError, ShardingError
from phikit.spmd import placements
from phikit.spmd.placements import Partial, Replicate, Shard
from phikit.spmd.sharding import Sharding
from tests.meshes import all_shardings, piece_of

MESH = pk.Mesh(dp=2, mp=3)


def test_a_mesh_is_a_value():
    assert pk.Mesh({"dp": 2, "mp": np.int8(3)}) == MESH == pickle.loads(pickle.dumps(MESH))
    assert len({MESH, pk.Mesh(dp=2, mp=3), pk.Mesh(mp=3, dp=2), pk.Mesh(dp=3, mp=2)}) == 3
    assert repr(MESH) == "Mesh(dp=2, mp=3)"
    assert repr(pk.Mesh({"a b": 2})) == "Mesh({'a b': 2})"
    assert pk.Mesh().size == 1


def test_devices_are_numbered_row_major():
    assert [*MESH.all_coordinates()] == [MESH.coordinates(device) for device in range(6)]
    assert MESH.coordinates(4) == {"dp": 1, "mp": 1}
    assert (MESH.group(4, ["dp"]), MESH.group(4, ["mp"])) == ([1, 4], [3, 4, 5])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pk.Mesh(dp=0), RangeError, "'dp' is 0, expected at least 1"),
        (lambda: pk.Mesh(dp=2.0), ArgumentError, "'dp' is 2.0, expected an integer"),
        (lambda: pk.Mesh((2, 2)), ArgumentError, "expected sizes by name"),
        (lambda: pk.Mesh(dp=2, comm=2), ArgumentError, "'comm' is 2, expected an intracomm"),
    ],
)
def test_bad_meshes(call, error, message):
    with pytest.raises(error, match=f"^Mesh: .*{message}"):
        call()


@pytest.mark.parametrize(
    ("spec", "partial", "error", "message"),
    [
        (("tp", None), None, ShardingError, r"dim 0 .* axis 'tp', expected one of Mesh\(dp=2"),
        (("dp", ("mp", "dp")), None, ShardingError, "'dp' is used twice, in dim 0 .* in dim 1"),
        (("dp", None), {"dp": "sum"}, ShardingError, "'dp' is used twice.* in 'partial'"),
        (("dp",), None, ShardingError, "of rank 1, expected an entry for each of 2 dims"),
        ("dp", None, ArgumentError, "'spec' is 'dp', expected a tuple"),
        ((0, None), None, ArgumentError, "dim 0 of 'spec' is 0"),
        (None, {"mp": "median"}, ShardingError, "'median' for the axis 'mp', expected one of sum"),
        (None, {"tp": "sum"}, ShardingError, "'partial' names the axis 'tp'"),
        (None, "mp", ArgumentError, "'partial' is 'mp', expected a dict"),
    ],
)
@pytest.mark.parametrize("x", [pk.MetaTensor((4, None), "float32"), np.ones((4, 6))])
def test_bad_specs(x, spec, partial, error, message):
    with pytest.raises(error, match=f"^shard: .*{message}"):
        pk.shard(x, MESH, spec, partial=partial)


def test_a_sharded_meta_tensor():
    x = pk.shard(pk.MetaTensor((7, None), "float16"), MESH, [("mp",), None], partial={"dp": "max"})
    assert (x.mesh, x.spec, x.partial) == (MESH, ("mp", None), {"dp": "max"})
    assert [x.local_shape(device) for device in (0, 2)] == [(3, None), (1, None)]
    assert x.block(2) == (slice(6, 7), slice(None))
    assert x.reshard((None, ("mp", "dp"))).spec == (None, ("mp", "dp"))
    assert x.gather() == pk.MetaTensor((7, None), "float16")


@pytest.mark.parametrize("shape", [(12, 6), (7, 4), (1, 0)])
def test_blocks_nest_axis_by_axis(shape):
    whole = np.arange(np.prod(shape)).reshape(shape)
    for sharding in all_shardings(MESH, 2):
        for device in range(MESH.size):
            expected = piece_of(whole, MESH, sharding.dims, device)
            assert np.array_equal(whole[sharding.block(shape, MESH, device)], expected)
            assert sharding.local_shape(shape, MESH, device) == expected.shape


def test_paddles_spellings():
    assert placements.from_dims_mapping(MESH, [-1, 0], {"1": "avg"}) == Sharding(
        [(), ("dp",)], {"mp": "avg"}
    )
    both = Sharding([("mp", "dp"), ()])
    assert placements.to_dims_mapping(MESH, both) == ([[1, 0], []], {})
    assert placements.to_placements(MESH, both) == [Shard(0, 1), Shard(0, 0)]
    assert placements.from_placements(MESH, [Shard(-1), Shard(1)], 2).spec == (None, ("dp", "mp"))
    for sharding in all_shardings(MESH, 2, ("sum", "avg")):
        mapping = placements.to_dims_mapping(MESH, sharding)
        assert placements.from_dims_mapping(MESH, *mapping) == sharding
        listed = placements.to_placements(MESH, sharding)
        assert placements.from_placements(MESH, listed, 2) == sharding


def test_bad_placements():
    with pytest.raises(ShardingError, match="names mesh dim 2, expected 0 to 1"):
        placements.from_dims_mapping(MESH, [2])
    with pytest.raises(ShardingError, match="has 1 entries, expected one for each axis"):
        placements.from_placements(MESH, [Replicate()], 1)
    with pytest.raises(ShardingError, match="'dp' splits dim 1, expected one of 1 dims"):
        placements.from_placements(MESH, [Shard(1), Partial()], 1)
    with pytest.raises(ArgumentError, match="holds 0, expected Shard"):
        placements.from_placements(MESH, [0, Partial()], 1)


@pytest.mark.exhaustive
def test_paddles_own_placements():
    dist = pytest.importorskip("paddle.distributed")
    theirs = [dist.Shard(1, shard_order=1), dist.Shard(1, shard_order=0)]
    assert placements.from_placements(MESH, theirs, 2).spec == (None, ("mp", "dp"))
    theirs = [dist.Replicate(), dist.Partial(dist.ReduceType.kRedAvg)]
    assert placements.from_placements(MESH, theirs, 0) == Sharding([], {"mp": "avg"})
    assert placements.from_placements(MESH, [dist.Shard(0)] * 2, 1).spec == (("dp", "mp"),)
