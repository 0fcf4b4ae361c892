"""Fast array ops on the arrays you already have, and the plans and proofs to shard them."""

import types as _types

from phikit import errors, meta, spmd
from phikit.arrays.device_array import DeviceArray
from phikit.arrays.driver import has_gpu
from phikit.dispatch import list_kernels
from phikit.meta import MetaTensor
from phikit.ops.activations import *
from phikit.ops.algebra import *
from phikit.ops.attention import *
from phikit.ops.compositions import *
from phikit.ops.convolution import *
from phikit.ops.creation import *
from phikit.ops.elementwise import *
from phikit.ops.experts import *
from phikit.ops.explain import explain
from phikit.ops.files import *
from phikit.ops.fuse import fuse
from phikit.ops.indexing import *
from phikit.ops.linalg import *
from phikit.ops.logic import *
from phikit.ops.losses import *
from phikit.ops.memory import release_memory
from phikit.ops.noise import *
from phikit.ops.normalization import *
from phikit.ops.norms import *
from phikit.ops.random import *
from phikit.ops.reduction import *
from phikit.ops.registry import register_kernel
from phikit.ops.shapes import *
from phikit.ops.softmax import *
from phikit.ops.sorting import *
from phikit.ops.statistics import *
from phikit.ops.training import *
from phikit.ops.transcendental import *
from phikit.ops.transfer import to_device, to_host
from phikit.ops.user_elementwise import elementwise
from phikit.ops.user_library import custom_op
from phikit.ops.user_reduction import reduction
from phikit.ops.views import *
from phikit.planning.planner import plan
from phikit.settings import flags, get_num_threads, set_num_threads
from phikit.spmd.mesh import Mesh
from phikit.spmd.tensor import shard

__version__ = "0.1.0"

__all__ = ["errors", "meta", "spmd"]
__all__ += [
    name
    for name, value in dict(globals()).items()
    if not name.startswith("_") and not isinstance(value, _types.ModuleType)
]
