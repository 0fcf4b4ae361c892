"""Loads and stores by the threads of a launch: checked, carried out and counted."""

from collections.abc import Iterator, Sequence

import numpy as np

from .batch import Batch
from .conversions import WINDOWS
from .counters import Counters, SectorTally, bank_conflicts
from .faults import LaneFault, forbid
from .memory import WRITTEN, Memory, Region, RegionMap, out_of_bounds
from .races import GlobalHistory, SharedHistory

_SLOTS = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "V16"}


class AddressSpace:
    """Global memory and a kernel's variables, by generic address, for the length of a launch."""

    def __init__(self, memory: Memory, program, arguments: Sequence[bytes], count: bool):
        self.arguments = arguments
        self.counters = Counters()
        self.loaded_bytes = 0  # By each thread, from global memory, in the latest load.
        self.sectors_loaded = SectorTally()
        self.sectors_stored = SectorTally()
        self._memory = memory
        self._program = program
        self._count = count
        self._global_histories: dict[tuple[Region, int], GlobalHistory] = {}

    def begin(self, batch: Batch) -> None:
        """Give a batch fresh shared and local memory."""
        self._batch = batch
        self._variables = RegionMap()
        self._shared_histories: dict[Region, SharedHistory] = {}
        copies = {"shared": len(batch.block_indices), "local": batch.size}
        for variable in self._program.variables:
            region = variable.table or variable.region(copies.get(variable.space, 1))
            self._variables.add(region)
            if variable.space == "shared":
                cell_count = region.data.size // self._program.narrowest_shared_access
                self._shared_histories[region] = SharedHistory(cell_count)
            elif variable.space == "local":
                region.data.fill(0xCD)  # Not checked: compilers copy the padding of structures.
            elif variable.space == "param":
                region.data[: region.size] = np.frombuffer(self.arguments[variable.argument], "u1")

    def load(self, space: str | None, addresses: np.ndarray, width: int) -> np.ndarray:
        """`width` bytes for each active lane. A `space` of None takes generic addresses."""
        result = np.empty(len(addresses), _SLOTS[width])

        def load_from(region, part, lanes, offsets):
            index = self._slot_index(region, lanes, offsets, width)
            if region.space == "global":
                _check_written(region, index, width)
                self.loaded_bytes = width
                self.counters.bytes_loaded[width] += width * len(lanes)
                if self._count:
                    self.sectors_loaded.add(self._batch, lanes, offsets + region.base)
            elif region.space == "shared":
                self._shared_histories[region].load(self._batch, lanes, self._cells(index, width))
            result[part] = region.data.view(result.dtype).take(index)

        self._for_each_region(space, addresses, width, load_from)
        return result

    def store(self, space: str | None, addresses: np.ndarray, values: np.ndarray) -> None:
        """Store a row of `values` for each active lane."""
        width = values.itemsize * values.shape[1]
        values = values.view(_SLOTS[width])[:, 0]

        def store_to(region, part, lanes, offsets):
            index = self._slot_index(region, lanes, offsets, width)
            slots = region.data.view(values.dtype)
            if region.space == "global":
                if (region, width) not in self._global_histories:
                    self._global_histories[region, width] = GlobalHistory(len(slots))
                history = self._global_histories[region, width]
                history.store(self._batch, lanes, index, slots, values[part])
                if region.written is not None:
                    marks = np.full(width, WRITTEN, np.uint8).view(values.dtype)
                    region.written.view(values.dtype)[index] = marks
                self.counters.bytes_stored[width] += width * len(lanes)
                if self._count:
                    self.sectors_stored.add(self._batch, lanes, offsets + region.base)
                return
            if region.space == "shared":
                self._shared_histories[region].store(self._batch, lanes, self._cells(index, width))
            elif region.space != "local":
                raise LaneFault(f"store to {region}, which are read-only")
            slots[index] = values[part]

        self._for_each_region(space, addresses, width, store_to)

    def _for_each_region(self, space, addresses, width, access) -> None:
        addresses = addresses.view(np.int64)
        if WINDOWS.get(space):
            addresses = addresses + WINDOWS[space]
        if np.bitwise_or.reduce(addresses) % width:
            position = np.flatnonzero(addresses % width)[0]
            message = f"misaligned access of {width} bytes at {addresses[position]:#x}"
            raise LaneFault(message, position)
        for region, part in self._split(addresses, width):
            lanes, offsets = self._batch.lanes[part], addresses[part] - region.base
            try:
                if space not in (None, region.space):
                    raise LaneFault(f"out-of-bounds {space} access, which lands in {region}")
                if width > region.alignment:
                    raise LaneFault(
                        f"misaligned access of {width} bytes to {region}, "
                        f"declared with .align {region.alignment}"
                    )
                access(region, part, lanes, offsets)
            except LaneFault as fault:
                fault.position = np.arange(len(addresses))[part][fault.position]
                raise
            if self._count and region.space == "shared":
                self.counters.bank_conflicts += bank_conflicts(lanes, offsets, width)

    def _split(self, addresses, width) -> Iterator[tuple[Region, slice | np.ndarray]]:
        """Each region that is touched, with the positions that touch it. Mostly there is one."""
        part, rest = slice(None), addresses
        while True:
            lowest = int(rest.min())
            region = self._memory.regions.below(lowest) or self._variables.below(lowest)
            if region is None or lowest + width > region.base + region.size:
                position = np.argmax(addresses == lowest)
                raise LaneFault(out_of_bounds(lowest % 2**64, width, region), position)
            last = region.base + region.size - width
            if rest.max() <= last:
                yield region, part
                return
            positions = np.arange(len(addresses))[part]
            yield region, positions[rest <= last]
            part, rest = positions[rest > last], rest[rest > last]

    def _slot_index(self, region, lanes, offsets, width) -> np.ndarray:
        if region.space == "shared":
            offsets = offsets + self._batch.block_of.take(lanes) * region.stride
        elif region.space == "local":
            offsets = offsets + lanes * region.stride
        return offsets >> width.bit_length() - 1

    def _cells(self, index, width) -> np.ndarray:
        cells_per_slot = width // self._program.narrowest_shared_access
        return index[:, None] * cells_per_slot + np.arange(cells_per_slot)


def _check_written(region: Region, index: np.ndarray, width: int) -> None:
    if region.written is not None:
        marks = region.written.view(_SLOTS[width]).take(index).view(np.uint8)
        if not marks.min():
            forbid(marks.reshape(-1, width) == 0, f"read of unwritten memory in {region}")
