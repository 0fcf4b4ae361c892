"""The instructions that the CPU's loops are made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from phikit.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, DType, integer_dtype
from phikit.kernels import staging
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.variants import LINE_BYTES
from phikit.kernels.formula import Storage
from phikit.kernels.lanes import Lanes, Target, concatenate, llvm_type, patched

WORD = 8
"""Bytes in each entry of the tables that kernels read."""

# Of AVX-512: the size of a register, and two of its instructions' codes.
_REGISTER_BYTES, _CURRENT_ROUNDING, _SUBNORMAL_CLASS = 64, 4, 32


class CpuTarget(Target):
    divides_in_float64 = True
    status: Lanes
    """The address of the word that `report_zero_division` sets."""

    def __init__(self, processor: Processor, builder: ir.IRBuilder) -> None:
        super().__init__(builder)
        self.processor = processor
        # Without the instruction LLVM calls a helper that the process does not have.
        self.converts_float16 = processor.converts_float16
        self.looks_up = self.has_avx512 = "+avx512f" in processor.features

    def exact(self, name: str, *arguments: Lanes) -> Lanes:
        x = arguments[0]
        vector = f"v{x.width}" if x.width > 1 else ""
        return self.call(f"llvm.{name}.{vector}f{8 * x.dtype.itemsize}", *arguments)

    def library(self, name: str, *arguments: Lanes) -> Lanes:
        return self.call_by_lane(name + "f" * (arguments[0].dtype == FLOAT32), *arguments)

    def scale(self, x: Lanes, k: Lanes) -> Lanes:
        lanes = _REGISTER_BYTES // x.dtype.itemsize
        if not self.has_avx512 or x.width % lanes:
            return super().scale(x, k)
        name = f".mask.scalef.p{'s' if x.dtype == FLOAT32 else 'd'}.512"
        every_lane = self.constant(-1, integer_dtype(lanes // 8, signed=True))
        rounding = self.constant(_CURRENT_ROUNDING, INT32)
        pairs = zip(_registers(x), _registers(k), strict=True)
        return concatenate(
            [self._avx512(name, x.dtype, lanes, a, b, a, every_lane, rounding) for a, b in pairs]
        )

    def widen_float16(self, x: Lanes) -> Lanes:
        halves = self.builder.bitcast(x.value, _halves(x.width))
        return Lanes(self, self.builder.fpext(halves, llvm_type(FLOAT32, x.width)), FLOAT32)

    def narrow_float16(self, x: Lanes) -> Lanes:
        halves = self.builder.fptrunc(x.value, _halves(x.width))
        return Lanes(self, self.builder.bitcast(halves, llvm_type(FLOAT16, x.width)), FLOAT16)

    def narrow_bfloat16(self, x: Lanes, dtype: DType, by_bits: Callable[[], Lanes]) -> Lanes:
        if "+avx512bf16" not in self.processor.features or x.width % 16:
            return by_bits()
        singles = _registers(x)
        if len(singles) % 2:
            pieces = [self._avx512("bf16.cvtneps2bf16.512", dtype, 16, each) for each in singles]
        else:
            pairs = zip(singles[1::2], singles[0::2], strict=True)
            pieces = [self._avx512("bf16.cvtne2ps2bf16.512", dtype, 32, *pair) for pair in pairs]
        # The instruction takes subnormals for zeros.
        subnormal = self.constant(_SUBNORMAL_CLASS, INT32)
        tests = [self._avx512(".fpclass.ps.512", BOOL, 16, each, subnormal) for each in singles]
        return patched(concatenate(pieces), concatenate(tests), by_bits)

    def look_up(self, table: Sequence[float], index: Lanes) -> Lanes:
        low, high = _registers(self.constant(list(table), FLOAT32))
        whole = index.pick(min(lane, index.width - 1) for lane in range(-(-index.width // 16) * 16))
        name = ".vpermi2var.ps.512"
        pieces = [self._avx512(name, FLOAT32, 16, low, each, high) for each in _registers(whole)]
        return concatenate(pieces)[: index.width]

    def _avx512(self, name: str, dtype: DType, width: int, *arguments: Lanes) -> Lanes:
        values = [argument.value for argument in arguments]
        types = [value.type for value in values]
        function = self.declare(f"llvm.x86.avx512{name}", llvm_type(dtype, width), types)
        return Lanes(self, self.builder.call(function, values), dtype)

    def any(self, mask: Lanes) -> Lanes:
        bits = self.builder.bitcast(mask.value, ir.IntType(mask.width))
        return Lanes(self, self.builder.icmp_unsigned("!=", bits, bits.type(0)), BOOL)

    def report_zero_division(self, mask: Lanes) -> None:
        with self.builder.if_then(mask.any().value, likely=False):
            self.store(self.status, self.constant(1, INT64))

    def pointer(self, address: Lanes, pointee: ir.Type) -> ir.Value:
        return self.builder.inttoptr(address.value, pointee.as_pointer())

    def load(self, address: Lanes, dtype: DType, width: int = 1, *, fixed: bool = False) -> Lanes:
        """Neighbouring values from any address. `fixed` ones may be kept across stores."""
        value = self.builder.load(self.pointer(address, llvm_type(dtype, width)), align=1)
        if fixed:
            value.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return Lanes(self, value, dtype)

    def memory_of(self, storage: Storage) -> "Memory":
        return Counting(self) if storage.counts else self

    def store(self, address: Lanes, x: Lanes) -> None:
        self.builder.store(x.value, self.pointer(address, x.value.type), align=1)

    def store_or_stream(self, address: Lanes, x: Lanes, streams: Lanes) -> None:
        """Streaming whole lines past the caches spares reading them from memory first."""
        builder = self.builder
        with builder.if_else((streams & (address & LINE_BYTES - 1 == 0)).value) as (yes, no):
            with yes:
                store = builder.store(x.value, self.pointer(address, x.value.type), LINE_BYTES)
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
                # Or LLVM merges the two stores into one plain one.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
            with no:
                self.store(address, x)

    def prefetch(self, address: Lanes) -> None:
        """A hint, which is harmless at any address."""
        int32, pointer = ir.IntType(32), self.pointer(address, ir.IntType(8))
        function = self.declare("llvm.prefetch.p0", ir.VoidType(), [pointer.type, *[int32] * 3])
        # For a read, of data, into every level of cache.
        self.builder.call(function, [pointer, int32(0), int32(3), int32(1)])

    def word(self, table: Lanes, index: int | Lanes) -> Lanes:
        return self.load(table + index * WORD, INT64)

    def words(self, table: Lanes, first: int, count: int) -> tuple[Lanes, ...]:
        return tuple(self.word(table, first + index) for index in range(count))

    def reserve(self, nbytes: int) -> Lanes:
        """The address of that much stack, on a cache line."""
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            memory = self.builder.alloca(ir.ArrayType(ir.IntType(8), nbytes))
            memory.align = LINE_BYTES
        return Lanes(self, self.builder.ptrtoint(memory, llvm_type(INT64, 1)), INT64)


class Counting(NamedTuple):
    """Stands in for a target's memory when an index is read: each element is its own number."""

    target: CpuTarget

    def load(self, address: Lanes, dtype: DType, width: int = 1, *, fixed: bool = False) -> Lanes:
        first = (address >> dtype.itemsize.bit_length() - 1).convert(dtype)
        return first + self.target.constant([*range(width)], dtype)


Memory = CpuTarget | Counting


def _registers(x: Lanes) -> list[Lanes]:
    lanes = _REGISTER_BYTES // x.dtype.itemsize
    return [x[start : start + lanes] for start in range(0, x.width, lanes)]


def _halves(width: int) -> ir.Type:
    return ir.VectorType(ir.HalfType(), width) if width > 1 else ir.HalfType()


def stager(processor: Processor) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes a function of a `CpuTarget` and lanes callable from a kernel."""
    return functools.partial(staging.stage, functools.partial(CpuTarget, processor))
