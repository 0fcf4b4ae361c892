"""Fast elementwise ops and strided reductions on the arrays you already have."""

from phikit import errors
from phikit.arrays.device_array import DeviceArray
from phikit.dispatch import list_kernels
from phikit.meta import MetaTensor
from phikit.ops.activations import gelu
from phikit.ops.algebra import abs, cast, negative, reciprocal, rsqrt, sqrt, square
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
from phikit.ops.logic import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    equal,
    greater_equal,
    greater_than,
    isfinite,
    isinf,
    isnan,
    less_equal,
    less_than,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    where,
)
from phikit.ops.memory import release_memory
from phikit.ops.reduction import all, amax, amin, any, max, mean, min, nansum, prod, sum
from phikit.ops.registry import register_kernel
from phikit.ops.transcendental import erf, exp, log, tanh
from phikit.ops.transfer import to_device, to_host
from phikit.settings import flags, get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "DeviceArray",
    "MetaTensor",
    "abs",
    "add",
    "all",
    "amax",
    "amin",
    "any",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "divide",
    "equal",
    "erf",
    "errors",
    "exp",
    "explain",
    "flags",
    "floor_divide",
    "fuse",
    "gelu",
    "get_num_threads",
    "greater_equal",
    "greater_than",
    "isfinite",
    "isinf",
    "isnan",
    "less_equal",
    "less_than",
    "list_kernels",
    "log",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "nansum",
    "negative",
    "not_equal",
    "pow",
    "prod",
    "reciprocal",
    "register_kernel",
    "release_memory",
    "remainder",
    "rsqrt",
    "set_num_threads",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tanh",
    "to_device",
    "to_host",
    "where",
]
