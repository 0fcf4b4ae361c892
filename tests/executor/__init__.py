"""Runs real PTX on the CPU, a NumPy lane per thread, so that kernels are tested without a GPU.

    memory = Memory()
    x = memory.allocate(array.nbytes)
    memory.write(x, array)
    counters = Kernel(ptx, name).launch(memory, (4, 1, 1), (256, 1, 1), [struct.pack("Q", x)])

It faults where hardware does, and also where hardware would give an undefined result in silence.
To support another opcode, add a pattern to `integers.py`, `floats.py` or `conversions.py`.

Where it differs from a GPU:

- It runs PTX as written. The assembler may fuse a `mul` and an `add` that name no rounding mode,
  and it reorders loads, so hardware can differ in the last bit and have more bytes in flight.
- `.approx` instructions are more accurate here.
- Races in global memory are found only between stores of one width.
- There are no atomics, fences, dynamic shared memory, or recursive, indirect or external calls,
  and the only block barrier is `bar.sync 0`.
"""

from .counters import Counters
from .faults import Fault
from .kernel import Kernel
from .memory import Memory

__all__ = ["Counters", "Fault", "Kernel", "Memory"]
