"""The table of kernels, and users' own CPU kernels in it."""

import itertools

import numpy as np
import pytest

import phikit as pk
from phikit import dispatch
from phikit.errors import ArgumentError, DTypeError, MissingKernelError
from tests.reference import assert_identical
from tests.samples import ELEMENTWISE, REDUCTIONS

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def register():
    """`pk.register_kernel`, undone after the test."""
    entries = []

    def register(*arguments, **options):
        entries.append(pk.register_kernel(*arguments, **options))
        return entries[-1]

    yield register
    for entry in entries:
        entry.remove()


def filling(value):
    def fill(*arrays):
        arrays[-1][...] = value

    return fill


@pytest.mark.parametrize("op", ELEMENTWISE + REDUCTIONS)
def test_every_op_has_a_kernel_for_every_backend_and_layout(op):
    expected = itertools.product([op], ["cpu", "cuda"], ["contiguous", "strided"])
    assert [kernel.key for kernel in pk.list_kernels(op)] == list(expected)
    assert set(pk.list_kernels(op)) < set(pk.list_kernels())


def test_the_latest_kernel_runs_until_it_is_removed(register):
    assert_identical(pk.add(X, X), X + X)  # The plan is now cached.
    first, second = (register("add", "cpu", "contiguous", filling(n)) for n in (1, 2))
    assert pk.list_kernels("add")[:2] == [second, first]
    assert_identical(pk.add(X, X), np.full_like(X, 2))
    second.remove()
    assert_identical(pk.add(X, X), np.full_like(X, 1))
    first.remove()
    assert_identical(pk.add(X, X), X + X)


def test_other_ops_layouts_and_dtypes_pass_a_kernel_by(register):
    entry = register("add", "cpu", "contiguous", filling(-1), dtypes=["float32"])
    assert repr(entry) == "('add', 'cpu', 'contiguous') -> fill for float32"
    assert_identical(pk.add(X, 1), np.full_like(X, -1))
    assert_identical(pk.subtract(X, X), X - X)
    assert_identical(pk.add(X.T, X.T), X.T + X.T)
    assert_identical(pk.add(X.astype(float), X.astype(float)), 2.0 * X.astype(float))


def test_an_elementwise_kernel_gets_broadcast_read_only_views(register):
    seen = []

    def subtract(x, y, out):
        seen.append((np.shares_memory(x, X), x.flags.writeable, y.shape))
        np.subtract(x, y, out=out)

    register("subtract", "cpu", "strided", subtract)
    assert_identical(pk.subtract(X[::-1], X[:, 0], axis=0), X[::-1] - X[:, :1])
    assert seen == [(True, False, X.shape)]


def test_a_reduction_kernel_gets_out_with_the_reduced_dims_kept(register):
    def count(x, out):
        assert out.shape == (3, 1)
        out[...] = x.shape[1]

    register("sum", "cpu", "contiguous", count)
    assert_identical(pk.sum(X, 1), np.full(3, 4, np.float32))


def test_a_kernel_never_meets_overlap_or_foreign_byte_order(register):
    def add(x, y, out):
        assert all(each.dtype.isnative for each in (x, y, out))
        out[...] = 0
        out += x + y

    register("add", "cpu", "contiguous", add)
    swapped = X.astype(X.dtype.newbyteorder())
    for x in (X.copy(), swapped):
        assert pk.add(x, x, out=x).tolist() == (X + X).tolist()


@pytest.fixture
def without_contiguous_add(monkeypatch, register):
    monkeypatch.setitem(dispatch._table, dispatch.Key("add", "cpu", "contiguous"), ())
    register("add", "cpu", "strided", filling(7))


def test_a_strided_kernel_is_the_fall_back(without_contiguous_add):
    assert_identical(pk.add(X, X), np.full_like(X, 7))


def test_a_missing_kernel_lists_the_registered_ones(without_contiguous_add):
    with pk.flags(use_stride_kernel=False), pytest.raises(MissingKernelError) as caught:
        pk.add(X, X)
    assert str(caught.value).splitlines()[:3] == [
        "add: no kernel for ('add', 'cpu', 'contiguous') takes float32; registered:",
        "  ('add', 'cpu', 'strided') -> fill",
        "  ('add', 'cpu', 'strided') -> built-in",
    ]


@pytest.mark.parametrize(
    "change, kind, message",
    [
        ({"op": "plus"}, ArgumentError, "'op' is 'plus', expected one of .*add, subtract"),
        ({"op": pk.add}, ArgumentError, "'op' is <function add .*, expected one of"),
        ({"backend": "gpu"}, ArgumentError, "'backend' is 'gpu', expected one of cpu, cuda"),
        ({"layout": "C"}, ArgumentError, "'layout' is 'C', expected one of contiguous, strided"),
        ({"kernel": 3}, ArgumentError, "'kernel' is 3, expected a function"),
        ({"dtypes": ["real"]}, DTypeError, "'dtypes' has dtype 'real', expected one of"),
    ],
)
def test_a_bad_registration_changes_nothing(change, kind, message):
    before = pk.list_kernels()
    good = {"op": "add", "backend": "cpu", "layout": "strided", "kernel": filling(0)}
    with pytest.raises(kind, match=f"^register_kernel: argument {message}"):
        pk.register_kernel(**good | change)
    assert pk.list_kernels() == before
