"""Loading and launching a kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .access import AddressSpace
from .batch import WARP, Batch
from .counters import Counters
from .decode import decode
from .faults import Fault
from .memory import Memory, round_up
from .parse import parse
from .schedule import Scheduler

Dim3 = tuple[int, int, int]

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_STATIC_SHARED = 48 * 1024
_KNOWN_DIRECTIVES = {"maxntid", "reqntid", "minnctapersm", "maxnreg"}
# Enough lanes to hide the cost of a NumPy call, and few enough for operands to stay in cache.
_BATCH_LANES = 1 << 15


class Kernel:
    """The entry `name` of a PTX module, decoded once.

    A batch of blocks that executes more than `step_limit` instructions is taken to loop for ever.
    """

    def __init__(self, ptx: str, name: str, *, step_limit: int = 5_000_000):
        module = parse(ptx)
        entries = {key: value for key, value in module.functions.items() if value.is_entry}
        if name not in entries:
            raise Fault(f"unknown kernel '{name}', expected one of {list(entries)}")
        self.name = name
        self.step_limit = step_limit
        self.parameter_sizes = [parameter.size for parameter in entries[name].parameters]
        self._directives = entries[name].directives
        if unknown := self._directives.keys() - _KNOWN_DIRECTIVES:
            raise Fault(f"unknown directive '.{min(unknown)}'")
        self._program = decode(module, entries[name])
        self.shared_bytes = 0
        for variable in self._program.variables:
            if variable.space == "shared":
                start = round_up(self.shared_bytes, variable.declaration.alignment)
                self.shared_bytes = start + variable.declaration.size

    def launch(
        self,
        memory: Memory,
        grid: Dim3,
        block: Dim3,
        arguments: Sequence[bytes],
        *,
        blocks: Iterable[Dim3] | None = None,
        count: bool = False,
    ) -> Counters:
        """Run the grid, or only `blocks` of it. `count` turns on the costlier counters."""
        grid, block = tuple(map(int, grid)), tuple(map(int, block))
        arguments = [bytes(memoryview(argument)) for argument in arguments]
        self._check_launch(grid, block, arguments)
        address_space = AddressSpace(memory, self._program, arguments, count)
        counters = address_space.counters
        loads, stores = address_space.sectors_loaded, address_space.sectors_stored
        blocks_run = 0
        for indices in _batches(grid, blocks, _BATCH_LANES // round_up(math.prod(block), WARP)):
            batch = Batch(grid, block, indices, blocks_run)
            address_space.begin(batch)
            with np.errstate(all="ignore"):
                Scheduler(self._program, batch, address_space, count).run(self.step_limit)
            loads.end_batch()
            stores.end_batch()
            counters.warps += batch.size // WARP
            blocks_run += len(indices)
        counters.sectors_loaded, counters.block_sectors_loaded = (loads.by_request, loads.by_block)
        counters.sectors_stored, counters.block_sectors_stored = (
            stores.by_request,
            stores.by_block,
        )
        counters.distinct_sectors_loaded = loads.distinct()
        counters.distinct_sectors_stored = stores.distinct()
        return counters

    def _check_launch(self, grid: Dim3, block: Dim3, arguments: list[bytes]) -> None:
        for name, shape, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
            if len(shape) != 3 or not all(1 <= n <= m for n, m in zip(shape, limits, strict=True)):
                raise Fault(f"bad launch: {name} is {shape}, expected (1, 1, 1) to {limits}")
        most = min(_MAX_THREADS, math.prod(self._directives.get("maxntid", [_MAX_THREADS])))
        if math.prod(block) > most:
            raise Fault(f"bad launch: block {block} has more than {most} threads")
        if (required := self._directives.get("reqntid")) and block != (*required, 1, 1)[:3]:
            raise Fault(f"bad launch: block is {block}, expected .reqntid {required}")
        if (sizes := [len(argument) for argument in arguments]) != self.parameter_sizes:
            raise Fault(f"bad launch: arguments of {sizes} bytes, expected {self.parameter_sizes}")
        if self.shared_bytes > _MAX_STATIC_SHARED:
            raise Fault(
                f"bad launch: {self.shared_bytes} bytes of static shared memory, "
                f"expected at most {_MAX_STATIC_SHARED}"
            )


def _batches(grid: Dim3, chosen: Iterable[Dim3] | None, size: int) -> Iterator[np.ndarray]:
    """Block indices as rows of (x, y, z), at most `size` at a time."""
    if chosen is None:
        total = math.prod(grid)
        for start in range(0, total, size):
            numbers = np.arange(start, min(start + size, total))
            yield np.stack(np.unravel_index(numbers, grid, order="F"), axis=1)
        return
    indices = np.array(list(dict.fromkeys(map(tuple, chosen))), np.int64).reshape(-1, 3)
    outside = ((indices < 0) | (indices >= grid)).any(axis=1)
    if outside.any():
        raise Fault(f"bad launch: block {indices[outside][0].tolist()} is outside the grid {grid}")
    for start in range(0, len(indices), size):
        yield indices[start : start + size]
