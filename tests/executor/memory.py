"""Device global memory: sparse allocations that know which of their bytes were written."""

import bisect
import contextlib
import mmap
import sys

import numpy as np

from .faults import Fault

WIDEST_ACCESS = 16
WRITTEN = 0xFF

_FIRST_ADDRESS = 0x7F00_0000_0000
_GAP = 1 << 24
_SPARSE_FROM = 1 << 20
_SMALL_PAGES_FROM = 1 << 30
# Without this flag Linux refuses to map more than it could back. Python names it only from 3.13.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def sparse_zeros(count: int, dtype=np.uint8) -> np.ndarray:
    """Zeros that cost only the pages that get written."""
    nbytes = count * np.dtype(dtype).itemsize
    if nbytes < _SPARSE_FROM:
        return np.zeros(count, dtype)
    pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    if nbytes >= _SMALL_PAGES_FROM and sys.platform == "linux":
        # With huge pages, each scattered byte would cost 2 MB. A kernel without them refuses.
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype)


class Region:
    """An allocation or a variable. Shared ones have a copy per block, local ones per thread."""

    def __init__(self, space: str, base: int, size: int, alignment: int, copies: int = 1):
        self.space = space
        self.base = base
        self.size = size
        self.alignment = alignment
        self.stride = round_up(size, WIDEST_ACCESS)
        self.data = sparse_zeros(self.stride * copies)
        # A mark for each byte of global memory; None once no byte needs checking.
        self.written: np.ndarray | None = None

    def __str__(self) -> str:
        return f"the {self.size} bytes of {self.space} memory at {self.base:#x}"


class RegionMap:
    """Regions by address."""

    def __init__(self):
        self._bases: list[int] = []
        self._regions: dict[int, Region] = {}

    def add(self, region: Region) -> None:
        bisect.insort(self._bases, region.base)
        self._regions[region.base] = region

    def remove(self, region: Region) -> None:
        del self._bases[bisect.bisect_left(self._bases, region.base)]
        del self._regions[region.base]

    def below(self, address: int) -> Region | None:
        """The last region that starts at or before `address`."""
        index = bisect.bisect_right(self._bases, address)
        return self._regions[self._bases[index - 1]] if index else None


def out_of_bounds(address: int, nbytes: int, nearest: Region | None) -> str:
    message = f"out-of-bounds access of {nbytes} bytes at {address:#x}"
    if nearest is None or address - nearest.base - nearest.size >= _GAP // 2:
        return f"{message}, which is unmapped or freed"
    return f"{message}, offset {address - nearest.base} of {nearest}"


class Memory:
    """Device global memory. Addresses are never reused, so a stale pointer always faults."""

    def __init__(self):
        self.regions = RegionMap()
        self._next_address = _FIRST_ADDRESS

    def allocate(self, nbytes: int) -> int:
        """The 256-byte aligned address of `nbytes` unwritten bytes between unmapped gaps."""
        if nbytes < 0:
            raise Fault(f"bad allocation of {nbytes} bytes")
        region = Region("global", self._next_address, int(nbytes), alignment=256)
        region.written = sparse_zeros(region.stride)
        self.regions.add(region)
        self._next_address += round_up(region.size, 256) + _GAP
        return region.base

    def free(self, address: int) -> None:
        region = self.regions.below(address)
        if region is None or region.base != address:
            raise Fault(f"bad free: no allocation starts at {address:#x}")
        self.regions.remove(region)

    def write(self, address: int, data) -> None:
        """Copy in a bytes-like object, or a contiguous array in the order of its memory."""
        if isinstance(data, np.ndarray):
            if not data.flags.forc:
                raise ValueError(f"write: 'data' has strides {data.strides}, expected contiguous")
            data = data.ravel(order="K").view(np.uint8)
        else:
            data = np.frombuffer(data, np.uint8)
        region, span = self._locate(address, data.size)
        region.data[span] = data
        if data.size == region.size:
            region.written = None
        elif region.written is not None:
            region.written[span] = WRITTEN

    def read(self, address: int, nbytes: int, *, check: bool = True) -> np.ndarray:
        """A copy of the bytes. With `check=False`, those never written read as zero."""
        region, span = self._locate(address, nbytes)
        if check and region.written is not None and not region.written[span].all():
            offset = span.start + int(region.written[span].argmin())
            raise Fault(f"host read of unwritten memory, offset {offset} of {region}")
        return region.data[span].copy()

    def _locate(self, address: int, nbytes: int) -> tuple[Region, slice]:
        address, nbytes = int(address), int(nbytes)
        region = self.regions.below(address)
        if region is None or nbytes < 0 or address + nbytes > region.base + region.size:
            raise Fault(f"{out_of_bounds(address, nbytes, region)}, by the host")
        return region, slice(address - region.base, address - region.base + nbytes)
