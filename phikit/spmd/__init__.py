"""Sharded arrays: their meshes, the rules by which ops take them, and the data that moves."""

from phikit.spmd import placements
from phikit.spmd.events import observe, strict
from phikit.spmd.pieces import from_blocks, from_local
from phikit.spmd.point_to_point import p_recv, p_send, partial_recv, partial_send
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray, ShardedTensor

__all__ = [
    "ShardedArray",
    "ShardedTensor",
    "Sharding",
    "from_blocks",
    "from_local",
    "observe",
    "p_recv",
    "p_send",
    "partial_recv",
    "partial_send",
    "placements",
    "strict",
]
