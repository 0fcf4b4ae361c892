"""A planned CUDA call: one launch or two, with all parameters but the operands packed."""

import contextlib
import functools
import struct
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NamedTuple

from phikit import loading
from phikit.arrays.driver import Binary, Driver, driver_for
from phikit.arrays.operand import CPU, VECTOR_BYTES, Operand
from phikit.kernels import cache
from phikit.kernels.call import Call, Step
from phikit.kernels.cuda.geometry import Placement
from phikit.kernels.cuda.job import job_of
from phikit.kernels.cuda.plan_elementwise import plan_elementwise
from phikit.kernels.cuda.plan_reduction import Plan, plan_reduction
from phikit.kernels.cuda.variants import THREADS, Launch, Variant
from phikit.kernels.formula import formula_of
from phikit.kernels.layout import Dim, simplify

BLOCK = (THREADS, 1, 1)
_TOOLCHAIN = (
    "numba-cuda",
    "cuda-core",
    "nvidia-nvvm",
    "nvidia-nvjitlink",
    "nvidia-cuda-nvcc-cu12",
    "nvidia-nvjitlink-cu12",
)

_pack_pointer = struct.Struct("<q").pack


class Site(NamedTuple):
    """A call's loops, and where its operands lie."""

    dims: Sequence[Dim]
    offsets: Sequence[int]
    placements: Sequence[Placement]
    ordinal: int


def site_of(call: Call) -> Site:
    (dims, offsets), specs = simplify(call), (*call.inputs, *call.outputs)
    placements = [
        Placement(x.dtype.itemsize, x.misalignment + offsets[i], x.device == CPU, i in call.indices)
        for i, x in enumerate(specs)
    ]
    return Site(dims, offsets, placements, call.outputs[0].device.ordinal)


def plan(call: Call) -> "CudaProgram":
    job, site = job_of(formula_of(call)), site_of(call)
    if call.reduced is None:
        return CudaProgram(site, Plan((plan_elementwise(job, site.dims, site.placements),)))
    return CudaProgram(site, plan_reduction(job, site.dims, site.placements))


class CudaProgram:
    def __init__(self, site: Site, plan: Plan) -> None:
        _, self.offsets, self.placements, self.ordinal = site
        self.launches, self.scratch = plan
        self.tables = [_pack_table(launch) for launch in self.launches]
        self._loaded: tuple[Driver | None, list[Any]] = (None, [])

    def steps(self) -> list[Step]:
        steps = []
        for variant, _, (blocks, shares, _), note in self.launches:
            grid = f"{blocks} x {shares}" if shares > 1 else blocks
            launch = f"grid of {grid}, {THREADS} threads a block{', ' * bool(note)}{note}"
            steps.append(Step(f"{variant.job}: {variant}", launch))
        return steps

    def kernels_on(self, driver: Driver) -> list[Any]:
        loaded_on, kernels = self._loaded
        if loaded_on is not driver:
            kernels = [_load(driver, launch) for launch in self.launches]
            self._loaded = driver, kernels
        return kernels

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        driver, arguments = driver_for(self.ordinal), []
        kernels = self.kernels_on(driver)
        for operand, offset, placement in zip(operands, self.offsets, self.placements, strict=True):
            if placement.is_number:
                arguments.append(operand.array.tobytes().ljust(VECTOR_BYTES, b"\0"))
            else:
                arguments.append(_pack_pointer(operand.pointer + offset))
        if not self.scratch:
            driver.launch(
                kernels[0], self.launches[0].grid, BLOCK, [self.tables[0], *arguments], stream
            )
            return
        scratch = driver.allocate(self.scratch[-1], stream)
        try:
            arguments += [_pack_pointer(scratch + start) for start in self.scratch[:-1]]
            for kernel, launch, table in zip(kernels, self.launches, self.tables, strict=True):
                driver.launch(kernel, launch.grid, BLOCK, [table, *arguments], stream)
        finally:
            driver.free(scratch, stream)


def _pack_table(launch: Launch) -> bytes:
    words: list[int] = []
    mask = 256**launch.variant.index_bytes - 1

    def gather(entries: tuple[Any, ...]) -> None:
        for entry in entries:
            if type(entry) is int:
                words.append(entry & mask)
            else:
                gather(entry)

    gather(launch.table)
    return struct.pack(f"<{len(words)}{'I' if launch.variant.index_bytes == 4 else 'Q'}", *words)


_kernels: dict[tuple[Driver, Variant], Any] = {}


def _load(driver: Driver, launch: Launch) -> Any:
    key = driver, launch.variant
    if key not in _kernels:
        with loading.undisturbed():
            if key not in _kernels:
                _kernels[key] = driver.load(binary_for(launch, driver.compute_capability))
    return _kernels[key]


def binary_for(launch: Launch, capability: tuple[int, int]) -> Binary:
    """The launch's kernel, from the disk cache if it is there."""

    def build() -> bytes:
        from phikit.kernels.cuda.compiler import compile_launch

        name, ptx, cubin = compile_launch(launch, capability)
        return b"\0".join([name.encode(), ptx.encode(), cubin])

    key = f"{launch.variant!r} for {capability} by {_toolchain()}"
    name, ptx, cubin = cache.cached(key, build).split(b"\0", 2)
    return Binary(name.decode(), ptx.decode(), cubin)


@functools.cache
def _toolchain() -> dict[str, str]:
    versions = {}
    for package in _TOOLCHAIN:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
