"""Shardings to try, and an account of sharded arrays that owes nothing to phikit's."""

import functools
import itertools
import math

import numpy as np

import phikit as pk
from phikit.dtypes import as_dtype, is_narrow
from phikit.spmd import events
from phikit.spmd.pieces import from_local
from phikit.spmd.resharding import cost
from phikit.spmd.sharding import REDUCTIONS, Sharding

REDUCERS = {
    "sum": np.sum,
    "avg": np.mean,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "any": np.any,
    "all": np.all,
}


def all_shardings(mesh, ndim, kinds=()):
    """Each axis splits any dim, in any order, or is pending, or is unused."""
    found = {}
    for order in itertools.permutations(mesh.names):
        for uses in itertools.product([None, *range(ndim), *kinds], repeat=mesh.ndim):
            pairs = list(zip(order, uses, strict=True))
            dims = [tuple(axis for axis, use in pairs if use == dim) for dim in range(ndim)]
            found[Sharding(dims, [(axis, use) for axis, use in pairs if use in kinds])] = None
    return list(found)


def piece_of(whole, mesh, dims, device):
    at = dict(zip(mesh.names, np.unravel_index(device, mesh.shape), strict=True))
    for dim, axes in enumerate(dims):
        for axis in axes:
            length = math.ceil(whole.shape[dim] / mesh.axes[axis])
            whole = whole[
                (slice(None),) * dim + (slice(at[axis] * length, (at[axis] + 1) * length),)
            ]
    return whole


def built_from(terms, mesh, sharding, put=np.asarray):
    """An array and its value. `terms` has a dim for each pending axis, and then the array's."""
    pieces = []
    for device in mesh.devices:
        at = mesh.coordinates(device)
        term = terms[(*(at[axis] for axis, _ in sharding.partial), ...)]
        pieces.append(put(piece_of(term, mesh, sharding.dims, device)))
    value = terms.astype(np.float32) if is_narrow(terms.dtype) else terms
    for kind in REDUCTIONS:
        if dims := tuple(dim for dim, (_, each) in enumerate(sharding.partial) if each == kind):
            value = REDUCERS[kind](value, dims, keepdims=True)
    shape = terms.shape[len(sharding.partial) :]
    return from_local(pieces, mesh, sharding, shape=shape), value.reshape(shape)


@functools.cache
def _small_numbers(shape):
    return np.random.default_rng(len(shape)).integers(-9, 10, shape).astype(np.float32)


def random_array(shape, mesh, sharding, put=np.asarray):
    """Of small whole numbers of both signs, so that sums are exact."""
    counts = tuple(mesh.axes[axis] for axis, _ in sharding.partial)
    return built_from(_small_numbers(counts + shape), mesh, sharding, put)


def assert_holds(x, value, get=np.asarray):
    """Every shard of this process is right."""
    assert x.shape == value.shape
    if x.partial:
        x = x.reshard(x.spec)
    for device, shard in zip(x.mesh.devices, x.shards, strict=True):
        expected = piece_of(value, x.mesh, x.sharding.dims, device)
        assert tuple(shard.shape) == expected.shape, (x, device)
        assert np.array_equal(get(shard), expected), (x, device)


def traffic_of(mesh, function):
    """A function's result, its collectives, and the bytes that this process received."""
    seen, before = [], mesh.transport.bytes_received
    with events.observe(seen.append):
        result = function()
    steps = [step for x in seen if isinstance(x, events.Resharding) for step in x.collectives]
    return result, steps, mesh.transport.bytes_received - before


def check_pairs(mesh, shape, pairs, *, total=np.asarray, put=np.asarray, get=np.asarray):
    """Reshardings keep the value and move the planned bytes, which `total` sums over ranks."""
    planned, counted = [], []
    for source, target in pairs:
        x, value = random_array(shape, mesh, source, put)
        y, steps, received = traffic_of(mesh, functools.partial(x.reshard, target))
        assert y.sharding == target
        assert_holds(y, value, get)
        planned.append(cost(shape, 4, mesh, source, target))
        counted.append(received)
        assert sum(step.bytes for step in steps) == planned[-1]
    assert total(np.array(counted)).tolist() == planned


def check_reduction(mesh, kind, name):
    dtype, sharding = as_dtype(name), Sharding([()], {"a": kind})
    terms = np.random.default_rng(0).choice([0, 1, 2, -1], (mesh.size, 7))
    terms = (terms * mesh.size if kind == "avg" else terms).astype(dtype)
    x, value = built_from(terms, mesh, sharding)
    value = value.astype(dtype)
    assert_holds(x.reshard(("a",)), value)
    assert x.gather().dtype == dtype
    for spec in (None, ("a",)):
        assert_holds(pk.shard(value, mesh, spec).reshard(sharding), value)
