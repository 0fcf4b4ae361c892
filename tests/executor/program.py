"""A decoded kernel: basic blocks of instructions that are ready to call."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .batch import Register
from .conversions import WINDOWS
from .memory import WIDEST_ACCESS, Region, round_up
from .parse import Declaration

_VARIABLE_GAP = 1 << 20


@dataclass(eq=False)
class Variable:
    declaration: Declaration
    space: str
    address: int  # Within its space.
    argument: int | None = None  # Which one, for a parameter of the kernel.
    table: Region | None = None  # The contents, for a variable that outlives a launch.

    def region(self, copies: int = 1) -> Region:
        size, alignment = self.declaration.size, self.declaration.alignment
        return Region(self.space, WINDOWS[self.space] + self.address, size, alignment, copies)


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str
    text: str
    run: Callable | None = None  # Of the batch and the address space. None for control flow.
    reads: list[Register] = field(default_factory=list)
    writes: list[Register] = field(default_factory=list)
    last_uses: list[Register] = field(default_factory=list)


@dataclass(eq=False)
class BasicBlock:
    """Instructions that a thread runs from first to last, and where it goes then.

    Lanes go on to the next block in the program unless a field below says otherwise.
    """

    position: int = -1
    instructions: list[Instruction] = field(default_factory=list)
    # Reads the member mask, if the first instruction waits for other lanes of the warp.
    members: Callable | None = None
    target: "BasicBlock | None" = None
    condition: Callable | None = None  # Reads which lanes jump to `target`; None for all.
    ends_at_barrier: bool = False


@dataclass
class Program:
    """Threads exit on reaching the last block, which is empty."""

    blocks: list[BasicBlock] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    narrowest_shared_access: int = WIDEST_ACCESS

    def place(self, declaration: Declaration, space: str) -> Variable:
        """Give a variable an address far from the others, so that an overrun hits none of them."""
        last = self.variables[-1] if self.variables else None
        end = last.address + last.declaration.size if last else 0
        variable = Variable(declaration, space, round_up(end, _VARIABLE_GAP) + _VARIABLE_GAP)
        if space in ("global", "const"):
            variable.table = variable.region()
            initial = np.frombuffer(declaration.initial, np.uint8)
            variable.table.data[: initial.size] = initial
        self.variables.append(variable)
        return variable

    def mark_temporaries(self) -> None:
        """Find the registers that live within one block, and where each can be dropped."""
        home: dict[Register, BasicBlock | None] = {}
        last_use: dict[Register, Instruction] = {}
        for block in self.blocks:
            for instruction in block.instructions:
                for register in instruction.reads:
                    if home.get(register) is not block:
                        home[register] = None
                    last_use[register] = instruction
                for register in instruction.writes:
                    if home.setdefault(register, block) is not block:
                        home[register] = None
                    last_use[register] = instruction
        for register, block in home.items():
            if block is not None:
                register.temporary = True
                # A branch reads its condition after the block has run.
                if last_use[register].run:
                    last_use[register].last_uses.append(register)
