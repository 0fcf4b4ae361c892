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
    classes = within(xp, label, logits.shape[-1], "label", ignored=ignore_index)
    chosen = xp.take_along_axis(logits, classes, -1)
    weight = xp.where(label == ignore_index, xp.zeros((), smooth_weight.dtype), smooth_weight)
    return _of_several_labels(logits, chosen, weight, sum_multi_label_loss, return_softmax)


class _Rows:
    """The distributions that traced logits stand for."""

    def __init__(self, logits: Any, dim: int, use_softmax: bool) -> None:
        self.dtype, self.use_softmax = logits.dtype, use_softmax
        self.logits = self.probabilities = self.widened(logits)
        if use_softmax:
            # Empty rows have no maximum, and any number will do for them.
            self.top = (self.logits.max if logits.size else self.logits.sum)(dim, keepdims=True)
            weights = (self.logits - self.top).exp()
            self.total = weights.sum(dim, keepdims=True)
            self.probabilities = weights * (1 / self.total)

    def widened(self, x: Any) -> Any:
        return x.astype(compute_dtype(self.dtype))

    def surprise(self, logit: Any) -> Any:
        """-log(probability). Beside a large maximum, the log of the total would be rounded away."""
        return self.top - logit + self.total.log() if self.use_softmax else -logit.log()

    def weighted_surprise(self, logit: Any, weight: Any) -> Any:
        """A class that has no weight costs nothing, even if it is impossible."""
        weight = self.widened(weight)
        return by_name.where(weight == 0, 0, weight * self.surprise(self.widened(logit)))

    def results(self, loss: Any, return_softmax: bool) -> Any:
        loss = loss.astype(self.dtype)
        return (loss, self.probabilities.astype(self.dtype)) if return_softmax else loss


@by_name.fuse
def _of_one_label(
    logits: Any, label: Any, ignored: int, dim: int, use_softmax: bool, return_softmax: bool
) -> Any:
    rows, shape = _Rows(logits, dim, use_softmax), label.shape
    label = label.reshape(*logits.shape[:dim], 1, *logits.shape[dim + 1 :])
    # Finding the label in a pass that reads the row anyway saves a gather.
    index = logits.flat_index((int(dim),))
    chosen = by_name.where(index == label.astype(index.dtype), rows.logits, 0)
    loss = by_name.where(label == ignored, 0, rows.surprise(chosen.sum(dim, keepdims=True)))
    return rows.results(loss.reshape(shape), return_softmax)


@by_name.fuse
def _of_soft_labels(
    logits: Any, label: Any, dim: int, use_softmax: bool, return_softmax: bool
) -> Any:
    rows = _Rows(logits, dim, use_softmax)
    loss = rows.weighted_surprise(logits, label).sum(dim, keepdims=True)
    return rows.results(loss, return_softmax)


@by_name.fuse
def _of_several_labels(
    logits: Any, chosen: Any, weight: Any, is_summed: bool, return_softmax: bool
) -> Any:
    rows = _Rows(logits, -1, use_softmax=True)
    loss = rows.weighted_surprise(chosen, weight)
    return rows.results(loss.sum(-1, keepdims=True) if is_summed else loss, return_softmax)
