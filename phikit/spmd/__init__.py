"""Sharded arrays: their meshes, the rules by which ops take them, and the data that moves."""

from phikit.spmd import placements
from phikit.spmd.dim_transform import dim_transforms
from phikit.spmd.events import observe, strict
from phikit.spmd.factors import Factors
from phikit.spmd.fallbacks import default_data_parallel, replicated
from phikit.spmd.layout import Layout
from phikit.spmd.pieces import from_blocks, from_local
from phikit.spmd.point_to_point import p_recv, p_send, partial_recv, partial_send
from phikit.spmd.proof import verify
from phikit.spmd.query import infer, infer_grad, infer_reverse
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray, ShardedTensor

__all__ = [
    "Factors",
    "Layout",
    "ShardedArray",
    "ShardedTensor",
    "Sharding",
    "default_data_parallel",
    "dim_transforms",
    "from_blocks",
    "from_local",
    "infer",
    "infer_grad",
    "infer_reverse",
    "observe",
    "p_recv",
    "p_send",
    "partial_recv",
    "partial_send",
    "placements",
    "replicated",
    "strict",
    "verify",
]
