"""The targets place views faithfully, and the executor's driver catches what it promises to."""

import struct

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from phikit.arrays.adopt import adopt
from phikit.arrays.driver import Binary
from tests.executor import Fault
from tests.targets import first_and_last

BASE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
VIEWS = {
    "dense": BASE,
    "transposed": BASE.T,
    "reversed": BASE[::-1, 1:, ::-2],
    "offset": BASE.ravel()[3:],
    "broadcast": np.broadcast_to(BASE[1, 1], (2, 5)),
    "0-d": BASE[1, 2, 3, ...],
    "empty": BASE[:, :0],
    "bfloat16": BASE.astype(ml_dtypes.bfloat16)[:, 1],
    "swapped": BASE.astype(">f8"),
}

# Block i stores the word i at `out + 4 * i`.
STORE_BLOCK_INDEX = Binary(
    "store",
    """
    .version 8.0
    .target sm_90
    .address_size 64
    .visible .entry store(.param .u64 out)
    {
        .reg .b32 %r<2>;
        .reg .b64 %rd<4>;
        ld.param.u64 %rd1, [out];
        mov.u32 %r1, %ctaid.x;
        mul.wide.u32 %rd2, %r1, 4;
        add.s64 %rd3, %rd1, %rd2;
        st.global.u32 [%rd3], %r1;
        ret;
    }
    """,
    b"",
)


def store_block_indices(driver, array, blocks, offset=0):
    arguments = [struct.pack("Q", adopt(array, "out").pointer + offset)]
    driver.launch(driver.load(STORE_BLOCK_INDEX), (blocks, 1, 1), (1, 1, 1), arguments, 7)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_keeps_layout_alignment_and_writability(target, view):
    placed = target.put(view)
    assert (placed.shape, placed.strides, placed.dtype) == (view.shape, view.strides, view.dtype)
    operand = adopt(placed, "x")
    assert operand.pointer % 16 == view.ctypes.data % 16
    assert operand.writable == view.flags.writeable
    assert_array_equal(target.get(placed), view, strict=True)


@pytest.mark.parametrize("offset", [-4, 4])
def test_a_store_just_outside_a_view_faults(ptx, offset):
    view = ptx.put(np.zeros(10, np.int32)[1:6])
    with pytest.raises(Fault, match="out-of-bounds"):
        store_block_indices(ptx.driver, view, 5, offset)


def test_chosen_blocks_run_over_a_huge_array(ptx):
    out = ptx.sparse(2**31 - 1, "uint32", written=False)
    with ptx.driver.options(count=True, blocks=first_and_last):
        store_block_indices(ptx.driver, out, len(out))
    ptx.set(out[-3:-1], 9)
    assert ptx.get(out[-3:]).tolist() == [9, 9, 2**31 - 2]
    assert ptx.driver.launches[0][:4] == ("store", (2**31 - 1, 1, 1), (1, 1, 1), 7)
    assert ptx.driver.counters.sectors_stored == 2
    with pytest.raises(Fault, match="unwritten"):
        ptx.get(out[:2])


def test_a_sparse_array_is_zero_until_set(ptx):
    x = ptx.sparse((5, 2**31), "bfloat16")
    ptx.set(x[1::2, -1], [3, 4])
    assert ptx.get(x[:, -1]).tolist() == [0, 3, 0, 4, 0]
