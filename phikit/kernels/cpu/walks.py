"""Compiled walks along a dim, for the scans, lookups and scatters at which NumPy is slow.

Operands have any strides and three dims, but for the matrices whose rows are picked. A task walks
the middle dim of each, at one position in the other two, so the order of its steps never depends on
the threads. The code is in `walks_code`.
"""

import ctypes
import functools
from typing import Any

import numpy as np

from phikit.dtypes import BOOL, UINT8, DType, name_of
from phikit.kernels.cpu import machine
from phikit.kernels.cpu.runtime import pool

WORTHWHILE = 256
"""Elements. Smaller jobs are quick anyhow, and should not wait for a compiler."""
MAX_K = 16
"""The most elements that the walk "top" selects. It inserts them one by one."""


def serves(xp: Any, x: Any) -> bool:
    """Whether walks take this array of real numbers or bools, and are worth it."""
    return xp is np and x.size >= WORTHWHILE and x.dtype.kind != "c"


def walk(name: str, dtype: DType, operands: tuple[np.ndarray, ...], *options: Any) -> bool:
    """Run a function of `walks_code`, and say whether all its indices were in range.

    The first operand, which is not empty, is the one that has an element for each step. The kernel
    reads the array objects themselves without the GIL, so they are views that no one else holds.
    """
    address, function = _load(name, dtype, options)
    rows, steps, columns = operands[0].shape
    tasks, failed = rows * columns, ctypes.c_int64()
    # A step takes about a nanosecond.
    helpers = pool.helpers_for(tasks, tasks * steps)
    if helpers > 0:
        pool.hire(helpers)
        pool.run(address, id(operands), ctypes.addressof(failed), tasks, helpers)
    else:
        function(id(operands), ctypes.addressof(failed), 0, tasks)
    return not failed


@functools.cache
def _load(name: str, dtype: DType, options: tuple[Any, ...]) -> tuple[int, Any]:
    def build(symbol: str) -> Any:
        from phikit.kernels.cpu import compiler, walks_code

        kernel = getattr(walks_code, name)(UINT8 if dtype == BOOL else dtype, *options)
        return compiler.compile_function(kernel, symbol, machine.host())

    address = machine.load(f"walk {name} {name_of(dtype)} {options}", build)
    return address, pool.callable_at(address)
