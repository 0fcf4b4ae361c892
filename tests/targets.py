"""Where a test runs: on the CPU, as real PTX in the executor, or on a GPU.

    def test_add(target):  # All three. The `ptx` fixture gives the executor alone.
        x = np.arange(12.0).reshape(3, 4)[::-1, 1:]
        assert_array_equal(target.get(pk.add(target.put(x), 1)), x + 1)

Outside pytest, write `with ptx_target() as ptx:`.

Every target has:

- `name`: "cpu", "ptx" or "gpu".
- `put(view)`: a copy with the same shape, strides, dtype, writability and address modulo 16.
  Slice or transpose the copy to get views that share memory. On ptx, any access outside the
  bytes that the view spans is a `Fault`.
- `get(result)`: a NumPy copy, made without running a kernel.
- `driver`: None on the CPU.

The ptx target also has `sparse(shape, dtype)` for huge arrays of zeros that cost only the pages
written, `sparse(..., written=False)` for a huge `out`, and `set(view, values)` to fill a part. Read
parts with `get(array[-100:])`. Its driver is an `ExecutorDriver`, which starts each test afresh:

- `launches`, `waits` and `log` (both, in order); `clear()` forgets them. `counters` is their sum.
- `allocations`: the bytes at each live pointer. `held`: what waits for the next copy to the host.
- `count = True` turns on the sector, bank and bytes-in-flight counters.
- `blocks = first_and_last`, or any function of the kernel's name and grid, runs only the blocks
  that it returns, or all for None.
- `with driver.options(count=True, blocks=...):` sets those two for a while.

A second executor, `driver_for(1)`, stands for another GPU in the same machine.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from phikit import dispatch
from phikit.arrays import driver as seam
from phikit.arrays.adopt import adopt
from phikit.arrays.device_array import Allocation, DeviceArray
from phikit.arrays.driver import DEFAULT_STREAM, Binary, Dim3
from phikit.arrays.host import view_of
from phikit.arrays.operand import VECTOR_BYTES, Device, Spec, dense_strides
from phikit.dtypes import as_dtype
from phikit.errors import DeviceError
from tests.executor import Counters, Fault, Kernel, Memory

GPU = Device("cuda", 0)


class Launch(NamedTuple):
    name: str
    grid: Dim3
    block: Dim3
    stream: int
    counters: Counters


class Wait(NamedTuple):
    stream: int
    other: int


def first_and_last(name: str, grid: Dim3) -> list[Dim3]:
    """The blocks at the corners of a grid."""
    xs, ys, zs = ((0, size - 1) for size in grid)
    return [(x, y, z) for x in xs for y in ys for z in zs]


@functools.cache
def _decoded(ptx: str, name: str) -> Kernel:
    return Kernel(ptx, name)


class ExecutorDriver:
    """A `Driver` that runs each launch at once, in the PTX executor."""

    name = "NVIDIA H100 (PTX executor)"
    compute_capability = (9, 0)
    addresses = None

    def __init__(self, memory: Memory):
        self.memory = memory
        self.allocations: dict[int, int] = {}
        self.log: list[Launch | Wait] = []
        self.held: list[object] = []
        self.count = False
        self.blocks: Callable[[str, Dim3], Iterable[Dim3] | None] | None = None
        # The executor's regions start aligned, so a misaligned view has bytes before it. Loads
        # from them fault since they are unwritten; stores are looked for after each launch.
        self.padding: dict[int, int] = {}

    @property
    def launches(self) -> list[Launch]:
        return [event for event in self.log if isinstance(event, Launch)]

    @property
    def waits(self) -> list[Wait]:
        return [event for event in self.log if isinstance(event, Wait)]

    @property
    def counters(self) -> Counters:
        return sum((launch.counters for launch in self.launches), Counters())

    def clear(self) -> None:
        self.log.clear()
        self.held.clear()

    @contextlib.contextmanager
    def options(self, *, count=False, blocks=None) -> Iterator["ExecutorDriver"]:
        with mock.patch.multiple(self, count=count, blocks=blocks):
            yield self

    def load(self, binary: Binary) -> Kernel:
        return _decoded(binary.ptx, binary.name)

    def launch(self, kernel, grid, block, arguments, stream) -> None:
        blocks = self.blocks and self.blocks(kernel.name, grid)
        counters = kernel.launch(
            self.memory, grid, block, arguments, blocks=blocks, count=self.count
        )
        self.log.append(Launch(kernel.name, tuple(grid), tuple(block), stream, counters))
        for pointer, nbytes in self.padding.copy().items():
            region = self.memory.regions.below(pointer)
            if pointer in self.padding and region.written[:nbytes].any():
                del self.padding[pointer]
                raise Fault(f"out-of-bounds store before offset {nbytes} of {region}")

    def allocate(self, nbytes, stream) -> int:
        pointer = self.memory.allocate(nbytes)
        self.allocations[pointer] = nbytes
        return pointer

    def free(self, pointer, stream) -> None:
        self.memory.free(pointer)
        del self.allocations[pointer]
        self.padding.pop(pointer, None)

    def copy_to_device(self, pointer, source, stream) -> None:
        self.memory.write(pointer, source)

    def copy_to_host(self, destination, pointer, stream) -> None:
        assert destination.flags.forc
        destination.ravel("K").view(np.uint8)[:] = self.memory.read(pointer, destination.nbytes)
        self.held.clear()

    def wait(self, stream, other) -> None:
        self.log.append(Wait(stream, other))

    def keep_alive(self, owner, stream) -> None:
        self.held.append(owner)


def _span_of(view: np.ndarray) -> tuple[Spec, np.ndarray, int]:
    """A view's layout, all the bytes that it spans, and their address modulo 16."""
    operand = adopt(view, "view")
    low, high = operand.spec.byte_range()
    first = operand._replace(pointer=operand.pointer + low)
    span = view_of(Spec((high - low,), (1,), np.dtype(np.uint8)), first, writable=False)
    return operand.spec, span, first.pointer % VECTOR_BYTES


