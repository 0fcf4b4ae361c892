"""Beside DTensor on gloo and bare mpi4py: mpiexec -n 2 python -m benchmarks.sharding"""

import argparse
import contextlib
import math
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from mpi4py import MPI
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import phikit as pk
from examples import distilgpt2

COMM = MPI.COMM_WORLD
PREFERRED_SECONDS = 0.02
"""Of one timed batch of calls."""

Call = Callable[[], Any]


class Case(NamedTuple):
    name: str
    calls: dict[str, Call]
    """By library. Each gives its rank's shard of the same result."""
    targets: dict[str, float]
    """The most that phikit's time may be, as a multiple of a peer's."""
    tolerance: float = 1e-4


class Meshes(NamedTuple):
    ours: pk.Mesh
    theirs: DeviceMesh

    def twin(self, x: Any) -> DTensor:
        """A DTensor of the same shards."""
        placement = Shard(x.spec.index("mp")) if "mp" in x.spec else Replicate()
        whole = torch.empty(x.shape, device="meta")
        return DTensor.from_local(
            torch.from_numpy(x.local()),
            self.theirs,
            [Partial() if x.partial else placement],
            shape=whole.shape,
            stride=whole.stride(),
        )

    def random(self, shape: tuple[int, ...], spec: Any) -> Any:
        return pk.shard(np.random.default_rng(0).random(shape, np.float32), self.ours, spec)


SMALL_OPS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (lambda x, w: x + x,) * 2,
    "multiply by a number": (lambda x, w: x * 2.0,) * 2,
    "gelu": (lambda x, w: pk.gelu(x), lambda x, w: F.gelu(x)),
    "sum of rows": (lambda x, w: x.sum(1),) * 2,
    "sum of columns": (lambda x, w: x.sum(0),) * 2,
    "softmax": (lambda x, w: x.softmax(1),) * 2,
    "layer_norm": (lambda x, w: pk.layer_norm(x, 16), lambda x, w: F.layer_norm(x, (16,))),
    "matmul": (lambda x, w: x @ w,) * 2,
    "transpose": (lambda x, w: x.T,) * 2,
    "reshape": (lambda x, w: x.reshape(-1, 4, 4),) * 2,
    "concat": (lambda x, w: pk.concat([x, x], 1), lambda x, w: torch.cat([x, x], 1)),
}


def small_ops(meshes: Meshes, options: Any) -> Iterator[Case]:
    ours = meshes.random((4 * COMM.size, 16), ("mp", None)), meshes.random((16, 16), None)
    theirs = [*map(meshes.twin, ours)]
    for name, (mine, peer) in SMALL_OPS.items():
        calls = {"phikit": lambda f=mine: f(*ours), "DTensor": lambda f=peer: f(*theirs)}
        yield Case(name, calls, {"DTensor": 0.5})


def reshards(meshes: Meshes, options: Any) -> Iterator[Case]:
    """mpi4py writes into memory that it is given, where the others allocate their results."""
    count = COMM.size
    side = options.side // count * count
    rows, part = meshes.random((side, side), ("mp", None)), side // count
    terms = np.random.default_rng(COMM.rank).random((side, side), np.float32)
    summed = pk.spmd.from_local(terms, meshes.ours, partial={"mp": "sum"})
    whole, packed = np.empty_like(terms), np.empty((count, part, part), np.float32)

    def all_to_all(out: np.ndarray) -> None:
        packed[...] = rows.local().reshape(part, count, part).swapaxes(0, 1)
        COMM.Alltoall(packed, out)

    for name, x, spec, out, bare in [
        ("all-gather", rows, (None, None), whole, lambda out: COMM.Allgather(rows.local(), out)),
        ("all-to-all", rows, (None, "mp"), whole.reshape(-1, part)[:side], all_to_all),
        ("all-reduce", summed, (None, None), whole, lambda out: COMM.Allreduce(terms, out)),
        (
            "reduce-scatter",
            summed,
            ("mp", None),
            whole[:part],
            lambda out: COMM.Reduce_scatter_block(terms, out),
        ),
    ]:
        twin, to = meshes.twin(x), [Shard(spec.index("mp")) if "mp" in spec else Replicate()]
        calls = {
            "phikit": lambda x=x, spec=spec: x.reshard(spec),
            "DTensor": lambda twin=twin, to=to: twin.redistribute(placements=to),
            "mpi4py": lambda bare=bare, out=out: bare(out) or out,
        }
        yield Case(f"{name}, {terms.nbytes >> 20} MiB", calls, {"DTensor": 1, "mpi4py": 1.2})


