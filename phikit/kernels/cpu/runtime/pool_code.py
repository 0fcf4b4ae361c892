"""The compiled loop in which a caller and the workers share tasks.

Each thread has a share of the tasks, the same from call to call, so that data stays in its core's
cache. It claims that share chunk by chunk and then whatever is left of the others. The caller waits
only for chunks under way, so a worker that is slow to wake, or has no core, delays nobody.
"""

from phikit.kernels.cpu.runtime import pool as at
from phikit.kernels.cpu.runtime.words import (
    call_address,
    exchange,
    external,
    fetch_add,
    inline,
    read,
    read_atomically,
    write,
)
from phikit.kernels.cpu.target import WORD

CHUNKS_PER_SHARE = 12
POLLS_BEFORE_SLEEP = 400
"""Some 0.1 ms: enough to catch the next call of a script without the cost of being woken."""

yield_core, sleep = external("sched_yield"), external("usleep")
acquire, release = external("PyThread_acquire_lock"), external("PyThread_release_lock")
save_modes, adopt_modes = external("fegetenv"), external("fesetenv")


def take_part(pool: int, kernel: int, table: int, frame: int, tasks: int, helpers: int) -> int:
    """Run a kernel's tasks with that many helpers."""
    limit, workers = read(pool, at.LIMIT), read(pool, at.WORKERS)
    helpers = helpers if helpers < limit else limit
    helpers = helpers if helpers < workers else workers
    if helpers == 0 or exchange(pool, at.BUSY, 1):
        return call_address(kernel, table, frame, 0, tasks)
    # Or the bits would depend on who ran a chunk, once the caller flushes subnormals to zero.
    save_modes(pool + at.FLOAT_MODES * WORD)
    write(pool, at.KERNEL, kernel)
    write(pool, at.TABLE, table)
    write(pool, at.FRAME, frame)
    write(pool, at.TASKS, tasks)
    write(pool, at.SHARES, helpers + 1)
    write(pool, at.UNFINISHED, (helpers + 1) * CHUNKS_PER_SHARE)
    while helpers >= 0:
        seat = _seat(pool, helpers)
        exchange(seat, at.UNCLAIMED, CHUNKS_PER_SHARE)
        if exchange(seat, at.ASLEEP, 0):
            release(read(seat, at.LOCK))
        helpers -= 1
    _work(pool, 0)
    polls = 0
    while read_atomically(pool, at.UNFINISHED):
        # A worker may have lost its core in mid-chunk. The system moves it here if this one idles.
        sleep(20) if polls > POLLS_BEFORE_SLEEP else yield_core()
        polls += 1
    return exchange(pool, at.BUSY, 0)


@inline
def _seat(pool: int, number: int) -> int:
    return pool + (at.SEATS + at.SEAT_WORDS * number) * WORD


def serve(seat: int) -> int:
    """A worker's whole life."""
    pool, number, polls = read(seat, at.POOL), read(seat, at.NUMBER), 0
    acquire(read(seat, at.LOCK), 1)
    while polls >= 0:
        if read_atomically(seat, at.UNCLAIMED) > 0:
            _work(pool, number)
            polls = 0
        elif polls < POLLS_BEFORE_SLEEP:
            yield_core()
            polls += 1
        else:
            exchange(seat, at.ASLEEP, 1)
            # A call that began just now saw this worker awake, so look once more.
            if read_atomically(seat, at.UNCLAIMED) <= 0 or not exchange(seat, at.ASLEEP, 0):
                acquire(read(seat, at.LOCK), 1)
            polls = 0
    return 0


@inline
def _work(pool: int, number: int) -> None:
    shares, done, offset = read(pool, at.SHARES), 0, 0
    while offset < shares:
        share = (number + offset) % shares
        left = fetch_add(_seat(pool, share), at.UNCLAIMED, -1)
        if left <= 0:
            offset += 1
            continue
        # A call cannot end while a chunk is out, so after a claim its words are safe to read.
        if number and not done:
            adopt_modes(pool + at.FLOAT_MODES * WORD)
        tasks, chunks = read(pool, at.TASKS), read(pool, at.SHARES) * CHUNKS_PER_SHARE
        chunk = (share + 1) * CHUNKS_PER_SHARE - left
        first, end = tasks * chunk // chunks, tasks * (chunk + 1) // chunks
        if first < end:
            table, frame = read(pool, at.TABLE), read(pool, at.FRAME)
            call_address(read(pool, at.KERNEL), table, frame, first, end)
        done += 1
    fetch_add(pool, at.UNFINISHED, -done)
