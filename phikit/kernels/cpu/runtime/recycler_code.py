"""The `malloc` and `free` of the memory handler that `recycler` describes."""

from phikit.arrays.host import RECYCLED_FROM
from phikit.kernels.cpu.runtime.recycler import (
    FREE,
    KEPT_BYTES,
    LOCK,
    MALLOC,
    MAX_BYTES,
    NEXT,
    RING,
    SLOTS,
)
from phikit.kernels.cpu.runtime.words import call_address, exchange, fetch_add, read, write


def take(context: int, size: int) -> int:
    """The newest block of this size, which is the likeliest to be in cache, or else a fresh one."""
    while exchange(context, LOCK, 1):
        pass
    block, age = 0, 1
    while age <= SLOTS and not block:
        slot = RING + 2 * ((read(context, NEXT) - age) % SLOTS)
        if read(context, slot + 1) == size:
            block = exchange(context, slot, 0)
            fetch_add(context, KEPT_BYTES, -exchange(context, slot + 1, 0))
        age += 1
    exchange(context, LOCK, 0)
    return block if block else call_address(read(context, MALLOC), 0, size)


def keep(context: int, block: int, size: int) -> int:
    """Keep a block, and free the oldest ones to make room. With no block, free them all."""
    if block and not RECYCLED_FROM <= size <= MAX_BYTES:
        return call_address(read(context, FREE), 0, block, size)
    while exchange(context, LOCK, 1):
        pass
    room = MAX_BYTES - size if block else 0
    newest = oldest = fetch_add(context, NEXT, 1)
    while oldest == newest or read(context, KEPT_BYTES) > room:
        slot = RING + 2 * (oldest % SLOTS)
        if read(context, slot):
            call_address(
                read(context, FREE), 0, exchange(context, slot, 0), read(context, slot + 1)
            )
            fetch_add(context, KEPT_BYTES, -exchange(context, slot + 1, 0))
        oldest += 1
    if block:
        write(context, RING + 2 * (newest % SLOTS), block)
        write(context, RING + 2 * (newest % SLOTS) + 1, size)
        fetch_add(context, KEPT_BYTES, size)
    return exchange(context, LOCK, 0)