def _laid_over(span: np.ndarray, spec: Spec) -> np.ndarray:
    return np.ndarray(spec.shape, spec.dtype, span, -spec.byte_range()[0], spec.strides)


class CpuTarget:
    name = "cpu"
    driver = None

    def put(self, view) -> np.ndarray:
        view = np.asarray(view)
        spec, span, misalignment = _span_of(view)
        memory = np.empty(span.size + VECTOR_BYTES, np.uint8)
        memory = memory[(misalignment - memory.ctypes.data) % VECTOR_BYTES :][: span.size]
        memory[:] = span
        copy = _laid_over(memory, spec)
        copy.flags.writeable = adopt(view, "view").writable
        return copy

    def get(self, result) -> np.ndarray:
        return np.array(result)


class GpuTarget:
    name = "gpu"

    def __init__(self, driver):
        self.driver = driver

    def put(self, view) -> DeviceArray:
        view = np.asarray(view)
        spec, span, misalignment = _span_of(view)
        memory = self._allocate(misalignment, span.size)
        start = memory.pointer + misalignment
        if span.size:
            self.driver.copy_to_device(start, span, DEFAULT_STREAM)
        pointer, writable = start - spec.byte_range()[0], adopt(view, "view").writable
        return DeviceArray(spec._replace(device=GPU), pointer, memory, writable=writable)

    def get(self, result) -> np.ndarray:
        operand = adopt(result, "result")
        assert operand.spec.device == GPU
        low, high = operand.spec.byte_range()
        span = np.empty(high - low, np.uint8)
        if span.size:
            self.driver.copy_to_host(span, operand.pointer + low, operand.stream)
        return _laid_over(span, operand.spec).copy(order="K")

    def _allocate(self, padding: int, nbytes: int) -> Allocation:
        return Allocation(self.driver, nbytes and padding + nbytes)


class PtxTarget(GpuTarget):
    name = "ptx"

    def sparse(self, shape, dtype, *, written=True) -> DeviceArray:
        shape, dtype = tuple(np.atleast_1d(shape).tolist()), as_dtype(dtype)
        spec = Spec(shape, dense_strides(shape, dtype.itemsize), dtype, GPU)
        memory = Allocation(self.driver, spec.size * dtype.itemsize)
        if written:
            self.driver.memory.regions.below(memory.pointer).written = None
        return DeviceArray(spec, memory.pointer, memory)

    def set(self, view: DeviceArray, values) -> None:
        region, cells = self._cells(view, "data")
        cells[...] = values
        if region.written is not None:
            self._cells(view, "written")[1][...] = np.frombuffer(b"\xff" * 16, view.dtype)[0]

    def get(self, result) -> np.ndarray:
        # Only the elements are read: a view of a sparse array can span more than fits in memory.
        spec = adopt(result, "result").spec
        assert spec.device == GPU
        if not spec.size:
            return np.empty(spec.shape, spec.dtype)
        region, cells = self._cells(result, "data")
        if region.written is not None and 0 in self._cells(result, "written")[1].tobytes():
            raise Fault(f"host read of unwritten elements in {region}")
        return cells.copy(order="K")

    def _cells(self, array, field: str):
        """The region that holds `array`, and its `data` or `written` laid out like the array."""
        spec, pointer, *_ = adopt(array, "array")
        region = self.driver.memory.regions.below(pointer)
        buffer, offset = getattr(region, field), pointer - region.base
        return region, np.ndarray(spec.shape, spec.dtype, buffer, offset, spec.strides)

    def _allocate(self, padding: int, nbytes: int) -> Allocation:
        memory = super()._allocate(padding, nbytes)
        if padding and nbytes:
            self.driver.padding[memory.pointer] = padding
        return memory


_memory = Memory()
_executors = {0: ExecutorDriver(_memory), 1: ExecutorDriver(_memory)}


def _open_executor(ordinal: int) -> ExecutorDriver:
    if ordinal not in _executors:
        raise DeviceError(f"there is no cuda:{ordinal}, expected cuda:0 to cuda:1")
    return _executors[ordinal]


def _device_of(pointer: int) -> int:
    region = _memory.regions.below(pointer)
    if pointer and (region is None or pointer > region.base + region.size):
        raise DeviceError("no allocation holds it")
    return int(bool(pointer) and region.base in _executors[1].allocations)


@contextlib.contextmanager
def ptx_target() -> Iterator[PtxTarget]:
    """Put the executor in the place of the GPU. Fails without the `cuda` extra."""
    device = SimpleNamespace(compute_capability=ExecutorDriver.compute_capability)
    for executor in _executors.values():
        executor.clear()
        executor.count, executor.blocks = False, None
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        mock.patch.dict(seam.drivers, clear=True),
        mock.patch.multiple(seam, open_driver=_open_executor, device_of=_device_of),
    ):
        dispatch.note_change()  # They hold kernels that another driver loaded.
        try:
            yield PtxTarget(_executors[0])
        finally:
            dispatch.note_change()


has_gpu = functools.cache(seam.has_gpu)
