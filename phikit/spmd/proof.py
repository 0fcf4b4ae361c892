"""Proves a rule by running it: cut the inputs as it says, run each shard, and put them together.

The cutting and joining here share nothing with the collectives, so that each checks the other.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from phikit.arrays.adopt import meta_of
from phikit.dispatch import by_name
from phikit.dtypes import compute_dtype, is_narrow, kind_of, part_dtype
from phikit.errors import ArgumentError, PhikitError, UnsoundError
from phikit.meta.arguments import as_integer
from phikit.meta.tensor import MetaTensor
from phikit.spmd import buffers
from phikit.spmd.facts import SUMS
from phikit.spmd.local import Program
from phikit.spmd.mesh import Mesh
from phikit.spmd.propagation import Answer
from phikit.spmd.query import OpLike, Trace, arrays_in, function_of, name_of, trace
from phikit.spmd.sharding import REDUCTIONS, Sharding, check_mesh
from phikit.spmd.tensor import ShardedArray, ShardedTensor, listing
from phikit.trace.containers import taken_apart, with_arrays_as

_JOINS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "avg": np.mean,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "any": np.any,
    "all": np.all,
}
_KINDS = {
    "b": ("any", "all"),
    "f": ("sum", "avg", "prod", "max", "min"),
    "c": ("sum", "avg"),
    **dict.fromkeys("iu", ("sum", "max", "min")),
}
_TOLERANCES = {1: 0.3, 2: 5e-2, 4: 1e-4, 8: 1e-9}
"""By the bytes of a float, relative to the largest value around, as sums are taken in parts."""


def verify(
    op: OpLike,
    /,
    *arguments: Any,
    mesh: Mesh | None = None,
    samples: int = 200,
    sample_seed: int = 0,
    **attributes: Any,
) -> int:
    """Check an op's sharding rule on one call, and return how many shardings were tried.

    Args:
        op, arguments, attributes: As for `infer`. A MetaTensor gets random values, of which
            integers are 0 or 1. An array that is sharded is tried in that sharding alone.
        mesh: By default that of the sharded arrays, or else one of 2 by 3 devices.
        samples: All shardings of the arrays are tried, pending reductions too, unless there are
            more than this many. Then so many are drawn.

    Raises:
        UnsoundError: The shards do not give the unsharded result.
    """
    case = Case(op, arguments, attributes, mesh, sample_seed)
    return case.prove(case.shardings(as_integer(samples, "samples", least=1)))


class Case:
    """One call, with values for its arrays."""

    program = Program

    def __init__(
        self, op: OpLike, arguments: Any, attributes: Any, mesh: Mesh | None = None, seed: int = 0
    ) -> None:
        self.op, self.name = op, name_of(op)
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.given = arrays_in(arguments, attributes)
        meshes = [x.mesh for x in self.given if isinstance(x, ShardedTensor)]
        mesh = check_mesh(mesh or (meshes[0] if meshes else Mesh(a=2, b=3)))
        self.mesh = Mesh(dict(mesh.axes))  # All in this process.
        self.arguments, self.attributes = with_arrays_as(self._values, (arguments, attributes))
        self.arrays = arrays_in(self.arguments, self.attributes)
        self.trace: Trace = trace(op, self.arguments, self.attributes)
        self.values = [buffers.on_host(x.operand_in(self.arrays)) for x in self.trace.sources]
        self._expected: list[np.ndarray] | None = None

    def _values(self, x: Any) -> np.ndarray:
        if isinstance(x, ShardedArray):
            x = x.gather()
        if not isinstance(x, MetaTensor):
            return buffers.on_host(x)
        if x.size is None:
            raise ArgumentError(f"an array is {x}, expected known sizes to draw values for")
        return random_values(x, self.rng)

    def expected(self) -> list[np.ndarray]:
        """The unsharded results."""
        if self._expected is None:
            self._expected = [buffers.on_host(x) for x in self.unsharded()]
        return self._expected

    def unsharded(self) -> Sequence[Any]:
        if any(source.compute for source in self.trace.sources):
            # A random op would draw anew if it were called again.
            return by_name.run_graph(self.trace.propagator.graph, self.values, self.name)
        arguments, attributes = with_arrays_as(np.copy, (self.arguments, self.attributes))
        return taken_apart(function_of(self.op)(*arguments, **attributes))[0]

    def shardings(self, samples: int, arrays: Sequence[Any] | None = None) -> Iterator[Any]:
        """One for each array, all of them or a sample."""
        arrays = self.given if arrays is None else arrays
        options = [
            [x.sharding] if isinstance(x, ShardedTensor) else _Shardings(self.mesh, meta_of(x, "x"))
            for x in arrays
        ]
        if math.prod(map(len, options)) <= samples:
            return itertools.product(*options)
        return (
            [x[0] if isinstance(x, list) else x.drawn(self.random) for x in options]
            for _ in range(samples)
        )

    def for_inputs(self, shardings: Sequence[Sharding]) -> list[Sharding]:
        return [*shardings, *self.trace.shardings(self.arrays)[len(shardings) :]]

    def prove(self, shardings: Any) -> int:
        count, seen = 0, set()
        for given in shardings:
            answer = self.trace.propagator.forward(self.mesh, self.for_inputs(given))
            if (key := (answer.propagator, answer.needed, answer.choice.outputs)) not in seen:
                seen.add(key)
                self.check(answer)
            count += 1
        return count

    def check(self, answer: Answer) -> None:
        """Raise unless following a forward or reverse answer gives the unsharded results."""
        expected, mesh = self.expected(), self.mesh
        try:
            pairs = zip(self.values, answer.needed, strict=True)
            inputs = [cut(x, mesh, sharding, self.rng) for x, sharding in pairs]
            outputs = self.program(answer, self.name)(inputs, _all_reduce)
            floats = [x for each in inputs for x in each if kind_of(x.dtype) in "fc"]
            is_pending = any(x.sharding.partial for x in (*answer.inputs, *answer.outputs))
            terms = [x for x in answer.inputs if {*x.partial.values()} & {*SUMS}]
            for index, (shards, x) in enumerate(zip(outputs, answer.outputs, strict=True)):
                around = [*shards, *floats] if is_pending else []
                for got in joined(shards, expected[index].shape, mesh, x.sharding):
                    compare(f"result {index}", got, expected[index], around, terms)
        except (PhikitError, ArithmeticError, IndexError, ValueError) as error:
            raise self.refuted(answer, error) from error

    def refuted(self, answer: Answer, error: Exception) -> UnsoundError:
        unsound = UnsoundError(
            f"on {self.mesh} the rule says {listing(answer.inputs)} -> {listing(answer.outputs)}, "
            f"but {error}"
        )
        unsound.op = self.name
        return unsound


class _Shardings(Sequence[Sharding]):
    """Each axis in turn is unused, pending, or put at some place among the axes of a dim."""

    def __init__(self, mesh: Mesh, x: MetaTensor) -> None:
        self.mesh, self.ndim = mesh, x.ndim
        # A narrow float cannot be cut into terms that give it back.
        self.kinds = ("max", "min") if _is_coarse(x.dtype) else _KINDS[kind_of(x.dtype)]

    def __len__(self) -> int:
        count = self.mesh.ndim
        return sum(
            math.comb(count, split)
            * math.prod(range(self.ndim, self.ndim + split))
            * (1 + len(self.kinds)) ** (count - split)
            for split in range(count + 1)
        )

    def __getitem__(self, index: Any) -> Any:
        return [*self][index]

    def __iter__(self) -> Iterator[Sharding]:
        found = [Sharding.replicated(self.ndim)]
        for axis in self.mesh.names:
            found = [new for old in found for group in self._uses(old, axis) for new in group]
        return iter(found)

    def _uses(self, old: Sharding, axis: str) -> list[list[Sharding]]:
        split = [
            Sharding((*old.dims[:i], (*x[:at], axis, *x[at:]), *old.dims[i + 1 :]), old.partial)
            for i, x in enumerate(old.dims)
            for at in range(len(x) + 1)
        ]
        pending = [Sharding(old.dims, (*old.partial, (axis, kind))) for kind in self.kinds]
        return [[old], split, pending[:1], pending[1:]]

    def drawn(self, chance: random.Random) -> Sharding:
        sharding = Sharding.replicated(self.ndim)
        for axis in self.mesh.names:
            (group,) = chance.choices(self._uses(sharding, axis), (3, 5, 1.5, 0.5))
            sharding = chance.choice(group or [sharding])
        return sharding


def _is_coarse(dtype: Any) -> bool:
    return kind_of(dtype) == "f" and dtype.itemsize < 4


def random_values(x: MetaTensor, rng: np.random.Generator) -> np.ndarray:
    shape: Any = x.shape
    if kind_of(x.dtype) in "biu":
        return np.asarray(rng.integers(0, 2, shape)).astype(x.dtype)
    values = rng.standard_normal(shape)
    is_complex = kind_of(x.dtype) == "c"
    return np.asarray(values + 1j * rng.standard_normal(shape) if is_complex else values, x.dtype)


def cut(x: np.ndarray, mesh: Mesh, sharding: Sharding, rng: np.random.Generator) -> list[Any]:
    """Each device's shard. Pending values are cut into parts of mixed sign."""
    pending = sorted(sharding.partial, key=lambda pair: -REDUCTIONS.index(pair[1]))
    for done, (axis, kind) in enumerate(pending):
        x = np.moveaxis(_parts(x, kind, mesh.axes[axis], rng), 0, done)
    shape, shards = x.shape[len(pending) :], []
    for device, at in enumerate(mesh.all_coordinates()):
        block = sharding.block(shape, mesh, device)
        index: Any = (*(at[axis] for axis, _ in pending), *block)
        shards.append(np.array(x[index], order="C"))
    return shards


