"""Checks that hold on either transport. `mpiexec -n 4 python -m tests.on_any_transport` runs all.

Each takes a `World`, and on MPI every rank runs it.
"""

import itertools
import random
import sys
from typing import Any, NamedTuple

import numpy as np
import pytest

import phikit as pk
from phikit.dtypes import NAMES, as_dtype
from phikit.spmd.sharding import Sharding
from tests.meshes import all_shardings, assert_holds, check_pairs, check_reduction, piece_of

GRIDS = {2: {"a": 2}, 4: {"a": 2, "b": 2}, 6: {"a": 2, "b": 3}, 8: {"a": 2, "b": 2, "c": 2}}
CHECKS = {}
EXHAUSTIVE = {}


class World(NamedTuple):
    size: int
    comm: Any = None

    @property
    def line(self):
        return pk.Mesh(a=self.size, comm=self.comm)

    @property
    def grid(self):
        return pk.Mesh(GRIDS[self.size], comm=self.comm)

    def total(self, counts):
        return counts if self.comm is None else self.comm.allreduce(counts)


def check(function):
    return CHECKS.setdefault(function.__name__, function)


def exhaustive(function):
    return EXHAUSTIVE.setdefault(function.__name__, function)


def _pairs(mesh):
    return [*itertools.product(all_shardings(mesh, 2, ("sum",)), repeat=2)]


@check
def some_pairs(world):
    pairs = random.Random(0).choices(_pairs(world.grid), k=20)
    # MPI has one protocol for long messages and another for short ones.
    for shape in [(7, 6000), (5, 1)]:
        check_pairs(world.grid, shape, pairs, total=world.total)


@check
def ops_and_random_arrays(world):
    whole = np.arange(35, dtype=np.float32).reshape(7, 5)
    x = pk.shard(whole, world.grid, (world.grid.names, None))
    assert_holds((x.T @ x + x.sum(0)).T, (whole.T @ whole + whole.sum(0)).T)
    # Ranks that were seeded apart still make one array.
    pk.seed(world.line.devices[0])
    drawn = pk.uniform((7, 5), device=pk.spmd.Layout(world.line, ("a", None)))
    pk.seed(0)
    assert_holds(drawn, pk.uniform((7, 5)))
    heads = np.linspace(0, 1, 24).reshape(1, 4, 2, 3)
    for draws in (pk.dropout, lambda x: pk.flash_attn(x, x, x, dropout=0.5)):
        pk.seed(world.line.devices[0])
        drawn = draws(pk.shard(heads, world.line))
        pk.seed(0)
        assert_holds(drawn, draws(heads))


@check
def receiving_what_a_device_never_sent_itself(world):
    device = world.line.devices[0]
    with pytest.raises(pk.errors.CommunicationError, match="has sent nothing"):
        world.line.transport.receive(device, device, np.empty(0))


@exhaustive
def every_pair(world):
    for shape in [(12, 6), (7, 6000), (5, 1), (0, 2)]:
        check_pairs(world.grid, shape, _pairs(world.grid), total=world.total)


def _move(world, names):
    for dtype in map(as_dtype, names):
        whole = np.random.default_rng(0).integers(0, 3, (7, 5)).astype(dtype)
        x = pk.shard(whole, world.line, ("a", None)).reshard((None, "a"))
        assert_holds(x, whole)
        assert x.gather().dtype == dtype


@check
def dtypes_that_mpi_lacks(world):
    _move(world, ["bool", "float16", "complex128"])


@exhaustive
def every_dtype(world):
    _move(world, NAMES)
    for name in NAMES:
        for kind in ("sum", "max"):
            check_reduction(world.line, kind, name)


@check
def sums_have_the_same_bits(world):
    terms = np.random.default_rng(0).normal(size=(world.size, 50)).astype(np.float32)
    sums = [
        pk.spmd.from_local([*terms[[*mesh.devices]]], mesh, partial={"a": "sum"}).gather()
        for mesh in (world.line, pk.Mesh(a=world.size))
    ]
    assert sums[0].tobytes() == sums[1].tobytes()
    np.testing.assert_allclose(sums[0], terms.sum(0), atol=1e-6)


@check
def pieces_tell_the_shape(world):
    mesh, whole = world.grid, np.arange(21.0).reshape(7, 3)
    dims = [(), mesh.names]
    pieces = [piece_of(whole, mesh, dims, device) for device in mesh.devices]
    assert np.array_equal(pk.spmd.from_local(pieces, mesh, dims).gather(), whole)


@check
def sends_arrive_in_order(world):
    mesh, count = world.line, world.size

    def message(device):
        return np.arange(6, dtype=np.int16).reshape(2, 3) + 10 * device

    for device in mesh.devices:
        peer, sent = (device + 1) % count, message(device)
        pk.spmd.p_send(sent, mesh, peer, device=device)
        pk.spmd.p_send(sent.T, mesh, peer, device=device)
        pk.spmd.partial_send(sent, mesh, peer, 3, 1, device=device)
        sent[...] = -1
    for device in mesh.devices:
        peer = (device - 1) % count
        first = pk.spmd.p_recv(mesh, peer, "int16", (2, 3), device=device)
        second = pk.spmd.p_recv(mesh, peer, "int16", device=device)
        third = pk.spmd.partial_recv(mesh, peer, "int16", (2, 3), 3, 1, device=device)
        assert np.array_equal(first, message(peer))
        assert np.array_equal(second, message(peer).T)
        assert np.array_equal(third, message(peer) * [[0, 0, 1], [1, 0, 0]])


@exhaustive
def tensors_stay_tensors(world):
    import torch

    whole = torch.arange(35.0).reshape(7, 5).bfloat16()
    x = pk.shard(whole, world.line, ("a", None)).reshard(partial={"a": "sum"})
    assert torch.equal(x.reshard((None, "a")).gather(), whole)


@exhaustive
def gpu_shards(world):
    from tests.targets import ptx_target

    rows, columns = Sharding([("a",), ()]), Sharding([(), ("a",)])
    summed = Sharding([(), ()], {"a": "sum"})
    pairs = [(rows, columns), (summed, rows), (columns, summed)]
    with ptx_target() as ptx:
        check_pairs(world.line, (3, 4), pairs, total=world.total, put=ptx.put, get=ptx.get)


if __name__ == "__main__":
    from mpi4py import MPI

    for name in sys.argv[1:] or CHECKS:
        (CHECKS | EXHAUSTIVE)[name](World(MPI.COMM_WORLD.size, MPI.COMM_WORLD))
        if MPI.COMM_WORLD.rank == 0:
            print(name)
