"""Cross-entropy. With the classes split, devices exchange only a few numbers for each row."""

import dataclasses
from typing import Any

from phikit.dispatch import by_name
from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("cross_entropy_with_softmax")
def cross_entropy(
    logits: MetaTensor, label: MetaTensor, soft_label: bool, ignore_index: int, **options: Any
) -> Factors:
    axis = options["axis"]
    rows = _along(logits, axis, None)
    labels = rows if label.ndim == logits.ndim else [dim for dim in rows if dim is not None]

    def steps(logits: Any, label: Any) -> Any:
        if soft_label:
            return by_name.loss_of_soft_labels(logits, label, **options)
        lined_up = label if label.ndim == logits.ndim else label.unsqueeze(axis)
        chosen = by_name.logits_at(logits, lined_up, axis, ignore_index)
        label = label.astype("int64")
        return by_name.loss_of_one_label(logits, label, chosen, ignore_index, **options)

    linear = ["label"] if soft_label and not options["return_softmax"] else []
    return Factors([rows, labels], [labels, rows], linear=linear, steps=steps)


@rule("c_softmax_with_cross_entropy")
def vocabulary_parallel(logits: MetaTensor, label: MetaTensor, **options: Any) -> Factors:
    general = cross_entropy(logits, label, False, axis=logits.ndim - 1, use_softmax=True, **options)
    return dataclasses.replace(general, prefers_steps=True)


@rule("c_softmax_with_multi_label_cross_entropy")
def multi_label(
    *_: MetaTensor, ignore_index: int, sum_multi_label_loss: bool, return_softmax: bool
) -> Factors:
    def steps(logits: Any, label: Any, weight: Any) -> Any:
        chosen = by_name.logits_at(logits, label, logits.ndim - 1, ignore_index)
        options = ignore_index, sum_multi_label_loss, return_softmax
        label = label.astype("int64")
        return by_name.loss_of_several_labels(logits, label, chosen, weight, *options)

    return Factors(
        f"... _, ... l, ... l -> ... {'_' if sum_multi_label_loss else 'l'}, ... _",
        reduced=[{"l": "sum"}, {}],
        linear=[] if return_softmax else ["smooth_weight"],
        steps=steps,
        prefers_steps=True,
    )


@rule("logits_at")
def logits_at(logits: MetaTensor, label: MetaTensor, axis: int, **_: Any) -> Factors:
    """A device gives the logits of the classes that it has, and zeros for the others."""
    labels = _along(label, axis, "l")
    return Factors(
        [_along(logits, axis, "v"), labels],
        [labels],
        reduced={"v": "any" if logits.dtype == bool else "sum"},
        linear=["logits"],
        attributes=lambda shard: {"start": shard.start("v")} if shard.is_split("v") else {},
    )


def _along(x: MetaTensor, axis: int, factor: str | None) -> list[Any]:
    return [factor if dim == axis else dim for dim in range(x.ndim)]
