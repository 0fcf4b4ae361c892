"""Whatever a fused function reads may change, even once its call has become a shortcut."""

import functools
import types

import numpy as np
import pytest

import phikit as pk
from tests.fused import REPEATS, assert_same, replayed, whole

X = whole(40)

# Each is a notebook: a cell in which `f(x)` doubles x, and then a cell after which it triples it.
WATCHED = {
    "edited cell": ("f = pk.fuse(lambda x: x * 2)", "f = pk.fuse(lambda x: x + x * 2)"),
    "reloaded code": (
        "def g(x): return x * 2\nf = pk.fuse(g)",
        "g.__code__ = (lambda x: x * 3).__code__",
    ),
    "global": ("K = 2\nf = pk.fuse(lambda x: x * K)", "K = 3"),
    "global that selects": ("K = 'a'\nf = pk.fuse(lambda x: x * (2 if K == 'a' else 3))", "K = ''"),
    "global tuple": ("K = (2,)\nf = pk.fuse(lambda x: x * K[0])", "K = (3,)"),
    "NumPy scalar": ("K = np.float32(2)\nf = pk.fuse(lambda x: x * K)", "K = np.float32(3)"),
    "global in a comprehension": ("K = 2\nf = pk.fuse(lambda x: [x * K for _ in 'a'][0])", "K = 3"),
    "shadowed builtin": ("f = pk.fuse(lambda x: x * abs(2))", "abs = lambda n: 3"),
    "closure": (
        "def make(k): return lambda x: x * k\ng = make(2)\nf = pk.fuse(g)",
        "g.__closure__[0].cell_contents = 3",
    ),
    "default": ("def g(x, k=2): return x * k\nf = pk.fuse(g)", "g.__defaults__ = (3,)"),
    "keyword default": (
        "def g(x, *, k=2): return x * k\nf = pk.fuse(g)",
        "g.__kwdefaults__['k'] = 3",
    ),
    "attribute": ("c = Bag(d=Bag(k=2))\nf = pk.fuse(lambda x: x * c.d.k)", "c.d.k = 3"),
    "class attribute": ("class C: k = 2\nc = C()\nf = pk.fuse(lambda x: x * c.k)", "C.k = 3"),
    "module attribute": ("m = Module('m')\nm.k = 2\nf = pk.fuse(lambda x: x * m.k)", "m.k = 3"),
    "function attribute": (
        "def g(): pass\ng.k = 2\nf = pk.fuse(lambda x: x * [g][0].k)",
        "g.k = 3",
    ),
    "helper": ("def g(x): return x * 2\nf = pk.fuse(lambda x: g(x))", "def g(x): return x * 3"),
    "helper's global": ("K = 2\ndef g(x): return x * K\nf = pk.fuse(lambda x: g(x))", "K = 3"),
    "recursion": ("K = 2\nf = pk.fuse(lambda x, n=1: f(x, 0) if n else x * K)", "K = 3"),
    "nested fused": ("K = 2\ng = pk.fuse(lambda x: x * K)\nf = pk.fuse(lambda x: g(x))", "K = 3"),
    "wrapper of an op": (
        "K = 2\ng = wraps(pk.add)(lambda x: x * K)\nf = pk.fuse(lambda x: g(x))",
        "K = 3",
    ),
    "wrapper of a fused function": (
        "K = 2\ng = wraps(pk.fuse(abs))(lambda x: x * K)\nf = pk.fuse(lambda x: g(x))",
        "K = 3",
    ),
    "number that becomes an array": ("K = 2\nf = pk.fuse(lambda x: x * K)", "K = ONES * 3"),
}
RETRACED = {
    "dict": ("c = {'k': 2}\nf = pk.fuse(lambda x: x * c['k'])", "c['k'] = 3"),
    "list in a tuple": ("c = ([2],)\nf = pk.fuse(lambda x: x * c[0][0])", "c[0][0] = 3"),
    "array filled anew": ("w = ONES * 2\nf = pk.fuse(lambda x: x * w)", "w[:] = 3"),
    "array bound anew": ("w = ONES * 2\nf = pk.fuse(lambda x: x * w)", "w = ONES * 3"),
    "work on an array": ("w = ONES * 1\nf = pk.fuse(lambda x: x * (w + 1))", "w += 1"),
    "element of an array": ("w = ONES * 2\nf = pk.fuse(lambda x: x * float(w[0]))", "w[0] = 3"),
    "array as a default": ("w = ONES * 2\nf = pk.fuse(lambda x, w=w: x * w)", "w[:] = 3"),
    "record": (
        "r = np.array([(2,)], [('k', 'f4')])[0]\nf = pk.fuse(lambda x: x * r['k'])",
        "r['k'] = 3",
    ),
    "aliased object": ("c = Bag(k=2)\nf = pk.fuse(lambda x: x * [c][0].k)", "c.k = 3"),
    "getattr": ("c = Bag(k=2)\nf = pk.fuse(lambda x: x * getattr(c, 'k'))", "c.k = 3"),
    "globals()": ("K = 2\nf = pk.fuse(lambda x: x * globals()['K'])", "K = 3"),
    "method": (
        "K = 2\nclass C: g = lambda s: K\nc = C()\nf = pk.fuse(lambda x: x * c.g())",
        "K = 3",
    ),
    "property": (
        "K = 1.0\nclass C: k = property(lambda s: K + 1)\nc = C()\nf = pk.fuse(lambda x: x * c.k)",
        "K = 2.0",
    ),
    "object as an argument": (
        "c = Bag(k=2)\nf = partial(pk.fuse(lambda c, x: x * c.k), c)",
        "c.k = 3",
    ),
    "function as an argument": (
        "K = 2\nf = partial(pk.fuse(lambda g, x: g(x)), lambda x: x * K)",
        "K = 3",
    ),
    "list in a list": (
        "c = [[2]]\nf = partial(pk.fuse(lambda c, x: x * c[0][0]), c)",
        "c[0][0] = 3",
    ),
}


