"""Shapes and dtypes of mixture-of-experts routing."""

from typing import Any

from phikit.dtypes import INT64, compute_dtype
from phikit.errors import RangeError
from phikit.meta.arguments import as_integer, check_integers, check_rank, same_size
from phikit.meta.pointwise import check_kind
from phikit.meta.tensor import Checked, MetaTensor, as_flag


def moe_gate_dispatch(
    x: MetaTensor,
    gate_logits: MetaTensor,
    corr_bias: MetaTensor | None,
    k: Any,
    capacity: Any,
    return_experts: Any,
) -> Checked:
    check_rank("x", x, 2, 2)
    check_rank("gate_logits", gate_logits, 2, 2)
    check_kind("gate_logits", gate_logits, "f")
    tokens = same_size({"x": (x, 0), "gate_logits": (gate_logits, 0)})
    experts = gate_logits.shape[1]
    if corr_bias is not None:
        check_rank("corr_bias", corr_bias, 1, 1)
        check_kind("corr_bias", corr_bias, "biuf")
        experts = same_size({"gate_logits": (gate_logits, 1), "corr_bias": (corr_bias, 0)})
    k = as_integer(k, "k", least=1)
    if experts is not None and k > experts:
        raise RangeError(f"argument 'k' is {k}, expected at most the {experts} experts")
    if capacity is None:
        rows = tokens and tokens * k
    else:
        capacity = as_integer(capacity, "capacity", least=1)
        rows = experts and experts * capacity

    choices = MetaTensor.trusted((tokens, k), INT64)
    weights = MetaTensor.trusted(choices.shape, gate_logits.dtype)
    results = [MetaTensor.trusted((rows, x.shape[1]), x.dtype), weights, choices]
    if return_experts := as_flag(return_experts, "return_experts"):
        results += [MetaTensor.trusted((experts,), INT64), choices]
    return Checked(
        tuple(results),
        {"k": k, "capacity": capacity, "return_experts": return_experts},
        dict.fromkeys(["gate_logits", "corr_bias"], compute_dtype(gate_logits.dtype)),
    )


def moe_combine(
    x: MetaTensor,
    combine_weights: MetaTensor,
    scatter_index: MetaTensor,
    start: int,
    rows: int | None,
) -> Checked:
    """On a shard, `x` is the part from `start` on of so many `rows`."""
    check_rank("x", x, 2, 2)
    check_kind("x", x, "f")
    check_kind("combine_weights", combine_weights, "biuf")
    check_integers("scatter_index", scatter_index)
    routes = {"combine_weights": combine_weights, "scatter_index": scatter_index}
    for name, each in routes.items():
        check_rank(name, each, 2, 2)
    tokens, _ = (same_size({name: (each, dim) for name, each in routes.items()}) for dim in (0, 1))
    result = MetaTensor.trusted((tokens, x.shape[1]), x.dtype)
    return Checked(
        result, {"start": start, "rows": rows}, {"combine_weights": compute_dtype(x.dtype)}
    )
