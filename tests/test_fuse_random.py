"""Random functions of views, broadcasts and reductions give exactly what NumPy does eagerly."""

import random

import numpy as np
import pytest

import phikit as pk
from tests.fused import assert_same, call, whole
from tests.samples import on_targets

DTYPES = ["float32", "float32", "float32", "float64", "float16", "int32", "int64", "bool"]
LIMIT = 2000
"""Up to here even float16 holds every whole number."""


class RandomFunction:
    """Written as source, a line at a time. A line stays if NumPy can run it without rounding."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        sizes = self.random.choice([[0, 1, 2, 3], [1, 3, 3, 4], [4, 4], [2, 3, 6], [5, 19, 34]])
        self.space = self.random.choices(sizes, k=self.random.randint(1, 3))
        self.arguments = [self._array() for _ in range(self.random.randint(1, 3))]
        self.values = {f"v{index}": each for index, each in enumerate(self.arguments)}
        self.arguments.append(self.random.choice([2, -3, 1.0]))
        lines = [f"def function({', '.join(self.values)}, number):"]
        while len(lines) < 4 + seed % 9:
            lines += self._line()
        results = [[*self.values][-1], *(self._name() for _ in range(self.random.randint(0, 3)))]
        self.source = "\n".join([*lines, f"    return {', '.join(results)},"])

    def using(self, library):
        namespace = {"xp": library}
        exec(self.source, namespace)
        return namespace["function"]

    def _array(self):
        pick = self.random.choice
        shape = [pick([size, size, size, 1]) for size in self.space[pick([0, 0, 0, 1, 3]) :]]
        order = self.random.sample(range(len(shape)), len(shape))
        steps = [pick([1, 1, 1, -1, 2]) for _ in shape]
        spaced = [shape[dim] * abs(step) for dim, step in zip(order, steps, strict=True)]
        memory = whole(spaced, pick(DTYPES), self.random.randrange(1000))
        view = memory[(*(slice(None, None, step) for step in steps), ...)]
        return view.transpose(np.argsort(order))

    def _name(self):
        return self.random.choice([*self.values, *[*self.values][-2:] * 2])

    def _expression(self):
        pick, x, y, z = self.random.choice, self._name(), self._name(), self._name()
        shape = self.values[x].shape
        dims = self.random.sample(range(len(shape)), len(shape))
        axis = pick([None, -1, -1, 0, tuple(dims[:2]), tuple(dims[1:])])
        reduced = f"{x}.{pick(['sum', 'sum', 'max', 'min', 'any'])}({axis}, keepdims="
        index = [pick([":", ":", "::-1", "1:", "::2", "0", "-1", ":, None"]) for _ in shape]
        return pick(
            [
                *(f"{x} {pick('+-*')} {y}" for _ in range(4)),
                f"{x} {pick('+*>')} {pick(['number', '(1 - number)', '3', '2.0'])}",
                pick([f"xp.maximum({x}, {y})", f"xp.where({x} < {y}, {y}, {z})", f"abs({x})"]),
                f"{x} {pick(['%', '//'])} 3",
                f"{x}.{pick(['argmax', 'argmin'])}({pick([None, 0, -1])}, keepdims=True)",
                f"{x}.astype('{pick(DTYPES)}')",
                *(f"{reduced}True)", f"{reduced}False)", f"{x} - {reduced}True)"),
                f"{reduced}False) + {y}",
                f"{x}.transpose({dims})",
                f"{x}[{', '.join([*index, '...'])}]",
                f"{x}.reshape({pick([-1, shape[::-1], (*shape[:1], -1), (1, *shape)])})",
            ]
        )

    def _line(self):
        name, expression = f"v{len(self.values)}", self._expression()
        try:
            with np.errstate(all="ignore"):
                value = eval(expression, {"xp": np, "number": self.arguments[-1], **self.values})
        except (TypeError, ValueError, IndexError):
            return []
        if value.size > 50_000 or not (abs(value.astype(float)) <= LIMIT).all():
            return []
        if value.dtype == np.float16 and abs(value.astype(float)).sum() > LIMIT:
            return []  # NumPy would round on the way to a sum of these.
        self.values[name] = value
        return [f"    {name} = {expression}"]


@on_targets("seed", range(400), cpu=range(24), ptx=range(24, 30))
def test_a_random_function(target, seed):
    case = RandomFunction(seed)
    print(case.source, [(np.shape(x), np.asarray(x).strides) for x in case.arguments])
    fused, expected = pk.fuse(case.using(pk)), case.using(np)(*case.arguments)
    assert_same(call(target, fused, *case.arguments), expected)


@pytest.mark.parametrize("seed", range(0, 400, 100))
def test_shapes_and_dtypes_without_data(seed):
    for case in map(RandomFunction, range(seed, seed + 100)):
        *arrays, number = case.arguments
        metas = [pk.MetaTensor(each.shape, each.dtype) for each in arrays]
        expected = [pk.MetaTensor(x.shape, x.dtype) for x in case.using(np)(*case.arguments)]
        assert list(pk.fuse(case.using(pk))(*metas, number)) == expected, case.source
