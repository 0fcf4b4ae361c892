"""`CudaDriver` and Numba's arrays, on a GPU or over the stand-in for the driver library."""

import gc
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda
from numpy.testing import assert_array_equal

import phikit as pk
from phikit.arrays.driver import driver_for, nvidia_driver_present
from phikit.errors import DeviceError
from tests import fake_libcuda
from tests.producers import WithDLPack, WithInterface

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def run_python(*arguments):
    root = Path(__file__).parents[1]
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


@pytest.mark.ptx
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("ld"), reason="needs Linux and ld")
@pytest.mark.parametrize("file", ["tests/test_driver.py", "tests/test_gpu_repeats.py"])
def test_gpu_tests_pass_over_the_stand_in(file):
    result = run_python("-m", "pytest", "-p", "tests.fake_libcuda", "-m", "gpu", "-q", file)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_without_the_extra_the_error_gives_the_install_command():
    code = "import sys; sys.modules['cuda'] = None; import phikit; phikit.to_device([1])"
    last_line = run_python("-c", code).stderr.splitlines()[-1]
    assert last_line.startswith("phikit.errors.MissingExtraError: to_device: ")
    assert "pip install 'phikit[cuda]'" in last_line


@pytest.mark.skipif(nvidia_driver_present(), reason="this machine has a driver")
def test_without_a_driver_the_error_says_so():
    with pytest.raises(DeviceError, match="to_device: found no usable NVIDIA GPU and driver"):
        pk.to_device(X)


def test_importing_phikit_imports_nothing_heavy():
    code = "import sys, phikit; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = set(run_python("-c", code).stdout.split())
    assert imported & {"phikit", "numba", "ml_dtypes", "torch", "cupy", "cuda"} == {"phikit"}


@pytest.fixture
def fake(gpu):
    """The stand-in, for what a real driver does not show."""
    if fake_libcuda.installed is None:
        pytest.skip("looks inside the stand-in driver")
    pk.to_host(pk.add(pk.to_device(X), 1))
    fake_libcuda.installed.log.clear()
    return fake_libcuda.installed


def current_context():
    return int(cu.cuCtxGetCurrent()[1])


def test_the_device_describes_itself(gpu):
    assert gpu.driver.name.isprintable() and gpu.driver.name == gpu.driver.name.strip() != ""
    assert gpu.driver.compute_capability >= (5, 0)


def test_ops_run_on_uploaded_arrays(gpu):
    x = pk.to_device(X)
    assert_array_equal(pk.to_host(pk.add(x.T, 1)), X.T + 1, strict=True)
    assert float(pk.sum(pk.to_device(np.ones(100_000, np.float32)))) == 100_000


def test_any_thread_works_and_keeps_its_context(gpu):
    def work(offset):
        before = current_context()
        return pk.to_host(pk.add(pk.to_device(X), offset)), before, current_context()

    with ThreadPoolExecutor(1) as pool:
        result, before, after = pool.submit(work, 2).result()
    assert_array_equal(result, X + 2)
    assert before == after == 0


def test_a_missing_device_is_named(gpu):
    with pytest.raises(DeviceError, match="to_device: there is no cuda:99, expected cuda:0 to"):
        pk.to_device(X, 99)


def test_running_out_of_memory_leaves_the_device_usable(gpu):
    huge = gpu.put(np.broadcast_to(np.float32(1), 2**42))
    with pytest.raises(MemoryError, match=f"cuda:0 has no room for {2**44} bytes"):
        pk.add(huge, 1)
    assert pk.to_device(5).item() == 5


def test_an_interface_to_host_memory_is_refused(gpu):
    producer = WithInterface(pk.to_device(X), data=(X.ctypes.data, False))
    with pytest.raises(DeviceError, match=r"sum: argument 'x' is at 0x.*an address on a GPU"):
        pk.sum(producer)


def test_the_pools_keep_their_memory(fake):
    driver_for(1)
    assert fake.release_thresholds == {0: 2**64 - 1, 1: 2**64 - 1}


def test_an_op_runs_on_its_arrays_device_whichever_is_current(fake):
    x = pk.to_device(X, device=1)
    with cuda.gpus[0]:
        before = list(fake.contexts)
        result = pk.add(WithInterface(x), 1)
        assert fake.contexts == before
    assert str(result.device) == "cuda:1"
    assert_array_equal(pk.to_host(result), X + 1)


def test_an_op_orders_streams_without_waiting_or_leaking(fake):
    x, stream = pk.to_device(X), cuda.stream()
    gc.collect()
    allocations, handle = set(fake.allocations), int(stream)
    fake.log.clear()
    pk.add(WithInterface(x, stream=handle), 1)
    assert fake.log == [("wait", 1, handle), ("launch", 1), ("wait", handle, 1)]
    assert set(fake.allocations) == allocations
    assert not fake.events


def test_borrowed_memory_is_held_until_its_kernel_has_run(fake):
    x = pk.to_device(X)
    memory = weakref.ref(x._owner)
    result = pk.add(WithDLPack(x), 1)
    del x
    pk.add(result, 1)
    assert memory() is not None
    assert_array_equal(pk.to_host(result), X + 1)
    assert memory() is None
    assert not fake.events


@pytest.mark.parametrize("values", [X, np.asfortranarray(X), X[:0]], ids=["C", "F", "empty"])
def test_numba_arrays_give_numba_arrays(gpu, values):
    x = cuda.to_device(values)
    result, total = pk.add(x, 1), pk.sum(x)
    assert type(result) is type(total) is type(x)
    assert_array_equal(result.copy_to_host(), values + 1, strict=True)
    assert total.copy_to_host() == values.sum()


def test_numba_views_are_read_and_written_in_place(gpu):
    x, expected = cuda.to_device(X), X.copy()
    pk.add(x[1:3, 1::2], 1, out=x[1:3, 1::2])
    expected[1:3, 1::2] += 1
    assert_array_equal(x.copy_to_host(), expected)


def test_a_numba_result_holds_its_inputs_stream(gpu):
    x = cuda.to_device(X, stream=cuda.stream())
    result = pk.add(x, 1)
    assert result.stream is x.stream
    del x
    assert_array_equal(pk.to_host(result), X + 1)


def test_numba_takes_our_arrays(gpu):
    assert_array_equal(cuda.as_cuda_array(pk.to_device(X)[1:]).copy_to_host(), X[1:])
