"""The formulas that `pk.fuse` is timed on, each written once for every library."""

import functools
import importlib
import math
import random
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import phikit as pk
from benchmarks import answers, cases
from benchmarks.cases import Case, View
from benchmarks.libraries import Timed, arrays_of, from_tensor, tensors_of

FORMULAS: dict[str, tuple[str, Callable[..., Any]]] = {}


def formula(operands: str) -> Callable[[Any], None]:
    """A letter for each operand: a Matrix, a Positive one, a row Vector, or a Boolean matrix."""
    return lambda function: FORMULAS.update({function.__name__: (operands, function)})


@formula("MM")
def squared_distance(xp: Any, x: Any, y: Any) -> Any:
    return xp.sum((x - y) ** 2, axis=1)


@formula("MM")
def axpby(xp: Any, x: Any, y: Any) -> Any:
    return 1.5 * x + 0.25 * y


@formula("M")
def softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - xp.amax(x, axis=1, keepdims=True))
    return powers / xp.sum(powers, axis=1, keepdims=True)


@formula("MV")
def rms_norm(xp: Any, x: Any, weight: Any) -> Any:
    return x * (1 / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + 1e-6)) * weight


@formula("MVV")
def layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - xp.mean(x, axis=1, keepdims=True)
    variance = xp.mean(centred * centred, axis=1, keepdims=True)
    return centred * (1 / xp.sqrt(variance + 1e-5)) * weight + bias


@formula("M")
def column_variance(xp: Any, x: Any) -> Any:
    return xp.mean((x - xp.mean(x, axis=0)) ** 2, axis=0)


@formula("MV")
def bias_gelu(xp: Any, x: Any, bias: Any) -> Any:
    z = x + bias
    return 0.5 * z * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z)))


@formula("PB")
def masked_mean(xp: Any, x: Any, mask: Any) -> Any:
    ones = xp.where(mask, x * 0 + 1, 0)
    return xp.sum(xp.where(mask, x, 0), axis=1) / (xp.sum(ones, axis=1) + 1e-6)


@formula("MMMP")
def adam_step(xp: Any, weight: Any, gradient: Any, mean: Any, square: Any) -> Any:
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-3 * mean / (xp.sqrt(square) + 1e-8), mean, square


@formula("PP")
def cosine_similarity(xp: Any, x: Any, y: Any) -> Any:
    return xp.sum(x * y, axis=1) / xp.sqrt(xp.sum(x * x, axis=1) * xp.sum(y * y, axis=1))


@formula("MP")
def cross_entropy(xp: Any, logits: Any, weights: Any) -> Any:
    shifted = logits - xp.amax(logits, axis=1, keepdims=True)
    log_total = xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
    return xp.sum(weights * (log_total - shifted), axis=1)


@formula("MM")
def huber_loss(xp: Any, x: Any, y: Any) -> Any:
    error = xp.abs(x - y)
    return xp.mean(xp.where(error < 1, 0.5 * error * error, error - 0.5))


@formula("MM")
def gated_silu(xp: Any, x: Any, gate: Any) -> Any:
    return x * gate / (1 + xp.exp(-gate))


def views_of(operands: str, shape: tuple[int, ...], layout: str) -> tuple[View, ...]:
    matrix = View(shape) if layout == "dense" else View(shape[::-1], order=(1, 0))
    return tuple(View(shape[1:]) if letter == "V" else matrix for letter in operands)


def draw_cases(seed: int, device: str) -> list[Case]:
    """Each formula on half of the mixes of dtype, layout and size, as compiling for peers is slow."""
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
        values = {
            "P": lambda n, rng=rng: rng.uniform(0.1, 0.9, n),
            "G": lambda n, rng=rng: rng.uniform(1.1, 20, n),
            "B": lambda n, rng=rng: rng.random(n) < 0.7,
            "I": lambda n, rng=rng: rng.integers(-1000, 1000, n),
        }.get(letter, rng.standard_normal)(count)
        dtype = {"B": "bool", "I": "int32"}.get(letter, case.dtype)
        arrays.append(np.resize(values.astype(dtype), view.base))
    return arrays


def base_arrays(case: Case) -> list[np.ndarray]:
    return arrays_for(FORMULAS[case.op][0], case)


def is_right(
    case: Case, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], peer: bool
) -> bool:
    expected = FORMULAS[case.op][1](np, *map(answers.widened, inputs))
    return answers.all_close(results, expected if type(expected) is tuple else [expected], peer)


def phikit(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    fused = pk.fuse(FORMULAS[case.op][1])
    if case.holder == "torch":
        return Timed(functools.partial(fused, pk, *tensors_of(case, bases, device)), from_tensor)
    return Timed(functools.partial(fused, pk, *arrays_of(case, bases, device)), pk.to_host)


def numpy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    # The methods are quicker than the functions, and exist on every result but a scalar.
    methods = {"sum": np.ndarray.sum, "mean": np.ndarray.mean, "amax": np.ndarray.max}
    xp = SimpleNamespace(**vars(np) | methods)
    call = functools.partial(FORMULAS[case.op][1], xp, *arrays_of(case, bases, device))
    return Timed(call, np.asarray)


def cupy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    xp = importlib.import_module("cupy")
    return Timed(functools.partial(FORMULAS[case.op][1], xp, *arrays_of(case, bases, device)), xp.asnumpy)


def torch(case: Case, bases: Sequence[np.ndarray], device: str, *, compiled: bool = False) -> Timed:
    xp, function = importlib.import_module("torch"), FORMULAS[case.op][1]
    if compiled:
        xp.compiler.reset()
        function = xp.compile(function, dynamic=False, fullgraph=True)
    return Timed(functools.partial(function, xp, *tensors_of(case, bases, device)), from_tensor)


def jax(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module, function = importlib.import_module("jax"), FORMULAS[case.op][1]

    @module.jit
    def jitted(*arrays: Any) -> Any:
        results = function(module.numpy, *map(View.of, case.views, arrays))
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
