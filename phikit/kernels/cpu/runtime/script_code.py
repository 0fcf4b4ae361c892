"""The kernel that `script` describes."""

from phikit.kernels.cpu.runtime import script as at
from phikit.kernels.cpu.runtime.words import call_address, inline, read, stack, write
from phikit.kernels.cpu.target import WORD
from phikit.kernels.cpu.variants import POINTERS, SCRATCH, STATUS
from phikit.meta.tensor import MAX_RANK

reserve_frame, reserve_local = stack(POINTERS + at.MAX_WIRES), stack(at.LOCAL_BYTES // WORD)
reserve_corner = stack(MAX_RANK)


def run(table: int, frame: int, task: int, end: int) -> int:
    inner, local, corner = reserve_frame(), reserve_local(), reserve_corner()
    rank = read(table, at.RANK)
    write(inner, STATUS, 0)
    write(inner, SCRATCH, read(frame, SCRATCH) + read(table, at.TEMPORARY_BYTES))
    while task < end:
        _locate(table, task, corner)
        part, parts = table + (at.SIZES + rank) * WORD, read(table, at.PARTS)
        while parts > 0:
            wire, index = part + at.WIRES * WORD, 0
            while index < read(part, at.WIRE_COUNT):
                word, dim = read(wire, 0), 0
                address = read(frame, word) if word >= 0 else local if word == at.LOCAL else 0
                while dim < rank:
                    address += read(corner, dim) * read(wire, 2 + dim)
                    dim += 1
                write(inner, POINTERS + index, address + read(wire, 1))
                wire, index = wire + (2 + rank) * WORD, index + 1
            launch(read(table, at.POOL), read(table, at.POOL_CODE), part, inner if index else frame)
            part, parts = wire, parts - 1
        task += 1
    if read(inner, STATUS):
        write(frame, STATUS, 1)
    return 0


@inline
def _locate(table: int, task: int, corner: int) -> None:
    dim, length = 0, read(table, at.LENGTH)
    while dim < read(table, at.RANK):
        size = read(table, at.SIZES + dim)
        count = (size + length - 1) // length
        start = task % count * length
        write(corner, dim, start if start < size - length else size - length)
        dim, length, task = dim + 1, 1, task // count


@inline
def launch(pool: int, pool_code: int, part: int, frame: int) -> None:
    """Run all tasks of a part, and then its merges."""
    kernel, table, tasks = read(part, at.KERNEL), read(part, at.TABLE), read(part, at.TASKS)
    merges, helpers = read(part, at.MERGES), read(part, at.HELPERS)
    if helpers:
        call_address(pool_code, pool, kernel, table, frame, tasks, helpers)
    if merges or not helpers:
        call_address(kernel, table, frame, tasks if helpers else 0, tasks + merges)