def notebook(cell):
    names = {"pk": pk, "np": np, "ONES": np.ones(40, np.float32), "Module": types.ModuleType}
    names |= {"Bag": types.SimpleNamespace, "wraps": functools.wraps, "partial": functools.partial}
    exec(cell, names)
    return names


@pytest.mark.parametrize("repeats", [1, REPEATS])
@pytest.mark.parametrize("name", WATCHED | RETRACED)
def test_a_change_is_seen_by_the_next_call(name, repeats):
    first, second = (WATCHED | RETRACED)[name]
    names = notebook(first)
    for factor in (2, 3):
        for _ in range(repeats):
            assert_same(names["f"](X), X * factor)
        exec(second, names)


@pytest.mark.parametrize("name", WATCHED)
def test_what_can_be_watched_needs_no_python_to_repeat(name):
    assert_same(replayed(notebook(WATCHED[name][0])["f"], X), X * 2)


@pytest.mark.parametrize("name", ["edited cell", "global", "closure", "helper"])
def test_on_the_gpu_too(cuda_target, name):
    names, x = notebook(WATCHED[name][0]), cuda_target.put(X)
    for factor in (2, 3):
        assert_same(cuda_target.get(names["f"](x)), X * factor)
        exec(WATCHED[name][1], names)


def test_a_function_that_keeps_count_runs_every_time():
    count = 0

    @pk.fuse
    def counted(x):
        nonlocal count
        count += 1
        return x * count

    for factor in range(1, 8):
        assert_same(counted(X), X * factor)


def test_random_numbers_are_drawn_on_every_call():
    fused = pk.fuse(lambda x: x * np.random.random())
    assert len({fused(X).tobytes() for _ in range(8)}) == 8


def test_a_list_that_was_an_operand_may_change():
    fused, x, weights = pk.fuse(lambda x, weights: x * weights), X[:2] + 9, [1.0, 2.0]
    replayed(fused, x, weights)
    weights[0] = 5.0
    assert_same(fused(x, [1.0, 2.0]), x * [1.0, 2.0])
    assert_same(fused(x, weights), x * [5.0, 2.0])


def test_a_global_that_is_missing_and_then_defined():
    names = notebook("f = pk.fuse(lambda x: x * K)")
    for factor in (2, 3):
        with pytest.raises(NameError):
            names["f"](X)
        names["K"] = factor
        for _ in range(REPEATS):
            assert_same(names["f"](X), X * factor)
        del names["K"]


def test_signed_zeros_are_told_apart():
    for fused in (pk.fuse(lambda x, k: x * k[0]), pk.fuse(lambda x, k: x * float(k[0]))):
        for zero in (0.0, -0.0):
            assert (np.signbit(replayed(fused, abs(X), (zero,))) == np.signbit(zero)).all()
