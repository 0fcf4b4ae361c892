"""A repeated call skips Python, and still notices everything that Python would have."""

import gc
import sys
import tracemalloc
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.ops import call, library

X = np.arange(1, 1 + 20 * 20, dtype=np.float32).reshape(20, 20)


def replayed(op, *args, **kwargs):
    """The result of a call that has become a shortcut."""
    for _ in range(4):
        op(*args, **kwargs)
    with mock.patch.object(call, "_plan_for", side_effect=AssertionError("went through Python")):
        return op(*args, **kwargs)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_views_that_differ_in_one_respect_are_told_apart(wrap):
    for x in (X, X.T, X[:19], X[:, :19], X[None], X.view(np.int32), X[1:], X[0, 0, ...]):
        result = replayed(pk.add, wrap(x), wrap(x))
        assert type(result) is type(wrap(x) + wrap(x))
        assert_array_equal(np.asarray(result), x + x, strict=True)


def test_attributes_are_told_apart():
    for axis in (None, 0, 1, -2, (0,), (0, 1), ()):
        for keepdims in (False, True):
            for dtype in (None, "float64", np.float64, np.dtype("float64")):
                options = {"keepdims": keepdims, "dtype": dtype}
                result = replayed(pk.sum, X, axis, **options)
                assert_array_equal(result, X.sum(axis, **options), strict=True)
    with pytest.raises(TypeError, match="'axis' is True"):
        pk.sum(X, True)


def test_a_list_of_axes_may_change():
    axes = [0]
    assert_array_equal(replayed(pk.sum, X, axes), X.sum(0))
    axes[0] = 1
    assert_array_equal(pk.sum(X, axes), X.sum(1))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", [int, float, np.float32])
def test_each_number_has_its_own_value(dtype, kind):
    x = np.arange(8).astype(dtype)
    replayed(pk.add, x, kind(1))
    assert_array_equal(pk.add(x, kind(7)), np.arange(8) + 7)


def test_a_number_out_of_range_is_still_refused():
    x = np.ones(3, np.uint8)
    replayed(pk.add, x, 1)
    with pytest.raises(OverflowError, match="add: argument 'y' is 300"):
        pk.add(x, 300)


def test_out_that_comes_to_overlap_or_to_be_read_only():
    x, out = np.arange(101, dtype=np.float32), np.empty(100, np.float32)
    assert replayed(pk.add, x[:-1], x[:-1], out=out) is out
    expected = x[:-1] * 2
    assert_array_equal(pk.add(x[:-1], x[:-1], out=x[1:]), expected)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        pk.add(x[:-1], x[:-1], out=out)


def test_in_place():
    x = np.zeros(37, np.float32)
    assert_array_equal(replayed(pk.add, x, 1, out=x), np.full(37, 5))


def test_division_by_zero_is_still_reported():
    x = np.arange(1, 9, dtype=np.int32)
    replayed(pk.floor_divide, x, x)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        pk.floor_divide(x, x - 1)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        pk.floor_divide(x, x - 1)


def test_flags_the_table_explain_and_masks_still_count():
    assert replayed(pk.add, X.T, X.T).flags.f_contiguous
    with pk.flags(force_stride_compute_contig_out=True):
        assert replayed(pk.add, X.T, X.T).flags.c_contiguous
    assert pk.explain(pk.add, X.T, X.T).key.layout == "strided"
    with pytest.raises(TypeError, match="masked"):
        pk.add(np.ma.array(X.T), X.T)
    entry = pk.register_kernel("add", "cpu", "strided", lambda x, y, out: out.fill(7))
    try:
        assert (pk.add(X.T, X.T) == 7).all()
    finally:
        entry.remove()


def test_lazy_signs_of_tensors():
    z = torch.tensor([1 + 2j, 3 - 4j])
    for x in (z, z.conj(), z.imag, z.conj().imag):
        assert torch.equal(replayed(pk.add, x, x), x + x)


def test_grad_mode():
    weight = torch.nn.Parameter(torch.ones(4))
    with torch.no_grad():
        assert replayed(pk.sum, weight) == 4
    with pytest.raises(TypeError, match="requires grad"):
        pk.sum(weight)
    plain = torch.ones(4)
    replayed(pk.sum, plain)
    with pytest.raises(TypeError, match="requires grad"):
        pk.sum(plain.requires_grad_())


def test_tensors_as_out():
    x, out = torch.ones(4), torch.zeros(4)
    replayed(pk.add, x, x, out=out)
    assert out._version == 5
    with torch.inference_mode():
        frozen = torch.zeros(4)
    with pytest.raises(ValueError, match="read-only"):
        pk.add(x, x, out=frozen)


def test_tensors_without_plain_memory_are_still_refused():
    x = torch.ones(4)
    replayed(pk.add, x, x)
    freed = torch.ones(2, 4).unbind()
    freed[0].untyped_storage().resize_(0)
    shrunk = torch.ones(2, 4)[1]
    shrunk.untyped_storage().resize_(31)
    for bad in (x.to_sparse(), x.to("meta"), *freed, shrunk):
        with pytest.raises(pk.errors.PhikitError, match="argument 'y'"):
            pk.add(x, bad)


def test_the_highest_rank():
    x = np.ones((1,) * 63 + (3,), np.float32)
    for _ in range(4):
        assert_array_equal(pk.add(x, x, out=np.empty_like(x)), x + x)
        assert pk.sum(x, list(range(64))) == 3


def test_nothing_leaks():
    tensor, out, tall = torch.ones(4), np.empty_like(X), np.ones((100_000, 4), np.float32)

    def calls():
        pk.add(X, 2.5), pk.sum(X, (0, 1)), pk.add(X, X, out=out), pk.sum(tall, 0)
        pk.add(tensor, tensor), pk.add(X, [1.0])

    def counts():
        return [sys.getrefcount(each) for each in (X, out, tensor, X.dtype)]

    for _ in range(5):
        calls()
    before = counts()
    tracemalloc.start()
    for _ in range(2000):
        calls()
    gc.collect()  # Empties the free lists.
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts() == before
    assert grown < 2000 * 16


@pytest.mark.parametrize("hold", [np.array, torch.tensor])
def test_a_replayed_list_of_arrays_is_still_told_from_others(hold):
    a, b = np.arange(6.0).reshape(2, 3), np.arange(6, dtype=np.int32).reshape(2, 3)
    for _ in range(library.PATIENCE + 3):
        pk.concat([hold(a), hold(a)])
    for arrays, axis in [
        ((a, a), 0),
        ((a, -a), 1),
        ((a, b), 0),
        ((a, a[:1]), 0),
        ((a, a, a), 0),
    ] * 3:
        result = pk.concat([*map(hold, arrays)], axis)
        np.testing.assert_array_equal(np.asarray(result), np.concatenate(arrays, axis), strict=True)
    with pytest.raises(pk.errors.ShapeError, match=r"concat: argument 'arrays\[1\]'"):
        pk.concat([hold(a), hold(a.T)])


def test_kept_meta_results_are_told_apart():
    x = pk.MetaTensor((2, 3), "int8")
    for _ in range(2):
        assert [pk.add(x, n).dtype for n in (1, 1.0, True)] == ["int8", "float64", "int8"]
        assert [pk.sum(x, axis).shape for axis in (1, (), (0, 1))] == [(2,), (2, 3), ()]
        for axis in (True, 1.0, []):
            with pytest.raises(pk.errors.ArgumentError, match="sum: argument 'axis'"):
                pk.sum(x, axis)
        pieces = pk.unbind(x)
        assert len(pieces) == 2
        pieces.clear()
