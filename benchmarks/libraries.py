"""How each library is called on a case, in the quickest way that its users have.

Each gets its own kind of array for free, laid out as the case says if it has such views. One that
has not (JAX; PyTorch for a negative step) takes the view inside the timed call.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import phikit as pk
from benchmarks.cases import BINARY, Case, View


class Timed(NamedTuple):
    call: Callable[[], Any]
    to_numpy: Callable[[Any], np.ndarray]


def _bound(function: Any, case: Case, arrays: Sequence[Any]) -> Callable[[], Any]:
    return functools.partial(function, *arrays, *([] if case.axis is None else [case.axis]))


def arrays_of(case: Case, bases: Sequence[np.ndarray], device: str) -> list[Any]:
    if device == "cuda":
        bases = [importlib.import_module("cupy").asarray(base) for base in bases]
    return [view.of(base) for view, base in zip(case.views, bases, strict=True)]


def _as_tensor(array: np.ndarray) -> Any:
    import torch

    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _tensor_view(view: View, tensor: Any) -> Any:
    if any(step < 0 for step in view.steps):
        tensor = tensor.flip([dim for dim, step in enumerate(view.steps) if step < 0])
    elif view.steps:
        tensor = tensor[view.index]
    return tensor.permute(view.order) if view.order else tensor


def tensors_of(case: Case, bases: Sequence[np.ndarray], device: str) -> list[Any]:
    tensors = _base_tensors(case, bases, device)
    return [_tensor_view(view, tensor) for view, tensor in zip(case.views, tensors, strict=True)]


def _base_tensors(case: Case, bases: Sequence[np.ndarray], device: str) -> list[Any]:
    """In memory that the case's holder allocated, and so with that library's alignment."""
    return [_as_tensor(base).to(device, copy=case.holder == "torch") for base in bases]


def from_tensor(tensor: Any) -> np.ndarray:
    import torch

    if tensor.dtype == torch.bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view("bfloat16")
    return tensor.cpu().numpy()


def phikit(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    function = getattr(pk, case.op)
    if case.holder == "torch":
        return Timed(_bound(function, case, tensors_of(case, bases, device)), from_tensor)
    to_numpy = np.asarray if device == "cpu" else pk.to_host
    return Timed(_bound(function, case, arrays_of(case, bases, device)), to_numpy)


def numpy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    method = {"amax": "max", "amin": "min"}.get(case.op, case.op)
    function = getattr(np.ndarray, method, None) or getattr(np, case.op)
    if case.holder == "numpy":
        return Timed(_bound(function, case, arrays_of(case, bases, device)), np.asarray)
    # The user has tensors and wants one back. Neither conversion copies.
    tensors, axis = tensors_of(case, bases, device), [] if case.axis is None else [case.axis]
    view = from_tensor if case.dtype == "bfloat16" else type(tensors[0]).numpy
    return Timed(lambda: _as_tensor(np.asarray(function(*map(view, tensors), *axis))), from_tensor)


def cupy(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module = importlib.import_module("cupy")
    function = getattr(module, "power" if case.op == "pow" else case.op)
    return Timed(_bound(function, case, arrays_of(case, bases, device)), module.asnumpy)


def torch(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module = importlib.import_module("torch")
    name = case.op
    if case.axis is not None:  # With a dim, `max` also finds indices, which nobody asked for.
        name = {"max": "amax", "min": "amin"}.get(name, name)
    function = getattr(module, name)
    if name == "prod" and isinstance(case.axis, tuple):
        (x,) = tensors_of(case, bases, device)
        dims = case.axis[::-1]
        return Timed(lambda: functools.reduce(function, dims, x), from_tensor)
    if case.layout == "reversed":
        x, y = _base_tensors(case, bases, device)
        return Timed(lambda: function(_tensor_view(case.views[0], x), y), from_tensor)
    return Timed(_bound(function, case, tensors_of(case, bases, device)), from_tensor)


def jax(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module = importlib.import_module("jax")
    module.config.update("jax_enable_x64", True)
    function = getattr(module.numpy, case.op)

    @module.jit
    def jitted(*arrays: Any) -> Any:
        views = [view.of(array) for view, array in zip(case.views, arrays, strict=True)]
        return function(*views) if case.op in BINARY else function(*views, axis=case.axis)

    arrays = [module.numpy.array(base) for base in bases]
    return Timed(lambda: jitted(*arrays).block_until_ready(), np.asarray)


def paddle(case: Case, bases: Sequence[np.ndarray], device: str) -> Timed:
    module = importlib.import_module("paddle")
    # Paddle spells bfloat16 as uint16, coming and going.
    stored = [base.view(np.uint16) if base.dtype.kind == "V" else base for base in bases]
    tensors = [view.of(module.to_tensor(x)) for view, x in zip(case.views, stored, strict=True)]

    def to_numpy(tensor: Any) -> np.ndarray:
        array = tensor.numpy()
        return array.view("bfloat16") if array.dtype == np.uint16 else array

    return Timed(_bound(getattr(module, case.op), case, tensors), to_numpy)


LIBRARIES = {
    "cpu": {each.__name__: each for each in (phikit, numpy, torch, jax, paddle)},
    "cuda": {each.__name__: each for each in (phikit, torch, cupy)},
}
