"""Every kind of CUDA kernel, and its edges, against NumPy.

The values are small whole numbers, so that sums are exact in any order and one element that is
dropped, or taken twice, shows. Each case names the kernel that it is meant to reach.
"""

import math
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.arrays.driver import DEFAULT_STREAM
from phikit.kernels.cuda import program
from phikit.kernels.cuda.geometry import divisor_of
from tests.targets import first_and_last

WIDE_MATRIX = ("int16", "float16", "float64", "complex64", "complex128")
DTYPES = ["float32", "int8", *(pytest.param(d, marks=pytest.mark.exhaustive) for d in WIDE_MATRIX)]


def maker(dtype, seed=0):
    random = np.random.default_rng(seed)

    def make(*shape):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.empty(nbytes + 16, np.uint8)
        array = memory[-memory.ctypes.data % 16 :][:nbytes].view(dtype).reshape(shape)
        array[...] = random.integers(-8, 9, shape)
        return array

    return make


def off_alignment(array, by):
    """The same values, with `by` bytes before each."""
    records = np.zeros(array.shape, [("gap", "u1", by), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def steps_of(op, *arguments, **options):
    return " ".join(" ".join(step) for step in pk.explain(op, *arguments, **options).steps)


def exact_sum(x, axis):
    if x.dtype == np.float16:
        return np.sum(x, axis, np.float64).astype(x.dtype)
    return np.sum(x, axis)


ELEMENTWISE = {
    "one element": ("flat", lambda a: (a(), a())),
    "less than a packet": ("flat", lambda a: (a(3), a(3))),
    "packets and a tail": ("flat", lambda a: (a(20011), a(20011))),
    "misaligned input": ("flat", lambda a: (a(5003)[1:], a(5002))),
    "reversed and stepped": ("flat", lambda a: (a(4096)[::-1], a(8191)[::2])),
    "long steps": ("flat", lambda a: (a(7001)[::-7], a(3003)[::3])),
    "padded rows": ("flat", lambda a: (a(30, 80)[:, :48], a(30, 1))),
    "inner dim of 3": ("flat", lambda a: (a(1001, 3), a(3))),
    "five dims": ("flat", lambda a: (a(3, 1, 5, 1, 7), a(4, 1, 6, 1))),
    "row broadcast": ("bands", lambda a: (a(70, 1040), a(1040))),
    "odd row broadcast": ("bands", lambda a: (a(67, 1031), a(1031))),
    "few turned rows": ("bands", lambda a: (a(4, 3, 6001), a(4, 6001, 3).transpose(0, 2, 1))),
    "turned": ("tiles", lambda a: (a(160, 288), a(288, 160).T)),
    "turned, odd": ("tiles", lambda a: (a(131, 259), a(259, 131).T)),
    "turned and reversed": (
        "tiles",
        lambda a: (a(3, 80, 96), a(96, 3, 80).transpose(1, 2, 0)[:, ::-1]),
    ),
    "packed records": ("flat", lambda a: (off_alignment(a(300), 1), off_alignment(a(300), 2))),
    "turned records": ("tiles", lambda a: (a(70, 80), off_alignment(a(80, 70), 1).T)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(cuda_target, name, dtype):
    kind, inputs = ELEMENTWISE[name]
    x, y = inputs(maker(dtype))
    on_device = cuda_target.put(x), cuda_target.put(y)
    assert kind in steps_of(pk.subtract, *on_device)
    assert_array_equal(cuda_target.get(pk.subtract(*on_device)), x - y, strict=True)


OUTPUTS = {
    "head and tail": np.s_[0, 1:-2],
    "all head": np.s_[0, 1:3],
    "misaligned rows": np.s_[:, 1:-1],
    "aligned rows": np.s_[:, 16:-16],
    "stepped": np.s_[::-2, ::3],
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("part", OUTPUTS.values(), ids=OUTPUTS)
def test_in_place_writes_its_view_and_nothing_else(cuda_target, part, dtype):
    whole = maker(dtype)(20, 304)
    on_device = cuda_target.put(whole)
    pk.add(on_device[part], 20, out=on_device[part])
    whole[part] += 20
    assert_array_equal(cuda_target.get(on_device), whole)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiles_in_place_and_with_two_turned_inputs(cuda_target, dtype):
    make = maker(dtype)
    x, y, z = make(144, 80), make(80, 144).T, make(80, 144).T
    out, *turned = map(cuda_target.put, (x, y, z))
    assert "tiles" in steps_of(pk.subtract, *turned, out=out)
    pk.subtract(*turned, out=out)
    pk.subtract(out, turned[0], out=out)
    pk.subtract(3, turned[0], out=(third := cuda_target.put(x)))
    assert_array_equal(cuda_target.get(out), -z)
    assert_array_equal(cuda_target.get(third), 3 - y)


def test_output_off_its_alignment(cuda_target):
    x = maker("float64")(40, 50)
    out = cuda_target.put(off_alignment(x, 1))
    assert_array_equal(cuda_target.get(pk.add(cuda_target.put(x), 1, out=out)), x + 1)
    assert_array_equal(cuda_target.get(pk.sum(cuda_target.put(x), 0, out=out[0])), x.sum(0))


@pytest.mark.parametrize("dtypes", [("int8", "float64"), ("float16", "float32")], ids="-".join)
def test_mixed_dtypes(cuda_target, dtypes):
    x, y = maker(dtypes[0])(144, 96), maker(dtypes[1], seed=1)(144, 96)
    for left in (x, np.asfortranarray(x)):
        result = pk.subtract(cuda_target.put(y), cuda_target.put(left))
        assert_array_equal(cuda_target.get(result), y - x, strict=True)


REDUCTIONS = {
    "one element": ("teams of 1 ", lambda a: a(), None),
    "everything": ("merge of partials", lambda a: a(100_003), None),
    "everything, misaligned": ("merge of partials", lambda a: a(100_003)[3:], None),
    "aligned rows": ("along rows", lambda a: a(37, 2048), 1),
    "odd rows": ("along rows", lambda a: a(37, 1003), 1),
    "rows of two packets": ("along rows", lambda a: a(100, 33), 1),
    "few long rows": ("merge of partials", lambda a: a(3, 70_001), 1),
    "stepped rows": ("along rows", lambda a: a(9, 1008)[:, :-7:2], 1),
    "rows of 2": ("rows of 2", lambda a: a(3001, 2), 1),
    "rows of 7": ("rows of 7", lambda a: a(3001, 7), 1),
    "padded rows of 16": ("rows of 16", lambda a: a(40, 35, 17)[:, :32, 1:], 2),
    "columns of 3": ("rows of 3", lambda a: a(3, 2003), 0),
    "columns": ("down columns", lambda a: a(90, 1040), 0),
    "odd columns": ("down columns", lambda a: a(23, 301), 0),
    "tall-skinny": ("merge of partials", lambda a: a(5001, 32), 0),
    "tall-skinny, 3 wide": ("merge of partials", lambda a: a(40_013, 3), 0),
    "batches of joined rows": ("merge of partials", lambda a: a(3, 4016, 5)[:, :4003], 1),
    "middle axis": ("down columns", lambda a: a(5, 300, 48), 1),
    "middle axis, odd": ("down columns", lambda a: a(5, 901, 21), 1),
    "turned result": ("down columns", lambda a: a(50, 12, 32).T, 2),
    "NCHW": ("along rows", lambda a: a(40, 3, 32, 32), (0, 2, 3)),
    "NCHW, odd": ("merge of partials", lambda a: a(90, 2, 31, 31), (0, 2, 3)),
    "interleaved axes": ("down columns", lambda a: a(6, 5, 7, 16)[::-1], (0, 2)),
    "broadcast": ("teams", lambda a: np.broadcast_to(a(50, 1), (20, 50, 70)), (0, 2)),
    "packed records": ("along rows", lambda a: off_alignment(a(5, 301), 1), 1),
    "empty rows": ("teams of 1 ", lambda a: a(3, 0), 1),
    "empty columns": ("teams of 1 ", lambda a: a(4, 0, 64), (0, 1)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_sum(cuda_target, name, dtype):
    kind, make, axis = REDUCTIONS[name]
    x = make(maker(dtype))
    on_device = cuda_target.put(x)
    assert kind in steps_of(pk.sum, on_device, axis)
    assert_array_equal(cuda_target.get(pk.sum(on_device, axis)), exact_sum(x, axis), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "length",
    [n if n in (11, 13) else pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 17)],
)
def test_short_rows_of_every_length(cuda_target, length, dtype):
    x = maker(dtype)(1027, length)
    assert_array_equal(cuda_target.get(pk.sum(cuda_target.put(x), 1)), exact_sum(x, 1))


@pytest.mark.parametrize("name", ["NCHW, odd", "tall-skinny, 3 wide", "rows of 7"])
def test_idle_lanes_count_as_nothing(cuda_target, name):
    _, make, axis = REDUCTIONS[name]
    x = abs(make(maker("float32"))) + 1
    on_device = cuda_target.put(x)
    assert_array_equal(cuda_target.get(pk.min(on_device, axis)), x.min(axis))
    assert_array_equal(cuda_target.get(pk.mean(on_device, axis)), x.mean(axis))


def random_view(random, shape, dtype):
    """A view of this shape with its dims in any order, stepped, reversed or padded."""
    order = random.permutation(len(shape)) if random.random() < 0.5 else np.arange(len(shape))
    steps = random.choice([1, -1, 2, -3, 5], len(shape), p=[0.76, 0.1, 0.06, 0.04, 0.04])
    pads = random.choice([0, 1, 16], len(shape), p=[0.7, 0.2, 0.1])
    sizes = np.array(shape)[order] * abs(steps) + pads
    whole = maker(dtype, random.integers(2**32))(*sizes)
    view = whole[tuple(slice(pad, None) for pad in pads)][tuple(np.s_[::s] for s in steps)]
    return view.transpose(np.argsort(order))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(12, 400))]
)
def test_random_layouts(cuda_target, seed):
    random = np.random.default_rng(seed)
    dtype = random.choice(["int8", "int16", "float32", "float64", "complex128"])
    sizes = [1, 2, 3, 5, 16, 17, 48, 64, 67, 130, 256, 1001, 4096, 20_011]
    shape = (0,)
    while not 500 <= math.prod(shape) <= 150_000:
        shape = tuple(random.choice(sizes, random.integers(1, 5)).tolist())
    x, out = (random_view(random, shape, dtype) for _ in range(2))
    y = random_view(random, [n if random.random() < 0.8 else 1 for n in shape], dtype)
    options = {"out": cuda_target.put(out)} if seed % 3 == 0 else {}
    difference = pk.subtract(cuda_target.put(x), cuda_target.put(y), **options)
    assert_array_equal(cuda_target.get(difference), x - y, strict=True)
    axis = tuple(np.flatnonzero(random.random(len(shape)) < 0.5).tolist())
    assert_array_equal(cuda_target.get(pk.sum(cuda_target.put(x), axis)), x.sum(axis), strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((2**21,), 0), ((700_001, 3), 0), ((9000, 256), 0)])
def test_float32_sum_does_not_drift(cuda_target, shape, axis):
    x = np.full(shape, 0.1, np.float32)
    exact = x.sum(axis, np.float64)
    assert np.all(abs(cuda_target.get(pk.sum(cuda_target.put(x), axis)) - exact) <= 1e-6 * exact)


def test_one_thread_adding_many_packets_does_not_drift(ptx):
    rows = 2**15
    x = ptx.put(np.broadcast_to(np.full((1, 1), 0.1, np.float32), (rows, 2**22)))
    out = ptx.sparse(2**22, "float32")
    with ptx.driver.options(blocks=lambda name, grid: [(0, 0, 0)]):
        pk.sum(x, axis=0, out=out)
    assert abs(ptx.get(out[0]) / (rows * np.float64(np.float32(0.1))) - 1) <= 1e-6


def test_scratch_is_small_and_given_back(ptx, monkeypatch):
    x, out = ptx.put(np.ones((20_000, 32), np.float32)), ptx.sparse(32, "float32")
    allocate, sizes = ptx.driver.allocate, []
    monkeypatch.setattr(ptx.driver, "allocate", lambda n, s: sizes.append(n) or allocate(n, s))
    before = set(ptx.driver.allocations)
    pk.sum(x, axis=0, out=out)
    assert len(sizes) == 1 and sizes[0] < x.nbytes / 50
    assert set(ptx.driver.allocations) <= before
    assert [launch.stream for launch in ptx.driver.launches] == [DEFAULT_STREAM] * 2


def test_new_shape_of_a_known_kind_compiles_nothing(ptx, monkeypatch):
    def run(rows, columns):
        x, y = ptx.sparse((rows, columns), "float32"), ptx.sparse((columns, rows), "float32")
        return [ptx.get(each).sum() for each in (pk.add(x, 1), pk.add(x, y.T), pk.sum(x, axis=1))]

    run(64, 96)
    monkeypatch.setattr(program, "binary_for", None)
    assert run(104, 200) == [104 * 200, 0, 0]


def test_planning_loads_neither_numba_nor_the_toolkit():
    script = """
import sys
import numpy as np
from phikit.arrays.operand import Device, Spec
from phikit.kernels.call import Call
from phikit.kernels.cuda.program import plan
from phikit.kernels.expression import Expression, Operation
x = Spec((10**6,), (4,), np.dtype("float32"), Device("cuda"))
total = Expression((Operation("sum", (0,), (x.dtype,), x.dtype, reduces=True),), (1,))
assert len(plan(Call("sum", (x,), (x._replace(strides=(0,)),), total, (0,))).steps()) == 2
assert not {"numba", "cuda.core"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("index_bytes", [4, 8])
def test_multiplier_divides_exactly(index_bytes):
    bits = 8 * index_bytes
    top = 2 ** (bits - 1) - 1
    for value in (1, 2, 3, 7, 641, 2**16 + 1, top // 3, top // 2 + 2, top):
        _, multiplier, shift = divisor_of(value, index_bytes)
        assert multiplier < 2**bits
        for n in (0, value - 1, value, top // value * value - 1, top // value * value, top):
            assert ((n * multiplier >> bits) + n) >> shift == n // value


# Arrays too large to run in full: chosen blocks, over memory that is mostly untouched.


def test_more_than_2_to_the_32_elements(ptx):
    size = 2**32 + 100_003
    x, out = ptx.sparse(size, "int8"), ptx.sparse(size, "int8", written=False)
    ptx.set(x[-50:], np.arange(50))
    with ptx.driver.options(blocks=first_and_last):
        pk.add(x, 1, out=out)
    assert_array_equal(ptx.get(out[-50:]), np.arange(50) + 1)
    assert_array_equal(ptx.get(out[:50]), 1)


@pytest.mark.parametrize("layout", ["bands", "tiles"])
def test_huge_matrix(ptx, layout):
    side, corner = 2**16 + 256, np.arange(12).reshape(3, 4)
    x, y, out = (ptx.sparse((side, side), "int8") for _ in range(3))
    y = y.T if layout == "tiles" else y[-1:]
    ptx.set(x[-3:, -4:], corner)
    ptx.set(y[-3:, -4:], 100)
    assert layout in steps_of(pk.add, x, y, out=out)
    with ptx.driver.options(blocks=first_and_last):
        pk.add(x, y, out=out)
    assert_array_equal(ptx.get(out[-3:, -4:]), corner + 100)


@pytest.mark.parametrize(("shape", "axis"), [((2**23, 515), 1), ((2**30, 5), 1), ((20, 2**28), 0)])
def test_reduction_of_more_than_2_to_the_32_elements(ptx, shape, axis):
    x, out = ptx.sparse(shape, "int8"), ptx.sparse(shape[1 - axis], "int64", written=False)
    corner = np.arange(12).reshape(3, 4)
    ptx.set(x[-3:, -4:], corner)
    with ptx.driver.options(blocks=first_and_last):
        pk.sum(x, axis, out=out)
    assert_array_equal(ptx.get(out[-3:]), corner.sum(axis)[-3:])


def test_one_result_of_more_than_2_to_the_32_elements(ptx, monkeypatch):
    x = ptx.sparse(2**32 + 2**21 + 5, "int8")
    ptx.set(x[-3000:], 1)
    ptx.set(x[:7], 2)
    # The partials of the blocks that are left out must be there, as the zeros they would be.
    allocate = ptx.driver.allocate

    def allocate_zeros(nbytes, stream):
        pointer = allocate(nbytes, stream)
        ptx.driver.copy_to_device(pointer, np.zeros(nbytes, np.uint8), stream)
        return pointer

    def ends(name, grid):
        return [(0, y, 0) for y in range(grid[1]) if y == 0 or y >= grid[1] - 16]

    monkeypatch.setattr(ptx.driver, "allocate", allocate_zeros)
    with ptx.driver.options(blocks=ends):
        assert ptx.get(pk.sum(x)) == 3014


def test_few_elements_with_byte_offsets_past_2_to_the_31(ptx):
    x = ptx.sparse((40, 2**25), "float32")[::-1, -64:]
    values = maker("float32")(40, 64)
    ptx.set(x, values)
    assert "64-bit" in steps_of(pk.add, x, 1)
    assert_array_equal(ptx.get(pk.add(x, 1)), values + 1)
    for axis in (None, 0, 1):
        assert_array_equal(ptx.get(pk.sum(x, axis)), values.sum(axis))
