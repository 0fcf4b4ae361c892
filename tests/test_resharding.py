"""The cost model, and resharding in one process. `test_transports.py` has MPI."""

import itertools
import random
import tracemalloc

import numpy as np
import pytest

import phikit as pk
from phikit.dtypes import NAMES
from phikit.spmd.resharding import cost, route
from phikit.spmd.sharding import REDUCTIONS, Sharding
from tests.meshes import (
    all_shardings,
    assert_holds,
    built_from,
    check_pairs,
    check_reduction,
    piece_of,
)

LINE, GRID, CUBE = pk.Mesh(a=3), pk.Mesh(a=2, b=3), pk.Mesh(a=2, b=3, c=2)
EXHAUSTIVE = pytest.mark.exhaustive


def pairs_of(mesh, ndim, kinds=()):
    return [*itertools.product(all_shardings(mesh, ndim, kinds), repeat=2)]


def steps_of(mesh, source, target, shape=(12, 12)):
    """Each of `source` and `target` is a spec, or a spec and its pending reductions."""
    ends = [
        Sharding.parse(mesh, len(shape), *(end if type(end) is list else [end]))
        for end in (source, target)
    ]
    return [(step.kind, *step.axes, step.bytes) for step in route(shape, 1, mesh, *ends)]


@pytest.mark.parametrize(
    ("mesh", "shape", "kinds"),
    [
        (LINE, (4, 2, 3), ("sum", "max")),
        (GRID, (), ("sum", "max")),
        (GRID, (6, 12), ("sum",)),
        (GRID, (5, 2), ("sum", "max")),
        (GRID, (0, 3), ("sum",)),
        (pk.Mesh(a=1, b=2), (3, 2), ("sum",)),
        (CUBE, (7,), ()),
        pytest.param(CUBE, (13,), ("sum", "max"), marks=EXHAUSTIVE),
        pytest.param(CUBE, (5, 7), ("sum",), marks=EXHAUSTIVE),
        pytest.param(CUBE, (12, 1, 5), (), marks=EXHAUSTIVE),
    ],
    ids=str,
)
def test_every_pair(mesh, shape, kinds):
    check_pairs(mesh, shape, pairs_of(mesh, len(shape), kinds))


def test_a_sample_of_pairs_on_three_axes():
    check_pairs(CUBE, (5, 7), random.Random(0).sample(pairs_of(CUBE, 2, ("sum", "max")), 200))


@pytest.mark.parametrize("shape", [(24, 12), (24, 7), (5, 7), (1, 13)])
def test_devices_receive_just_what_they_lack(shape):
    names = np.arange(np.prod(shape)).reshape(shape)
    held = {
        sharding: [set(piece_of(names, CUBE, sharding.dims, i).flat) for i in range(CUBE.size)]
        for sharding in all_shardings(CUBE, 2)
    }
    for source, target in itertools.product(held, repeat=2):
        lacking = sum(len(new - old) for old, new in zip(held[source], held[target], strict=True))
        assert cost(shape, 1, CUBE, source, target) == lacking, (source, target)


def test_steps_are_the_textbook_ones():
    square, summed = pk.Mesh(a=2, b=2), [("a", None), {"b": "sum"}]
    assert steps_of(GRID, None, ("a", "b")) == [("slice", 0)]
    assert steps_of(GRID, ("a", "b"), ("a", None)) == [("all_gather", "b", 2 * 144)]
    assert steps_of(LINE, ("a", None), (None, "a")) == [("all_to_all", "a", 96)]
    assert steps_of(square, ("a", "b"), ("b", "a")) == [("permute", "a", "b", 72)]
    assert steps_of(GRID, summed, ("a", None)) == [("all_reduce", "b", 4 * 144)]
    assert steps_of(GRID, summed, ("a", "b")) == [("reduce_scatter", "b", 2 * 144)]
    assert steps_of(GRID, ("a", "b"), summed) == [("make_partial", 0)]
    assert steps_of(GRID, [None, {"b": "sum"}], ("a", None)) == [
        ("slice", 0),
        ("all_reduce", "b", 4 * 144),
    ]


def test_costs_of_huge_and_unknown_sizes():
    mesh, rows, columns = pk.Mesh(a=64, b=64), Sharding([("a",), ()]), Sharding([(), ("a",)])
    size = 2**40 + 1
    lengths = [2**34 + 1] * 63 + [size - 63 * (2**34 + 1)]
    staying = sum(length**2 for length in lengths)
    assert cost((size, size), 2, mesh, rows, columns) == 2 * 64 * (size**2 - staying)
    assert cost((None, 64), 2, mesh, rows, columns) == cost((4096, 64), 2, mesh, rows, columns)


@pytest.mark.parametrize(
    ("source", "partial", "target"),
    [
        (("a", None), None, (None, "a")),
        (None, {"a": "sum"}, ("a", None)),
        (None, {"a": "sum"}, None),
    ],
)
def test_peak_memory_follows_the_larger_shard(source, partial, target):
    mesh = pk.Mesh(a=8)
    x = pk.shard(np.ones((256, 256), np.float32), mesh, source, partial=partial)
    larger = max(x.local().nbytes, x.reshard(target).local().nbytes)
    tracemalloc.start()
    try:
        x.reshard(target)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * larger * mesh.size


def takes(kind, name):
    if kind == "avg":
        return "float" in name or "complex" in name
    return name == "bool" or kind not in ("any", "all")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("avg", "float32"), ("prod", "int8"), ("min", "float8_e4m3fn"), ("all", "bool")],
)
def test_reductions(kind, name):
    check_reduction(LINE, kind, name)


@EXHAUSTIVE
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("count", [2, 3])
def test_every_reduction_of_every_dtype(name, count):
    for kind in REDUCTIONS:
        if takes(kind, name):
            check_reduction(pk.Mesh(a=count), kind, name)


@pytest.mark.parametrize("spec", [None, ("a",), ("b",), (("b", "a"),)])
def test_narrow_floats_are_rounded_once(spec):
    # Summed along either axis alone, these overflow.
    terms = np.float16([[6e4, 6e4, -6e4], [6e4, -6e4, -59968]])[..., None].repeat(6, -1)
    x, _ = built_from(terms, GRID, Sharding([()], {"a": "sum", "b": "sum"}))
    assert x.reshard(spec).gather().tolist() == [32] * 6


def test_a_pending_sum_keeps_the_sign_of_zero():
    x = pk.shard(np.float32([-0.0, 0.0]), pk.Mesh(a=2), partial={"a": "sum"})
    assert np.signbit(x.gather()).tolist() == [True, False]


def test_gpu_shards(cuda_target):
    mesh, rows, columns = pk.Mesh(a=2), Sharding([("a",), ()]), Sharding([(), ("a",)])
    summed = Sharding([(), ()], {"a": "sum"})
    pairs = [(rows, columns), (summed, rows), (columns, summed)]
    check_pairs(mesh, (3, 4), pairs, put=cuda_target.put, get=cuda_target.get)


def test_shards_on_two_gpus(ptx):
    whole = np.arange(12, dtype=np.float32).reshape(4, 3)
    pieces = [pk.to_device(whole[:2], 0), pk.to_device(whole[2:], 1)]
    x = pk.spmd.from_local(pieces, pk.Mesh(a=2), ("a", None)).reshard((None, "a"))
    assert [shard.device.ordinal for shard in x.shards] == [0, 1]
    assert_holds(x, whole, pk.to_host)
