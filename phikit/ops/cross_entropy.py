"""The formulas of the losses, for tracers. The kernels fuse them, and the sharding rules put
reductions between their steps. `chosen` holds the logits of the classes that `label` names."""

from typing import Any

from phikit.dispatch import by_name
from phikit.dtypes import compute_dtype
from phikit.ops.logic import where
from phikit.ops.rows import Array, as_float
from phikit.ops.softmax import row_maximum


class _Rows:
    """The distributions that logits stand for."""

    def __init__(self, logits: Array, dim: int, use_softmax: bool) -> None:
        self.dtype, self.use_softmax = as_float(logits).dtype, use_softmax
        logits = self.probabilities = self.widened(logits)
        if use_softmax:
            self.top = row_maximum(logits, (dim,))
            weights = (logits - self.top).exp()
            self.total = weights.sum(dim, keepdims=True)
            self.probabilities = weights * (1 / self.total)

    def widened(self, x: Array) -> Array:
        return x.astype(compute_dtype(self.dtype))

    def surprise(self, logit: Array) -> Array:
        """-log(probability). Beside a large maximum, the log of the total would be rounded away."""
        logit = self.widened(logit)
        return self.top - logit + self.total.log() if self.use_softmax else -logit.log()

    def weighted_surprise(self, logit: Array, weight: Array) -> Array:
        """A class that has no weight costs nothing, even if it is impossible."""
        weight = self.widened(weight)
        return where(weight == 0, 0, weight * self.surprise(logit))

    def results(self, loss: Array, return_softmax: bool) -> Any:
        loss = loss.astype(self.dtype)
        return (loss, self.probabilities.astype(self.dtype)) if return_softmax else loss


@by_name.offer
def loss_of_one_label(
    logits: Array,
    label: Array,
    chosen: Array,
    ignore_index: int,
    axis: int,
    use_softmax: bool,
    return_softmax: bool,
) -> Any:
    rows = _Rows(logits, axis, use_softmax)
    loss = where(label.reshape(chosen.shape) == ignore_index, 0, rows.surprise(chosen))
    return rows.results(loss.reshape(label.shape), return_softmax)


@by_name.offer
def loss_of_soft_labels(
    logits: Array, label: Array, axis: int, use_softmax: bool, return_softmax: bool
) -> Any:
    rows = _Rows(logits, axis, use_softmax)
    loss = rows.weighted_surprise(logits, label).sum(axis, keepdims=True)
    return rows.results(loss, return_softmax)


@by_name.offer
def loss_of_several_labels(
    logits: Array,
    label: Array,
    chosen: Array,
    weight: Array,
    ignore_index: int,
    is_summed: bool,
    return_softmax: bool,
) -> Any:
    rows = _Rows(logits, logits.ndim - 1, use_softmax=True)
    loss = rows.weighted_surprise(chosen, where(label == ignore_index, 0, weight))
    return rows.results(loss.sum(-1, keepdims=True) if is_summed else loss, return_softmax)
