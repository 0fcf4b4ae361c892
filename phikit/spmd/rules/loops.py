"""Pointwise ops and reductions, users' too. Each dim of the loop that they run is a factor."""

from typing import Any

from phikit.dtypes import kind_of
from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.facts import SUMS
from phikit.spmd.rules import LOOP, rule
from phikit.spmd.sharding import REDUCTIONS
from phikit.trace.graph import INDEX, Node

_LINEAR = {
    **dict.fromkeys(["negative", "conj", "divide", "sum", "mean"], (["0"], SUMS)),
    **dict.fromkeys(["add", "subtract"], (["0 1"], SUMS)),
    **dict.fromkeys(["assign", "copy"], (["0"], REDUCTIONS)),
    **{op: (["0"], [op[-3:]]) for op in ("max", "amax", "min", "amin", "any", "all")},
    "prod": (["0"], ["prod"]),
    "maximum": (["0 1"], ["max"]),
    "minimum": (["0 1"], ["min"]),
    "multiply": (["0", "1"], SUMS),
    "scale": (["0 2", "1 2"], SUMS),
    "scale_after_bias": (["0 2", "1"], SUMS),
    "where": (["1 2"], REDUCTIONS),
    "cast": (["0"], REDUCTIONS),
}
"""The groups of operands, by number, and the pending reductions that pass through them."""

_MERGED_BY = {kind: kind for kind in REDUCTIONS} | {
    "nansum": "sum",
    "mean": "sum",
    "amax": "max",
    "amin": "min",
}


@rule(LOOP)
def loop(node: Node, *operands: MetaTensor) -> Factors:
    inference = node.detail
    space = range(len(inference.space))
    terms = [
        space[first : first + len(x.shape)]
        for x, first in zip(operands, inference.first_dims, strict=True)
    ]
    linear, commutes = _LINEAR.get(node.op, ((), ()))
    facts: dict[str, Any] = {"linear": linear, "commutes": commutes}
    if inference.reduced is None:
        return Factors(terms, [space], unread="0" * (node.op in ("fill", "full_like")), **facts)
    kept = [None if dim in inference.reduced else dim for dim in space]
    if len(node.shape) < len(space):
        kept = [dim for dim in kept if dim is not None]
    # A user's reduction says how its results merge.
    kind = inference.functions[-1] if inference.functions else _MERGED_BY[node.op]
    if node.op == "mean" and kind_of(node.dtype) not in "fc":
        return Factors(terms, [kept], whole=inference.reduced)
    if not isinstance(kind, str):
        return Factors(terms, [kept], whole=inference.reduced)

    def weighted_mean(shard: Any, x: Any) -> Any:
        share = 1.0
        for dim in filter(shard.is_split, inference.reduced):
            share *= shard.size(dim) / (inference.space[dim] or 1)
        mean = shard.apply(x)
        return mean * share if shard.is_split(*inference.reduced) else mean

    instead = weighted_mean if node.op == "mean" else None
    reduced = dict.fromkeys(inference.reduced, kind)
    return Factors(terms, [kept], reduced=reduced, instead=instead, **facts)


@rule(INDEX)
def positions(node: Node) -> Factors:
    def from_own_start(shard: Any) -> Any:
        return shard.apply() + sum(shard.start(dim) * w for dim, w in enumerate(node.detail))

    return Factors([], [range(len(node.shape))], instead=from_own_start)
