"""Shapes and dtypes of the cross-entropy losses."""

from typing import Any

from phikit.dtypes import FLOAT64, kind_of
from phikit.errors import RangeError, ShapeError
from phikit.meta.arguments import as_dim, as_integer, check_integers, check_rank, same_size
from phikit.meta.pointwise import check_kind
from phikit.meta.tensor import Checked, MetaTensor, Shape, as_flag


def cross_entropy_with_softmax(
    logits: MetaTensor,
    label: MetaTensor,
    soft_label: Any,
    ignore_index: Any,
    axis: Any,
    use_softmax: Any,
    return_softmax: Any,
) -> Checked:
    check_rank("logits", logits, 1)
    dim, soft_label = as_dim(axis, logits), as_flag(soft_label, "soft_label")
    if soft_label:
        check_kind("label", label, "biuf")
        check_rank("label", label, logits.ndim, logits.ndim)
        same_size({"logits": (logits, dim), "label": (label, dim)})
    else:
        _check_classes(label, logits, dim)
        check_rank("label", label, logits.ndim - 1, logits.ndim)
        if label.ndim == logits.ndim and label.shape[dim] not in (1, None):
            raise ShapeError(
                f"argument 'label' is {label}, expected one class for each row of logits: "
                f"{logits}, so size 1 in dim {dim} or no such dim"
            )
    shape = _loss_shape(logits, dim, 1, label=label)
    attributes = {
        "soft_label": soft_label,
        "ignore_index": _as_label(ignore_index),
        "axis": dim,
        "use_softmax": as_flag(use_softmax, "use_softmax"),
    }
    return _checked(logits, shape, attributes, return_softmax)


def c_softmax_with_cross_entropy(
    logits: MetaTensor, label: MetaTensor, ignore_index: Any, return_softmax: Any
) -> Checked:
    loss = cross_entropy_with_softmax(logits, label, False, ignore_index, -1, True, False).results
    return _checked(logits, loss.shape, {"ignore_index": _as_label(ignore_index)}, return_softmax)


def c_softmax_with_multi_label_cross_entropy(
    logits: MetaTensor,
    label: MetaTensor,
    smooth_weight: MetaTensor,
    ignore_index: Any,
    sum_multi_label_loss: Any,
    return_softmax: Any,
) -> Checked:
    check_rank("logits", logits, 1)
    _check_classes(label, logits, logits.ndim - 1)
    check_kind("smooth_weight", smooth_weight, "biuf")
    check_rank("label", label, logits.ndim, logits.ndim)
    check_rank("smooth_weight", smooth_weight, logits.ndim, logits.ndim)
    count = same_size({"label": (label, -1), "smooth_weight": (smooth_weight, -1)})
    is_summed = as_flag(sum_multi_label_loss, "sum_multi_label_loss")
    shape = _loss_shape(
        logits, logits.ndim - 1, 1 if is_summed else count, label=label, smooth_weight=smooth_weight
    )
    attributes = {"ignore_index": _as_label(ignore_index), "sum_multi_label_loss": is_summed}
    return _checked(logits, shape, attributes, return_softmax)


def logits_at(
    logits: MetaTensor, label: MetaTensor, axis: int, ignore_index: int, start: int, classes: int
) -> Checked:
    """Only the losses call this, with arguments that they have checked."""
    shape = _loss_shape(logits, axis, label.shape[axis], label=label)
    attributes = {"axis": axis, "ignore_index": ignore_index, "start": start, "classes": classes}
    return Checked(MetaTensor.trusted(shape, logits.dtype), attributes)


def _check_classes(label: MetaTensor, logits: MetaTensor, dim: int) -> None:
    check_integers("label", label)
    if logits.shape[dim] == 0 and label.size:
        raise ShapeError(f"argument 'logits' is {logits}, expected at least one class in dim {dim}")


def _loss_shape(logits: MetaTensor, dim: int, width: int | None, **others: MetaTensor) -> Shape:
    """The sizes that all have in common, and `width` at `dim` unless the others lack that dim."""
    keeps_dim = all(each.ndim == logits.ndim for each in others.values())
    shape: list[int | None] = []
    for own in range(logits.ndim):
        if own != dim:
            theirs = {name: (each, len(shape)) for name, each in others.items()}
            shape.append(same_size({"logits": (logits, own), **theirs}))
        elif keeps_dim:
            shape.append(width)
    return tuple(shape)


def _as_label(ignore_index: Any) -> int:
    label = as_integer(ignore_index, "ignore_index")
    if not -(2**63) <= label < 2**63:
        raise RangeError(f"argument 'ignore_index' is {label}, expected one that int64 holds")
    return label


def _checked(
    logits: MetaTensor, shape: Shape, attributes: dict[str, Any], return_softmax: Any
) -> Checked:
    check_kind("logits", logits, "biuf")
    dtype = logits.dtype if kind_of(logits.dtype) == "f" else FLOAT64
    loss, softmax = MetaTensor.trusted(shape, dtype), MetaTensor.trusted(logits.shape, dtype)
    return_softmax = as_flag(return_softmax, "return_softmax")
    return Checked(
        (loss, softmax) if return_softmax else loss,
        {**attributes, "return_softmax": return_softmax},
        {"logits": dtype},
    )
