"""Times `pk.spmd.infer`: `python -m benchmarks.sharding_queries`.

A repeated query has been asked before. A new one has a new sharding or new shapes, and for new
shapes nothing is cached: not the trace, the rule or the cost of any resharding.
"""

import itertools
import statistics
import time
import timeit

import phikit as pk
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


def main():
    print(f"{'µs':22}{'devices':>8}{'repeated':>10}{'new sharding':>14}{'new shapes':>12}")
    for (name, described), mesh in itertools.product(QUERIES.items(), MESHES):
        repeated, known, new = (1e6 * each for each in measure(mesh, *described))
        print(f"{name:22}{mesh.size:8}{repeated:10.2f}{known:14.0f}{new:12.0f}")


if __name__ == "__main__":
    main()
