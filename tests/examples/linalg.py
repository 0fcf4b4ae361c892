"""Matrix products."""

import numpy as np
import torch
from torch.nn import functional

from tests.examples import call, example


def in_torch(function):
    """`function`, taking NumPy arrays for its tensors."""
    return lambda *things: function(
        *[torch.tensor(x) if isinstance(x, np.ndarray) else x for x in things]
    )


def _swapped(x, is_swapped):
    return x.swapaxes(-1, -2) if is_swapped and x.ndim > 1 else x


def matmul_in_torch(x, y, transpose_x, transpose_y):
    return _swapped(x, transpose_x) @ _swapped(y, transpose_y)


def linear_in_torch(input, weight, bias, transpose_weight):
    return functional.linear(input, _swapped(weight, not transpose_weight), bias)


def epilogue_in_torch(x, y, bias, trans_x, trans_y, activation):
    out = linear_in_torch(_swapped(x, trans_x), y, bias, trans_y)
    if activation == "gelu":
        return functional.gelu(out, approximate="tanh")
    return out.relu() if activation == "relu" else out


@example("int32", "complex64")
def matmul(draw):
    batch, (m, k, n) = draw.shape(0, 2), draw.shape(3, 3, least=0)
    shapes = [
        (k,) if draw.random() < 0.2 else (*[draw.choice([1, b]) for b in batch], *last)
        for last in ((m, k), (k, n))
    ]
    flags = draw.flag(), draw.flag()
    operands = [_swapped(draw.array(s), flag).copy() for s, flag in zip(shapes, flags, strict=True)]
    return call(in_torch(matmul_in_torch), *operands, *flags)


@example("int32", "complex64")
def bmm(draw):
    b, m, k, n = draw.shape(4, 4, least=0)
    return call(in_torch(torch.bmm), draw.array((b, m, k)), draw.array((b, k, n)))


@example("int64", "complex64")
def einsum(draw):
    sizes = {label: draw.size(least=int(draw.random() < 0.9)) for label in "aZijk"}
    unnamed = draw.shape(0, 2) if draw.random() < 0.3 else None
    terms, operands = [], []
    for _ in range(draw.choice([1, 2, 2, 2, 3, 4])):
        own = {label: 1 if draw.random() < 0.1 else size for label, size in sizes.items()}
        term = draw.choices(list(sizes), k=draw.randint(0, 3))
        shape = [own[label] for label in term]
        if unnamed is not None and draw.random() < 0.7:
            at = draw.randint(0, len(term))
            term[at:at], shape[at:at] = ["..."], unnamed[draw.randint(0, 1) :]
        terms.append("".join(term))
        operands.append(draw.array(shape))
    subscripts = ",".join(terms)
    if draw.random() < 0.7:
        used = [label for label in sizes if label in subscripts]
        kept = draw.sample(used, draw.randint(0, len(used))) + ["..."] * ("..." in subscripts)
        draw.shuffle(kept)
        subscripts += "->" + "".join(kept)
    return call(in_torch(torch.einsum), subscripts, *operands)


@example("int32", "complex64")
def linear_v2(draw):
    (*leading, k), n, is_transposed = draw.shape(1, 3, least=0), draw.size(), draw.flag()
    weight = draw.array((n, k) if is_transposed else (k, n))
    bias = draw.array((n,)) if draw.random() < 0.7 else None
    return call(in_torch(linear_in_torch), draw.array((*leading, k)), weight, bias, is_transposed)


@example()
def fused_gemm_epilogue(draw):
    (*batch, m, k, n), flags = draw.shape(3, 4), (draw.flag(), draw.flag())
    x = draw.array((*batch, k, m) if flags[0] else (*batch, m, k))
    y, bias = draw.array((n, k) if flags[1] else (k, n)), draw.array((n,))
    activation = draw.choice([None, "none", "relu", "gelu"])
    bias = draw.choice([bias, bias, None])
    return call(in_torch(epilogue_in_torch), x, y, bias, *flags, activation)


@example()
def fused_linear_param_grad_add(draw):
    def answer(x, dout, dweight, dbias, multi_precision, has_bias):
        weight, bias = (torch.zeros(s, dtype=x.dtype, requires_grad=True) for s in ((k, n), (n,)))
        weight.grad, bias.grad = dweight, dbias
        (x @ weight + bias).backward(dout)
        return (weight.grad, bias.grad) if has_bias else weight.grad

    leading, k, n, has_bias = draw.shape(0, 2), draw.size(), draw.size(), draw.flag()
    dweight = draw.array((k, n)) if draw.flag() else None
    dbias = draw.array((n,)) if has_bias and draw.flag() else None
    x, dout = draw.array((*leading, k)), draw.array((*leading, n))
    return call(in_torch(answer), x, dout, dweight, dbias, draw.flag(), has_bias)
