"""Matrix products."""

import torch

from tests.examples.linalg import epilogue_in_torch, linear_in_torch, matmul_in_torch
from tests.twins import twin

twin(matmul_in_torch, "matmul")
twin(linear_in_torch, "linear_v2")
twin(epilogue_in_torch, "fused_gemm_epilogue")
twin(torch.bmm, "bmm")


@twin
def einsum(operands, subscripts):
    return torch.einsum(subscripts, *operands)


@twin
def fused_linear_param_grad_add(x, dout, dweight, dbias, multi_precision, has_bias):
    x, dout = x[None].flatten(0, -2), dout[None].flatten(0, -2)
    dweight = x.T @ dout + (0 if dweight is None else dweight)
    return (dweight, dout.sum(0) + (0 if dbias is None else dbias)) if has_bias else dweight
