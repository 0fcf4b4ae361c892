"""The elementwise and pointwise ops. All of them compile, so few run on data by default."""

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from tests.examples import call, example


def by_torch(function):
    def answer(*arguments):
        return function(*(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments))

    return answer


def broadcasting(draw, count):
    """Shapes that broadcast, of which one is the result's."""
    shape = draw.shape(0, 3)
    others = [
        tuple(1 if draw.size() == 1 else n for n in shape[draw.size(0, len(shape)) :])
        for _ in range(count - 1)
    ]
    return draw.sample([shape, *others], count)


def anywhere(x):
    return x


def positive(x):
    return np.abs(x) + 1 / 16


def below_one(x):
    return x / (np.abs(x) + 1)


def add_example(op, answer, *domains, options=(), **kinds):
    """An op of an array in each of `domains`, and then of one set of `options`."""

    @example(op=op, on_data=int(op in ("add", "exp")), **kinds)
    def draw_call(draw):
        arrays = map(draw.array, broadcasting(draw, len(domains)))
        placed = [np.asarray(to(x)).astype(x.dtype) for to, x in zip(domains, arrays, strict=True)]
        return call(answer, *placed, *(draw.choice(options) if options else ()))


for _op in [
    *("abs", "negative", "sign", "conj", "square", "floor", "ceil", "trunc", "exp", "expm1"),
    *("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh"),
    *("isnan", "isinf", "isfinite", "logical_not"),
]:
    add_example(_op, getattr(np, _op), anywhere)
for _op in ["sqrt", "reciprocal", "log", "log2", "log10", "log1p"]:
    add_example(_op, getattr(np, _op), positive)
for _op in ["asin", "acos", "atanh"]:
    add_example(_op, getattr(np, _op), below_one)
for _op in [
    *("relu", "relu6", "selu", "sigmoid", "logsigmoid", "silu", "mish"),
    *("hardsigmoid", "hardswish", "softsign"),
]:
    add_example(_op, by_torch(getattr(functional, _op)), anywhere)
for _op, _answer, _domain in [
    ("assign", np.copy, anywhere),
    ("swish", by_torch(functional.silu), anywhere),
    ("tanh_shrink", by_torch(functional.tanhshrink), anywhere),
    ("erf", special.erf, anywhere),
    ("erfinv", special.erfinv, below_one),
    ("acosh", np.acosh, lambda x: np.abs(x) + 1),
    ("rsqrt", by_torch(torch.rsqrt), positive),
    ("lgamma", special.gammaln, positive),
    ("digamma", special.digamma, positive),
]:
    add_example(_op, _answer, _domain)

for _op, _options in {
    "leaky_relu": [(), (0.3,)],
    "elu": [(), (2.0,)],
    "celu": [(), (2.0,)],
    "hardtanh": [(), (-0.5, 2.0)],
    "hardshrink": [(), (1.0,)],
    "softshrink": [(), (1.0,)],
    "softplus": [(), (2.0, 3.0)],
}.items():
    add_example(_op, by_torch(getattr(functional, _op)), anywhere, options=_options)
add_example(
    "gelu",
    by_torch(lambda x, how: functional.gelu(x, approximate=how)),
    anywhere,
    options=[("none",), ("tanh",)],
)
add_example("thresholded_relu", by_torch(functional.threshold), anywhere, options=[(1.0, -2.0)])
add_example("stanh", lambda x, a, b: b * np.tanh(a * x), anywhere, options=[(0.5, 1.75)])
add_example("logit", by_torch(torch.logit), lambda x: below_one(positive(x)), options=[(), (0.25,)])
add_example("round", np.round, anywhere, options=[(), (-1,)])
add_example("clip", np.clip, anywhere, options=[(-1, 1), (None, 0.5), (0.25, None)])
add_example("cast", np.astype, anywhere, options=[("float32",), ("float64",), ("int32",)])
add_example("div_scale", np.divide, anywhere, options=[(3.0,), (-2,)])
add_example("fill", np.full_like, anywhere, options=[(2.5,)])
add_example(
    "scale",
    lambda x, scale, bias=0, after=True: x * scale + bias * (1 if after else scale),
    anywhere,
    options=[(3.0,), (-2.0, 0.5), (2.0, 0.5, False)],
)

for _op in [
    *("add", "subtract", "multiply", "maximum", "minimum", "fmax", "fmin", "heaviside"),
    *("equal", "not_equal", "less_equal", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor"),
]:
    add_example(_op, getattr(np, _op), anywhere, anywhere)
for _op in ["divide", "remainder", "floor_divide"]:
    add_example(_op, getattr(np, _op), anywhere, positive)
for _op in ["pow", "elementwise_pow"]:
    add_example(_op, np.power, positive, below_one)
add_example("less_than", np.less, anywhere, anywhere)
add_example("greater_than", np.greater, anywhere, anywhere)
add_example("trunc_divide", lambda x, y: np.trunc(x / y), anywhere, positive)

_BITS = ("int32", "uint8", "bool")
add_example("bitwise_not", np.invert, anywhere, floats=_BITS)
for _op in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    add_example(_op, getattr(np, _op), anywhere, anywhere, floats=_BITS)


@example("int32", on_data=0)
def where(draw):
    condition, *shapes = broadcasting(draw, 3)
    return call(np.where, draw.array(condition, "bool"), *map(draw.array, shapes))


@example("int32", on_data=0)
def add_n(draw):
    return call(sum, [*map(draw.array, broadcasting(draw, draw.size(1, 4)))])


@example(on_data=0)
def swiglu(draw):
    def answer(x, y=None):
        x, y = x.chunk(2, -1) if y is None else (x, y)
        return functional.silu(x) * y

    shapes = broadcasting(draw, 2) if draw.flag() else [(*draw.shape(0, 2), 2 * draw.size())]
    return call(by_torch(answer), *map(draw.array, shapes))


@example(on_data=0)
def label_smooth(draw):
    def answer(label, prior, epsilon):
        return (1 - epsilon) * label + epsilon * (1 / label.shape[-1] if prior is None else prior)

    label = draw.array(draw.shape(1, 3))
    return call(answer, label, draw.array(label.shape[-1:]) if draw.flag() else None, 0.25)
