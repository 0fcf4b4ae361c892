"""Other libraries' arrays are read in place, on their own device and in their stream's order."""

import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.arrays.adopt import adopt
from phikit.arrays.driver import driver_for
from phikit.arrays.operand import Device, Spec
from phikit.dtypes import NAMES, as_dtype
from phikit.errors import ArgumentError, DeviceError, DTypeError, OutputError
from tests.producers import WithDLPack, WithInterface, WithOldDLPack
from tests.targets import Wait

X = np.arange(24, dtype=np.float32).reshape(4, 6)
FIRST, SECOND = 0xA000, 0xB000
PRODUCERS = [WithInterface, WithDLPack, WithOldDLPack]


def events(driver):
    """The waits, and the stream of each launch, in order."""
    return [event if isinstance(event, Wait) else event.stream for event in driver.log]


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize("key", [..., np.s_[::-1, 1::2], np.s_[1, 1, ...], np.s_[:0]], ids=str)
def test_a_gpu_producer_is_read_in_place(cuda_target, producer, key):
    view = pk.to_device(X)[key]
    if view.size:
        assert adopt(producer(view), "x")[:2] == adopt(view, "x")[:2]
    result = pk.add(producer(view), 1)
    assert type(result) is pk.DeviceArray
    assert_array_equal(pk.to_host(result), X[key] + 1, strict=True)


@pytest.mark.parametrize("producer", [WithInterface, WithDLPack])
def test_a_gpu_producer_is_written_in_place(cuda_target, producer):
    array = pk.to_device(X)
    out = producer(array)
    assert pk.add(producer(array[::-1]), 1, out=out) is out
    assert_array_equal(pk.to_host(array), X[::-1] + 1)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_producers_own_device_runs_the_op(ptx, producer):
    x = producer(pk.to_device(X, 1))
    assert str(pk.add(x, 1).device) == "cuda:1"
    assert (len(ptx.driver.launches), len(driver_for(1).launches)) == (0, 1)
    with pytest.raises(DeviceError, match="argument 'y' is on cuda:0, expected cuda:1"):
        pk.add(x, pk.to_device(X))


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_read_only_gpu_producer_is_no_out(ptx, producer):
    values = X.copy()
    values.flags.writeable = producer is WithOldDLPack  # Which cannot say, so is taken to be.
    with pytest.raises(OutputError, match="add: argument 'out' is read-only"):
        pk.add(pk.to_device(X), 1, out=producer(ptx.put(values)))


def test_a_kernel_comes_between_its_producers_past_and_future(ptx):
    x = pk.to_device(X)
    pk.add(WithInterface(x, stream=FIRST), WithInterface(x, stream=SECOND))
    log = events(ptx.driver)
    assert set(log[:2]) == {Wait(0, FIRST), Wait(0, SECOND)}
    assert log[2] == 0
    assert set(log[3:]) == {Wait(FIRST, 0), Wait(SECOND, 0)}


def test_a_kernel_runs_on_the_stream_of_out(ptx):
    x, out = pk.to_device(X), WithInterface(pk.to_device(X), stream=FIRST)
    pk.add(WithInterface(x, stream=FIRST), 1, out=out)
    assert events(ptx.driver) == [FIRST]
    ptx.driver.clear()
    pk.add(x, 1, out=out)
    assert events(ptx.driver) == [Wait(FIRST, 0), FIRST, Wait(0, FIRST)]


@pytest.mark.parametrize("stream", [None, 1])
def test_the_default_stream_needs_no_events(ptx, stream):
    pk.add(WithInterface(pk.to_device(X), stream=stream), 1)
    assert events(ptx.driver) == [0]


def test_dlpack_is_asked_for_a_stream_only_on_a_gpu(ptx):
    on_gpu, on_host = WithDLPack(pk.to_device(X)), WithDLPack(X)
    pk.add(on_gpu, 1)
    pk.add(on_host, 1)
    assert on_gpu.requests == [{"stream": 1, "max_version": (1, 1)}]
    assert on_host.requests == [{"max_version": (1, 1)}]


@pytest.mark.parametrize("producer", [WithDLPack, lambda x: WithInterface(x, stream=None)])
def test_memory_of_an_unknown_stream_outlives_the_call(ptx, producer):
    x = pk.to_device(X)
    pointer, result = adopt(x, "x").pointer, pk.add(producer(x), 1)
    del x
    gc.collect()
    assert pointer in ptx.driver.allocations
    pk.to_host(result)
    assert pointer not in ptx.driver.allocations


def test_an_interface_may_be_byte_swapped(ptx):
    assert_array_equal(pk.to_host(WithInterface(ptx.put(X.astype(">f4")))), X, strict=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"mask": object()}, ArgumentError, "has a mask"),
        ({"data": None}, ArgumentError, "malformed"),
        ({"strides": (4,)}, ArgumentError, "malformed"),
        ({"shape": (-1, 2)}, ArgumentError, "malformed"),
        ({"data": (0, False)}, ArgumentError, "has no memory"),
        ({"data": (64, False)}, DeviceError, "is at 0x40"),
        ({"typestr": "<V2"}, DTypeError, "has dtype void16"),
    ],
)
def test_a_bad_interface_is_refused(ptx, changes, error, message):
    with pytest.raises(error, match=f"sum: argument 'x' .*{message}"):
        pk.sum(WithInterface(pk.to_device(X), **changes))


