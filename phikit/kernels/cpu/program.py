"""A planned CPU call: its kernel, its table, and how many threads it can use."""

import array
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit import loading, settings
from phikit.arrays.host import pointer_of
from phikit.arrays.operand import Operand
from phikit.kernels.call import Call, Step
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import pool
from phikit.kernels.cpu.schedule import schedule
from phikit.kernels.cpu.variants import STATUS, Elementwise, Reduction


class Code(NamedTuple):
    kernel: int
    table: int
    function: Callable[[int, int, int, int], int]
    words: array.array


class CpuProgram(ABC):
    """Some `kernel(table, frame, first_task, end_task)`, and its table."""

    def __init__(
        self, tasks: int, merges: int, nanoseconds: float, scratch_bytes: int, divides_by: str
    ) -> None:
        self.tasks, self.merges, self.nanoseconds = tasks, merges, nanoseconds
        self.scratch_bytes, self.divides_by = scratch_bytes, divides_by
        self.helpers = self.most_helpers = pool.helpers_for(tasks, nanoseconds)
        self._code: Code | None = None

    @abstractmethod
    def steps(self) -> list[Step]: ...

    @abstractmethod
    def compile(self) -> tuple[int, Sequence[int]]:
        """The kernel's address, and the table."""

    @property
    def code(self) -> Code:
        if self._code is None:
            with loading.lock:  # A table that has been pointed to must never be replaced.
                if self._code is None:
                    kernel, words = self.compile()
                    table = array.array("q", words)
                    self._code = Code(
                        kernel, table.buffer_info()[0], pool.callable_at(kernel), table
                    )
        return self._code

    @property
    def threads(self) -> int:
        return min(self.helpers + 1, settings.get_num_threads())

    @property
    def reporter(self) -> Callable[[], Any]:
        """Has NumPy report a division by zero, so that `np.errstate` applies."""
        return functools.partial(getattr(np, self.divides_by), 1, 0)

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        address, table, kernel, _ = self.code
        scratch = np.empty(self.scratch_bytes, np.uint8) if self.scratch_bytes else None
        pointers = [operand.pointer for operand in operands]
        frame = array.array("q", [0, 0 if scratch is None else pointer_of(scratch), *pointers])
        frame_address, first_task = frame.buffer_info()[0], 0
        if self.most_helpers:
            pool.hire(self.most_helpers)
        if self.threads > 1:
            pool.run(address, table, frame_address, self.tasks, self.helpers)
            first_task = self.tasks
        kernel(table, frame_address, first_task, self.tasks + self.merges)
        if frame[STATUS]:
            self.reporter()

    def launch_text(self) -> str:
        return f"{_counted(self.tasks, 'task')} on {_counted(self.threads, 'thread')}"


class KernelProgram(CpuProgram):
    def __init__(self, call: Call, *, may_split: bool = True) -> None:
        self.schedule = plan = schedule(call, may_split=may_split)
        divides_by = "remainder" if call.op == "remainder" else "floor_divide"
        super().__init__(plan.tasks, plan.merges, plan.nanoseconds, plan.scratch_bytes, divides_by)

    def compile(self) -> tuple[int, Sequence[int]]:
        return _load(self.schedule.variant), self.schedule.table

    def steps(self) -> list[Step]:
        variant, launch = self.schedule.variant, self.launch_text()
        if self.merges:
            launch += f", then a merge of {self.tasks // self.merges} partials for each result"
        return [Step(f"{variant.formula}: {variant}", launch)]


def compile_variant(variant: Elementwise | Reduction, symbol: str, on: machine.Processor) -> Any:
    from phikit.kernels.cpu import compiler, elementwise, reduction

    if isinstance(variant, Elementwise):
        return compiler.compile_function(elementwise.build(variant, on), symbol, on)
    return compiler.compile_function(reduction.build(variant, on), symbol, on)


@functools.cache
def _load(variant: Elementwise | Reduction) -> int:
    build = functools.partial(compile_variant, variant, on=machine.host())
    return machine.load(repr(variant), build)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


plan = KernelProgram
