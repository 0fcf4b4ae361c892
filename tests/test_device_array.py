"""phikit's own device arrays: transfers, views, lifetimes, and what they export."""

import copy
import gc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.arrays import dlpack
from phikit.arrays.adopt import adopt
from phikit.arrays.driver import driver_for
from phikit.dtypes import NAMES, as_dtype
from phikit.errors import ArgumentError, AxisError, DeviceError, OutputError, ShapeError
from tests.targets import Wait
from tests.test_targets import BASE, VIEWS


def native(array):
    return array.astype(as_dtype(array.dtype))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_host_view_goes_up(cuda_target, view):
    assert_array_equal(cuda_target.get(pk.to_device(view)), native(view), strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_comes_down_as_a_new_array(target, view):
    placed = target.put(view)
    result = pk.to_host(placed)
    assert_array_equal(result, native(view), strict=True)
    result[...] = -1
    assert_array_equal(target.get(placed), view)


@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_makes_the_round_trip(cuda_target, name):
    values = np.arange(5).astype(as_dtype(name))
    assert_array_equal(pk.to_host(pk.to_device(values)), values, strict=True)


def test_lists_scalars_and_lazy_tensors_go_up(cuda_target):
    z = torch.tensor([1 + 2j, 3 - 4j])
    for source in ([[1, 2]], 2.5, z.conj(), z.conj().imag, torch.tensor([1.5]).bfloat16()):
        expected = source.tolist() if isinstance(source, torch.Tensor) else source
        assert pk.to_host(pk.to_device(source)).tolist() == expected


def test_a_permuted_array_travels_as_it_lies(ptx):
    view = BASE.transpose(1, 2, 0)
    array = pk.to_device(view)
    assert array.strides == pk.to_host(array).strides == view.strides
    assert not ptx.driver.launches


@pytest.mark.parametrize("device", [0, 1])
def test_to_device_copies_a_device_array(ptx, device):
    original = pk.to_device(BASE)
    duplicate = pk.to_device(original[::-1], device)
    ptx.set(original, 0)
    assert str(duplicate.device) == f"cuda:{device}"
    assert_array_equal(pk.to_host(duplicate), BASE[::-1])


def test_a_device_is_a_number(ptx):
    with pytest.raises(ArgumentError, match="to_device: argument 'device' is 'cuda', expected"):
        pk.to_device(BASE, "cuda")


@given(
    strategies.basic_indices(BASE.shape, allow_newaxis=True), st.permutations(range(-BASE.ndim, 0))
)
def test_views_match_numpy(ptx, key, axes):
    array = pk.to_device(BASE)
    assert_array_equal(ptx.get(array[key]), BASE[key], strict=True)
    assert_array_equal(ptx.get(array.transpose(axes)), BASE.transpose(axes), strict=True)
    assert_array_equal(ptx.get(array.transpose(*axes).T), BASE.transpose(axes).T, strict=True)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, IndexError, "index 3 is out of range for dim 0, which has size 3"),
        ((0, -5), IndexError, "index -5 is out of range for dim 1"),
        ((0, 0, 0, 0), IndexError, "at most 3 entries"),
        ((..., 0, ...), IndexError, "one '...'"),
        ([0, 1], ArgumentError, "of type list"),
        (np.array([0]), ArgumentError, "of type ndarray"),
        (True, ArgumentError, "of type bool"),
    ],
)
def test_an_index_that_gives_no_view_is_refused(ptx, key, error, message):
    with pytest.raises(error, match=message):
        pk.to_device(BASE)[key]


def test_transposing_takes_each_dim_once(ptx):
    with pytest.raises(AxisError, match=r"'axes' is \(0, 0, 1\), expected each of 3 dims once"):
        pk.to_device(BASE).transpose(0, 0, 1)


def test_one_element_converts_to_a_number(cuda_target):
    x = pk.to_device([0.0, 2.5])
    assert (bool(x[0]), int(x[1]), float(x[1:]), complex(x[1])) == (False, 2, 2.5, 2.5)
    assert [element.item() for element in x] == [0, 2.5]
    with pytest.raises(ShapeError, match="has 2 elements, expected 1"):
        bool(x)


def test_nothing_copies_a_device_array_unasked(ptx):
    x = pk.to_device(BASE)
    with pytest.raises(DeviceError, match=r"DeviceArray\(float32\[3, 4, 5\] on cuda:0\).*to_host"):
        np.asarray(x)
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.deepcopy(x)


def test_mixed_devices_are_refused_before_anything_runs(ptx):
    x, other = pk.to_device(BASE), pk.to_device(BASE, 1)
    with pytest.raises(DeviceError, match="add: argument 'y' is on cpu, expected cuda:0 like 'x'"):
        pk.add(x, BASE)
    with pytest.raises(DeviceError, match="add: argument 'y' is on cuda:1, expected cuda:0"):
        pk.add(x, other)
    with pytest.raises(DeviceError, match="sum: argument 'out' is on cpu, expected cuda:0"):
        pk.sum(x, out=np.empty((), np.float32))
    assert not ptx.driver.log and not driver_for(1).log


