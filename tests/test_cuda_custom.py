"""A user's ordinary `@cuda.jit` kernel runs from the dispatch table."""

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.errors import ArgumentError, DTypeError

# The kernels are wrong on purpose, which shows that they are what ran.


@cuda.jit(device=True)
def twice(value):
    return value + value


@cuda.jit
def add_twice(x, y, out):
    row, column = divmod(cuda.grid(1), out.shape[1])
    if row < out.shape[0]:
        out[row, column] = x[row, column] + twice(y[row, column])


@cuda.jit(launch_bounds=64)
def last_of_row(x, out):
    row = cuda.grid(1)
    if row < out.size:
        out[row, 0] = x[row, x.shape[1] - 1]


@pytest.fixture
def register():
    entries = []
    yield lambda op, kernel: entries.extend(
        pk.register_kernel(op, "cuda", layout, kernel) for layout in ("contiguous", "strided")
    )
    for entry in entries:
        entry.remove()


def table(dtype="float32"):
    return np.arange(20 * 30).reshape(20, 30).astype(dtype)


@pytest.mark.parametrize(
    "y", [table(), table()[::-1, :1], table().reshape(30, 20).T], ids=["dense", "column", "turned"]
)
def test_elementwise_kernel_gets_broadcast_views(cuda_target, register, y):
    register("add", add_twice)
    result = pk.add(cuda_target.put(table()), cuda_target.put(y))
    assert_array_equal(cuda_target.get(result), table() + 2 * y)


def test_number_becomes_an_array_whose_memory_is_given_back(ptx, register):
    register("add", add_twice)
    x, out = ptx.put(table()), ptx.put(table())
    before = set(ptx.driver.allocations)
    pk.add(x, 1.5, out=out)
    assert_array_equal(ptx.get(out), table() + 3)
    assert set(ptx.driver.allocations) <= before


def test_reduction_kernel_gets_its_launch_bounds(cuda_target, register):
    register("max", last_of_row)
    x = -table().reshape(200, 3)
    assert_array_equal(cuda_target.get(pk.max(cuda_target.put(x), axis=1)), x[:, -1])
    [step] = pk.explain(pk.max, cuda_target.put(x), axis=1).steps
    assert step == ("last_of_row", "grid of 4, 64 threads a block")


def test_elements_off_their_alignment_are_read_right(cuda_target, register):
    register("add", add_twice)
    records = np.zeros((20, 30), "u1, f4")
    records["f1"] = table()
    x = cuda_target.put(records["f1"])
    assert_array_equal(cuda_target.get(pk.add(x, x)), 3 * table())


@pytest.mark.parametrize("kernel", [add_twice.py_func, twice])
def test_what_is_no_kernel_is_refused(ptx, register, kernel):
    register("add", kernel)
    with pytest.raises(ArgumentError, match=r"add: the kernel '\w+' is not a @cuda.jit kernel"):
        pk.add(ptx.put(table()), 1)


def test_dtype_that_numba_lacks_is_refused(ptx, register):
    register("add", add_twice)
    x = ptx.sparse((2, 2), "float8_e5m2")
    with pytest.raises(DTypeError, match="'add_twice' was given dtype float8_e5m2"):
        pk.add(x, x)
