"""Launches a user's own `@cuda.jit` kernel of arrays, through the same driver as phikit's."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.cuda import types as cuda_types
from numba.cuda.dispatcher import CUDADispatcher

from phikit import loading
from phikit.arrays.driver import Driver, driver_for
from phikit.arrays.operand import CPU, Operand, Spec
from phikit.dtypes import name_of, part_dtype
from phikit.errors import ArgumentError, DTypeError
from phikit.kernels.call import Call, Step
from phikit.kernels.cuda.compiler import compile_kernel
from phikit.kernels.cuda.geometry import ceil_div
from phikit.kernels.cuda.variants import THREADS

_OPTIONS = ("fastmath", "opt", "lineinfo", "launch_bounds")
"""Those of `cuda.jit` that carry over."""

_pack_word = struct.Struct("<q").pack


class CustomProgram:
    def __init__(self, kernel: Any, call: Call) -> None:
        self.name = getattr(kernel, "__name__", repr(kernel))
        if not isinstance(kernel, CUDADispatcher) or kernel.targetoptions.get("device"):
            raise ArgumentError(f"the kernel '{self.name}' is not a @cuda.jit kernel, expected one")
        self.kernel, reduced = kernel, call.reduced or ()
        shape = tuple(1 if dim in reduced else n for dim, n in enumerate(call.shape))
        output = call.outputs[0]._replace(shape=shape)
        self.specs = (*call.inputs, output)
        self.types = tuple(self._array_type(spec, spec is output) for spec in self.specs)
        bounds = kernel.targetoptions.get("launch_bounds") or THREADS
        self.threads = min(THREADS, bounds if isinstance(bounds, int) else bounds[0])
        self.blocks = ceil_div(output.size, self.threads)

    def _array_type(self, spec: Spec, is_output: bool) -> types.Array:
        element = getattr(cuda_types, name_of(spec.dtype), None)
        if element is None:
            raise DTypeError(
                f"the kernel '{self.name}' was given dtype {name_of(spec.dtype)}, expected one "
                "that Numba has arrays of; register it with 'dtypes' to pass over the others"
            )
        aligned = math.gcd(spec.misalignment, *spec.strides) % part_dtype(spec.dtype).itemsize == 0
        layout = "C" if spec.is_row_major else "A"
        return types.Array(element, len(spec.shape), layout, not is_output, aligned=aligned)

    def steps(self) -> list[Step]:
        return [Step(self.name, f"grid of {self.blocks}, {self.threads} threads a block")]

    def run(self, operands: Sequence[Operand], stream: int) -> None:
        driver = driver_for(self.specs[-1].device.ordinal)
        kernel = _load(driver, self.kernel, self.types)
        arguments: list[bytes] = []
        numbers = []
        try:
            for spec, operand in zip(self.specs, operands, strict=True):
                pointer = operand.pointer
                if spec.device == CPU:  # The kernel expects an array, so a number needs memory.
                    pointer = driver.allocate(spec.dtype.itemsize, stream)
                    numbers.append(pointer)
                    driver.copy_to_device(pointer, operand.array, stream)
                # Numba's array: two owners, the size, the item size, the data, then the layout.
                fields = (0, 0, spec.size, spec.dtype.itemsize, pointer, *spec.shape, *spec.strides)
                arguments += map(_pack_word, fields)
            driver.launch(kernel, (self.blocks, 1, 1), (self.threads, 1, 1), arguments, stream)
        finally:
            for pointer in numbers:
                driver.free(pointer, stream)


_kernels: dict[tuple[Any, ...], Any] = {}


def _load(driver: Driver, kernel: CUDADispatcher, parameters: tuple[types.Array, ...]) -> Any:
    """Not cached on disk: nothing tells all the code that a user's kernel depends on."""
    key = driver, kernel, parameters
    if key not in _kernels:
        options = {name: value for name, value in kernel.targetoptions.items() if name in _OPTIONS}
        with loading.undisturbed():
            binary = compile_kernel(kernel, parameters, driver.compute_capability, **options)
            _kernels[key] = driver.load(binary)
    return _kernels[key]
