"""Matrix products."""

from typing import Any, Literal

from phikit.meta import linalg
from phikit.ops.library import library_op
from phikit.ops.registry import public

__all__ = [
    "bmm",
    "einsum",
    "fused_gemm_epilogue",
    "fused_linear_param_grad_add",
    "linear_v2",
    "matmul",
]

_matmul = library_op(linalg.matmul, "x", "y")
_bmm = library_op(linalg.bmm, "x", "y")
_einsum = library_op(linalg.einsum, "operands[]")
_linear = library_op(linalg.linear_v2, "input", "weight", "bias?")
_gemm_epilogue = library_op(linalg.fused_gemm_epilogue, "x", "y", "bias?")
_param_grad_add = library_op(linalg.fused_linear_param_grad_add, "x", "dout", "dweight?", "dbias?")


@public
def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    """x @ y. Dims before the last two broadcast, and a vector is a row of x or a column of y.

    A transpose flag swaps the last two dims of its operand first, and leaves a vector as it is.
    """
    return _matmul.run(x, y, transpose_x, transpose_y)


@public
def bmm(x: Any, y: Any) -> Any:
    """The product of two stacks of as many matrices, (b, m, k) and (b, k, n)."""
    return _bmm.run(x, y)


@public
def einsum(subscripts: str, *operands: Any) -> Any:
    """A sum of products in Einstein's notation, as in `numpy.einsum`, but never a view.

    Operands are multiplied two at a time by BLAS, in an order chosen to keep the work small.

    Args:
        subscripts: A letter for each dim, as in "bij,jk->bik". "..." stands for any other dims,
            a letter that an operand repeats takes its diagonal, and dims of size 1 broadcast.
            Without "->", the result has "..." and then the letters that occur once, sorted.
    """
    return _einsum.run(operands, subscripts)


@public
def linear_v2(input: Any, weight: Any, bias: Any = None, transpose_weight: bool = True) -> Any:
    """input @ weight.T + bias, as in `torch.nn.functional.linear`.

    Args:
        input: Of shape (..., in_features).
        weight: Of shape (out_features, in_features).
        bias: Of shape (out_features,), or None.
        transpose_weight: False takes Paddle's layout of `weight`, (in_features, out_features).
    """
    return _linear.run(input, weight, bias, transpose_weight)


@public
def fused_gemm_epilogue(
    x: Any,
    y: Any,
    bias: Any = None,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] | None = None,
) -> Any:
    """activation(x @ y + bias), with no rounding to a narrow float in between.

    Args:
        x: Of shape (..., m, k).
        y: Of shape (k, n).
        bias: Of shape (n,), or None.
        trans_x, trans_y: Whether that operand comes with its last two dims swapped.
        activation: "gelu" is the tanh approximation, as in Paddle.
    """
    return _gemm_epilogue.run(x, y, bias, trans_x, trans_y, activation)


@public
def fused_linear_param_grad_add(
    x: Any,
    dout: Any,
    dweight: Any = None,
    dbias: Any = None,
    multi_precision: bool = True,
    has_bias: bool = True,
) -> Any:
    """The gradients of the weight and bias of `x @ weight + bias`, added to earlier ones.

    Args:
        x: The layer's input, (..., k).
        dout: The gradient of its result, (..., n).
        dweight, dbias: The gradients so far, (k, n) and (n,), or None. They are only read.
        multi_precision: Whether narrow floats give float32 results.
        has_bias: Whether to return (dweight, dbias), and not dweight alone.
    """
    return _param_grad_add.run(x, dout, dweight, dbias, multi_precision, has_bias)
