"""Shapes and dtypes of matrix products."""

from typing import Any

from phikit.dtypes import DType, compute_dtype
from phikit.errors import ArgumentError
from phikit.meta.arguments import as_choice, check_rank, same_size
from phikit.meta.elementwise import broadcast_shape, common_dtype
from phikit.meta.pointwise import check_kind
from phikit.meta.subscripts import label_sizes, parse
from phikit.meta.tensor import Checked, MetaTensor, Shape, as_flag


def matmul(x: MetaTensor, y: MetaTensor, transpose_x: Any, transpose_y: Any) -> Checked:
    check_rank("x", x, 1)
    check_rank("y", y, 1)
    transpose_x = as_flag(transpose_x, "transpose_x") and x.ndim > 1
    transpose_y = as_flag(transpose_y, "transpose_y") and y.ndim > 1
    dtype = common_dtype(x, y)
    return Checked(
        MetaTensor.trusted(_product_shape({"x": x, "y": y}, transpose_x, transpose_y), dtype),
        {"transpose_x": transpose_x, "transpose_y": transpose_y},
        dict.fromkeys("xy", compute_dtype(dtype)),
    )


def bmm(x: MetaTensor, y: MetaTensor) -> Checked:
    check_rank("x", x, 3, 3)
    check_rank("y", y, 3, 3)
    batch, dtype = same_size({"x": (x, 0), "y": (y, 0)}), common_dtype(x, y)
    same_size({"x": (x, 2), "y": (y, 1)})
    result = MetaTensor.trusted((batch, x.shape[1], y.shape[2]), dtype)
    return Checked(result, {}, dict.fromkeys("xy", compute_dtype(dtype)))


def einsum(operands: list[MetaTensor], subscripts: Any) -> Checked:
    terms, output = parse(subscripts, operands)
    sizes, dtype = label_sizes(terms, operands), common_dtype(*operands)
    return Checked(
        MetaTensor.trusted(tuple(sizes[label] for label in output), dtype),
        {"subscripts": f"{','.join(terms)}->{output}"},
        {"operands": compute_dtype(dtype)},
    )


def linear_v2(
    input: MetaTensor, weight: MetaTensor, bias: MetaTensor | None, transpose_weight: Any
) -> Checked:
    check_rank("input", input, 1)
    is_transposed = as_flag(transpose_weight, "transpose_weight")
    checked = _affine({"input": input, "weight": weight}, bias, False, is_transposed, "iufc")
    return checked._replace(attributes={"transpose_weight": is_transposed})


def fused_gemm_epilogue(
    x: MetaTensor,
    y: MetaTensor,
    bias: MetaTensor | None,
    trans_x: Any,
    trans_y: Any,
    activation: Any,
) -> Checked:
    check_rank("x", x, 2)
    trans_x, trans_y = as_flag(trans_x, "trans_x"), as_flag(trans_y, "trans_y")
    activation = as_choice(activation, "activation", (None, "none", "relu", "gelu")) or "none"
    kinds = {"none": "iufc", "relu": "iuf", "gelu": "f"}[activation]
    return _affine({"x": x, "y": y}, bias, trans_x, trans_y, kinds)._replace(
        attributes={"trans_x": trans_x, "trans_y": trans_y, "activation": activation}
    )


def fused_linear_param_grad_add(
    x: MetaTensor,
    dout: MetaTensor,
    dweight: MetaTensor | None,
    dbias: MetaTensor | None,
    multi_precision: Any,
    has_bias: Any,
) -> Checked:
    is_wide, has_bias = as_flag(multi_precision, "multi_precision"), as_flag(has_bias, "has_bias")
    if dbias is not None and not has_bias:
        raise ArgumentError("argument 'dbias' is given, expected None as 'has_bias' is False")
    check_rank("x", x, 1)
    check_rank("dout", dout, x.ndim, x.ndim)
    for dim in range(x.ndim - 1):
        same_size({"x": (x, dim), "dout": (dout, dim)})
    rows, columns = {"x": (x, -1)}, {"dout": (dout, -1)}
    if dweight is not None:
        check_rank("dweight", dweight, 2, 2)
        rows["dweight"], columns["dweight"] = (dweight, 0), (dweight, 1)
    shape = same_size(rows), size_with_bias(columns, dbias, "dbias")
    dtype, casts = promoted({"x": x, "dout": dout, "dweight": dweight, "dbias": dbias}, "iufc")
    dtype = compute_dtype(dtype) if is_wide else dtype
    results = MetaTensor.trusted(shape, dtype), MetaTensor.trusted(shape[1:], dtype)
    attributes = {"multi_precision": is_wide, "has_bias": has_bias}
    return Checked(results if has_bias else results[0], attributes, casts)


def promoted(operands: dict[str, Any], kinds: str) -> tuple[DType, dict[str, DType]]:
    """The common dtype of those operands that are given, and the casts to compute in it."""
    given = {name: x for name, x in operands.items() if x is not None}
    for name, x in given.items():
        check_kind(name, x, kinds)
    dtype = common_dtype(*given.values())
    return dtype, dict.fromkeys(given, compute_dtype(dtype))


def size_with_bias(
    dims: dict[str, tuple[MetaTensor, int]], bias: MetaTensor | None, name: str = "bias"
) -> int | None:
    """The one size of these dims and of a vector, if that is given."""
    if bias is None:
        return same_size(dims)
    check_rank(name, bias, 1, 1)
    return same_size({**dims, name: (bias, 0)})


def _product_shape(operands: dict[str, MetaTensor], transpose_x: bool, transpose_y: bool) -> Shape:
    (x_name, x), (y_name, y) = operands.items()
    row, x_depth = (-1, -2) if transpose_x else (-2, -1)
    column, y_depth = (-2, -1) if transpose_y or y.ndim == 1 else (-1, -2)
    same_size({x_name: (x, x_depth), y_name: (y, y_depth)})
    batch = x.shape[:-2] if y.ndim <= 2 else broadcast_shape(operands, skipped=2)
    return (*batch, *[each.shape[dim] for each, dim in ((x, row), (y, column)) if each.ndim > 1])


def _affine(
    factors: dict[str, MetaTensor],
    bias: MetaTensor | None,
    transpose_x: bool,
    transpose_y: bool,
    kinds: str,
) -> Checked:
    _, (name, matrix) = factors.items()
    check_rank(name, matrix, 2, 2)
    leading = _product_shape(factors, transpose_x, transpose_y)[:-1]
    columns = size_with_bias({name: (matrix, 0 if transpose_y else 1)}, bias)
    dtype, casts = promoted({**factors, "bias": bias}, kinds)
    return Checked(MetaTensor.trusted((*leading, columns), dtype), {}, casts)
