"""Matrix products, by BLAS."""

import math
from typing import Any

import numpy as np

from phikit.dispatch import by_name
from phikit.kernels.library.contraction import contract
from phikit.kernels.library.formulas import total
from phikit.kernels.library.products import product


@np.errstate(all="ignore")
def matmul(xp: Any, x: Any, y: Any, transpose_x: bool, transpose_y: bool) -> Any:
    return product(xp, _transposed(x, transpose_x), _transposed(y, transpose_y))


@np.errstate(all="ignore")
def bmm(xp: Any, x: Any, y: Any) -> Any:
    return product(xp, x, y)


@np.errstate(all="ignore")
def einsum(xp: Any, operands: list[Any], subscripts: str) -> Any:
    return contract(xp, subscripts, operands)


def linear_v2(xp: Any, input: Any, weight: Any, bias: Any, transpose_weight: bool) -> Any:
    return fused_gemm_epilogue(xp, input, weight, bias, False, transpose_weight, "none")


@np.errstate(all="ignore")
def fused_gemm_epilogue(
    xp: Any, x: Any, y: Any, bias: Any, trans_x: bool, trans_y: bool, activation: str
) -> Any:
    out = product(xp, _transposed(x, trans_x), _transposed(y, trans_y))
    if bias is not None:
        out += bias
    if activation == "relu":
        by_name.relu(out, out=out)
    elif activation == "gelu":
        by_name.gelu(out, "tanh", out=out)
    return out


@np.errstate(all="ignore")
def fused_linear_param_grad_add(
    xp: Any, x: Any, dout: Any, dweight: Any, dbias: Any, multi_precision: bool, has_bias: bool
) -> Any:
    rows = math.prod(x.shape[:-1])
    x, dout = x.reshape(rows, x.shape[-1]), dout.reshape(rows, dout.shape[-1])
    of_weight = product(xp, x.T, dout)
    if dweight is not None:
        of_weight += dweight
    if not has_bias:
        return of_weight
    of_bias = total(xp, dout, (0,))
    return of_weight, of_bias if dbias is None else of_bias + dbias


def _transposed(x: Any, is_transposed: bool) -> Any:
    return x.swapaxes(-1, -2) if is_transposed else x
