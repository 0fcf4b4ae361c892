"""Mixture of experts: sending tokens to the experts, and putting their answers together."""

from typing import Any

from phikit.meta import experts
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = ["moe_combine", "moe_gate_dispatch"]

_dispatch = library_op(experts.moe_gate_dispatch, "x", "gate_logits", "corr_bias?")
_combine = library_op(experts.moe_combine, "x", "combine_weights", "scatter_index")


@public
def moe_gate_dispatch(
    x: Any,
    gate_logits: Any,
    corr_bias: Any = None,
    *,
    k: int,
    capacity: int | None = None,
    return_experts: bool = False,
) -> Any:
    """Copy each token to the `k` experts that score highest for it.

    An expert takes all first choices in the order of the tokens, then all second ones, and so on.

    Args:
        x: The tokens, of shape (tokens, width).
        gate_logits: Scores, of shape (tokens, experts). They are the weights as they stand, so
            apply any softmax first. Of equal scores the first wins.
        corr_bias: Of shape (experts,). It is added for the choice, but not to the weights.
        capacity: The rows that each expert has. Spare ones are 0, and a copy that finds none is
            dropped: its weight and index are 0. With None, each has as many as it needs.
        return_experts: Whether `expert_offset` and `expert_id` follow the other results.

    Returns:
        y: The rows, expert by expert: (experts * capacity, width), or else (tokens * k, width).
        combine_weights: The chosen scores, best choice first: (tokens, k).
        scatter_index: The row of `y` that each copy went to: (tokens, k).
        expert_offset: The running total of the copies sent, dropped ones included: (experts,).
        expert_id: The chosen experts: (tokens, k).
    """
    return _dispatch.run(x, gate_logits, corr_bias, k, capacity, return_experts)


@public
def moe_combine(x: Any, combine_weights: Any, scatter_index: Any) -> Any:
    """For each token t, the sum over j of combine_weights[t, j] * x[scatter_index[t, j]].

    Args:
        x: The experts' answers, of shape (rows, width). The result is (tokens, width) of its dtype.
        combine_weights, scatter_index: Of shape (tokens, k), as `moe_gate_dispatch` gives them.
            A row of weight 0 adds nothing, even if it is not finite.
    """
    return _combine.run(x, combine_weights, scatter_index, 0, None)