def model(meshes: Meshes, options: Any) -> Iterator[Case]:
    weights, config = distilgpt2.load(options.folder or distilgpt2.download(), meshes.ours)
    twins = {name: meshes.twin(weight) for name, weight in weights.items()}
    for shape in [(1, 16), (2, 128)]:
        vocabulary = weights["wte.weight"].shape[0]
        ids = pk.shard(np.random.default_rng(0).integers(vocabulary, size=shape), meshes.ours)
        twin = meshes.twin(ids)
        calls = {
            "phikit": lambda ids=ids: distilgpt2.forward(ids, weights, config),
            "DTensor": lambda twin=twin: forward_on_dtensor(twin, twins, config),
        }
        yield Case(f"distilgpt2, {shape[0]} x {shape[1]} tokens", calls, {"DTensor": 1}, 1e-3)


def forward_on_dtensor(ids: DTensor, weights: dict[str, Any], config: Any) -> DTensor:
    """`distilgpt2.forward`, op for op."""
    batch, length = ids.shape

    def norm(x: Any, name: str) -> Any:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return F.layer_norm(x, x.shape[-1:], scale, shift, config.layer_norm_epsilon)

    def linear(x: Any, name: str) -> Any:
        flat = torch.addmm(weights[f"{name}.bias"], x.flatten(0, 1), weights[f"{name}.weight"])
        return flat.view(batch, length, -1)

    def summed(x: Any) -> Any:
        return x.redistribute(placements=[Replicate()])

    h = summed(F.embedding(ids, weights["wte.weight"])) + weights["wpe.weight"][:length]
    for layer in (f"h.{index}" for index in range(config.n_layer)):
        x = linear(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        # On local heads, as PyTorch's own tensor-parallel models do it.
        x = x.to_local().view(batch, length, config.n_head // COMM.size, 3, -1)
        x = F.scaled_dot_product_attention(*x.permute(3, 0, 2, 1, 4), is_causal=True)
        x = DTensor.from_local(x.transpose(1, 2).flatten(2), h.device_mesh, [Shard(2)])
        h = h + summed(linear(x, f"{layer}.attn.c_proj"))
        x = F.gelu(linear(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        h = h + summed(linear(x, f"{layer}.mlp.c_proj"))
    return F.linear(norm(h, "ln_f"), weights["wte.weight"])


SUITES = {"ops": small_ops, "reshards": reshards, "model": model}


def shard_of(result: Any) -> np.ndarray:
    if isinstance(result, DTensor):
        return result.to_local().numpy()
    return result if isinstance(result, np.ndarray) else result.local()


def seconds_of(call: Call, repeats: int) -> float:
    """For one call, on the slowest rank."""
    COMM.Barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return COMM.allreduce(time.perf_counter() - start, MPI.MAX) / repeats


def measure(case: Case, rounds: int) -> dict[str, float]:
    """Median times, once the results agree. The libraries take turns, as machines change speed."""
    expected = shard_of(case.calls["phikit"]())
    for call in case.calls.values():
        np.testing.assert_allclose(shard_of(call()), expected, 0, case.tolerance, strict=True)
    repeats = {x: math.ceil(PREFERRED_SECONDS / seconds_of(f, 1)) for x, f in case.calls.items()}
    turns = [[seconds_of(f, repeats[x]) for x, f in case.calls.items()] for _ in range(rounds)]
    return dict(zip(case.calls, map(statistics.median, zip(*turns, strict=True)), strict=True))


@contextlib.contextmanager
def gloo() -> Iterator[DeviceMesh]:
    """The same ranks as a process group. They are on one machine."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        store = dist.FileStore(COMM.bcast(f"{folder}/store"), COMM.size)
        dist.init_process_group("gloo", store=store, rank=COMM.rank, world_size=COMM.size)
        yield DeviceMesh("cpu", [*range(COMM.size)])
        dist.destroy_process_group()
        COMM.Barrier()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharding", description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=[*SUITES])
    parser.add_argument("--match", default="", help="a regex that picks cases by name")
    parser.add_argument("--rounds", type=int, default=7, help="turns of each library on a case")
    parser.add_argument("--side", type=int, default=4096, help="of the matrix that is resharded")
    parser.add_argument("--folder", type=Path, help="a saved GPT-2, in place of the download")
    options = parser.parse_args()
    mesh, missed = pk.Mesh(mp=COMM.size, comm=COMM), 0
    torch.set_num_threads(pk.get_num_threads())
    lines = ["| case | phikit | DTensor | mpi4py | phikit's time over theirs |", "|---" * 5 + "|"]
    with gloo() as theirs, torch.no_grad():
        cases = (x for each in options.suites for x in SUITES[each](Meshes(mesh, theirs), options))
        for case in (each for each in cases if re.search(options.match, each.name)):
            times, ratios = measure(case, options.rounds), []
            for peer, target in case.targets.items():
                ratio = times["phikit"] / times[peer]
                ratios.append(f"{ratio:.2f}" + f" (target {target} missed)" * (ratio > target))
                missed += ratio > target
            cells = [f"{1e6 * each:,.1f} µs" for each in times.values()] + [""] * (3 - len(times))
            lines.append(f"| {case.name} | {' | '.join(cells)} | {', '.join(ratios)} |")
    if COMM.rank == 0:
        print(*lines, f"\n{missed} targets missed on {COMM.size} ranks", sep="\n")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
