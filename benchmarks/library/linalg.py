"""Matrix products."""

import operator

import torch
from torch.nn import functional

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _layer(make: Maker) -> list:
    """An input, a weight in PyTorch's layout, and a bias."""
    batch, length, features = make.shape(3)
    return [
        make.floats(batch, length, features),
        make.floats(2 * features, features),
        make.floats(2 * features),
    ]


@workload
def matmul(make: Maker) -> Workload:
    m, k = make.shape(2)
    return Workload([make.floats(m, k), make.floats(k, k // 2 + 1)], pk.matmul, operator.matmul)


@workload
def bmm(make: Maker) -> Workload:
    b, m, k = make.shape(3)
    return Workload([make.floats(b, m, k), make.floats(b, k, m // 2 + 1)], pk.bmm, torch.bmm)


@workload
def einsum(make: Maker) -> Workload:
    b, q, h, d = make.shape(4)
    subscripts = "bqhd,bkhd,h->bhqk"
    return Workload(
        [make.floats(b, q, h, d), make.floats(b, d, h, d), make.floats(h)],
        lambda *operands: pk.einsum(subscripts, *operands),
        lambda *operands: torch.einsum(subscripts, *operands),
    )


@workload
def linear_v2(make: Maker) -> Workload:
    return Workload(_layer(make), pk.linear_v2, functional.linear)


@workload
def fused_gemm_epilogue(make: Maker) -> Workload:
    return Workload(
        _layer(make),
        lambda x, y, bias: pk.fused_gemm_epilogue(x, y, bias, trans_y=True, activation="gelu"),
        lambda x, y, bias: functional.gelu(functional.linear(x, y, bias), approximate="tanh"),
    )


@workload
def fused_linear_param_grad_add(make: Maker) -> Workload:
    rows, k = make.shape(2)
    n = k // 2 + 1
    return Workload(
        [make.floats(rows, k), make.floats(rows, n), make.floats(k, n), make.floats(n)],
        lambda *operands: pk.fused_linear_param_grad_add(*operands, multi_precision=False),
        lambda x, dout, dweight, dbias: (torch.addmm(dweight, x.T, dout), dbias + dout.sum(0)),
    )
