"""PHI's three stride flags change how a call runs, and never its values."""

import itertools
import threading

import pytest

import phikit as pk
from phikit.errors import ArgumentError
from tests.reference import assert_identical
from tests.samples import random_values, run

NAMES = ("use_stride_kernel", "use_stride_compute_kernel", "force_stride_compute_contig_out")
SETTINGS = [dict(zip(NAMES, on, strict=True)) for on in itertools.product([True, False], repeat=3)]
VIEW = random_values("float32", (40, 50)).round().T


def current():
    with pk.flags() as flags:
        return tuple(getattr(flags, name) for name in NAMES)


@pytest.mark.parametrize("flags", SETTINGS)
def test_values_and_memory_order(target, flags):
    with pk.flags(**flags):
        doubled, totals = run(target, "add", VIEW, VIEW), run(target, "sum", VIEW, 0)
    assert_identical(doubled, VIEW + VIEW)
    assert_identical(totals, VIEW.sum(0))
    follows_inputs = list(flags.values()) == [True, True, False]
    assert doubled.strides == (VIEW.strides if follows_inputs else (160, 4))


@pytest.mark.parametrize("flags", SETTINGS)
def test_which_operands_are_copied(flags):
    with pk.flags(**flags):
        add, total = pk.explain(pk.add, VIEW.copy(), VIEW), pk.explain(pk.sum, VIEW, 0)
    in_place = flags["use_stride_kernel"] and flags["use_stride_compute_kernel"]
    assert (add.copies, add.key.layout) == (((), "strided") if in_place else (("y",), "contiguous"))
    assert total.copies == (() if flags["use_stride_kernel"] else ("x",))


@pytest.mark.parametrize("flags", SETTINGS)
def test_a_strided_out_is_filled_in_place(flags):
    x = VIEW.copy(order="F")
    with pk.flags(**flags):
        pk.add(x, x, out=x)
    assert_identical(x, VIEW + VIEW)


def test_blocks_nest_and_unwind_on_an_error():
    with pk.flags(use_stride_kernel=False):
        with pytest.raises(KeyError), pk.flags(force_stride_compute_contig_out=True):
            assert current() == (False, True, True)
            raise KeyError
        assert current() == (False, True, False)
    assert current() == (True, True, False)


def test_each_thread_has_its_own_flags():
    all_inside, is_row_major = threading.Barrier(2, timeout=60), {}

    def work(forced):
        with pk.flags(force_stride_compute_contig_out=forced):
            all_inside.wait()
            is_row_major[forced] = pk.add(VIEW, VIEW).flags.c_contiguous
            all_inside.wait()

    other = threading.Thread(target=work, args=(True,))
    other.start()
    work(False)
    other.join()
    assert is_row_major == {True: True, False: False}


def test_a_flag_must_be_a_bool():
    message = "flags: argument 'use_stride_kernel' is 'off', expected True or False"
    with pytest.raises(ArgumentError, match=message), pk.flags(use_stride_kernel="off"):
        pass
