"""Cross-entropy. The losses differ only in which logits of a row they choose and weigh."""

from typing import Any

from phikit.dispatch import by_name
from phikit.dtypes import compute_dtype
from phikit.kernels.library.bounds import within


def cross_entropy_with_softmax(
    xp: Any,
    logits: Any,
    label: Any,
    soft_label: bool,
    ignore_index: int,
    axis: int,
    use_softmax: bool,
    return_softmax: bool,
) -> Any:
    if soft_label:
        return _of_soft_labels(logits, label, axis, use_softmax, return_softmax)
    label = xp.asarray(label)
    within(xp, label, logits.shape[axis], "label", ignored=ignore_index)
    label = label.astype("int64", copy=False)
    return _of_one_label(logits, label, ignore_index, axis, use_softmax, return_softmax)


def c_softmax_with_cross_entropy(
    xp: Any, logits: Any, label: Any, ignore_index: int, return_softmax: bool
) -> Any:
    return cross_entropy_with_softmax(
        xp, logits, label, False, ignore_index, logits.ndim - 1, True, return_softmax
    )


def c_softmax_with_multi_label_cross_entropy(
    xp: Any,
    logits: Any,
    label: Any,
    smooth_weight: Any,
    ignore_index: int,
    sum_multi_label_loss: bool,
    return_softmax: bool,
) -> Any:
    chosen = logits_at(xp, logits, label, logits.ndim - 1, ignore_index, 0, logits.shape[-1])
    operands = logits, label.astype("int64", copy=False), chosen, smooth_weight
    return _of_several_labels(*operands, ignore_index, sum_multi_label_loss, return_softmax)


def logits_at(
    xp: Any, logits: Any, label: Any, axis: int, ignore_index: int, start: int, classes: int
) -> Any:
    label, count = within(xp, label, classes, "label", ignored=ignore_index), logits.shape[axis]
    if count == classes:
        return xp.take_along_axis(logits, label, axis)
    own = (label - start).clip(0, count - 1)
    chosen = xp.take_along_axis(logits, own, axis)
    return xp.where(own + start == label, chosen, xp.zeros((), logits.dtype))


_of_soft_labels = by_name.fuse(by_name.loss_of_soft_labels)
_of_several_labels = by_name.fuse(by_name.loss_of_several_labels)


@by_name.fuse
def _of_one_label(logits: Any, label: Any, ignore_index: int, axis: int, *options: bool) -> Any:
    # Finding the label in a pass that reads the row anyway saves a gather.
    index = logits.flat_index((int(axis),))
    wanted = label.reshape(*logits.shape[:axis], 1, *logits.shape[axis + 1 :]).astype(index.dtype)
    chosen = by_name.where(index == wanted, logits.astype(compute_dtype(logits.dtype)), 0)
    chosen = chosen.sum(axis, keepdims=True)
    return by_name.loss_of_one_label(logits, label, chosen, ignore_index, axis, *options)
