"""The host code that `replay` describes."""

from phikit.kernels.cpu.runtime.script import MAX_WIRES
from phikit.kernels.cpu.runtime.words import C_INT, call_address, read, stack, write
from phikit.kernels.cpu.target import WORD
from phikit.kernels.cuda import replay as at
from phikit.kernels.cuda.variants import THREADS

reserve_values, reserve_parameters, reserve_word = stack(MAX_WIRES), stack(MAX_WIRES), stack(1)


def queue(table: int, frame: int, stream: int) -> int:
    """Returns CUDA's status, which is 0 if all went well."""
    values, parameters = reserve_values(), reserve_parameters()
    status = call_address(read(table, at.PUSH_CONTEXT), read(table, at.CONTEXT)) & C_INT
    is_pushed, launch, left = not status, table + at.HEADER_WORDS * WORD, read(table, at.LAUNCHES)
    while left > 0 and not status:
        write(parameters, 0, read(launch, at.TABLE))
        wire, index = launch + at.WIRES * WORD, 0
        while index < read(launch, at.WIRE_COUNT):
            word, offset = read(wire, 0), read(wire, 1)
            base = read(frame, word) if word >= 0 else 0
            write(values, index, base + offset)
            write(parameters, index + 1, base if offset == at.BY_VALUE else values + index * WORD)
            wire, index = wire + 2 * WORD, index + 1
        function, kernel = read(table, at.LAUNCH_KERNEL), read(launch, at.KERNEL)
        blocks, shares = read(launch, at.BLOCKS), read(launch, at.SHARES)
        status = C_INT & call_address(
            function, kernel, blocks, shares, 1, THREADS, 1, 1, 0, stream, parameters, 0
        )
        launch, left = wire, left - 1
    if is_pushed:
        call_address(read(table, at.POP_CONTEXT), reserve_word())
    if status:
        write(table, at.ERROR, status)
    return status
