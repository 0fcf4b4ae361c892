"""The compiled loop in which a caller and the workers share tasks.

Work is claimed, never assigned. The caller works too and waits only for chunks under way, so a
worker that is slow to wake, or has no core, delays nobody.
"""

from phikit.kernels.cpu.runtime.pool import (
    ASLEEP,
    BUSY,
    CHUNKS,
    FRAME,
    KERNEL,
    LIMIT,
    LOCK,
    SEAT_WORDS,
    SEATS,
    TABLE,
    TASKS,
    UNCLAIMED,
    UNFINISHED,
    WORKERS,
)
from phikit.kernels.cpu.runtime.words import (
    call_address,
    exchange,
    external,
    fetch_add,
    read,
    read_atomically,
    write,
)

CHUNKS_PER_THREAD = 16
POLLS_BEFORE_SLEEP = 200
"""Some 0.1 ms: enough to catch the next call of a script without the cost of being woken."""

yield_core = external("sched_yield")
acquire, release = external("PyThread_acquire_lock"), external("PyThread_release_lock")


def take_part(pool: int, kernel: int, table: int, frame: int, tasks: int, helpers: int) -> int:
    """Run a kernel's tasks with that many helpers. With no kernel, serve for ever in that seat."""
    is_worker, seat = kernel == 0, SEATS + SEAT_WORDS * helpers
    if not is_worker:
        limit, workers = read(pool, LIMIT), read(pool, WORKERS)
        helpers = helpers if helpers < limit else limit
        helpers = helpers if helpers < workers else workers
        if helpers == 0 or exchange(pool, BUSY, 1):
            return call_address(kernel, table, frame, 0, tasks)
        chunks = CHUNKS_PER_THREAD * (helpers + 1)
        chunks = chunks if chunks < tasks else tasks
        write(pool, KERNEL, kernel)
        write(pool, TABLE, table)
        write(pool, FRAME, frame)
        write(pool, TASKS, tasks)
        write(pool, CHUNKS, chunks)
        write(pool, UNFINISHED, chunks)
        exchange(pool, UNCLAIMED, chunks)
        seat = SEATS
        while seat < SEATS + SEAT_WORDS * helpers:
            if exchange(pool, seat + ASLEEP, 0):
                release(read(pool, seat + LOCK))
            seat += SEAT_WORDS
    else:
        acquire(read(pool, seat + LOCK), 1)

    polls = 0
    while True:
        # A call cannot end while a chunk is out, so after a claim its words are safe to read.
        chunk = fetch_add(pool, UNCLAIMED, -1) if read_atomically(pool, UNCLAIMED) > 0 else 0
        if chunk > 0:
            tasks, chunks = read(pool, TASKS), read(pool, CHUNKS)
            first, end = tasks * (chunks - chunk) // chunks, tasks * (chunks - chunk + 1) // chunks
            call_address(read(pool, KERNEL), read(pool, TABLE), read(pool, FRAME), first, end)
            fetch_add(pool, UNFINISHED, -1)
            polls = 0
        elif not is_worker and read_atomically(pool, UNFINISHED) == 0:
            exchange(pool, BUSY, 0)
            return 0
        elif is_worker and polls >= POLLS_BEFORE_SLEEP:
            exchange(pool, seat + ASLEEP, 1)
            # A call that began just now saw this worker awake, so look once more.
            if read_atomically(pool, UNCLAIMED) <= 0 or not exchange(pool, seat + ASLEEP, 0):
                acquire(read(pool, seat + LOCK), 1)
            polls = 0
        else:
            yield_core()
            polls += 1
