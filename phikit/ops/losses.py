"""The cross-entropy losses. Each gives a loss for every row, which `mean` or `sum` can reduce."""

from typing import Any

from phikit.dispatch import by_name
from phikit.meta import losses
from phikit.ops import cross_entropy  # noqa: F401 (it offers the formulas by name)
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = [
    "c_softmax_with_cross_entropy",
    "c_softmax_with_multi_label_cross_entropy",
    "cross_entropy_with_softmax",
]

_cross_entropy = library_op(losses.cross_entropy_with_softmax, "logits", "label")
_of_last_dim = library_op(losses.c_softmax_with_cross_entropy, "logits", "label")
_multi_label = library_op(
    losses.c_softmax_with_multi_label_cross_entropy, "logits", "label", "smooth_weight"
)
_logits_at = library_op(losses.logits_at, "logits", "label")


@public
def cross_entropy_with_softmax(
    logits: Any,
    label: Any,
    soft_label: bool = False,
    ignore_index: int = -100,
    *,
    axis: int = -1,
    use_softmax: bool = True,
    return_softmax: bool = False,
) -> Any:
    """-log_softmax(logits) at each row's label.

    Args:
        logits: Scores of the classes, which lie along `axis`. Integers give float64.
        label: Each row's class, with size 1 at `axis` or without that dim. The loss has its shape.
        soft_label: Whether `label` has the shape of `logits` instead, and weighs every class. The
            loss then has size 1 at `axis`.
        ignore_index: Rows of this class have a loss of 0. Soft labels have no such class.
        use_softmax: False if `logits` holds probabilities already.
        return_softmax: Whether to return (loss, probabilities).
    """
    return _cross_entropy.run(
        logits, label, soft_label, ignore_index, axis, use_softmax, return_softmax
    )


@public
def c_softmax_with_cross_entropy(
    logits: Any, label: Any, *, ignore_index: int = -100, return_softmax: bool = False
) -> Any:
    """`cross_entropy_with_softmax` along the last dim, under its name in tensor parallelism."""
    return _of_last_dim.run(logits, label, ignore_index, return_softmax)


@public
def c_softmax_with_multi_label_cross_entropy(
    logits: Any,
    label: Any,
    smooth_weight: Any,
    *,
    ignore_index: int = -100,
    sum_multi_label_loss: bool = True,
    return_softmax: bool = False,
) -> Any:
    """-log_softmax(logits) at several labels of each row, weighted.

    Args:
        logits: Scores, of shape (..., classes). Integers give float64.
        label: Classes, of shape (..., labels).
        smooth_weight: The weight of each label, of that shape too.
        ignore_index: Labels of this class have a loss of 0.
        sum_multi_label_loss: Whether a row's losses are added up, to shape (..., 1).
        return_softmax: Whether to return (loss, probabilities).
    """
    return _multi_label.run(
        logits, label, smooth_weight, ignore_index, sum_multi_label_loss, return_softmax
    )


@by_name.offer
def logits_at(logits: Any, label: Any, axis: int, ignore_index: int) -> Any:
    """The logits that the labels name, and any for an ignored one. The classes may be sharded."""
    return _logits_at.run(logits, label, axis, ignore_index, 0, logits.shape[axis])
