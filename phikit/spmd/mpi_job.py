"""The ranks of a communicator as one job: they share cores, and none waits for one that left."""

import atexit
import collections
import functools
import os
import sys
import time
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import numpy as np
import threadpoolctl
from mpi4py import MPI

from phikit import settings

FAREWELL, HEADER, VALUES = range(3)
"""The tags of messages from one rank to another."""

_pause: Callable[[], None] = getattr(os, "sched_yield", functools.partial(time.sleep, 0))
_JOB_KEY = MPI.Comm.Create_keyval()
_jobs: list["Job"] = []


class Job:
    """Every rank makes the same collective calls in the same order, and counts them.

    A rank that exits tells the others its counts. Any that waits for more than those ends the job.
    """

    def __init__(self, comm: Any) -> None:
        self.comm, request = comm.Idup()  # So that no message of the user's is taken for ours.
        while not request.Test():
            _pause()
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self.sent: collections.Counter[int] = collections.Counter()
        self.received: collections.Counter[int] = collections.Counter()
        self._collectives = 0
        self._farewells: dict[int, list[int]] = {}
        self._posted: list[tuple[Any, Any]] = []
        self._groups: dict[Hashable, Any] = {}
        _share_cores(self.comm)

    @staticmethod
    def of(comm: Any) -> "Job":
        """The job of a communicator. The first call is collective."""
        if (job := comm.Get_attr(_JOB_KEY)) is None:
            job = Job(comm)
            comm.Set_attr(_JOB_KEY, job)
            _jobs.append(job)
        return job

    def complete(self, collective: Any) -> None:
        """Wait for the request of a collective call that all ranks make, each in its group."""
        self._collectives += 1
        self.wait(collective)

    def wait(self, request: Any) -> None:
        # Yielding lets more ranks than cores take turns, where MPI's own wait would spin.
        while not request.Test():
            self._listen()
            _pause()

    def group(self, key: Hashable, color: int) -> Any:
        """The communicator of the ranks that give the same color, each a neighbor of all others."""
        if key not in self._groups:
            self.complete(self.comm.Ibarrier())  # A split cannot be watched while it waits.
            group = self.comm.Split(color, self.rank)
            others = [rank for rank in range(group.size) if rank != group.rank]
            self._groups[key] = group.Create_dist_graph_adjacent(others, others)
            group.Free()
        return self._groups[key]

    def post(self, request: Any, memory: Any) -> None:
        """Keep a send's memory until the send is done."""
        self._posted = [each for each in self._posted if not each[0].Test()]
        self._posted.append((request, memory))

    def _listen(self) -> None:
        status = MPI.Status()
        if self.comm.Iprobe(MPI.ANY_SOURCE, FAREWELL, status):
            counts = np.empty(3, np.int64)
            self.comm.Recv(counts, status.source, FAREWELL)
            self._farewells[status.source] = counts.tolist()
        for peer, (collectives, sent, received) in self._farewells.items():
            if collectives < self._collectives:
                self._give_up(f"rank {peer} exited before a collective of rank {self.rank}")
            if sent < self.received[peer]:
                self._give_up(f"rank {peer} exited without sending what rank {self.rank} awaits")
            if received < self.sent[peer]:
                self._give_up(f"rank {peer} exited without receiving what rank {self.rank} sent")

    def _give_up(self, reason: str) -> NoReturn:
        _abort(f"phikit: {reason}")

    def _say_farewell(self) -> None:
        for peer in range(self.size):
            counts = np.array([self._collectives, self.sent[peer], self.received[peer]], np.int64)
            self._posted.append((self.comm.Isend(counts, peer, FAREWELL), counts))

    def _await_farewells(self) -> None:
        while len(self._farewells) < self.size:
            heard = len(self._farewells)
            self._listen()
            if len(self._farewells) == heard:
                time.sleep(0.001)  # The others may have hours to go.
        for request, _ in self._posted:
            self.wait(request)


def _abort(message: str) -> NoReturn:
    sys.stdout.flush()
    print(f"{message}; ending the job", file=sys.stderr, flush=True)
    time.sleep(0.1)  # The launcher drops output that it has not yet passed on.
    MPI.COMM_WORLD.Abort(1)


def _leave(*_: Any) -> None:
    jobs, _jobs[:] = [*_jobs], []
    for job in jobs:
        job._say_farewell()
    for job in jobs:
        job._await_farewells()


@functools.cache
def end_job_on_failure() -> None:
    """Left alone, a rank that raises waits in MPI_Finalize for ranks that wait for it."""
    report = sys.excepthook

    def report_and_abort(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        report(kind, error, trace)
        if not MPI.Is_finalized() and MPI.COMM_WORLD.Get_size() > 1:
            _abort(f"phikit: rank {MPI.COMM_WORLD.Get_rank()} raised {kind.__name__}")

    sys.excepthook = report_and_abort
    atexit.register(_leave)
    # MPI deletes this attribute first thing if the user calls MPI.Finalize.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_leave), True)


def _share_cores(comm: Any) -> None:
    """Lower the thread counts to this rank's share of the cores that it may run on."""
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    cores = range(os.cpu_count() or 1)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else cores
    highest = np.array(max(allowed))
    machine.Allreduce(MPI.IN_PLACE, highest, MPI.MAX)
    claims = np.bincount([*allowed], minlength=int(highest) + 1)
    machine.Allreduce(MPI.IN_PLACE, claims)
    machine.Free()
    share = max(1, len(allowed) // int(claims[[*allowed]].max()))
    settings.set_num_threads(min(share, settings.get_num_threads()))
    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        library.set_num_threads(min(share, library.num_threads))
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # For libraries that load later.
        os.environ.setdefault(name, str(share))