@pytest.mark.parametrize("producer", [WithDLPack, WithOldDLPack])
@pytest.mark.parametrize("name", NAMES)
def test_every_dtype_comes_through_pytorchs_capsules(name, producer):
    tensor = torch.tensor(X % 7).to(getattr(torch, name)).T[1:]
    assert adopt(producer(tensor), "x").pointer == tensor.data_ptr()
    expected = (X % 7).astype(as_dtype(name)).T[1:]
    assert_array_equal(pk.to_host(producer(tensor)), expected, strict=True)


def test_a_host_producer_gives_numpy_arrays_and_can_be_out():
    out = np.zeros_like(X)
    for _ in range(3):  # Repeated calls take another path.
        assert_array_equal(pk.add(WithDLPack(X[::-1]), 1), X[::-1] + 1, strict=True)
        pk.add(WithDLPack(out), 1, out=WithDLPack(out))
    assert (out == 3).all()
    out.flags.writeable = False
    with pytest.raises(OutputError, match="read-only"):
        pk.add(X, 1, out=WithDLPack(out))


def test_a_host_producer_is_let_go_after_the_call():
    values = X.copy()
    reference = weakref.ref(values)
    pk.to_host(WithDLPack(values))
    del values
    assert reference() is None


def test_a_byte_offset_and_missing_strides_are_understood():
    def edit(tensor, header):
        tensor.data, tensor.byte_offset, tensor.strides = tensor.data - 40, 40, None

    assert_array_equal(pk.to_host(WithDLPack(X, edit)), X)


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("major", 2, ArgumentError, "exported DLPack 2"),
        ("lanes", 4, DTypeError, "type code 2 with 4 x 32 bits"),
        ("code", 3, DTypeError, "type code 3"),
        ("device_type", 10, DeviceError, "device type 10"),
    ],
)
def test_a_capsule_that_cannot_be_read_is_refused(field, value, error, message):
    def edit(tensor, header):
        setattr(header if field == "major" else tensor, field, value)

    with pytest.raises(error, match=f"sum: argument 'x' .*{message}"):
        pk.sum(WithDLPack(X, edit))


def test_a_producers_refusal_is_passed_on():
    with pytest.raises(ArgumentError, match=r"sum: argument 'x' .* refused .*require gradient"):
        pk.sum(WithDLPack(torch.ones(2, requires_grad=True)))


def test_a_host_array_outside_dlpacks_reach_is_converted():
    class Bits(WithDLPack):
        def __dlpack_device__(self):
            raise TypeError("bit-packed")

        def __array__(self, dtype=None, copy=None):
            return self.array

    assert_array_equal(pk.to_host(Bits(X > 3)), X > 3)


def test_cupy_allocates_on_its_arrays_device_and_current_stream(imitated_cupy):
    ours = pk.to_device(X, 1).T
    with imitated_cupy.cuda.Device(1):
        x = imitated_cupy.asarray(X).T
    driver_for(1).clear()
    cuda = imitated_cupy.cuda
    with cuda.Device(1), cuda.Stream(SECOND), cuda.Device(0):
        result = pk.add(x, ours)
    assert type(result) is imitated_cupy.ndarray
    assert adopt(result, "result").spec == Spec(X.T.shape, X.T.strides, X.dtype, Device("cuda", 1))
    assert events(driver_for(1)) == [Wait(SECOND, 0), SECOND, Wait(0, SECOND)]
    assert_array_equal(pk.to_host(result), 2 * X.T)
    assert type(pk.add(ours, x)) is pk.DeviceArray


# Long enough for a kernel that ignored the stream to overtake the work queued before it.
LARGE, STEPS = 1 << 24, 50


def test_real_cupy_on_a_stream_of_its_own(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros((LARGE // 4, 4), "float32")
        for _ in range(STEPS):
            x += 1
        results = [pk.add(x.T, 1), pk.add(WithInterface(x.T), 1), pk.add(WithDLPack(x.T), 1)]
        assert type(results[0]) is cupy.ndarray
        assert (results[0] == STEPS + 1).all()
        assert all((cupy.from_dlpack(each) == STEPS + 1).all() for each in results[1:])
        assert_array_equal(cupy.asarray(pk.to_device(X).T).get(), X.T)


def test_real_pytorch_on_a_stream_of_its_own(gpu):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(LARGE // 4, 4, dtype=torch.bfloat16, device="cuda")
        for _ in range(STEPS):
            x += 1
        result, ours = pk.add(x.T, 1), pk.add(WithDLPack(x.T), 1)
        assert (result.dtype, result.device, result.stride()) == (x.dtype, x.device, (1, 4))
        assert (result == STEPS + 1).all()
        assert torch.equal(torch.from_dlpack(ours), result)
