"""What the scalar runtime needs beyond Numba: memory by address, atomics and C calls."""

import functools
from typing import Any

from llvmlite import ir
from numba.core.registry import CPUDispatcher

from phikit.dtypes import INT32, INT64
from phikit.kernels.cpu.machine import host
from phikit.kernels.cpu.target import WORD, CpuTarget, stager
from phikit.kernels.lanes import Lanes

staged = stager(host())
# Not `njit`, which under NUMBA_DISABLE_JIT returns a function that no kernel can call.
inline = functools.partial(CPUDispatcher, targetoptions={"nopython": True, "inline": "always"})
_WORD = ir.IntType(64)
C_INT = 0xFFFFFFFF
"""A function that returns a C int leaves the rest of the register undefined."""


@staged
def read(target: CpuTarget, table: Lanes, index: Lanes) -> Lanes:
    return target.word(table, index)


@staged
def read_int(target: CpuTarget, table: Lanes, index: Lanes) -> Lanes:
    """The C int that a word starts with."""
    return target.load(table + index * WORD, INT32).convert(INT64)


@staged
def write(target: CpuTarget, table: Lanes, index: Lanes, value: Lanes) -> None:
    target.store(table + index * WORD, value)


@staged
def read_atomically(target: CpuTarget, table: Lanes, index: Lanes) -> Lanes:
    pointer = target.pointer(table + index * WORD, _WORD)
    return table.with_value(target.builder.load_atomic(pointer, "seq_cst", WORD))


def _updating(operation: str) -> Any:
    def update(target: CpuTarget, table: Lanes, index: Lanes, value: Lanes) -> Lanes:
        pointer = target.pointer(table + index * WORD, _WORD)
        return table.with_value(
            target.builder.atomic_rmw(operation, pointer, value.value, "seq_cst")
        )

    return staged(update)


fetch_add, exchange = _updating("add"), _updating("xchg")


@staged
def call_address(target: CpuTarget, address: Lanes, *arguments: Lanes) -> Lanes:
    function = target.pointer(address, ir.FunctionType(_WORD, [_WORD] * len(arguments)))
    return address.with_value(target.builder.call(function, [each.value for each in arguments]))


def external(name: str) -> Any:
    """A function of this process whose arguments and result each travel in an integer register."""

    def call(target: CpuTarget, *arguments: Lanes) -> Lanes:
        function = target.declare(name, _WORD, [_WORD] * len(arguments))
        return Lanes(target, target.builder.call(function, [a.value for a in arguments]), INT64)

    return staged(call)


def stack(words: int) -> Any:
    def reserve(target: CpuTarget) -> Lanes:
        return target.reserve(words * WORD)

    return staged(reserve)
