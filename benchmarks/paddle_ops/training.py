"""The losses and expert routing. Paddle's optimizer and AMP rules cannot be asked from Python."""

import numpy as np

import phikit as pk
from benchmarks.paddle_ops import translates


def _labels(draw, logits, label, *_, soft_label=False, use_softmax=True, axis=-1):
    classes = draw.integers(0, logits.shape[axis], label.shape)
    values = {"label": draw.random(label.shape) if soft_label else classes}
    return values if use_softmax else {**values, "input": np.exp(-abs(logits))}


@translates("cross_entropy_with_softmax", values=_labels, wrt="input")
def cross_entropy(input, label, soft_label=False, use_softmax=True, ignore_index=-100, axis=-1):
    options = {"axis": axis, "use_softmax": use_softmax, "return_softmax": True}
    return pk.cross_entropy_with_softmax(input, label, soft_label, ignore_index, **options)[::-1]


@translates("c_softmax_with_cross_entropy", values=_labels, wrt="logits")
def vocabulary_parallel(logits, label, ignore_index=-100):
    options = {"ignore_index": ignore_index, "return_softmax": True}
    return pk.c_softmax_with_cross_entropy(logits, label, **options)[::-1]


@translates("c_softmax_with_multi_label_cross_entropy", values=_labels, wrt="logits")
def multi_label(logits, label, smooth_weight, ignore_index=-100, sum_multi_label_loss=True):
    options = {"ignore_index": ignore_index, "sum_multi_label_loss": sum_multi_label_loss}
    return pk.c_softmax_with_multi_label_cross_entropy(
        logits, label, smooth_weight, **options, return_softmax=True
    )[::-1]


def _routes(draw, x, combine_weights, scatter_index):
    return {"scatter_index": draw.integers(0, len(x), scatter_index.shape)}


translates("moe_combine_auto", values=_routes)(pk.moe_combine)
