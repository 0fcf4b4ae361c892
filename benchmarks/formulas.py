"""The formulas that `pk.fuse` is timed on, each written once for every library."""

import functools
import importlib
import math
import random
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

import phikit as pk
from benchmarks import answers, cases
from benchmarks.cases import Case, View
from benchmarks.libraries import Timed, arrays_of, from_tensor, tensors_of

xp: Any = np
"""The formulas' library. Each peer gets copies of them with its own in this place."""

FORMULAS: dict[str, tuple[str, Callable[..., Any]]] = {}

_VALUES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "M": lambda rng, count: rng.standard_normal(count),  # A matrix, as are all but the next.
    "V": lambda rng, count: rng.standard_normal(count),  # A vector, one for each column.
    "P": lambda rng, count: rng.uniform(0.1, 0.9, count),  # Probabilities.
    "G": lambda rng, count: rng.uniform(1.1, 20, count),  # Greater than 1.
    "W": lambda rng, count: rng.random(count) < 0.7,  # Weights of 0 or 1.
    "B": lambda rng, count: rng.random(count) < 0.7,  # Bools.
    "I": lambda rng, count: 2 * rng.integers(-500, 500, count) + 1,  # Integers other than 0.
}


def formula(operands: str) -> Callable[[Any], None]:
    """`operands` has a letter of `_VALUES` for each."""
    return lambda function: FORMULAS.update({function.__name__: (operands, function)})


@formula("MM")
def squared_distance(x: Any, y: Any) -> Any:
    return xp.sum((x - y) ** 2, axis=1)


@formula("MM")
def axpby(x: Any, y: Any) -> Any:
    return 1.5 * x + 0.25 * y


@formula("M")
def softmax(x: Any) -> Any:
    powers = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    return powers / xp.sum(powers, axis=1, keepdims=True)


@formula("MV")
def rms_norm(x: Any, weight: Any) -> Any:
    return x * (1 / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + 1e-6)) * weight


@formula("MVV")
def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - xp.mean(x, axis=1, keepdims=True)
    variance = xp.mean(centred * centred, axis=1, keepdims=True)
    return centred * (1 / xp.sqrt(variance + 1e-5)) * weight + bias


@formula("M")
def column_variance(x: Any) -> Any:
    return xp.mean((x - xp.mean(x, axis=0)) ** 2, axis=0)


@formula("MV")
def bias_gelu(x: Any, bias: Any) -> Any:
    z = x + bias
    return 0.5 * z * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))


@formula("PW")
def masked_mean(x: Any, mask: Any) -> Any:
    return xp.sum(x * mask, axis=1) / (xp.sum(mask, axis=1) + 1e-6)


