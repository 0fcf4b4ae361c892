"""Themes of one random program each, which NumPy runs too.

Values are whole numbers that stay small, so every order of summing gives the same bits.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import phikit as pk
from phikit.spmd import ShardedArray, Sharding
from tests.meshes import assert_holds, built_from

DTYPES = ["float32", "float32", "float64", "int32", "int64"]
LARGEST = 1 << 11
"""So that the product of two values, or a sum of 4096, is exact in float32."""
_TRIAL_SIZES = 5, 7, 11


class Step(NamedTuple):
    function: Callable
    """Of phikit or NumPy, and then of the values at these places."""
    places: tuple
    text: str


def _any_step(draw, values, with_library_ops):
    """It may not suit the shapes."""
    places = [draw.choice([len(values) - 1, draw.randrange(len(values))]) for _ in range(3)]
    rank = values[places[0]].ndim
    axis, order = draw.randrange(max(rank, 1)), tuple(draw.sample(range(rank), rank))
    axes = tuple(dim for dim in range(rank) if draw.flag())
    number, keep, dtype = draw.randint(-3, 3), draw.random() < 0.6, draw.choice(DTYPES)
    cut = draw.choice([0, -1, None, slice(None, None, -1), slice(1, None), slice(None, None, 2)])
    binary = draw.choice([operator.add, operator.sub, operator.mul])
    fold = draw.choice(["sum", "sum", "max", "min"])
    steps = {
        binary.__name__: lambda xp, x, y: binary(x, y),
        f"{binary.__name__} again": lambda xp, x, y: binary(y, x),
        f"{binary.__name__} {number}": lambda xp, x: binary(number, x),
        "maximum": lambda xp, x, y: xp.maximum(x, y),
        "where": lambda xp, x, y, z: xp.where(x > y, z, -y),
        "abs": lambda xp, x: abs(x),
        "floor_divide, remainder": lambda xp, x: x // 3 + x % 5,
        f"astype {dtype}": lambda xp, x: x.astype(dtype),
        f"{fold} {axes} {keep}": lambda xp, x: getattr(xp, fold)(x, axes, keepdims=keep),
        f"less {fold} {axis}": lambda xp, x: x - getattr(xp, fold)(x, axis, keepdims=True),
        f"any {axes}": lambda xp, x: xp.any(x > 2, axes, keepdims=keep).astype(x.dtype),
        f"argmax {axis}": lambda xp, x: xp.argmax(x, axis, keepdims=keep),
        f"transpose {order}": lambda xp, x: xp.transpose(x, order),
        f"{cut} in dim {axis}": lambda xp, x: x[(*[slice(None)] * axis, cut, ...)],
        f"merge from {axis}": lambda xp, x: xp.reshape(x, (*x.shape[:axis], -1)),
        "reshape like": lambda xp, x, y: xp.reshape(x, y.shape),
    }
    if with_library_ops:
        steps |= {
            "matmul": lambda xp, x, y: (x % 7 - 3) @ (y % 7 - 3).mT,
            "plain matmul": lambda xp, x, y: x @ xp.sign(y).mT,
            f"concat {axis}": lambda xp, x, y: xp.concat([x, y], axis),
            f"cumsum {axis}": lambda xp, x: xp.cumsum(x, axis),
            f"sort {axis}": lambda xp, x: xp.sort(x, axis),
            f"roll {number} {axis}": lambda xp, x: xp.roll(x, number, axis),
            f"tril {number}": lambda xp, x: xp.tril(x, number) if x.mT is not None else x,
        }
    text, function = draw.choice([*steps.items()])
    return Step(function, tuple(places[: function.__code__.co_argcount - 1]), text)


def _tamed(step):
    return step._replace(function=lambda xp, *x: xp.clip(step.function(xp, *x), -LARGEST, LARGEST))


class Program:
    def __init__(self, draw, *, with_library_ops):
        self.rank, first = draw.randint(1, 3), draw.choice(DTYPES)
        self.dims = [range(self.rank)] + [
            draw.choice([range(self.rank), range(draw.randint(0, self.rank), self.rank)])
            for _ in range(draw.randint(0, 2))
        ]
        self.dtypes = [draw.choice([first, first, draw.choice(DTYPES)]) for _ in self.dims]
        values, length = self.inputs(draw, _TRIAL_SIZES), draw.randint(2, 8)
        self.steps = []
        while len(self.steps) < length:
            step = _any_step(draw, values, with_library_ops)
            try:
                value = np.asarray(step.function(np, *[values[at] for at in step.places]))
            except (ValueError, IndexError, AttributeError):
                continue
            if value.size <= 2000 and value.ndim <= 4 and value.dtype.kind in "if":
                self.steps.append(_tamed(step) if draw.random() < 0.1 else step)
                values.append(value)
        self.results = sorted(
            {len(values) - 1, *draw.choices(range(len(values)), k=draw.size(0, 2))}
        )

    def inputs(self, draw, sizes):
        return [
            draw.integers([sizes[dim] for dim in dims], -4, 5).astype(dtype)
            for dims, dtype in zip(self.dims, self.dtypes, strict=True)
        ]

    def values(self, xp, inputs, change=lambda x: x):
        values = [*inputs]
        for function, places, _ in self.steps:
            values.append(change(function(xp, *[values[at] for at in places])))
        return values

    def function(self):
        """One that `fuse` can watch, as it closes over constants only."""
        steps, results = tuple((*step[:2],) for step in self.steps), tuple(self.results)

        def program(*values):
            for function, places in steps:
                values += (function(pk, *[values[at] for at in places]),)
            return tuple(values[at] for at in results)

        return program

    def answers(self, inputs):
        """None if these sizes do not suit the program, or its values grow too large."""
        try:
            values = self.values(np, inputs, np.asarray)
        except (ValueError, IndexError, AttributeError):
            return None
        is_exact = all(x.size <= 4096 and abs(x).max(initial=0) <= LARGEST for x in values)
        return [values[at] for at in self.results] if is_exact else None

    def __repr__(self):
        return f"{self.dtypes} {[(s.text, s.places) for s in self.steps]} -> {self.results}"


def _theme(program, shape_of, compare):
    def check(draw):
        for most in (None, None, None, 5, 3, 2, 1):
            sizes = shape_of(draw)
            inputs = program.inputs(draw, [min(size, most or size) for size in sizes])
            if (answers := program.answers(inputs)) is not None:
                break
        else:
            raise Unsuitable
        try:
            compare(draw, inputs, answers)
        except Exception as error:
            error.add_note(f"{program} on {[x.shape for x in inputs]}")
            raise

    return check


class Unsuitable(Exception):
    """No inputs were found for a case. It does not count as checked."""


def fused(target, draw):
    program = Program(draw, with_library_ops=target.name == "cpu" and draw.random() < 0.3)
    function = pk.fuse(program.function())
    holdings = [draw.holding(len(dims)) for dims in program.dims]

    def compare(draw, inputs, answers):
        placed = [each.hold(target, x) for each, x in zip(holdings, inputs, strict=True)]
        for _ in range(draw.choice([1, 1, 4])):
            for result, answer in zip(function(*placed), answers, strict=True):
                np.testing.assert_array_equal(target.get(result), answer, strict=True)

    return _theme(program, draw.sizes(program.rank, 600), compare)


def _any_sharding(draw, mesh, x, kinds):
    dims, pending = [()] * x.ndim, {}
    for axis in draw.sample(mesh.names, mesh.ndim):
        if x.ndim and draw.random() < 0.7:
            dims[draw.randrange(x.ndim)] += (axis,)
        elif draw.flag():
            pending[axis] = draw.choice(kinds)
    return Sharding(dims, pending)


def sharded(target, draw):
    """Op by op with reshardings between, or fused. Shards may be uneven, empty or pending."""
    program = Program(draw, with_library_ops=target.name == "cpu")
    mesh = pk.Mesh({name: draw.randint(1, 3) for name in "abc"[: draw.choice([1, 2, 2, 3])]})
    function = pk.fuse(program.function()) if draw.random() < 0.3 else None
    shapes = [[draw.randint(2, 7) for _ in range(program.rank)] for _ in range(2)]

    def spread(draw, x):
        """With terms of both signs where a sum is pending."""
        sharding = _any_sharding(draw, mesh, x, ["sum"])
        counts = [mesh.axes[axis] for axis, _ in sharding.partial]
        terms = draw.integers([*counts, *x.shape], -3, 4).astype(x.dtype)
        terms[(*[0] * len(counts), ...)] += x - terms.sum(tuple(range(len(counts)))).astype(x.dtype)
        return built_from(terms, mesh, sharding, target.put)[0]

    def compare(draw, inputs, answers):
        def moved(x):
            if draw.random() < 0.8:
                return x
            return x.reshard(_any_sharding(draw, mesh, x, ["sum", "max", "min"]))

        placed = [spread(draw, x) for x in inputs]
        if function:
            results = function(*placed)
        else:
            values = program.values(pk, placed, moved)
            results = [values[at] for at in program.results]
        for result, answer in zip(results, answers, strict=True):
            assert type(result) is ShardedArray and result.dtype == answer.dtype
            assert_holds(result, answer, target.get)

    return _theme(program, lambda draw: draw.choice(shapes), compare)
