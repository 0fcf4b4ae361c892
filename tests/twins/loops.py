"""Pointwise ops and reductions. A reduction's twin works along the last dim."""

import torch
from torch.nn import functional

from tests.twins import twin

_IN_TORCH = """
    abs acos acosh add asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    clip cos cosh digamma divide erf erfinv exp expm1 floor fmax fmin greater_equal isfinite isinf
    isnan less_equal lgamma log log10 log1p log2 logical_and logical_not logical_or logical_xor
    maximum minimum multiply negative not_equal pow reciprocal relu round rsqrt sigmoid sin sinh
    sqrt square subtract tan tanh trunc where
"""
_IN_FUNCTIONAL = "gelu hardsigmoid hardswish logsigmoid mish relu6 selu silu softsign"
for module, names in ((torch, _IN_TORCH), (functional, _IN_FUNCTIONAL)):
    for name in names.split():
        twin(getattr(module, name), name)

_OTHERS = {
    "assign copy cast": lambda x: x,
    "conj": torch.conj_physical,
    "sign": torch.sgn,
    "equal": torch.eq,
    "less_than": torch.lt,
    "greater_than": torch.gt,
    "elementwise_pow": torch.pow,
    "remainder": torch.remainder,
    "floor_divide": lambda x, y: torch.div(x.detach(), y.detach(), rounding_mode="floor"),
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "heaviside": lambda x, y: torch.where(x == 0, y, x > 0),
    "fill full_like": lambda x, value: value,
    "round_decimals": lambda x, up, down: torch.round(x * up / down) * down / up,
    "clip_below": torch.maximum,
    "clip_above": torch.minimum,
    "scale": lambda x, scale, bias: x * scale + bias,
    "scale_after_bias": lambda x, scale, bias: (x + bias) * scale,
    "logit": lambda x, *eps: torch.logit(x),
    "swish": functional.silu,
    "swiglu": lambda x, y: functional.silu(x) * y,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "tanh_shrink": functional.tanhshrink,
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "thresholded_relu": lambda x, threshold, value=0: torch.where(x > threshold, x, value),
    "elu": lambda x, alpha: torch.where(x > 0, x, alpha * x.expm1()),
    "celu": lambda x, alpha: torch.where(x > 0, x, alpha * (x / alpha).expm1()),
    "hardtanh": torch.clip,
    "hardshrink": lambda x, bound: torch.where(x.abs() > bound, x, 0),
    "softshrink": lambda x, bound: x - x.clip(-bound, bound),
    "softplus": lambda x, beta, top: torch.where(
        x * beta > top, x, (x * beta).exp().log1p() / beta
    ),
    "stanh": lambda x, inner, outer: outer * (inner * x).tanh(),
    "sum": lambda x: x.sum(-1),
    "nansum": lambda x: x.nansum(-1),
    "mean": lambda x: x.mean(-1),
    "prod": lambda x: x.prod(-1),
    "max amax": lambda x: x.amax(-1),
    "min amin": lambda x: x.amin(-1),
    "all": lambda x: x.all(-1),
    "any": lambda x: x.any(-1),
}
for names, function in _OTHERS.items():
    twin(function, *names.split())
