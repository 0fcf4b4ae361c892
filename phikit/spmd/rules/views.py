"""All ops that give views. A trace has each as a slice, an arrangement of dims, or a reshape."""

from phikit.meta.tensor import MetaTensor
from phikit.spmd import dim_transform
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule
from phikit.spmd.sharding import REDUCTIONS
from phikit.trace.graph import DIMS, RESHAPE, SLICE, Node


@rule(SLICE)
def part(node: Node, x: MetaTensor) -> Factors:
    term = [dim if taken is None else None for dim, taken in enumerate(node.detail)]
    return Factors([term], [term], linear=["0"], commutes=REDUCTIONS)


@rule(DIMS)
def arrangement(node: Node, x: MetaTensor) -> Factors:
    # A dim along which values repeat is a factor that only the result has.
    result = [f"new{at}" if dim is None else dim for at, dim in enumerate(node.detail)]
    term = [dim if dim in node.detail else None for dim in range(x.ndim)]
    return Factors([term], [result], linear=["0"], commutes=REDUCTIONS)


@rule(RESHAPE)
def reshape(node: Node, x: MetaTensor) -> Factors:
    source, target, sizes, whole = dim_transform.factorize(x.shape, node.shape)
    return Factors([source], [target], sizes=sizes, whole=whole, linear=["0"], commutes=REDUCTIONS)
