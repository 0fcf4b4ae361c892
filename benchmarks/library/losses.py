"""The cross-entropy losses."""

from typing import Any

from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _of_hard_labels(make: Maker, ours: Any) -> Workload:
    rows, classes = make.shape(2)
    return Workload(
        [make.floats(rows, classes), make.integers(classes, rows)],
        ours,
        lambda x, label: functional.cross_entropy(x, label, reduction="none"),
    )


@workload
def cross_entropy_with_softmax(make: Maker) -> Workload:
    return _of_hard_labels(make, pk.cross_entropy_with_softmax)


@workload
def cross_entropy_of_soft_labels(make: Maker) -> Workload:
    shape = make.shape(2)
    return Workload(
        [make.floats(*shape), abs(make.floats(*shape))],
        lambda x, label: pk.cross_entropy_with_softmax(x, label, True),
        lambda x, label: functional.cross_entropy(x, label, reduction="none")[:, None],
    )


@workload
def c_softmax_with_cross_entropy(make: Maker) -> Workload:
    return _of_hard_labels(make, pk.c_softmax_with_cross_entropy)


@workload
def c_softmax_with_multi_label_cross_entropy(make: Maker) -> Workload:
    rows, classes = make.shape(2)
    return Workload(
        [make.floats(rows, classes), make.integers(classes, rows, 4), abs(make.floats(rows, 4))],
        pk.c_softmax_with_multi_label_cross_entropy,
        lambda x, label, weight: -(x.log_softmax(1).gather(1, label) * weight).sum(1, True),
    )
