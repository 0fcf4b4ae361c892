"""Pointwise ops, reductions and row ops."""

import math

import phikit as pk
from benchmarks.paddle_ops import translates

_OF_FLOATS = """
    abs acos acosh add asin asinh assign atan atanh ceil celu conj cos cosh digamma divide
    elementwise_pow elu erf erfinv exp expm1 floor floor_divide fmax fmin greater_equal greater_than
    hardshrink hardsigmoid hardswish hardtanh heaviside leaky_relu less_equal less_than lgamma log
    log10 log1p log2 logit logsigmoid maximum minimum mish multiply equal not_equal reciprocal relu
    relu6 remainder round rsqrt selu sigmoid sign silu sin sinh softplus softshrink softsign sqrt
    square stanh subtract swiglu swish tan tanh tanh_shrink thresholded_relu trunc trunc_divide
    bernoulli poisson
"""
_OF_INTEGERS = "bitwise_and bitwise_not bitwise_or bitwise_xor"
_OF_BOOLS = "logical_and logical_not logical_or logical_xor"
_REDUCTIONS = "all amax amin any frobenius_norm logsumexp max mean min prod sum"


def _in_domain(draw, x, y=None, *, op):
    def drawn(shape):
        if op in _OF_INTEGERS.split():
            return draw.integers(0, 256, shape)
        if op in _OF_BOOLS.split():
            return draw.random(shape) < 0.5
        if op.startswith(("log", "ber", "poi")) or op.endswith(("sqrt", "pow")):
            return draw.uniform(0.05, 0.95, shape)
        if op in ("acos", "asin", "atanh", "erfinv"):
            return draw.uniform(-0.9, 0.9, shape)
        return draw.uniform(1, 4, shape) if op == "acosh" else 3 * draw.standard_normal(shape)

    return {name: drawn(each.shape) for name, each in (("x", x), ("y", y)) if each is not None}


@translates(*f"{_OF_FLOATS} {_OF_INTEGERS} {_OF_BOOLS}".split(), values=_in_domain)
def pointwise(x, y=None, *, op):
    return getattr(pk, op)(x) if y is None else getattr(pk, op)(x, y)


@translates("fill")
def fill(x, value=1.5):
    return pk.fill(x, value)


@translates("add_n")
def add_n(inputs):
    return pk.add_n(inputs)


@translates("clip")
def clip(x, min, max):
    return pk.clip(x, min, max)


@translates("gelu")
def gelu(x, approximate=False):
    return pk.gelu(x, approximate="tanh" if approximate else "none")


@translates("pow")
def power(x, y=1.0):
    return pk.pow(x, y)


@translates("scale")
def scale(x, scale=1.0, bias=0.0, bias_after_scale=True):
    return pk.scale(x, scale, bias, bias_after_scale)


@translates("where", values=lambda draw, condition, *_: _truths(draw, condition=condition))
def where(condition, x, y):
    return pk.where(condition, x, y)


@translates("label_smooth", wrt="label")
def label_smooth(label, prior_dist=None, epsilon=0.0):
    return pk.label_smooth(label, prior_dist, epsilon)


def _truths(draw, chance=0.5, **tensors):
    return {name: draw.random(x.shape) < chance for name, x in tensors.items()}


def _to_reduce(draw, x, op):
    """Mostly neutral, or else the result would be the same everywhere."""
    if op in ("all", "any"):
        return _truths(draw, 0.9 if op == "all" else 0.1, x=x)
    if op == "prod":
        return {"x": draw.choice([-1, 1], x.shape) * draw.uniform(0.8, 1.25, x.shape)}
    return {}


@translates(*_REDUCTIONS.split(), values=_to_reduce)
def reduction(x, op, axis=(), keepdim=False, keep_dim=False, reduce_all=False):
    return getattr(pk, op)(x, None if reduce_all else axis or None, keepdims=keepdim or keep_dim)


@translates("mean_all")
def mean_all(x):
    return pk.mean_all(x)


@translates("squared_l2_norm")
def squared_l2_norm(x):
    return pk.squared_l2_norm(x).reshape(1)


@translates("p_norm")
def p_norm(x, porder=2.0, axis=-1, keepdim=False, asvector=False):
    return pk.p_norm(x, porder, None if asvector else axis, keepdims=keepdim)


@translates("argmax", "argmin")
def extreme_index(x, op, axis, keepdims=False, flatten=False):
    return getattr(pk, op)(x, None if flatten else axis, keepdims=keepdims)


@translates("softmax", "log_softmax")
def softmax(x, op, axis=-1):
    return getattr(pk, op)(x, axis)


@translates("layer_norm")
def layer_norm(x, scale=None, bias=None, epsilon=1e-5, begin_norm_axis=1):
    shape = x.shape[begin_norm_axis:]
    scale, bias = (each if each is None else each.reshape(shape) for each in (scale, bias))
    return pk.layer_norm(x, shape, scale, bias, epsilon, return_stats=True)


@translates("fused_rms_norm_ext")
def rms_norm(x, scale, epsilon):
    return pk.rms_norm(x, x.shape[-1], scale, epsilon, return_stats=True)


def _with_channels_first(function, x, data_format):
    if data_format.startswith("NC"):
        return function(x)
    y, *others = function(x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)))
    return y.transpose(0, *range(2, x.ndim), 1), *others


@translates("group_norm")
def group_norm(x, scale=None, bias=None, epsilon=1e-5, groups=1, data_format="NCHW"):
    def normalize(x):
        return pk.group_norm(x, groups, scale, bias, epsilon, return_stats=True)

    return _with_channels_first(normalize, x, data_format)


@translates("instance_norm")
def instance_norm(x, scale=None, bias=None, epsilon=1e-5):
    if math.prod(x.shape[2:]) == 1:  # Paddle allows what PyTorch's signature refuses.
        return pk.group_norm(x, x.shape[1], scale, bias, epsilon, return_stats=True)
    return pk.instance_norm(x, None, None, scale, bias, eps=epsilon, return_stats=True)


def _positive_variance(draw, x, mean, variance, *_):
    return {"variance": draw.uniform(0.5, 2, variance.shape)}


@translates("batch_norm", values=_positive_variance)
def batch_norm(
    x,
    mean,
    variance,
    scale=None,
    bias=None,
    is_test=False,
    momentum=0.9,
    epsilon=1e-5,
    data_format="NCHW",
    use_global_stats=False,
    trainable_statistics=False,
):
    def normalize(x):
        if use_global_stats or (is_test and not trainable_statistics):
            return (pk.batch_norm(x, mean, variance, scale, bias, eps=epsilon),)
        y, *own = pk.batch_norm(x, None, None, scale, bias, True, eps=epsilon, return_stats=True)
        pairs = zip((mean, variance), own, strict=True)
        return y, *(old * momentum + new * (1 - momentum) for old, new in pairs), *own

    return _with_channels_first(normalize, x, data_format)
