"""Matrix products."""

from typing import Any

from phikit.dispatch import by_name
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule


@rule("matmul", "bmm")
def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Factors:
    left = "k" if x.ndim == 1 else "... k m" if transpose_x else "... m k"
    right = "k" if y.ndim == 1 else "... n k" if transpose_y else "... k n"
    result = "..." + " m" * (x.ndim > 1) + " n" * (y.ndim > 1)
    # Splitting k leaves every device with one term of the sum.
    return Factors(f"{left}, {right} -> {result}", reduced={"k": "sum"}, linear=["x", "y"])


@rule("einsum")
def einsum(operands: list[Any], subscripts: str) -> Factors:
    inputs, output = subscripts.split("->")
    return Factors(
        [[*term] for term in inputs.split(",")],
        [[*output]],
        reduced=dict.fromkeys(inputs.replace(",", ""), "sum"),
        linear=[f"operands[{index}]" for index in range(len(operands))],
    )


@rule("linear_v2")
def linear_v2(input: Any, weight: Any, bias: Any, transpose_weight: bool) -> Factors:
    return Factors(
        f"... k, {'n k' if transpose_weight else 'k n'}, n -> ... n",
        reduced={"k": "sum"},
        linear=["input bias", "weight bias"],
        added="bias",
    )


@rule("fused_gemm_epilogue")
def fused_gemm_epilogue(
    x: Any, y: Any, bias: Any, trans_x: bool, trans_y: bool, activation: str
) -> Factors:
    notation = f"... {'k m' if trans_x else 'm k'}, {'n k' if trans_y else 'k n'}, n -> ... m n"
    if activation == "none":
        return Factors(notation, reduced={"k": "sum"}, linear=["x bias", "y bias"], added="bias")

    def sum_then_activate(*operands: Any) -> Any:
        total = by_name.fused_gemm_epilogue(*operands, trans_x, trans_y)
        return by_name.relu(total) if activation == "relu" else by_name.gelu(total, "tanh")

    return Factors(notation, whole="k", steps=sum_then_activate)


@rule("fused_linear_param_grad_add")
def fused_linear_param_grad_add(*operands: Any, multi_precision: bool, has_bias: bool) -> Factors:
    return Factors(
        "... k, ... n, k n, n -> k n, n",
        reduced={"...": "sum"},
        linear=["dout dweight dbias"] + ["x dweight"] * (not has_bias),
        added="dweight dbias",
    )
