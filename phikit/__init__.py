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
from phikit.ops.normalization import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from phikit.ops.norms import frobenius_norm, p_norm, squared_l2_norm
from phikit.ops.reduction import all, amax, amin, any, max, mean, min, nansum, prod, sum
from phikit.ops.registry import register_kernel
from phikit.ops.softmax import log_softmax, logsumexp, softmax
from phikit.ops.statistics import argmax, argmin, mean_all, std, var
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
    "argmax",
    "argmin",
    "batch_norm",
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
    "frobenius_norm",
    "fuse",
    "gelu",
    "get_num_threads",
    "greater_equal",
    "greater_than",
    "group_norm",
    "instance_norm",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "less_equal",
    "less_than",
    "list_kernels",
    "log",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "mean_all",
    "min",
    "minimum",
    "multiply",
    "nansum",
    "negative",
    "not_equal",
    "p_norm",
    "pow",
    "prod",
    "reciprocal",
    "register_kernel",
    "release_memory",
    "remainder",
    "rms_norm",
    "rsqrt",
    "set_num_threads",
    "softmax",
    "sqrt",
    "square",
    "squared_l2_norm",
    "std",
    "subtract",
    "sum",
    "tanh",
    "to_device",
    "to_host",
    "var",
    "where",
]
