"""Mixture-of-experts routing."""

from typing import Any

from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("moe_gate_dispatch")
def gate_dispatch(*_: MetaTensor | None, **__: Any) -> Factors:
    # A token's row depends on how many tokens before it chose that expert, so they stay whole.
    return Factors("_ h, _ _, _ -> _ h, _ _, _ _, _, _ _")


@rule("moe_combine")
def combine(x: MetaTensor, *_: MetaTensor, **__: Any) -> Factors:
    """With the rows split, each device adds up the answers of its own experts."""

    def own_rows(shard: Any) -> dict[str, Any]:
        return {"start": shard.start("r"), "rows": x.shape[0]} if shard.is_split("r") else {}

    return Factors(
        "r h, t k, t k -> t h",
        reduced={"r": "sum", "k": "sum"},
        linear=["x", "combine_weights"],
        attributes=own_rows,
    )
