"""Instructions through which the lanes of a warp talk to each other."""

import numpy as np

from .batch import WARP, Batch
from .faults import forbid


def lane_masks(batch: Batch, lanes: np.ndarray) -> np.ndarray:
    """For each active lane, a bit for each lane of its warp that `lanes` picks."""
    flags = np.zeros(batch.size, bool)
    flags[lanes] = True
    return np.packbits(flags, bitorder="little").view(np.uint32).take(batch.lanes // WARP)


def must_wait(batch: Batch, members: np.ndarray) -> np.ndarray:
    """Which active lanes name a member that has neither arrived nor exited."""
    forbid(members >> batch.lanes % WARP & 1 == 0, "wrong member mask: it omits the thread itself")
    return members & lane_masks(batch, batch.alive) & ~lane_masks(batch, batch.lanes) != 0


def shuffle(mode: str, batch: Batch, value, lane_operand, bounds, members):
    lane = batch.lanes % WARP
    operand, segment = lane_operand & 31, bounds >> 8 & 31
    limit = lane & segment | bounds & 31 & ~segment
    if mode == "up":
        source = lane - operand
    elif mode == "down":
        source = lane + operand
    elif mode == "bfly":
        source = lane ^ operand
    else:
        source = lane & segment | operand & ~segment
    in_range = source >= limit if mode == "up" else source <= limit
    source = np.where(in_range, source, lane)
    forbid(members >> source & 1 == 0, "wrong member mask: it omits the lane that is read")
    source += batch.lanes - lane
    if not batch.converged:
        position = np.full(batch.size, -1)
        position[batch.lanes] = np.arange(len(lane))
        source = position.take(source)
        forbid(source < 0, "shuffle from an inactive lane")
    if len(members) > 1:
        forbid(members.take(source) != members, "wrong member mask: the lane read names another")
    return batch.spread(value).take(source), in_range


def vote(mode: str, batch: Batch, predicate, members):
    ayes = lane_masks(batch, batch.lanes[batch.spread(predicate)]) & members
    if mode == "ballot":
        return ayes
    unanimous = ayes == lane_masks(batch, batch.lanes) & members
    return {"all": unanimous, "any": ayes != 0, "uni": unanimous | (ayes == 0)}[mode]


def synchronize(batch: Batch, members) -> tuple:
    batch.clock += 1
    batch.warp_synced_at[batch.lanes // WARP] = batch.clock
    return ()
