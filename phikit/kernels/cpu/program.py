"""A planned CPU call: its kernel, its table, and how many threads it can use."""

import array
import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit import settings
from phikit.arrays.host import pointer_of
from phikit.arrays.operand import Operand
from phikit.kernels.call import Call, Step
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import pool
from phikit.kernels.cpu.schedule import schedule
from phikit.kernels.cpu.variants import STATUS, Elementwise, Reduction
from phikit.kernels.formula import formula_of
from phikit.kernels.layout import simplify

NANOSECONDS_PER_THREAD = 3000
"""What bringing in a thread costs. The time work / n + n * cost is least at n = sqrt(work / cost)."""

_Kernel = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)


class CpuProgram:
    def __init__(self, call: Call) -> None:
        self.op = call.op
        self.schedule = plan = schedule(formula_of(call), simplify(call))
        self._table = array.array("q", plan.table)
        self.table_address = self._table.buffer_info()[0]
        worthwhile = math.isqrt(int(plan.nanoseconds / NANOSECONDS_PER_THREAD))
        self.helpers = max(min(plan.tasks, worthwhile) - 1, 0)
        self._loaded: tuple[int, Any] | None = None

    @property
    def threads(self) -> int:
        return min(self.helpers + 1, settings.get_num_threads())

    @property
    def kernel(self) -> int:
        return self._load()[0]

    @property
    def reporter(self) -> Callable[[], Any]:
        """Has NumPy report a division by zero, so that `np.errstate` applies."""
        return functools.partial(np.remainder if self.op == "remainder" else np.floor_divide, 1, 0)

    def steps(self) -> list[Step]:
        plan = self.schedule
        launch = f"{_counted(plan.tasks, 'task')} on {_counted(self.threads, 'thread')}"
        if plan.merges:
            launch += f", then a merge of {plan.tasks // plan.merges} partials for each result"
        return [Step(f"{plan.variant.formula!r}: {plan.variant}", launch)]

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        plan, (address, kernel) = self.schedule, self._load()
        scratch = np.empty(plan.scratch_bytes, np.uint8) if plan.merges else None
        pointers = [operand.pointer for operand in operands]
        frame = array.array("q", [0, 0 if scratch is None else pointer_of(scratch), *pointers])
        frame_address, first_task = frame.buffer_info()[0], 0
        if self.threads > 1:
            pool.run(address, self.table_address, frame_address, plan.tasks, self.helpers)
            first_task = plan.tasks
        kernel(self.table_address, frame_address, first_task, plan.tasks + plan.merges)
        if frame[STATUS]:
            self.reporter()

    def _load(self) -> tuple[int, Any]:
        self._loaded = self._loaded or _load(self.schedule.variant)
        return self._loaded


def compile_variant(variant: Elementwise | Reduction, symbol: str, on: machine.Processor) -> Any:
    from phikit.kernels.cpu import compiler, elementwise, reduction

    if isinstance(variant, Elementwise):
        return compiler.compile_function(elementwise.build(variant, on), symbol, on)
    return compiler.compile_function(reduction.build(variant, on), symbol, on)


@functools.cache
def _load(variant: Elementwise | Reduction) -> tuple[int, Any]:
    build = functools.partial(compile_variant, variant, on=machine.host())
    address = machine.load(repr(variant), build)
    return address, _Kernel(address)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


plan = CpuProgram
