"""Fused formulas in every kind of CUDA kernel, and chains on all their edges, against NumPy.

The values are small whole numbers, so results are exact and one misplaced element shows.
"""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import phikit as pk
from tests.targets import first_and_last
from tests.test_cuda_kernels import REDUCTIONS, maker, off_alignment, random_view, steps_of

DTYPES = [
    "float32",
    *(pytest.param(d, marks=pytest.mark.exhaustive) for d in ("int16", "int64", "complex128")),
]


def fused_and_plain(function):
    """`function(xp, ...)` with phikit's ops, fused, and with NumPy's."""
    return pk.fuse(lambda *given: function(pk, *given)), lambda *given: function(np, *given)


def check(target, function, kind, *arguments):
    fused, plain = fused_and_plain(function)
    on_device = [target.put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    assert kind in steps_of(fused, *on_device)
    for result, expected in zip(fused(*on_device), plain(*arguments), strict=True):
        assert_array_equal(target.get(result), expected, strict=True)
    return pk.explain(fused, *on_device).steps


def there_and_back(xp, x, axis):
    """Three links, and outputs from the first and the last."""
    top = xp.max(x, axis, keepdims=True)
    total = xp.sum(x - top, axis, keepdims=True)
    return (x - top) * 2 + total, top


ONE_LAUNCH = {
    "one element": ("holding", lambda a: a(1, 1), 1),
    "rows of one": ("holding", lambda a: a(300, 1), 1),
    "rows of 2": ("rows of 2", lambda a: a(3001, 2), 1),
    "rows of 7": ("rows of 7", lambda a: a(1027, 7), 1),
    "padded rows of 16": ("rows of 16", lambda a: a(40, 35, 17)[:, :32, 1:], 2),
    "columns of 3": ("rows of 3", lambda a: a(3, 2003), 0),
    "few short rows": ("holding", lambda a: a(301, 3), 1),
    "rows within a warp": ("holding", lambda a: a(101, 96), 1),
    "rows across warps": ("holding", lambda a: a(7, 1040), 1),
    "the longest held rows": ("holding", lambda a: a(2, 16384), 1),
    "rows from cache": ("teams, ", lambda a: a(144, 16400), 1),
    "odd rows": ("holding", lambda a: a(37, 1003), 1),
    "odd rows from cache": ("teams, ", lambda a: a(144, 16403), 1),
    "misaligned rows": ("holding", lambda a: a(9, 208)[:, 1:-4], 1),
    "stepped rows": ("holding", lambda a: a(9, 1008)[:, :-7:2], 1),
    "reversed rows": ("holding", lambda a: a(9, 403)[::-1, ::-1], 1),
    "packed records": ("holding", lambda a: off_alignment(a(5, 301), 1), 1),
    "everything": ("holding", lambda a: a(30, 70), None),
    "columns": ("down columns", lambda a: a(90, 1040), 0),
    "odd columns": ("down columns", lambda a: a(23, 301), 0),
    "columns from cache": ("teams, ", lambda a: a(2100, 8 * 144), 0),
    "turned": ("down columns", lambda a: a(200, 48).T, 1),
    "middle axis, odd": ("down columns", lambda a: a(5, 101, 21), 1),
    "NCHW, odd": ("along rows", lambda a: a(6, 3, 9, 9), (0, 2, 3)),
    "broadcast": ("holding", lambda a: np.broadcast_to(a(50, 1), (50, 70)), 1),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_chain(cuda_target, name, dtype):
    kind, make, axis = ONE_LAUNCH[name]
    is_planned_for = dtype == "float32"
    steps = check(cuda_target, there_and_back, kind * is_planned_for, make(maker(dtype)), axis)
    assert len(steps) == 1 or not is_planned_for


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "int16", "float64"])
@pytest.mark.parametrize("length", range(2, 17))
def test_short_rows_of_every_length(cuda_target, length, dtype):
    check(cuda_target, there_and_back, f"rows of {length}", maker(dtype)(1027, length), 1)


@pytest.mark.parametrize(("shape", "axis"), [((2, 70_001), 1), ((9001, 4), 0)])
def test_few_long_rows_are_shared_among_blocks_instead(cuda_target, shape, axis):
    steps = check(cuda_target, there_and_back, "merge", maker("float32")(*shape), axis)
    assert len(steps) == 5


def test_chain_of_empty_rows(cuda_target):
    def spread(xp, x):
        return (xp.sum(x - xp.sum(x, 1, keepdims=True), 1),)

    check(cuda_target, spread, "teams", np.zeros((3, 0), np.float32))


def with_company(xp, x, mask, weight, offset, scale):
    """Siblings of two widths, and inputs for each element, each column, each row and all."""
    count = xp.sum(mask, 1, keepdims=True)
    top = xp.max(x * mask, 1, keepdims=True) + offset
    total = xp.sum((x - top) * weight, 1, keepdims=True)
    return x * weight * scale - total, x > top, count, total * offset


