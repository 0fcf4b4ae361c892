"""Every op that has examples takes sharded arrays and sharded MetaTensors, however they lie."""

import random

import pytest

import phikit as pk
from phikit.dtypes import kind_of
from phikit.spmd import ShardedArray, ShardedTensor, Sharding
from tests.examples import EXAMPLES, calls_of
from tests.meshes import traffic_of
from tests.test_examples import assert_agree, described, fits, run, without_data

MESH = pk.Mesh(a=2, b=3)
QUICK = ("matmul", "concat", "embedding", "split", "unique", "topk", "flash_attn", "dropout")
"""One for each form of operands and results."""


def scattered(seed, make=lambda x: x):
    """Shards arrays at random, and leaves some but the first plain."""
    draw, seen = random.Random(seed), []

    def shard(x):
        seen.append(x)
        if len(seen) > 1 and draw.random() < 0.2:
            return make(x)
        is_summable = kind_of(x.dtype) in "fc" and x.itemsize >= 4
        dims, pending = [()] * x.ndim, {}
        for axis in draw.sample(MESH.names, MESH.ndim):
            if x.ndim and draw.random() < 0.7:
                dims[draw.randrange(x.ndim)] += (axis,)
            elif is_summable and draw.random() < 0.5:
                pending[axis] = "sum"
        return pk.shard(make(x), MESH, Sharding(dims, pending))

    return shard


@without_data
def test_meta_tensors(op):
    for seed, call in enumerate(calls_of(op, 2)):
        results = run(op, call, scattered(seed, described))
        assert all(type(x) is ShardedTensor for x in results)
        assert [*map(described, results)] == run(op, call, described)


@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[] if op in QUICK else pytest.mark.exhaustive) for op in EXAMPLES]
)
def test_values_and_traffic(op, pytestconfig):
    count = 6 if pytestconfig.getoption("exhaustive") else 1
    for seed, call in enumerate(calls_of(op, count, EXAMPLES[op].dtypes[:1])):
        arguments, options = call.with_arrays(scattered(seed))
        real = call._replace(arguments=arguments, options=options)
        results, steps, received = traffic_of(MESH, lambda real=real: run(op, real))
        assert all(type(x) is ShardedArray for x in results)
        for again in (results, run(op, real), run(op, real)):  # The third may take a shortcut.
            assert_agree([x.gather() for x in again], run(op, call))

        arguments, options = call.with_arrays(scattered(seed, described))
        imagined = call._replace(arguments=arguments, options=options)
        metas, planned, _ = traffic_of(MESH, lambda imagined=imagined: run(op, imagined))
        assert all(fits(*pair) for pair in zip(metas, results, strict=True))
        assert [x.sharding for x in metas] == [x.sharding for x in results]
        assert planned == steps
        assert received == sum(step.bytes for step in planned)
