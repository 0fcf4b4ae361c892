"""What a launch cost, in the units that a profiler reports."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np

from .batch import WARP, Batch, Register

_SECTOR_BYTES = 32
_SECTOR_BITS = 43  # Of a 48-bit address.
_BANKS = 32
_BANK_BYTES = 4


@dataclass
class Counters:
    """Adding two sums every field but `bytes_in_flight`, which takes the larger."""

    warps: int = 0
    # Executions by a warp with at least one active lane, by full opcode.
    instructions: Counter[str] = field(default_factory=Counter)
    # Global memory, by the bytes that one thread moves in one instruction.
    bytes_loaded: Counter[int] = field(default_factory=Counter)
    bytes_stored: Counter[int] = field(default_factory=Counter)

    # The rest stay zero without `count=True`.
    # 32-byte sectors of global memory, distinct within each request of a warp.
    sectors_loaded: int = 0
    sectors_stored: int = 0
    # Distinct within each block: the traffic behind an L1 that holds a block's working set.
    block_sectors_loaded: int = 0
    block_sectors_stored: int = 0
    # Distinct within the launch: the least traffic that any cache could leave.
    distinct_sectors_loaded: int = 0
    distinct_sectors_stored: int = 0
    # Extra passes that shared-memory requests need because words share a bank.
    bank_conflicts: int = 0
    # The most global bytes that one thread loads before it uses any of them.
    bytes_in_flight: int = 0

    def __add__(self, other: "Counters") -> "Counters":
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        sums["bytes_in_flight"] = max(self.bytes_in_flight, other.bytes_in_flight)
        return Counters(**sums)


def _distinct(*parts: np.ndarray) -> np.ndarray:
    # Several times faster than np.unique on these nearly sorted keys.
    keys = np.sort(np.concatenate(parts), kind="stable")
    return keys[np.concatenate(([True], keys[1:] != keys[:-1]))]


class SectorTally:
    """The sectors of a launch's loads, or of its stores."""

    def __init__(self):
        self.by_request = 0
        self.by_block = 0
        self._in_batch: list[np.ndarray] = []
        self._in_launch: list[np.ndarray] = []

    def add(self, batch: Batch, lanes: np.ndarray, addresses: np.ndarray) -> None:
        keys = _distinct(lanes // WARP << _SECTOR_BITS | addresses // _SECTOR_BYTES)
        self.by_request += len(keys)
        blocks = batch.block_of.take((keys >> _SECTOR_BITS) * WARP)
        self._in_batch.append(blocks << _SECTOR_BITS | keys & (1 << _SECTOR_BITS) - 1)

    def end_batch(self) -> None:
        if self._in_batch:
            keys = _distinct(*self._in_batch)
            self.by_block += len(keys)
            self._in_launch.append(_distinct(keys & (1 << _SECTOR_BITS) - 1))
            self._in_batch.clear()

    def distinct(self) -> int:
        return len(_distinct(*self._in_launch)) if self._in_launch else 0


def bank_conflicts(lanes: np.ndarray, offsets: np.ndarray, width: int) -> int:
    """Replays of one shared access. Wide accesses go half or a quarter of a warp at a time."""
    unit = max(width, _BANK_BYTES)
    units_per_pass = _BANKS * _BANK_BYTES // unit
    # Lanes that touch the same word are served together.
    keys = _distinct(lanes // units_per_pass << 32 | offsets // unit)
    passes, banks = keys >> 32, keys % units_per_pass
    depths = np.bincount(passes * _BANKS + banks, minlength=(passes[-1] + 1) * _BANKS)
    return int(np.maximum(depths.reshape(-1, _BANKS).max(axis=1) - 1, 0).sum())


class LoadsInFlight:
    """Follows each thread's global loads. Using any of them waits for all, and ends a round."""

    def __init__(self, batch: Batch):
        self.most = 0
        self._batch = batch
        self._pending = np.zeros(batch.size, np.int32)
        self._round = np.ones(batch.size, np.int32)
        self._loaded_in_round: dict[Register, np.ndarray] = {}

    def step(self, instruction, loaded_bytes: int) -> None:
        """Account for an instruction that has just run."""
        lanes = slice(None) if self._batch.converged else self._batch.lanes
        rounds = [
            self._loaded_in_round[register][lanes]
            for register in instruction.reads
            if register in self._loaded_in_round
        ]
        result_round = None
        if rounds:
            latest = np.maximum.reduce(rounds)
            if instruction.opcode.startswith("mov."):
                result_round = latest  # The assembler renames registers instead of moving.
            else:
                waits = latest == self._round[lanes]
                self._round[lanes] += waits
                self._pending[lanes] *= ~waits
        if loaded_bytes:
            self._pending[lanes] += loaded_bytes
            self.most = max(self.most, int(self._pending[lanes].max()))
            result_round = self._round[lanes]
        for register in instruction.writes:
            if result_round is not None and register not in self._loaded_in_round:
                self._loaded_in_round[register] = np.zeros_like(self._round)
            if register in self._loaded_in_round:
                self._loaded_in_round[register][lanes] = 0 if result_round is None else result_round