def _parts(x: np.ndarray, kind: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` arrays that reduce to x. For each element one of them makes up for the others."""
    shape = (count, *x.shape)
    leads = np.arange(count).reshape(-1, *[1] * x.ndim) == rng.integers(count, size=x.shape)
    noise = rng.integers(-3, 4, shape)
    if x.dtype == bool or kind in ("any", "all"):
        is_all = kind in ("all", "min", "prod")
        return np.where(leads, x, x | (noise > 0) if is_all else x & (noise > 0))
    with np.errstate(all="ignore"):
        if kind in ("max", "min"):
            other = (x + noise).astype(x.dtype)
            return np.where(leads, x, (np.minimum if kind == "max" else np.maximum)(x, other))
        if kind == "prod":
            others = np.where(leads, 1, np.where(noise < 0, -1, 1)).astype(x.dtype)
            return np.where(leads, x * others.prod(0, x.dtype), others)
        others = np.where(leads, 0, noise * (not _is_coarse(x.dtype))).astype(x.dtype)
        if kind == "avg":
            return (x + np.where(leads, -others.sum(0), others)).astype(x.dtype)
        return np.where(leads, x - others.sum(0, x.dtype), others)


def joined(shards: Sequence[Any], shape: Any, mesh: Mesh, sharding: Sharding) -> np.ndarray:
    """The whole value as each set of replicas has it, along a new first dim."""
    pending = sorted(sharding.partial, key=lambda pair: REDUCTIONS.index(pair[1]))
    lead = [axis for axis, _ in pending]
    lead += [axis for axis in mesh.names if axis not in (*lead, *sharding.split_axes)]
    dtype = shards[0].dtype
    wide = compute_dtype(dtype) if is_narrow(dtype) else dtype
    whole = np.empty((*(mesh.axes[axis] for axis in lead), *shape), wide)
    for device, at in enumerate(mesh.all_coordinates()):
        index: Any = (*(at[axis] for axis in lead), *sharding.block(shape, mesh, device), ...)
        place = whole[index]
        if place.shape != shards[device].shape:
            raise ValueError(
                f"device {device} has shape {shards[device].shape} in the place of {place.shape}"
            )
        place[...] = shards[device]
    with np.errstate(all="ignore"):
        for _, kind in pending:
            whole = np.asarray(_JOINS[kind](whole, 0)).astype(wide)
    return whole.reshape(mesh.count(lead[len(pending) :]), *shape).astype(dtype)


def _all_reduce(x: ShardedArray, target: Sharding) -> ShardedArray:
    whole = joined(x.shards, x.shape, x.mesh, x.sharding)[0, ...]
    shards = cut(whole, x.mesh, target, np.random.default_rng(0))
    return ShardedArray(x.shape, x.dtype, x.mesh, target, shards)


def compare(
    what: str, got: Any, expected: np.ndarray, around: Sequence[Any] = (), terms: Sequence[Any] = ()
) -> None:
    """`around` are the arrays whose size rounding errors are in proportion to, besides these.

    `terms` are those that were cut into terms of a sum. These were rounded in their own dtype,
    but for narrow floats, whose other terms are zeros.
    """
    if got.dtype != expected.dtype:
        raise ValueError(f"{what} has dtype {got.dtype} in the place of {expected.dtype}")
    if np.array_equal(got, expected):
        return
    wrong = got != expected
    if (kind := kind_of(expected.dtype)) in "fc":
        rounded = [x for x in terms if kind_of(x.dtype) in "fc" and not _is_coarse(x.dtype)]
        tolerance = _TOLERANCES[min(part_dtype(x.dtype).itemsize for x in (expected, *rounded))]
        sizes = [np.abs(np.asarray(x, complex)) for x in (expected, *around)]
        scale = max(x[np.isfinite(x)].max(initial=0) for x in sizes)
        got, expected = np.asarray(got, complex), np.asarray(expected, complex)
        wrong = ~np.isclose(got, expected, tolerance, tolerance * scale, equal_nan=True)
        got, expected = (got, expected) if kind == "c" else (got.real, expected.real)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(f"{what} has {got[at]} at {at} in the place of {expected[at]}")
