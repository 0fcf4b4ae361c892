"""What a call without data costs, beside PyTorch's meta device: python -m benchmarks.meta_calls"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import phikit as pk

CALLS_IN_A_TURN = 200
TURNS = 5


class Case(NamedTuple):
    operands: Sequence[str]
    """A letter for each dim, as in `SIZES`. Capitals make an array of indices."""
    ours: Callable[..., Any]
    torch: Callable[..., Any]


SIZES = {"s": 128, "d": 64, "c": 8, "k": 3}
"""And "b" is the batch, which changes."""
CASES = {
    "add": Case(["bsd", "bsd"], pk.add, torch.add),
    "add, broadcast": Case(["bsd", "d"], pk.add, torch.add),
    "x * 2": Case(["bsd"], lambda x: x * 2, lambda x: x * 2),
    "exp": Case(["bsd"], pk.exp, torch.exp),
    "gelu": Case(["bsd"], pk.gelu, functional.gelu),
    "cast": Case(["bsd"], lambda x: pk.cast(x, "float64"), lambda x: x.to(torch.float64)),
    "sum": Case(["bsd"], lambda x: pk.sum(x, 1), lambda x: torch.sum(x, 1)),
    "matmul": Case(["bsd", "ds"], pk.matmul, torch.matmul),
    "reshape": Case(["bsd"], lambda x: x.reshape(-1, 64), lambda x: x.reshape(-1, 64)),
    "transpose": Case(["bsd"], lambda x: x.transpose(1, 0, 2), lambda x: x.permute(1, 0, 2)),
    "x[:, 1:]": Case(["bsd"], lambda x: x[:, 1:], lambda x: x[:, 1:]),
    "concat": Case(["bd", "bd"], lambda *xs: pk.concat(xs), lambda *xs: torch.cat(xs)),
    "embedding": Case(["BS", "sd"], pk.embedding, functional.embedding),
    "conv2d": Case(["bcdd", "cckk"], pk.conv2d, functional.conv2d),
    "softmax": Case(["bsd"], lambda x: pk.softmax(x, -1), lambda x: torch.softmax(x, -1)),
    "layer_norm": Case(
        ["bsd", "d", "d"],
        lambda x, w, b: pk.layer_norm(x, (64,), w, b),
        lambda x, w, b: functional.layer_norm(x, (64,), w, b),
    ),
}

_unseen_batches = itertools.count(2)


def _tensor(shape: Sequence[int], dtype: str) -> Any:
    return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


def _operands(case: Case, make: Callable[..., Any], batch: int) -> list[Any]:
    sizes = SIZES | {"b": batch}
    return [
        make([sizes[dim] for dim in dims.lower()], "int64" if dims.isupper() else "float32")
        for dims in case.operands
    ]


def _microseconds(case: Case, is_ours: bool, is_new: bool) -> float:
    function, make = (case.ours, pk.MetaTensor) if is_ours else (case.torch, _tensor)
    times = []
    for _ in range(TURNS):
        batches = _unseen_batches if is_new else itertools.repeat(1)
        calls = [_operands(case, make, next(batches)) for _ in range(CALLS_IN_A_TURN)]
        start = time.perf_counter()
        for operands in calls:
            function(*operands)
        times.append(time.perf_counter() - start)
    return min(times) / CALLS_IN_A_TURN * 1e6


def main() -> None:
    print(
        "| µs a call | phikit | at a new shape | PyTorch | at a new shape |\n|---|---|---|---|---|"
    )
    for name, case in CASES.items():
        ours = case.ours(*_operands(case, pk.MetaTensor, 1))
        assert ours == pk.MetaTensor.like(case.torch(*_operands(case, _tensor, 1))), name
        times = [
            _microseconds(case, *each) for each in itertools.product((True, False), (False, True))
        ]
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in times)} |", flush=True)


if __name__ == "__main__":
    main()
