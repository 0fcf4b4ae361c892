"""A repeated GPU call skips Python, and still notices everything that Python would have."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import phikit as pk
from phikit.errors import DeviceError, OutputError
from phikit.kernels.cuda.program import CudaProgram
from tests import fake_libcuda

X = np.arange(1, 1 + 20 * 24, dtype=np.float32).reshape(20, 24)


def replayed(op, *args, **kwargs):
    """The result of a call that has become a shortcut."""
    for _ in range(4):
        op(*args, **kwargs)
    with mock.patch.object(CudaProgram, "run", side_effect=AssertionError("went through Python")):
        return op(*args, **kwargs)


def _to_torch(x):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return torch.from_numpy(x).cuda()


def _to_cupy(x):
    return pytest.importorskip("cupy").asarray(x)


@pytest.fixture(
    params=[pk.to_device] + [_to_torch, _to_cupy] * (fake_libcuda.installed is None),
    ids=lambda upload: upload.__name__,
)
def upload(request, gpu):
    return request.param


def test_views_that_differ_in_one_respect_are_told_apart(upload):
    x = upload(X)
    for key in np.s_[:, :20], np.s_[:, 1:21], np.s_[:, 4:], np.s_[1:, :20], np.s_[0, 0, ...]:
        result = replayed(pk.add, x[key], x[key])
        assert type(result) is type(x)
        assert_array_equal(pk.to_host(result), 2 * X[key])
    assert_array_equal(pk.to_host(replayed(pk.add, x.T, x.T)), 2 * X.T)
    integers = X.astype(np.int32)
    assert_array_equal(pk.to_host(replayed(pk.add, upload(integers), 1)), integers + 1, strict=True)


def test_negative_strides_are_told_apart(gpu):
    x = pk.to_device(X)
    for key in np.s_[::-4], np.s_[:9:-2], np.s_[:14:-1]:
        assert_array_equal(pk.to_host(replayed(pk.add, x[key], 1)), X[key] + 1)


def test_each_call_reads_its_own_numbers_and_arrays(upload):
    axpy = pk.fuse(lambda a, x, y: (a * x + y, x * np.float32(3)))
    replayed(axpy, 2.0, upload(X), upload(X))
    total, triple = axpy(5.0, upload(X + 1), upload(-X))
    assert_array_equal(pk.to_host(total), 4 * X + 5)
    assert_array_equal(pk.to_host(triple), 3 * X + 3)


def test_partials_and_temporaries_get_scratch_memory(upload):
    long = np.arange(100_000, dtype=np.float32).reshape(2, -1) % 7
    assert_array_equal(pk.to_host(replayed(pk.sum, upload(long), 1)), long.sum(1))
    crossed = pk.fuse(lambda x: (x - x.max(0)) / x.sum(1, keepdims=True))
    expected = (long - long.max(0)) / long.sum(1, keepdims=True)
    assert_allclose(pk.to_host(replayed(crossed, upload(long))), expected, rtol=1e-6)


def test_positions_need_no_memory(upload):
    assert_array_equal(pk.to_host(replayed(pk.argmax, upload(X % 11), 1)), (X % 11).argmax(1))


def test_an_out_that_comes_to_overlap_is_noticed(upload):
    x, other = upload(X), upload(X)
    assert_array_equal(pk.to_host(replayed(pk.add, x[:-1], 1, out=other[1:])), X[:-1] + 1)
    pk.add(x[:-1], 1, out=x[1:])
    assert_array_equal(pk.to_host(x)[1:], X[:-1] + 1)


def test_a_read_only_out_is_noticed(gpu):
    frozen = X.copy()
    frozen.flags.writeable = False
    replayed(pk.add, gpu.put(X), 1, out=gpu.put(X))
    with pytest.raises(OutputError, match="read-only"):
        pk.add(gpu.put(X), 1, out=gpu.put(frozen))


def test_a_thread_without_a_context_repeats_calls(upload):
    x = upload(X)
    replayed(pk.add, x, x)
    with ThreadPoolExecutor(1) as pool:
        assert_array_equal(pk.to_host(pool.submit(pk.add, x, x).result()), 2 * X)


if fake_libcuda.installed:

    def test_devices_are_told_apart(gpu):
        for device in (0, 1):
            assert replayed(pk.add, pk.to_device(X, device), 1).device.ordinal == device
        assert not fake_libcuda.installed.contexts

    def test_a_launch_that_fails_raises(gpu):
        x = pk.to_device(X)
        replayed(pk.add, x, 1)
        failure = fake_libcuda.Status(719)
        with (
            mock.patch.object(fake_libcuda.Kernel, "launch", side_effect=failure),
            pytest.raises(DeviceError, match="cuLaunchKernel failed with CUDA error 719"),
        ):
            pk.add(x, 1)

else:

    def test_pytorchs_current_stream_is_followed_into_a_graph(gpu):
        x, graph = _to_torch(np.ones(1 << 20, np.float32)), torch.cuda.CUDAGraph()
        replayed(pk.sum, x)
        with torch.cuda.graph(graph):
            total = pk.sum(x)
        x *= 3
        graph.replay()
        assert total.item() == 3 << 20

    def test_cupys_current_stream_is_followed(gpu):
        cupy = pytest.importorskip("cupy")
        x = cupy.zeros(1 << 24, "float32")
        replayed(pk.add, x, 1)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(50):
                x += 1
                result = pk.add(x, 1)
            assert (result == 51).all()
