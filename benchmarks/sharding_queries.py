"""Times `pk.spmd.infer` and `pk.plan`: `python -m benchmarks.sharding_queries`.

A repeated query has been asked before. A new one has a new sharding or new shapes, and for new
shapes nothing is cached: not the trace, the rule or the cost of any resharding.
"""

import itertools
import statistics
import time
import timeit

import phikit as pk
from examples import distilgpt2
from phikit.spmd import query

MESHES = (pk.Mesh(dp=2, mp=2), pk.Mesh(dp=64, mp=64))
QUERIES = {
    "matmul": ("matmul", [("nk", ("dp", "mp")), ("km", ("mp", None))], {}),
    "matmul, in conflict": ("matmul", [("nk", ("dp", "mp")), ("km", ("dp", "mp"))], {}),
    "add": ("add", [("nk", ("dp", "mp")), ("k", ("mp",))], {}),
    "add, in conflict": ("add", [("nk", ("dp", "mp")), ("nk", ("mp", "dp"))], {}),
    "sum": ("sum", [("nk", ("dp", "mp"))], {"axis": 1}),
    "reshape": ("reshape", [("nk", ("dp", "mp"))], {"shape": (-1, 64, 16)}),
    "softmax": ("softmax", [("nk", ("dp", None))], {}),
    "layer_norm": ("layer_norm", [("nk", ("dp", None))], {"normalized_shape": 1024}),
}
_rows = itertools.count(4096, 4096)


def operands(mesh, described):
    sizes = {"n": next(_rows), "k": 1024, "m": 4096}
    return [
        pk.shard(pk.MetaTensor([sizes[x] for x in dims], "float32"), mesh, spec)
        for dims, spec in described
    ]


def once(op, arrays, attributes):
    start = time.perf_counter()
    pk.spmd.infer(op, *arrays, **attributes)
    return time.perf_counter() - start


def measure(mesh, op, described, attributes):
    """Seconds for a repeated query, for one with known shapes, and for one with new shapes."""
    new, known = [], []
    for _ in range(200):
        arrays = operands(mesh, described)
        new.append(once(op, arrays, attributes))
        query.answers.clear()
        pk.spmd.resharding.cost.cache_clear()
        known.append(once(op, arrays, attributes))
    repeats = timeit.repeat(lambda: pk.spmd.infer(op, *arrays, **attributes), number=2000)
    return min(repeats) / 2000, statistics.median(known), statistics.median(new)


def plan_of_a_large_model(backward, layers=80, width=8192, heads=64):
    """The example's transformer at the size of a 70B model, on 4,096 devices."""
    mesh = pk.Mesh(dp=512, mp=8)
    linears = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    shapes = {"wte.weight": (128_000, width), "wpe.weight": (4096, width)}
    norms = ["ln_f", *(f"h.{layer}.ln_{at}" for layer in range(layers) for at in (1, 2))]
    shapes |= {f"{name}.{part}": (width,) for name in norms for part in ("weight", "bias")}
    for layer, (name, (rows, columns)) in itertools.product(range(layers), linears.items()):
        shapes[f"h.{layer}.{name}.weight"] = rows * width, columns * width
        shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
    weights = {
        name: pk.shard(pk.MetaTensor(shape, "bfloat16"), mesh, distilgpt2.spec_of(name))
        for name, shape in shapes.items()
    }
    ids = pk.shard(pk.MetaTensor((1024, 4096), "int64"), mesh, ("dp", None))
    start, config = time.perf_counter(), distilgpt2.Config(layers, heads, 1e-5)
    plan = pk.plan(distilgpt2.forward, ids, weights, config, backward=backward)
    return plan, time.perf_counter() - start


def main():
    for backward in (False, True):
        plan, seconds = plan_of_a_large_model(backward)
        counts = f"{len(plan.operations)} ops, {len(plan.collectives)} collectives"
        print(f"plan of 80 layers on 4096 devices, {backward=}: {counts}, {seconds:.2f} s")
    print(f"{'µs':22}{'devices':>8}{'repeated':>10}{'new sharding':>14}{'new shapes':>12}")
    for (name, described), mesh in itertools.product(QUERIES.items(), MESHES):
        repeated, known, new = (1e6 * each for each in measure(mesh, *described))
        print(f"{name:22}{mesh.size:8}{repeated:10.2f}{known:14.0f}{new:12.0f}")


if __name__ == "__main__":
    main()
