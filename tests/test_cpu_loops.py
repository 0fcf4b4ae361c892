"""Every loop of the CPU backend, at the sizes where it changes course, between guard pages."""

import ctypes
import math
import mmap
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import phikit as pk

EDGES = (1, 2, 3, 7, 15, 16, 17, 31, 33, 64, 65, 127, 130, 257, 1031)
DTYPES = ["int32", *(pytest.param(d, marks=pytest.mark.exhaustive) for d in "bhqfdD")]
_libc = ctypes.CDLL(None)


def guarded(values, at_end):
    """A copy that starts or ends at a page which it is fatal to touch."""
    page, room = mmap.PAGESIZE, -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
    start = page + (room - values.nbytes) * at_end
    array = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def filled(draw, shape, dtype):
    values = np.random.default_rng(draw.getrandbits(32)).integers(-50, 50, shape)
    return guarded(values.astype(dtype), draw.random() < 0.7)


def any_view(draw, shape, dtype):
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice((1, 1, 1, -1, 2, 3)) for _ in shape]
    sizes = [(shape[dim] - 1) * abs(step) + 1 for dim, step in zip(order, steps, strict=True)]
    view = filled(draw, sizes, dtype)[tuple(slice(None, None, step) for step in steps)]
    return view.transpose(np.argsort(order))


def any_shape(draw):
    while math.prod(shape := draw.choices(EDGES, k=draw.randint(1, 4))) > 300_000:
        pass
    return shape


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rounds", [40, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_elementwise_on_any_views(dtype, rounds):
    draw = random.Random(rounds)
    for _ in range(rounds):
        shape = any_shape(draw)
        x = any_view(draw, shape, dtype)
        y = any_view(draw, [draw.choice((n, n, n, 1)) for n in shape], dtype)
        expected, out = x - y, draw.choice((None, None, x, any_view(draw, shape, dtype)))
        assert_array_equal(pk.subtract(x, y, out=out), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rounds", [40, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_reductions_on_any_views(dtype, rounds):
    draw = random.Random(rounds)
    for _ in range(rounds):
        x = any_view(draw, any_shape(draw), dtype)
        axis = tuple(draw.sample(range(x.ndim), draw.randint(1, x.ndim)))
        assert_array_equal(pk.sum(x, axis), x.sum(axis))


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64", "complex128"])
def test_tiles(dtype):
    draw = random.Random(0)
    for rows, columns in [(17, 32), (33, 47), (64, 128), (95, 191), (290, 321), (531, 2100)]:
        x, y = filled(draw, (rows, columns), dtype), filled(draw, (columns, rows), dtype).T
        expected = x - y
        assert_array_equal(pk.subtract(x, y), expected)
        assert_array_equal(pk.subtract(x, y, out=x), expected)
    assert "tiled" in pk.explain(pk.subtract, x, y).steps[0].kernel


@pytest.mark.parametrize("dtype", ["float32", "int8", *DTYPES[2:]])
@pytest.mark.parametrize("width", range(2, 18))
def test_narrow_matrices(dtype, width):
    draw = random.Random(width)
    for rows in (16, 37, 50_001):
        x, row = filled(draw, (rows, width), dtype), filled(draw, (width,), dtype)
        assert_array_equal(pk.sum(x, 1), x.sum(1))
        assert_array_equal(pk.sum(x, 0), x.sum(0))
        assert_array_equal(pk.subtract(x, row), x - row)


@pytest.mark.parametrize("offset", [0, 4, 36])
def test_outputs_that_are_streamed_past_the_caches(offset):
    x = np.arange(3001 * 2503, dtype=np.int32).reshape(3001, 2503)
    out = np.empty(x.nbytes + 64, np.uint8)[offset : offset + x.nbytes].view(np.int32)
    assert np.array_equal(pk.subtract(x, x[0], out=out.reshape(x.shape)), x - x[0])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_any_finds_one_element_wherever_it_is(axis):
    x = np.zeros((301, 2051), np.float32)
    for place in [(0, 0), (0, 2050), (150, 1000), (300, 0), (300, 2050)]:
        x[place] = 1
        assert_array_equal(pk.any(x, axis), x.any(axis))
        x[place] = 0


def test_more_than_2_to_the_32_elements():
    x = np.zeros(2**32 + 77, np.uint8)  # Untouched pages cost no memory.
    places = [0, 2**31 - 1, 2**31 + 5, 2**32 - 1, 2**32 + 76]
    x[places] = [1, 2, 4, 8, 16]
    assert pk.sum(x) == 31
    assert pk.max(x[::-1]) == 16
    assert_array_equal(pk.sum(x[: 2**32].reshape(2, -1), 1), [3, 12])
    far_apart = x[5 :: 2**31]
    assert_array_equal(pk.add(far_apart, far_apart, out=far_apart), [0, 8, 0])
    assert x[2**31 + 5] == 8


@pytest.mark.exhaustive  # It fills 4 GiB.
def test_a_result_of_more_than_2_to_the_32_elements():
    rows, columns = (np.arange(n).astype(np.uint8) for n in (2**16 + 1, 2**16 + 3))
    result = pk.add(rows[:, None], columns)
    for row in (0, 2**15 + 1, 2**16 - 1, 2**16):
        assert_array_equal(result[row], rows[row] + columns)
    assert_array_equal(result[:, -1], rows + columns[-1])
