"""Library ops on a GPU: the CPU's values, on the caller's stream, with no hidden transfers."""

import sys
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import phikit as pk
from phikit import dispatch
from phikit.arrays.adopt import adopt
from phikit.arrays.driver import DEFAULT_STREAM, driver_for
from phikit.errors import BoundsError, DeviceError, MissingExtraError
from tests.examples import EXAMPLES, calls_of
from tests.fake_cupy import Work
from tests.producers import WithInterface
from tests.targets import GPU, Wait
from tests.test_examples import assert_agree, described, of_ops, run

STREAM = 0xB000
X = np.arange(12, dtype=np.float32).reshape(3, 4)
LIBRARY_OPS = [op for op in EXAMPLES if op in dispatch.ops and dispatch.ops[op].is_library]


@pytest.fixture
def calls(op, pytestconfig):
    """For each new layout, a cast of a narrow float compiles a kernel."""
    example = EXAMPLES[op]
    if pytestconfig.getoption("exhaustive"):
        return calls_of(op, (3 if example.on_data is None else 1) * len(example.dtypes))
    return calls_of(op, 6, ["float64" if "float64" in example.dtypes else example.dtypes[0]])


@pytest.mark.parametrize("holder", ["cupy", "phikit"])
@of_ops(lambda example: example.on_data is None, LIBRARY_OPS)
def test_examples_stay_on_the_device_and_the_stream(op, calls, holder, imitated_cupy, ptx):
    is_cupy = holder == "cupy"
    put = imitated_cupy.asarray if is_cupy else ptx.put
    for call in calls:
        expected, (arguments, options) = run(op, call), call.with_arrays(put)
        ptx.driver.clear()
        with (
            imitated_cupy.cuda.Stream(STREAM),
            mock.patch.multiple(ptx.driver, copy_to_host=None, copy_to_device=None),
        ):
            results = run(op, call._replace(arguments=arguments, options=options))
        assert {x.stream for x in ptx.driver.log} <= {STREAM if is_cupy else DEFAULT_STREAM}
        works = [each for each in ptx.driver.log if isinstance(each, Work)]
        # An attribute such as a pair of sizes may go up, and the verdict of a check come down.
        assert not [each for each in works if each.uploaded > 2 or each.downloaded > 1]
        assert {type(x) for x in results} <= {imitated_cupy.ndarray if is_cupy else pk.DeviceArray}
        assert [*map(described, results)] == [*map(described, expected)]
        assert_agree([*map(ptx.get, results)], expected)


@of_ops(lambda example: example.on_data is None, LIBRARY_OPS)
def test_examples_on_real_cupy(op, calls, gpu):
    cupy = pytest.importorskip("cupy")
    for put in (cupy.asarray, gpu.put):
        for call in calls:
            with cupy.cuda.Stream(non_blocking=True):
                results = [*map(pk.to_host, run(op, call, put))]
            assert_agree(results, run(op, call))


def test_a_result_takes_over_the_callers_memory(imitated_cupy, ptx):
    x = ptx.put(X)
    before = {*ptx.driver.allocations}
    with imitated_cupy.cuda.using_allocator(None):  # CuPy's own pool is not to be used.
        result = pk.matmul(x[:, ::-1], x.T)
    assert {*ptx.driver.allocations} - before == {adopt(result, "result").pointer}
    assert not ptx.driver.launches
    assert_array_equal(ptx.get(result), X[:, ::-1] @ X.T)


def test_the_work_comes_between_a_producers_past_and_future(imitated_cupy, ptx):
    x = WithInterface(ptx.put(X), stream=STREAM)
    with pytest.raises(BoundsError, match="gather: argument 'index' holds 3"):
        pk.gather(x, ptx.put(np.array([3])))
    first, *work, last = ptx.driver.log
    assert (first, last) == (Wait(DEFAULT_STREAM, STREAM), Wait(STREAM, DEFAULT_STREAM))
    assert {each.stream for each in work} == {DEFAULT_STREAM}


def test_the_operands_device_runs_the_op(imitated_cupy, ptx):
    x = pk.to_device(X, 1)
    result = pk.matmul(x, x.T)
    assert str(result.device) == "cuda:1"
    assert driver_for(1).log
    assert not ptx.driver.log
    assert_array_equal(pk.to_host(result), X @ X.T)
    with pytest.raises(DeviceError, match="matmul: argument 'y' is on cpu, expected cuda:1"):
        pk.matmul(x, X.T)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_narrow_floats_are_converted_on_the_device(imitated_cupy, ptx, dtype):
    values = pk.cast(X / 8, dtype)
    result = pk.matmul(ptx.put(values), ptx.put(values).T)
    assert result.device == GPU
    assert_array_equal(ptx.get(result), pk.matmul(values, values.T), strict=True)


def test_a_fused_function_mixes_kernels_and_cupy_on_one_stream(imitated_cupy, ptx):
    with imitated_cupy.cuda.Stream(STREAM):
        x = imitated_cupy.asarray(X)
        result = pk.fuse(lambda x: (x @ x.T) * 2 + 1)(x)
    assert len(ptx.driver.launches) == 1
    assert {each.stream for each in ptx.driver.log} == {STREAM}
    assert_array_equal(ptx.get(result), X @ X.T * 2 + 1)


@pytest.mark.parametrize("found", [None, mock.Mock(__version__="13.6.0")])
def test_without_a_recent_cupy_the_error_names_the_extra(imitated_cupy, ptx, found):
    sys.modules["cupy"] = found
    with pytest.raises(MissingExtraError, match=r"matmul: .*CuPy.*phikit\[cupy\]"):
        pk.matmul(ptx.put(X), ptx.put(X.T))
