"""Matrix products."""

import operator

import phikit as pk
from benchmarks.library import Maker, Workload, workload


@workload
def matmul(make: Maker) -> Workload:
    m, k = make.shape(2)
    return Workload([make.floats(m, k), make.floats(k, k // 2 + 1)], pk.matmul, operator.matmul)
