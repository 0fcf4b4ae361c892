"""The transport in which each device is an MPI rank. Only imported for a mesh with a `comm`."""

import ctypes
import functools
import zlib
from typing import Any

import numpy as np
from mpi4py import MPI

from phikit.arrays.adopt import adopt
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import CPU, Operand
from phikit.errors import ShardingError
from phikit.spmd import buffers
from phikit.spmd.mesh import Mesh
from phikit.spmd.mpi_job import HEADER, VALUES, Job, end_job_on_failure
from phikit.spmd.sharding import Axes
from phikit.spmd.transport import (
    HEADER_WORDS,
    Parcels,
    Transport,
    as_header,
    from_header,
    nothing_sent,
)

MAX_COUNT = 1 << 30
"""Longer runs of bytes are described in blocks, as counts have 32 bits before MPI 4."""


class Mpi(Transport):
    """An exchange is one all-to-all on its group's communicator, from and to the shards in place.

    It is the neighborhood form, as only that takes 64-bit addresses before MPI 4.

    Attributes:
        is_cuda_aware: Whether MPI is handed GPU addresses. Else GPU shards go through the host.
    """

    def __init__(self, mesh: Mesh, comm: Any) -> None:
        end_job_on_failure()
        self.mesh, self.job = mesh, Job.of(comm)
        self.devices = (self.job.rank,)
        self.is_cuda_aware = _is_cuda_aware()
        self._groups: dict[Axes, tuple[Any, list[int]]] = {}
        digest = zlib.crc32(repr(dict(mesh.axes)).encode())
        extremes = np.array([digest, -digest])
        self.job.complete(self.job.comm.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX))
        if extremes.sum():
            raise ShardingError(
                f"rank {self.job.rank} has {mesh} and another has not, expected the same on all"
            )
        if mesh.size != self.job.size:
            raise ShardingError(
                f"argument 'comm' has {self.job.size} ranks, expected {mesh.size}, "
                f"one for each device of {mesh}"
            )

    def _exchange(self, axes: Axes, sent: Parcels, received: Parcels) -> None:
        comm, peers = self._groups.get(axes) or self._group(axes)
        rank = self.job.rank
        outgoing = self._wires([sent.get((rank, peer)) for peer in peers], is_sent=True)
        incoming = self._wires([received.get((peer, rank)) for peer in peers], is_sent=False)
        request = comm.Ineighbor_alltoallw(_message(outgoing), _message(incoming))
        if (rank, rank) in received:
            buffers.copy(received[rank, rank], sent[rank, rank])
        self.job.complete(request)
        for wire in filter(None, outgoing + incoming):
            wire.close()

    def agreed(self, number: int) -> int:
        word = np.array([number], np.uint64)
        self.job.complete(self.job.comm.Ibcast(word, 0))
        return int(word[0])

    def send(self, sender: int, receiver: int, values: Any) -> None:
        job, header = self.job, as_header(values)
        wire = _Wire(values, self.is_cuda_aware, is_sent=True)
        job.sent[receiver] += 1
        job.post(job.comm.Isend(header, receiver, HEADER), header)
        job.post(job.comm.Isend(wire.message, receiver, VALUES), wire)
        wire.close()

    def receive(self, sender: int, receiver: int, like: Any) -> Any:
        job, header = self.job, np.empty(HEADER_WORDS, np.int64)
        if sender == receiver and job.received[sender] == job.sent[sender]:
            raise nothing_sent(sender, receiver)
        job.received[sender] += 1
        job.wait(job.comm.Irecv(header, sender, HEADER))
        coming: Any = from_header(header)
        values = buffers.empty(like, coming.shape, coming.dtype)
        wire = _Wire(values, self.is_cuda_aware, is_sent=False)
        job.wait(job.comm.Irecv(wire.message, sender, VALUES))
        wire.close()
        return values

    def _wires(self, views: list[Any], *, is_sent: bool) -> list["_Wire | None"]:
        return [x if x is None else _Wire(x, self.is_cuda_aware, is_sent=is_sent) for x in views]

    def _group(self, axes: Axes) -> tuple[Any, list[int]]:
        members = self.mesh.group(self.job.rank, axes)
        key = self.mesh.shape, tuple(map(self.mesh.names.index, axes))
        peers = [member for member in members if member != self.job.rank]
        self._groups[axes] = self.job.group(key, members[0]), peers
        return self._groups[axes]


class _Wire:
    """A view as one run of bytes, or a stand-in for it.

    Strided views are packed here: given a datatype for one, MPICH takes five times as long.
    """

    def __init__(self, view: Any, is_cuda_aware: bool, *, is_sent: bool) -> None:
        operand = adopt(view, "shard")
        spec, self._unpack_into = operand.spec, None
        through_host = spec.device != CPU and not is_cuda_aware
        if through_host or not (spec.is_plain and spec.is_row_major):
            packed = buffers.empty(np.empty(0) if through_host else view, spec.shape, spec.dtype)
            if is_sent:
                buffers.copy(packed, view)
            else:
                self._unpack_into = view
            operand = adopt(packed, "packed")
        self._memory, self._bytes = operand.array, spec.size * spec.dtype.itemsize
        self.address = address_of(operand)
        self.count, self.datatype = _described(self._bytes)

    @property
    def message(self) -> list[Any]:
        return [MPI.buffer.fromaddress(self.address, self._bytes), self.count, self.datatype]

    def close(self) -> None:
        self.datatype.free()
        if self._unpack_into is not None:
            buffers.copy(self._unpack_into, self._memory)


def address_of(operand: Operand) -> int:
    """MPI knows nothing of streams, so on a GPU this waits for the work that is queued."""
    device = operand.spec.device
    if device != CPU and operand.spec.size:
        one_byte = np.empty(1, np.uint8)
        driver_for(device.ordinal).copy_to_host(one_byte, operand.pointer, operand.stream)
    return operand.pointer


def _message(wires: list[_Wire | None]) -> list[Any]:
    fields = [(x.count, x.address, x.datatype) if x else (0, 0, MPI.BYTE) for x in wires]
    return [MPI.BOTTOM, *([each[field] for each in fields] for field in range(3))]


def _described(nbytes: int) -> tuple[int, Any]:
    """A count and a datatype for so many bytes."""
    if nbytes <= MAX_COUNT:
        return nbytes, MPI.BYTE
    starts = range(0, nbytes, MAX_COUNT)
    lengths = [min(MAX_COUNT, nbytes - start) for start in starts]
    return 1, MPI.BYTE.Create_hindexed(lengths, [*starts]).Commit()


@functools.cache
def _is_cuda_aware() -> bool:
    """Open MPI and MPICH both answer this, though mpi4py does not pass it on."""
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1
