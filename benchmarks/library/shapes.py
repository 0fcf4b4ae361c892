"""Views, and copies to new places."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import phikit as pk
from benchmarks.library import WORKLOADS, Maker, Workload, workload

_Call = Callable[..., Any]
_KEY = (slice(1, None), None, ..., 0)

_OF_ONE: dict[str, tuple[_Call, _Call]] = {
    "reshape": (lambda x: pk.reshape(x, (4, -1)), lambda x: torch.reshape(x, (4, -1))),
    "flatten": (lambda x: pk.flatten(x, 1), lambda x: torch.flatten(x, 1)),
    "squeeze": (lambda x: pk.squeeze(x), lambda x: torch.squeeze(x)),
    "unsqueeze": (lambda x: pk.unsqueeze(x, 1), lambda x: torch.unsqueeze(x, 1)),
    "transpose": (lambda x: pk.transpose(x, (2, 0, 1)), lambda x: torch.permute(x, (2, 0, 1))),
    "expand": (lambda x: pk.expand(x, (2, -1, -1, -1)), lambda x: x.expand(2, -1, -1, -1)),
    "getitem": (lambda x: pk.getitem(x, _KEY), lambda x: operator.getitem(x, _KEY)),
    "slice": (lambda x: pk.slice(x, [0, 2], [1, 0], [3, -1]), lambda x: x[1:3, :, :-1]),
    "strided_slice": (lambda x: pk.strided_slice(x, [1], [1], [99], [2]), lambda x: x[:, 1:99:2]),
    "view_slice": (lambda x: pk.view_slice(x, 1, 3), lambda x: x[1:3]),
    "split": (lambda x: pk.split(x, [1, 3]), lambda x: torch.tensor_split(x, [1, 3])),
    "split_with_num": (lambda x: pk.split_with_num(x, 2), lambda x: torch.chunk(x, 2)),
    "unbind": (lambda x: pk.unbind(x), lambda x: torch.unbind(x)),
    "tile": (lambda x: pk.tile(x, (2, 2)), lambda x: torch.tile(x, (2, 2))),
    "roll": (lambda x: pk.roll(x, 3, 2), lambda x: torch.roll(x, 3, 2)),
    "pad": (
        lambda x: pk.pad(x, ((0, 0), (1, 1), (2, 2))),
        lambda x: functional.pad(x, (2, 2, 1, 1)),
    ),
    "triu": (lambda x: pk.triu(x, 1), lambda x: torch.triu(x, 1)),
    "tril": (lambda x: pk.tril(x), lambda x: torch.tril(x)),
    "numel": (lambda x: pk.numel(x), lambda x: torch.tensor(x.numel(), device=x.device)),
}


def _batch(make: Maker) -> Any:
    return make.floats(4, *make.shape(2, make.count // 4))


for _name, _calls in _OF_ONE.items():
    WORKLOADS[_name] = lambda make, calls=_calls: Workload([_batch(make)], *calls)


@workload
def expand_as(make: Maker) -> Workload:
    y = _batch(make)
    return Workload([make.floats(y.shape[-1]), y], pk.expand_as, torch.Tensor.expand_as)


@workload
def concat(make: Maker) -> Workload:
    arrays = [_batch(make) for _ in range(3)]
    return Workload(arrays, lambda *xs: pk.concat(xs, -1), lambda *xs: torch.cat(xs, -1))


@workload
def stack(make: Maker) -> Workload:
    arrays = [_batch(make) for _ in range(3)]
    return Workload(arrays, lambda *xs: pk.stack(xs, 1), lambda *xs: torch.stack(xs, 1))


@workload
def coalesce_tensor(make: Maker) -> Workload:
    def in_torch(*tensors: Any) -> list[Any]:
        flat = torch._utils._flatten_dense_tensors(tensors)
        return [flat, *torch._utils._unflatten_dense_tensors(flat, tensors)]

    return Workload([_batch(make) for _ in range(3)], lambda *xs: pk.coalesce_tensor(xs), in_torch)