@pytest.mark.parametrize("shape", [(1030, 5), (9, 1203), (3, 9008)], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_chain_with_every_kind_of_operand(cuda_target, shape, order):
    make = maker("float32")
    x, mask = (np.asarray(each, order=order) for each in (make(*shape), make(*shape) > 0))
    check(cuda_target, with_company, "", x, mask, make(shape[1]), make(shape[0], 1), 3)


def siblings(xp, x, offset, axis):
    top, count = xp.max(x, axis, keepdims=True), xp.sum(x > 0, axis, keepdims=True)
    return xp.sum(x * x, axis, keepdims=True) + offset * top, count


@pytest.mark.parametrize(
    "name", ["rows of 7", "odd rows", "few long rows", "columns", "tall-skinny, 3 wide"]
)
def test_siblings_and_an_input_for_each_result(cuda_target, name):
    kind, make, axis = REDUCTIONS[name]
    x = make(maker("float32"))
    offset = maker("float32", seed=1)(*x.sum(axis, keepdims=True).shape)
    check(cuda_target, siblings, kind, x, offset, axis)


def test_more_siblings_than_shared_memory_holds_at_once(cuda_target):
    def counts(xp, x):
        return [xp.sum(x > level / 2, 1) for level in range(-14, 14)]

    check(cuda_target, counts, "teams of 128", maker("float64")(2, 1000))


@pytest.mark.parametrize("kind", ["flat", "tiles"])
def test_outputs_of_different_widths(cuda_target, kind):
    x, y = maker("float32")(67, 131), maker("int8")(131, 67).T
    y = y if kind == "tiles" else y[0]
    check(cuda_target, lambda xp, x, y: (x > y, x - y), kind, x, y)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_byte_that_overflows_keeps_its_sign(cuda_target, dtype):
    """NVVM can forget to sign-extend a byte that it took from the low end of a word."""

    def bytewise(xp, x, y):
        x, y = x.astype("int8"), y.astype("int8")
        total = xp.sum(x, 1, dtype="int8", keepdims=True)
        return (x + y).astype("float32"), x - y < y, total.astype("float32"), x * y > total

    for shape in [(1024, 2), (16, 256)]:
        x, y = np.random.default_rng(0).integers(-(2**15), 2**15, (2, *shape)).astype(dtype)
        check(cuda_target, bytewise, "", x, y)


@pytest.mark.parametrize("name", ["rows of 7", "odd rows", "columns"])
def test_index_follows_its_element(cuda_target, name):
    _, make, axis = ONE_LAUNCH[name]
    x = np.flip(make(maker("float32")), axis)
    assert_array_equal(cuda_target.get(pk.argmax(cuda_target.put(x), axis)), x.argmax(axis))


def test_chain_needs_no_memory_but_its_results(ptx, monkeypatch):
    x, (fused, _) = ptx.sparse((40, 512), "float32"), fused_and_plain(there_and_back)
    allocate, sizes = ptx.driver.allocate, []
    monkeypatch.setattr(ptx.driver, "allocate", lambda n, s: sizes.append(n) or allocate(n, s))
    results = fused(x, 1)
    assert sizes == [each.nbytes for each in results]
    assert ptx.driver.counters.bytes_loaded == {16: x.nbytes}


def test_chain_over_more_than_2_to_the_32_elements(ptx):
    x, corner = ptx.sparse((2**23, 515), "int8"), np.arange(12).reshape(3, 4)
    ptx.set(x[-3:, -4:], corner)
    below_top = pk.fuse(lambda x: pk.sum(pk.max(x, 1, keepdims=True) - x, 1))
    with ptx.driver.options(blocks=first_and_last):
        result = below_top(x)
    assert_array_equal(ptx.get(result[-3:]), 515 * corner.max(1) - corner.sum(1))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(4, 200))]
)
def test_random_layouts(cuda_target, seed):
    def coupled(xp, x, y, axis):
        total = xp.sum(x * y, axis, keepdims=True)
        return x - total, xp.min(y + total - x, axis)

    random = np.random.default_rng(seed)
    sizes = [1, 2, 3, 5, 16, 17, 48, 67, 130, 256, 1001, 4096, 9001]
    shape = (0,)
    while not 500 <= math.prod(shape) <= 60_000:
        shape = tuple(random.choice(sizes, random.integers(1, 5)).tolist())
    dtypes = random.choice(["int8", "int16", "float32", "float64"], 2)
    x = random_view(random, shape, dtypes[0])
    y = random_view(random, [n if random.random() < 0.8 else 1 for n in shape], dtypes[1])
    axis = tuple(np.flatnonzero(random.random(len(shape)) < 0.5).tolist())
    check(cuda_target, coupled, "", x, y, axis)
