"""The threads of several blocks, side by side as lanes of NumPy arrays, and their registers."""

import math
from dataclasses import dataclass

import numpy as np

from .memory import round_up

WARP = 32
# The value of a register that nothing has written: garbage, but the same on every run.
_POISON = np.array([0xCDCDCDCDCDCDCDCD], np.uint64)
_AXES = {"x": 0, "y": 1, "z": 2}

SPECIAL_REGISTERS = {"%laneid"} | {
    f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in _AXES
}


class Batch:
    """Whole blocks, each padded to whole warps with lanes that never run.

    `lanes` lists, in ascending order, the lanes that execute the current instruction. Values go
    to and from instructions with one element for each of those, or a single one for them all.
    """

    def __init__(self, grid, block, block_indices: np.ndarray, first_block: int):
        self.grid = grid
        self.block = block
        self.block_indices = block_indices
        self.first_block = first_block  # How many blocks of the launch ran before these.
        self.lanes_per_block = round_up(math.prod(block), WARP)
        self.size = len(block_indices) * self.lanes_per_block
        self.block_of = np.repeat(np.arange(len(block_indices)), self.lanes_per_block)
        self.thread_of = np.tile(np.arange(self.lanes_per_block), len(block_indices))
        self.alive = self.thread_of < math.prod(block)
        self.values: dict[Register, np.ndarray] = {}
        # The clock ticks at each barrier. Accesses from before a thread's last one cannot race.
        self.clock = 1
        self.block_synced_at = 1
        self.warp_synced_at = np.zeros(self.size // WARP, np.int64)
        self.activate(np.flatnonzero(self.alive))

    def activate(self, lanes: np.ndarray) -> None:
        self.lanes = lanes
        self.converged = len(lanes) == self.size

    def select(self, values: np.ndarray) -> np.ndarray:
        """The active lanes' part of an array over all lanes."""
        return values if self.converged or len(values) == 1 else values.take(self.lanes)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """An element for each active lane, even if all agree."""
        return values if len(values) == len(self.lanes) else np.repeat(values, len(self.lanes))

    def active_warps(self) -> int:
        if self.converged:
            return self.size // WARP
        warps = self.lanes // WARP
        return 1 + np.count_nonzero(warps[1:] != warps[:-1])

    def special_register(self, name: str) -> np.ndarray:
        if name == "%laneid":
            return self.select(self.thread_of) % WARP
        kind, axis = name[:-2], _AXES[name[-1]]
        if kind == "%tid":
            return self.select(self.thread_of) // math.prod(self.block[:axis]) % self.block[axis]
        if kind == "%ctaid":
            return self.block_indices[:, axis].take(self.select(self.block_of))
        return np.array([(self.block if kind == "%ntid" else self.grid)[axis]])

    def describe(self, lane: int) -> str:
        thread = np.unravel_index(self.thread_of[lane], self.block, order="F")
        block = self.block_indices[self.block_of[lane]]
        return f"thread {tuple(map(int, thread))} of block {tuple(map(int, block))}"


@dataclass(eq=False, slots=True)
class Register:
    """A register holds bits. `dtype` is the unsigned type of its width, or bool."""

    dtype: np.dtype
    # One that lives within a basic block keeps only the active lanes, which saves a scatter
    # and a gather on every use in divergent code.
    temporary: bool = False

    def read(self, batch: Batch, dtype: np.dtype) -> np.ndarray:
        values = batch.values.get(self)
        if values is None:
            values = _POISON.astype(self.dtype)
        elif not self.temporary:
            values = batch.select(values)
        if dtype.itemsize != self.dtype.itemsize:
            values = values.astype(f"u{dtype.itemsize}")
        return values.view(dtype)

    def write(self, batch: Batch, values: np.ndarray) -> None:
        # A view may share memory with a register that a later partial write changes in place.
        if values.base is not None:
            values = values.copy()
        if values.itemsize == self.dtype.itemsize:
            values = values.view(self.dtype)
        else:
            values = values.astype(self.dtype)  # Extends the sign of a signed value.
        if batch.converged or self.temporary:
            batch.values[self] = values
            return
        whole = batch.values.get(self)
        if whole is None or len(whole) == 1:
            filler = _POISON.astype(self.dtype) if whole is None else whole
            whole = batch.values[self] = np.repeat(filler, batch.size)
        whole[batch.lanes] = values
