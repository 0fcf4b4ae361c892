"""Runs a batch to its end, always advancing the lanes with the lowest program counter."""

from collections import Counter

import numpy as np

from . import warps
from .access import AddressSpace
from .batch import Batch
from .counters import LoadsInFlight
from .faults import Fault, LaneFault
from .program import BasicBlock, Instruction, Program

# Lanes, by the position of the basic block that they run next.
Groups = dict[int, np.ndarray]


def _join(groups: Groups, position: int, lanes: np.ndarray) -> None:
    if position in groups:
        lanes = np.sort(np.concatenate((groups[position], lanes)), kind="stable")
    groups[position] = lanes


class Scheduler:
    def __init__(self, program: Program, batch: Batch, memory: AddressSpace, count: bool):
        self._blocks = program.blocks
        self._batch = batch
        self._memory = memory
        self._in_flight = LoadsInFlight(batch) if count else None
        self._ready: Groups = {0: batch.lanes}
        self._at_barrier: Groups = {}
        self._awaiting_warp: Groups = {}
        self._warp_visits: Counter[BasicBlock] = Counter()
        self._steps = 0

    def run(self, step_limit: int) -> None:
        while self._ready:
            self._run_ready(step_limit)
            self._retry_warps(step_limit)
            self._release_barrier()
        counters = self._memory.counters
        for block, visits in self._warp_visits.items():
            for instruction in block.instructions:
                if instruction.opcode:
                    counters.instructions[instruction.opcode] += int(visits)
        if self._in_flight:
            counters.bytes_in_flight = max(counters.bytes_in_flight, self._in_flight.most)

    def _run_ready(self, step_limit: int) -> None:
        batch = self._batch
        while self._ready:
            block = self._blocks[min(self._ready)]
            batch.activate(self._ready.pop(block.position))
            if block is self._blocks[-1]:
                batch.alive[batch.lanes] = False
            elif block.members is None or self._gather_members(block):
                self._steps += len(block.instructions)
                if self._steps > step_limit:
                    message = f"endless loop: over {step_limit} steps"
                    raise self._fault(message, block.instructions[-1], batch.lanes[0])
                self._execute(block)
                self._advance(block)

    def _execute(self, block: BasicBlock) -> None:
        batch, memory, in_flight = self._batch, self._memory, self._in_flight
        if block.instructions:
            self._warp_visits[block] += batch.active_warps()
        for instruction in block.instructions:
            if instruction.run is None:
                continue
            try:
                instruction.run(batch, memory)
            except LaneFault as fault:
                raise self._fault(fault, instruction, batch.lanes[fault.position]) from None
            for register in instruction.last_uses:
                del batch.values[register]
            if in_flight:
                in_flight.step(instruction, memory.loaded_bytes)
                memory.loaded_bytes = 0

    def _advance(self, block: BasicBlock) -> None:
        lanes, following = self._batch.lanes, block.position + 1
        if block.target is None:
            _join(self._at_barrier if block.ends_at_barrier else self._ready, following, lanes)
            return
        jumps = block.condition(self._batch) if block.condition else np.True_
        if jumps.all():
            _join(self._ready, block.target.position, lanes)
        elif not jumps.any():
            _join(self._ready, following, lanes)
        else:
            _join(self._ready, block.target.position, lanes[jumps])
            _join(self._ready, following, lanes[~jumps])

    def _gather_members(self, block: BasicBlock) -> bool:
        """Hold back the lanes whose partners are still elsewhere. True if any can go on."""
        batch = self._batch
        if block.position in self._awaiting_warp:
            _join(self._awaiting_warp, block.position, batch.lanes)
            batch.activate(self._awaiting_warp.pop(block.position))
        try:
            waits = warps.must_wait(batch, block.members(batch))
        except LaneFault as fault:
            raise self._fault(fault, block.instructions[0], batch.lanes[fault.position]) from None
        if waits.any():
            self._awaiting_warp[block.position] = batch.lanes[waits]
            batch.activate(batch.lanes[~waits])
        return len(batch.lanes) > 0

    def _retry_warps(self, step_limit: int) -> None:
        """The partners that lanes wait for may have exited since; if not, they never come."""
        while self._awaiting_warp:
            steps = self._steps
            self._ready, self._awaiting_warp = self._awaiting_warp, {}
            self._run_ready(step_limit)
            if self._steps == steps:
                position, lanes = min(self._awaiting_warp.items())
                message = "wrong member mask: it names an inactive lane that never arrives"
                raise self._fault(message, self._blocks[position].instructions[0], lanes[0])

    def _release_barrier(self) -> None:
        """Nothing else can run, so every thread has arrived or exited."""
        batch = self._batch
        if len(self._at_barrier) > 1:
            seen = np.zeros(len(batch.block_indices), bool)
            for position, lanes in self._at_barrier.items():
                elsewhere = seen[batch.block_of[lanes]]
                if elsewhere.any():
                    message = "divergent barrier: threads of one block wait at different ones"
                    barrier = self._blocks[position - 1].instructions[-1]
                    raise self._fault(message, barrier, lanes[elsewhere][0])
                seen[batch.block_of[lanes]] = True
        batch.clock += 1
        batch.block_synced_at = batch.clock
        self._ready, self._at_barrier = self._at_barrier, {}

    def _fault(self, problem, instruction: Instruction, lane: int) -> Fault:
        return Fault(f"{problem}\n  in `{instruction.text}`\n  by {self._batch.describe(lane)}")
