"""Whatever NumPy can hold or read goes in as it is."""

import array
import enum

import numpy as np
import pytest

import phikit as pk
from tests.reference import assert_identical
from tests.samples import random_values

X = random_values("float32", (37, 301)).round() + 0


def assert_reads_as_x(x):
    assert_identical(pk.add(x, X), X + X)
    assert_identical(pk.sum(x, 1), X.sum(1))


def test_read_only():
    assert_reads_as_x(np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape))


def test_memory_mapped(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, X)
    assert_reads_as_x(np.load(path, mmap_mode="r"))
    mapped = np.load(path, mmap_mode="r+")
    pk.add(mapped, mapped, out=mapped).flush()
    assert_identical(np.load(path), X + X)


def test_unaligned():
    x = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    x[...] = X
    assert not x.flags.aligned
    assert_reads_as_x(x)
    assert_identical(pk.add(X, X, out=x), X + X)


def test_a_field_of_packed_records():
    records = np.zeros(X.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = X
    assert_reads_as_x(records["value"])
    assert_identical(pk.add(X, X, out=records["value"]), X + X)
    assert not records["tag"].any()


@pytest.mark.parametrize("dtype", ["int16", "float16", "float64", "complex64"])
def test_byte_swapped(dtype):
    x = random_values(dtype, 301)
    swapped = x.astype(x.dtype.newbyteorder())
    assert_identical(pk.max(swapped), x.max())
    assert pk.add(swapped, x, out=swapped) is swapped
    assert_identical(swapped.astype(dtype), x + x)


def test_the_result_of_swapped_operands_is_native():
    assert_reads_as_x(X.astype(X.dtype.newbyteorder()))


def test_the_result_is_an_ordinary_array_with_memory_of_its_own():
    for result in (pk.add(X.T, X.T), pk.sum(X, ())):
        assert type(result) is np.ndarray
        assert result.flags.writeable and result.flags.aligned
        assert not np.shares_memory(result, X)


def test_a_result_without_dims_is_a_numpy_scalar():
    assert type(pk.sum(X)) is np.float32
    assert type(pk.add(np.array(1, np.float32), np.float32(1))) is np.float32


class Level(enum.IntEnum):
    HIGH = 3


@pytest.mark.parametrize(
    "values",
    [[[1, 2], [3, 4]], (1.5, 2), [], range(5), array.array("d", [1, 2]), 2.5, True, Level.HIGH],
)
def test_lists_buffers_and_scalars(values):
    assert_identical(pk.sum(values), np.sum(values))
    assert_identical(pk.add(values, values), np.add(values, values))


def test_an_object_with_array():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return X.copy()

    assert_reads_as_x(Column())


def test_an_object_with_only_dlpack():
    class Exported:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    assert_reads_as_x(Exported())


def test_a_list_of_axes_may_change_between_calls():
    axes = [0]
    assert_identical(pk.sum(X, axes), X.sum(0))
    axes[0] = 1
    assert_identical(pk.sum(X, axes), X.sum(1))


def test_an_array_may_be_reshaped_in_place_between_calls():
    x = X.copy()
    assert_identical(pk.sum(x, 1), X.sum(1))
    x.resize(X.shape[::-1], refcheck=False)
    assert_identical(pk.sum(x, 1), x.sum(1))
