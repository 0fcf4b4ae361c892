"""Matrix products."""

from typing import Any

import phikit as pk
from benchmarks.paddle_ops import translates

translates("matmul")(pk.matmul)
translates("bmm")(pk.bmm)


@translates("einsum")
def einsum(x: list[Any], equation: str) -> Any:
    return pk.einsum(equation, *x)


@translates("linear_v2")
def linear_v2(input: Any, weight: Any, bias: Any, transpose_weight: bool = False) -> Any:
    return pk.linear_v2(input, weight, bias, transpose_weight)


translates("fused_gemm_epilogue")(pk.fused_gemm_epilogue)
translates("fused_linear_param_grad_add")(pk.fused_linear_param_grad_add)
