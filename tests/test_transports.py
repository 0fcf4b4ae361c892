"""The same checks in one process and under `mpiexec`, and what only an MPI job can get wrong."""

import os
import textwrap

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, CommunicationError, RangeError
from tests.on_any_transport import CHECKS, EXHAUSTIVE, World
from tests.processes import PRELUDE, mpiexec

JOINED = """
from mpi4py import MPI
comm = MPI.COMM_WORLD
mesh = pk.Mesh(a=comm.size, comm=comm)
x = pk.shard(np.arange(6.0), mesh, ("a",))
"""
SLOW = [pytest.param(name, marks=pytest.mark.exhaustive) for name in EXHAUSTIVE]


def job(script, ranks=2):
    return mpiexec(ranks, "-c", PRELUDE + JOINED + textwrap.dedent(script))


def printed_by(finished):
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()


@pytest.mark.parametrize("ranks", [2, 4, 6])
@pytest.mark.parametrize("name", [*CHECKS, *SLOW])
def test_in_process(name, ranks):
    (CHECKS | EXHAUSTIVE)[name](World(ranks))


@pytest.mark.parametrize("ranks", [2, 4, 6])
def test_on_mpi(ranks):
    assert printed_by(mpiexec(ranks, "-m", "tests.on_any_transport")) == [*CHECKS]


@pytest.mark.parametrize("ranks", [2, 4, 6])
@pytest.mark.parametrize("name", SLOW)
def test_more_on_mpi(name, ranks):
    assert printed_by(mpiexec(ranks, "-m", "tests.on_any_transport", name)) == [name]


@pytest.mark.parametrize(
    ("rank_0", "rank_1", "message"),
    [
        ("x.gather()", "1 / 0", "rank 1 raised ZeroDivisionError"),
        ("x.gather()", "sys.exit(3)", "rank 1 exited before a collective of rank 0"),
        ("x.gather()", "MPI.Finalize()", "rank 1 exited before a collective of rank 0"),
        ("x.gather()", "os.kill(os.getpid(), 9)", "signal 9"),
        ("pk.spmd.p_recv(mesh, 1, 'int8')", "pass", "rank 1 exited without sending"),
        ("pk.spmd.p_send(np.ones(99999), mesh, 1)", "pass", "rank 1 exited without receiving"),
    ],
)
def test_a_rank_that_fails_ends_the_job(rank_0, rank_1, message):
    finished = job(f"if comm.rank: {rank_1}\nelse: {rank_0}")
    assert finished.returncode != 0
    assert message in finished.stdout + finished.stderr


def test_a_mesh_must_match_its_communicator():
    script = """
        import pickle
        def refusal(call):
            try:
                call()
            except (ValueError, TypeError) as error:
                return str(error)
        assert "has 2 ranks, expected 3" in refusal(lambda: pk.Mesh(a=3, comm=comm))
        assert "expected the same" in refusal(lambda: pk.Mesh({str(comm.rank): 2}, comm=comm))
        assert "expected an intracomm" in refusal(lambda: pk.Mesh(a=2, comm=MPI.COMM_NULL))
        assert "expected this rank" in refusal(lambda: x.local(1 - comm.rank))
        assert "running job" in refusal(lambda: pickle.dumps(mesh))
        assert mesh == pk.Mesh(a=2, comm=comm) != pk.Mesh(a=2)
        alone = pk.Mesh(a=1, comm=comm.Split(comm.rank))
        assert pk.shard([comm.rank], alone, ("a",)).gather() == comm.rank
    """
    printed_by(job(script))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_ranks_share_the_cores():
    script = """
        import threadpoolctl
        others = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
        total = comm.allreduce(max([pk.get_num_threads(), *others]))
        if comm.rank == 0:
            print(total)
    """
    (total,) = printed_by(job(script))
    assert int(total) <= max(2, len(os.sched_getaffinity(0)))


def test_long_runs_are_described_in_blocks():
    script = """
        from phikit.spmd import mpi
        mpi.MAX_COUNT = 1000
        whole = np.arange(6000.0).reshape(6, 1000)
        moved = pk.shard(whole, mesh, ("a", None)).reshard((None, "a"))
        assert np.array_equal(moved.gather(), whole)
    """
    printed_by(job(script))


@pytest.mark.exhaustive
def test_a_message_past_2_gib():
    script = """
        size, marks = 2**31 + 5, [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**31 + 4]
        # Zeros that are never written take no memory, so only the receiver needs any.
        values = np.zeros(size, np.int8)
        if comm.rank == 0:
            values[marks] = range(1, 7)
            mesh.transport.exchange(("a",), {(0, 1): values}, {})
        else:
            mesh.transport.exchange(("a",), {}, {(0, 1): values})
            print(*values[marks], np.count_nonzero(values))
    """
    assert printed_by(job(script)) == [*"1234566"]


def test_bad_messages():
    mesh, x = pk.Mesh(stage=2), np.ones(3, np.float32)
    with pytest.raises(CommunicationError, match=r"^p_recv: device 1 has sent nothing to device 0"):
        pk.spmd.p_recv(mesh, 1, "float32")
    for dtype, shape in [("float32", (4,)), ("int32", (3,))]:
        pk.spmd.p_send(x, mesh, 1)
        with pytest.raises(CommunicationError, match=rf"sent float32\[3\], expected {dtype}"):
            pk.spmd.p_recv(mesh, 0, dtype, shape, device=1)
    with pytest.raises(RangeError, match=r"^p_send: argument 'peer' is 2, expected 0 to 1"):
        pk.spmd.p_send(x, mesh, 2)
    with pytest.raises(ArgumentError, match="expected a plain array"):
        pk.spmd.p_send(pk.shard(x, mesh), mesh, 1)
