"""Random valid calls of each op, with an independent answer. Every module here adds its own.

The tests of values, shapes, views, other libraries' arrays, fusion and sharding all draw from it.
"""

import importlib
import pkgutil
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.samples import random_values


class Call(NamedTuple):
    arguments: tuple
    options: dict
    answer: Callable
    """Of the same arguments as NumPy arrays, floats widened to float64, without the options."""

    def with_arrays(self, change):
        """The arguments and options, with `change(array)` for each array."""

        def changed(thing):
            if type(thing) in (list, tuple):
                return type(thing)(map(changed, thing))
            return change(thing) if isinstance(thing, np.ndarray) else thing

        return changed(self.arguments), {k: changed(v) for k, v in self.options.items()}


def call(answer, /, *arguments, **options):
    """Arrays go among the `arguments`."""
    return Call(arguments, options, answer)


class Draw(random.Random):
    def __init__(self, seed, dtype="float32"):
        super().__init__(seed)
        self.dtype = dtype

    def size(self, least=1, most=6):
        return self.randint(least, most)

    def shape(self, least_rank=1, most_rank=4, least=1):
        return tuple(self.size(least) for _ in range(self.randint(least_rank, most_rank)))

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def flag(self):
        return self.random() < 0.5

    def array(self, shape, dtype=None):
        return random_values(dtype or self.dtype, shape, self.getrandbits(32))

    def integers(self, shape, low, high, dtype="int64"):
        return np.asarray(
            np.random.default_rng(self.getrandbits(32)).integers(low, high, shape, dtype)
        )


class Example(NamedTuple):
    draw: Callable
    dtypes: tuple
    on_data: int | None
    """None, unless the op compiles kernels. Then, how many calls run without `--exhaustive`."""


EXAMPLES = {}


def example(*dtypes, op=None, on_data=None, floats=("float32", "float64", "bfloat16")):
    """Decorates a function, named as its op, from a `Draw` to a `Call`.

    An op that compiles kernels gives `on_data`, as small as may be: see `Example`.
    """

    def add(function):
        EXAMPLES[op or function.__name__] = Example(function, (*floats, *dtypes), on_data)
        return function

    return add


def calls_of(op, count, dtypes=None):
    found = EXAMPLES[op]
    dtypes = dtypes or found.dtypes
    return [found.draw(Draw(seed, dtypes[seed % len(dtypes)])) for seed in range(count)]


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
