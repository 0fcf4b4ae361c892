"""Each pointwise op and row op, beside PyTorch's."""

import functools
import importlib
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import phikit as pk
from benchmarks import answers, cases, formulas
from benchmarks.cases import Case
from benchmarks.libraries import Timed, arrays_of, from_tensor, tensors_of

# By their operands, in the letters of `formulas`.
_OPS = {
    "M": """abs asinh assign atan ceil celu conj cos cosh elu erf exp expm1 floor gelu hardshrink
        hardsigmoid hardswish hardtanh isfinite isinf isnan leaky_relu logsigmoid mish negative relu
        relu6 round selu sigmoid sign silu sin sinh softplus softshrink softsign square stanh swish
        tanh tanh_shrink thresholded_relu trunc cast clip fill scale softmax log_softmax logsumexp
        p_norm frobenius_norm squared_l2_norm var std argmax argmin group_norm instance_norm""",
    "P": """acos asin atanh erfinv log log10 log1p log2 logit reciprocal rsqrt sqrt tan label_smooth
        mean_all""",
    "G": "acosh digamma lgamma",
    "MM": """equal not_equal less_than less_equal greater_than greater_equal fmax fmin heaviside
        swiglu""",
    "PM": "elementwise_pow",
    "MMM": "add_n",
    "BMM": "where",
    "MV": "rms_norm",
    "MVV": "layer_norm batch_norm",
    "I": "bitwise_not",
    "II": "bitwise_and bitwise_or bitwise_xor trunc_divide",
    "B": "logical_not",
    "BB": "logical_and logical_or logical_xor",
}
OPERANDS = {op: letters for letters, ops in _OPS.items() for op in ops.split()}

_TORCH_NAMES = {
    **{"assign": "clone", "conj": "clone", "elementwise_pow": "pow", "equal": "eq"},
    **{"less_than": "lt", "greater_than": "gt", "swish": "silu", "tanh_shrink": "tanhshrink"},
    "mean_all": "mean",
}
# What follows the arrays in both libraries, where that is not nothing.
_ARGUMENTS = {
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp", "argmax", "argmin"), (1,)),
    **{"clip": (-1.0, 1.0), "fill": (3.0,), "group_norm": (2,)},
}


def _torch_calls(torch: Any) -> dict[str, Callable[..., Any]]:
    """Where PyTorch spells it differently, or has to compose it."""
    functional = torch.nn.functional
    return {
        "stanh": lambda x: 1.7159 * torch.tanh(0.67 * x),
        "thresholded_relu": lambda x: torch.threshold(x, 1.0, 0.0),
        "cast": lambda x: x.to(torch.float16),
        "scale": lambda x: x.mul(2.0).add_(1.0),
        "swiglu": lambda x, y: functional.silu(x).mul_(y),
        "label_smooth": lambda x: x.mul(0.9).add_(0.1 / x.shape[-1]),
        "add_n": lambda x, y, z: x.add(y).add_(z),
        "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
        "p_norm": lambda x: torch.linalg.vector_norm(x, 2, 1),
        "frobenius_norm": torch.linalg.vector_norm,
        "squared_l2_norm": lambda x: torch.linalg.vector_norm(x).square_(),
        "var": lambda x: torch.var(x, 1, correction=0),
        "std": lambda x: torch.std(x, 0, correction=0),
        "instance_norm": functional.instance_norm,
        **_normalisations(functional),
    }


def _normalisations(library: Any) -> dict[str, Callable[..., Any]]:
    return {
        "layer_norm": lambda x, w, b: library.layer_norm(x, w.shape, w, b),
        "rms_norm": lambda x, w: library.rms_norm(x, w.shape, w, 1e-6),
        "batch_norm": lambda x, w, b: library.batch_norm(x, None, None, w, b, True),
    }


_PHIKIT_CALLS: dict[str, Callable[..., Any]] = {
    "cast": lambda x: pk.cast(x, "float16"),
    "scale": lambda x: pk.scale(x, 2.0, 1.0),
    "add_n": lambda *arrays: pk.add_n(arrays),
    "p_norm": lambda x: pk.p_norm(x, 2, 1),
    "var": lambda x: pk.var(x, 1),
    "std": lambda x: pk.std(x, 0),
    **_normalisations(pk),
}


def _torch_function(op: str) -> Callable[..., Any]:
    torch, name = importlib.import_module("torch"), _TORCH_NAMES.get(op, op)
    plain = getattr(torch, name, None) or getattr(torch.nn.functional, name, None)
    return _torch_calls(torch).get(op) or plain


def draw_cases(seed: int, device: str) -> list[Case]:
    """Each op small and large, on dense arrays: PyTorch's best case."""
    draw, drawn = random.Random(seed), []
    holders = cases.cycle(draw, ["numpy", "numpy", "torch"])
    for regime in cases.regimes(device):
        sizes = cases.cycle(draw, [size for size in regime if size != "10"])
        dtypes = cases.cycle(draw, ["float32", "float32", "bfloat16", "float64"])
        for op, letters in OPERANDS.items():
            size, dtype = next(sizes), {"I": "int32", "B": "bool"}.get(letters[-1]) or next(dtypes)
            count = cases.draw_count(draw, size, dtype, device)
            shape = cases.split(draw, count, 2)
            if op in ("group_norm", "instance_norm"):
                batch, *rest = cases.split(draw, count // 4, 3)
                shape = (batch, 4, *rest)
            views = formulas.views_of(letters, shape, "dense")
            drawn.append(Case(op, dtype, "dense", size, next(holders), views, None))
    return drawn


def base_arrays(case: Case) -> list[np.ndarray]:
    return formulas.arrays_for(OPERANDS[case.op], case)


def is_right(
    case: Case, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], peer: bool
) -> bool:
    if case.op in ("var", "std"):  # PyTorch's are some ten eps off in float64.
        precise = answers.widened(inputs[0]).astype(np.longdouble)
        exact = getattr(np, case.op)(precise, int(case.op == "var"))
        return answers.all_close(results, [exact], peer)
    wide = [importlib.import_module("torch").from_numpy(answers.widened(x)) for x in inputs]
    expected = _torch_function(case.op)(*wide, *_ARGUMENTS.get(case.op, ()))
    return answers.all_close(results, [expected.numpy()], peer)


def phikit(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    function = _PHIKIT_CALLS.get(case.op) or getattr(pk, case.op)
    arrays = (tensors_of if case.holder == "torch" else arrays_of)(case, bases, device)
    return Timed(functools.partial(function, *arrays, *_ARGUMENTS.get(case.op, ())), pk.to_host)


def torch(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    arguments = (*tensors_of(case, bases, device), *_ARGUMENTS.get(case.op, ()))
    return Timed(functools.partial(_torch_function(case.op), *arguments), from_tensor)


LIBRARIES = {device: {"phikit": phikit, "torch": torch} for device in ("cpu", "cuda")}