@formula("MMMP")
def adam_step(weight: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


@formula("PP")
def cosine_similarity(x: Any, y: Any) -> Any:
    return xp.sum(x * y, axis=1) / xp.sqrt(xp.sum(x * x, axis=1) * xp.sum(y * y, axis=1))


@formula("MP")
def cross_entropy(logits: Any, weights: Any) -> Any:
    shifted = logits - xp.amax(logits, axis=1, keepdims=True)
    log_total = xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
    return xp.sum(weights * (log_total - shifted), axis=1)


@formula("MM")
def huber_loss(x: Any, y: Any) -> Any:
    error = xp.abs(x - y)
    return xp.mean(xp.where(error < 1, 0.5 * error * error, error - 0.5))


@formula("MM")
def gated_silu(x: Any, gate: Any) -> Any:
    return x * gate / (1 + xp.exp(-gate))


def written_for(library: Any, name: str) -> Callable[..., Any]:
    return FunctionType(FORMULAS[name][1].__code__, globals() | {"xp": library})


def views_of(operands: str, shape: tuple[int, ...], layout: str) -> tuple[View, ...]:
    matrix = View(shape) if layout == "dense" else View(shape[::-1], order=(1, 0))
    return tuple(View(shape[1:]) if letter == "V" else matrix for letter in operands)


def draw_cases(seed: int, device: str) -> list[Case]:
    """Each formula on half the mixes of dtype, layout and size, as the peers compile slowly."""
    draw, drawn = random.Random(seed), []
    sizes = [cases.cycle(draw, regime) for regime in cases.regimes(device)]
    holders = cases.cycle(draw, ["numpy", "numpy", "torch"])
    for name, (operands, _) in FORMULAS.items():
        layouts = cases.cycle(draw, ["dense", "transposed"])
        for regime in sizes:
            for dtype in ("float32", "bfloat16"):
                size, layout = next(regime), next(layouts)
                shape = cases.split(draw, cases.draw_count(draw, size, dtype, device), 2)
                views = views_of(operands, shape, layout)
                drawn.append(Case(name, dtype, layout, size, next(holders), views, None))
    return drawn


def arrays_for(operands: str, case: Case) -> list[np.ndarray]:
    arrays = []
    for index, (letter, view) in enumerate(zip(operands, case.views, strict=True)):
        rng, count = np.random.default_rng(index), min(math.prod(view.base), cases.PERIOD)
        values, dtype = (
            _VALUES[letter](rng, count),
            {"B": "bool", "I": "int32"}.get(letter, case.dtype),
        )
        arrays.append(np.resize(values.astype(dtype), view.base))
    return arrays


def base_arrays(case: Case) -> list[np.ndarray]:
    return arrays_for(FORMULAS[case.op][0], case)


def is_right(
    case: Case, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], peer: bool
) -> bool:
    expected = FORMULAS[case.op][1](*map(answers.widened, inputs))
    return answers.all_close(results, expected if type(expected) is tuple else [expected], peer)


def phikit(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    fused = pk.fuse(written_for(pk, case.op))
    if case.holder == "torch":
        return Timed(functools.partial(fused, *tensors_of(case, bases, device)), from_tensor)
    return Timed(functools.partial(fused, *arrays_of(case, bases, device)), pk.to_host)


def numpy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    # The methods are quicker than the functions.
    methods = {"sum": np.ndarray.sum, "mean": np.ndarray.mean, "amax": np.ndarray.max}
    function = written_for(SimpleNamespace(**vars(np) | methods), case.op)
    return Timed(functools.partial(function, *arrays_of(case, bases, device)), np.asarray)


def cupy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    function = written_for(importlib.import_module("cupy"), case.op)
    return Timed(functools.partial(function, *arrays_of(case, bases, device)), pk.to_host)


def torch(case: Case, bases: Sequence[np.ndarray], device: str, *, compiled: bool = False) -> Timed:
    module = importlib.import_module("torch")
    function = written_for(module, case.op)
    if compiled:
        module.compiler.reset()
        function = module.compile(function, dynamic=False, fullgraph=True)
    return Timed(functools.partial(function, *tensors_of(case, bases, device)), from_tensor)


def jax(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module = importlib.import_module("jax")
    function = written_for(module.numpy, case.op)

    @module.jit
    def jitted(*arrays: Any) -> Any:
        results = function(*map(View.of, case.views, arrays))
        # JAX's results are row-major. Transposed back, they are free to follow the inputs.
        return module.tree.map(lambda x: x.T, results) if case.layout == "transposed" else results

    def call() -> Any:
        results = jitted(*arrays)
        (results[0] if type(results) is tuple else results).block_until_ready()
        return results

    arrays = [module.numpy.array(base) for base in bases]
    return Timed(call, lambda x: np.asarray(x).T if case.layout == "transposed" else np.asarray(x))


_TORCH = {"torch": torch, "torch.compile": functools.partial(torch, compiled=True)}
LIBRARIES = {
    "cpu": {"phikit": phikit, "numpy": numpy, "jax": jax, **_TORCH},
    "cuda": {"phikit": phikit, **_TORCH, "cupy": cupy},
}
