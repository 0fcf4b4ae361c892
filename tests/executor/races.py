"""Finds accesses by different threads that no barrier puts in order."""

import numpy as np

from .batch import WARP, Batch
from .faults import forbid
from .memory import sparse_zeros

# A stamp is `clock << _CLOCK_SHIFT | who`, and zero for "never". `who` is a thread of the block,
# or, where several have read, one of these.
_SEVERAL_IN_WARP = 1024  # Plus the number of the warp's first thread.
_SEVERAL_WARPS = 2048
_CLOCK_SHIFT = 12
_WHO = (1 << _CLOCK_SHIFT) - 1


def _warp(stamps):
    return (stamps & _WHO & ~_SEVERAL_IN_WARP) // WARP


def _own_stamps(batch: Batch, lanes):
    return batch.thread_of.take(lanes) | batch.clock << _CLOCK_SHIFT


def _unordered(batch: Batch, lanes, own, stamps):
    """Where `stamps` record another thread's access, with no barrier since."""
    recent = stamps >= batch.block_synced_at << _CLOCK_SHIFT
    if not recent.any():
        return recent
    warp_synced_at = batch.warp_synced_at.take(lanes // WARP)
    synced = (_warp(stamps) == _warp(own)) & (stamps >> _CLOCK_SHIFT < warp_synced_at)
    return recent & ~synced & ((stamps ^ own) & _WHO != 0)


class SharedHistory:
    """The last writer and the readers of each cell of a shared variable.

    A cell is as wide as the kernel's narrowest access. `cells` has a row for each lane.
    """

    def __init__(self, cell_count: int):
        self._writer = np.zeros(cell_count, np.int64)
        self._readers = np.zeros(cell_count, np.int64)

    def load(self, batch: Batch, lanes: np.ndarray, cells: np.ndarray) -> None:
        lanes = lanes[:, None]
        own = _own_stamps(batch, lanes)
        writer = self._writer.take(cells)
        forbid(writer == 0, "read of unwritten shared memory")
        forbid(_unordered(batch, lanes, own, writer), _race("read", "write"))
        earlier = self._readers.take(cells)
        self._readers[cells] = own
        simultaneous = self._readers.take(cells)
        follows = earlier >= batch.block_synced_at << _CLOCK_SHIFT
        crowded = (simultaneous != own) | _unordered(batch, lanes, own, earlier)
        other_warp = (_warp(simultaneous) != _warp(own)) | follows & (_warp(earlier) != _warp(own))
        warp_stamps = np.broadcast_to(own & -WARP | _SEVERAL_IN_WARP, cells.shape)
        self._readers[cells[crowded]] = warp_stamps[crowded]
        self._readers[cells[other_warp]] = batch.clock << _CLOCK_SHIFT | _SEVERAL_WARPS

    def store(self, batch: Batch, lanes: np.ndarray, cells: np.ndarray) -> None:
        lanes = lanes[:, None]
        own = _own_stamps(batch, lanes)
        forbid(_unordered(batch, lanes, own, self._readers.take(cells)), _race("write", "read"))
        forbid(_unordered(batch, lanes, own, self._writer.take(cells)), _race("write", "write"))
        self._writer[cells] = own
        forbid(self._writer.take(cells) != own, _race("write", "write"))


def _race(access: str, earlier: str) -> str:
    return f"shared-memory race: no barrier between this {access} and another thread's {earlier}"


class GlobalHistory:
    """Who last stored to each slot of an allocation, among a launch's stores of one width."""

    _BLOCK_SHIFT = 36

    def __init__(self, slot_count: int):
        self._writer = sparse_zeros(slot_count, np.int64)

    def store(self, batch: Batch, lanes, index, slots: np.ndarray, values: np.ndarray) -> None:
        """Do `slots[index] = values`, unless the outcome would depend on the order of threads."""
        message = "global-memory race: two threads write different values to one address"
        block = batch.block_of.take(lanes) + batch.first_block
        own = _own_stamps(batch, lanes)
        earlier = self._writer.take(index)
        if earlier.any():
            stamps = earlier & (1 << self._BLOCK_SHIFT) - 1
            other_block = (earlier != 0) & (earlier >> self._BLOCK_SHIFT != block)
            unordered = other_block | _unordered(batch, lanes, own, stamps)
            forbid(unordered & (slots.take(index) != values), message)
        self._writer[index] = block << self._BLOCK_SHIFT | own
        slots[index] = values
        if not (index[1:] > index[:-1]).all():
            forbid(slots.take(index) != values, message)