def test_views_of_a_read_only_array_are_read_only(ptx):
    out = ptx.put(np.broadcast_to(np.float32(0), (2, 1)))[0]
    with pytest.raises(OutputError, match="read-only"):
        pk.add(out, 1, out=out)


@pytest.fixture
def live_bytes(ptx):
    """The sizes of the test's allocations. The collector is off, so that a cycle is a leak."""
    before = set(ptx.driver.allocations)
    gc.disable()
    yield lambda: [n for pointer, n in ptx.driver.allocations.items() if pointer not in before]
    gc.enable()


def test_memory_goes_back_with_its_last_view(live_bytes):
    view = pk.to_device(BASE)[1:].T
    assert live_bytes() == [BASE.nbytes]
    del view
    assert live_bytes() == []


def test_scratch_and_staging_memory_go_back(ptx, live_bytes):
    x = pk.to_device(np.ones(100_000, np.float32))

    def work():
        pk.sum(x)
        pk.add(x[:99], 1, out=x[1:100])
        pk.to_host(x[:100:2])

    work()
    gc.collect()  # Compiling leaves cycles that hold the frames of the first call.
    work()
    assert live_bytes() == [x.nbytes]


def test_the_array_interface_describes_the_view(ptx):
    array = pk.to_device(BASE)
    start = adopt(array, "x").pointer
    assert array[1:, ::-1].__cuda_array_interface__ == {
        "version": 3,
        "shape": (2, 4, 5),
        "strides": (80, -20, 4),
        "typestr": "<f4",
        "data": (start + 80 + 60, False),
        "stream": 1,
    }
    assert array.__cuda_array_interface__["strides"] is None
    assert array[1:1].__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_array_interface_is_absent_for_dtypes_that_it_cannot_name(ptx, name):
    assert not hasattr(pk.to_device(np.ones(2, as_dtype(name))), "__cuda_array_interface__")


def readable_on_the_host(ptx, capsule):
    """Point a capsule at the bytes behind the executor's memory, so that PyTorch can read it."""
    tensor, _ = dlpack.structures_in(capsule)
    assert (tensor.device_type, tensor.device_id) == (2, 0)
    region = ptx.driver.memory.regions.below(tensor.data)
    tensor.device_type, tensor.data = 1, tensor.data - region.base + region.data.ctypes.data
    return capsule


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize("name", NAMES)
def test_pytorch_reads_our_capsules_and_then_lets_go(ptx, live_bytes, name, max_version):
    values = (BASE % 7).astype(as_dtype(name))
    capsule = pk.to_device(values)[1:, ::2].T.__dlpack__(max_version=max_version)
    assert ("versioned" in repr(capsule)) == bool(max_version)
    tensor = torch.from_dlpack(readable_on_the_host(ptx, capsule))
    del capsule
    assert tensor.dtype == getattr(torch, name)
    assert tensor.tolist() == values[1:, ::2].T.tolist()
    assert live_bytes() == [values.nbytes]
    del tensor
    assert live_bytes() == []


def test_a_capsule_that_is_refused_lets_go(live_bytes):
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(pk.to_device(BASE))
    assert live_bytes() == []


def test_a_capsule_names_its_device_and_is_null_if_empty(ptx):
    array = pk.to_device(BASE, 1)[:0]
    capsule = array.__dlpack__(dl_device=(2, 1), copy=False)
    tensor, _ = dlpack.structures_in(capsule)
    assert array.__dlpack_device__() == (tensor.device_type, tensor.device_id) == (2, 1)
    assert (tensor.data, tensor.shape[:3]) == (0, [0, 4, 5])


@pytest.mark.parametrize(("stream", "waits"), [(None, 0), (-1, 0), (1, 0), (2, 1), (0xABC0, 1)])
def test_a_consumers_stream_waits_for_ours(ptx, stream, waits):
    pk.to_device(BASE).__dlpack__(stream=stream)
    assert ptx.driver.log == [Wait(stream, 0)] * waits


def test_only_a_versioned_capsule_can_be_read_only(ptx):
    array = ptx.put(VIEWS["broadcast"])
    capsule = array.__dlpack__(max_version=(1, 3))
    _, header = dlpack.structures_in(capsule)
    assert (header.major, header.minor, header.flags) == (1, 1, 1)
    with pytest.raises(BufferError):
        array.__dlpack__()


def test_what_dlpack_cannot_share_is_refused(ptx):
    for request in ({"copy": True}, {"dl_device": (1, 0)}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError, match="only shared in place"):
            pk.to_device(BASE).__dlpack__(**request)
    with pytest.raises(BufferError, match="byte order"):
        ptx.put(VIEWS["swapped"]).__dlpack__()
    with pytest.raises(ValueError, match="'stream' is -2"):
        pk.to_device(BASE).__dlpack__(stream=-2)
