"""Fast elementwise ops and strided reductions on the arrays you already have."""

from phikit import errors
from phikit.arrays.device_array import DeviceArray
from phikit.dispatch import list_kernels
from phikit.meta import MetaTensor
from phikit.ops.elementwise import (
    add,
    divide,
    floor_divide,
    maximum,
    minimum,
    multiply,
    pow,
    remainder,
    subtract,
)
from phikit.ops.explain import explain
from phikit.ops.fuse import fuse
from phikit.ops.memory import release_memory
from phikit.ops.reduction import all, amax, amin, any, max, mean, min, nansum, prod, sum
from phikit.ops.registry import register_kernel
from phikit.ops.transfer import to_device, to_host
from phikit.settings import flags, get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "DeviceArray",
    "MetaTensor",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "divide",
    "errors",
    "explain",
    "flags",
    "floor_divide",
    "fuse",
    "get_num_threads",
    "list_kernels",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "nansum",
    "pow",
    "prod",
    "register_kernel",
    "release_memory",
    "remainder",
    "set_num_threads",
    "subtract",
    "sum",
    "to_device",
    "to_host",
]
