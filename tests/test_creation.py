"""The ops that make arrays from numbers and from files."""

import io
import itertools
import math
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import phikit as pk
from phikit import dtypes, errors

DEVICES = {"cpu": "cpu", "ptx": "cuda", "gpu": "cuda"}


def made(target, op, *arguments, **options):
    """The result on the host. It has the shape and dtype that the meta device gives."""
    result = op(*arguments, **options, device=DEVICES[target.name])
    assert isinstance(result, np.ndarray if target.name == "cpu" else pk.DeviceArray)
    assert pk.MetaTensor.like(result) == op(*arguments, **options, device="meta")
    return target.get(result)


def assert_same(result, expected):
    assert_array_equal(result, expected, strict=True)


def test_fills(target):
    assert_same(made(target, pk.zeros, (3, 70)), np.zeros((3, 70)))
    assert_same(made(target, pk.ones, [3, 70]), np.ones((3, 70)))
    assert_same(made(target, pk.full, (), 2**63 + 1), np.full((), 2**63 + 1))
    assert_same(made(target, pk.full, (2, 0), 1j), np.full((2, 0), 1j))
    assert_same(made(target, pk.assign_value, (2, 1), "int8", [1, 2]), np.int8([[1], [2]]))
    assert pk.empty((2, 3), "int8", device=DEVICES[target.name]).shape == (2, 3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_every_dtype(target, dtype):
    dtype = dtypes.as_dtype(dtype)
    assert_same(made(target, pk.full, 67, 2.7, dtype), np.full(67, 2.7).astype(dtype))
    assert_same(made(target, pk.eye, 5, 9, 1, dtype), np.eye(5, 9, 1).astype(dtype))
    x = target.put(np.ones(67, dtype))
    assert_same(target.get(pk.zeros_like(x)), np.zeros(67, dtype))


def test_like_forms_read_nothing(target):
    x = pk.empty((4, 50), "float32", device=DEVICES[target.name])
    assert_same(target.get(pk.full_like(x, 2.5)), np.full((4, 50), 2.5, "float32"))
    assert type(pk.empty_like(x)) is type(x)
    assert_same(pk.ones_like(x, "float64", device="cpu"), np.ones((4, 50)))


@pytest.mark.parametrize("op", [pk.empty_like, pk.zeros_like, pk.ones_like])
def test_like_forms_keep_the_library(op):
    result = op(torch.ones(2, 3))
    assert (type(result), result.shape, result.dtype) == (torch.Tensor, (2, 3), torch.float32)
    assert op(pk.MetaTensor((None, 3), "int8"), "bool") == pk.MetaTensor((None, 3), "bool")


def test_ranges(target):
    for case in [(100,), (5, -200, -3), (3, 3), (2**62, 2**62 + 9), (-(2**63), 2**63, 2**62 + 1)]:
        assert_same(made(target, pk.arange, *case), np.array(range(*case), "int64"))
    assert_allclose(made(target, pk.arange, 1, 1.3, 0.1), np.arange(1, 1.3, 0.1), rtol=1e-15)
    assert_allclose(made(target, pk.range, 0, 0.3, 0.1), [0, 0.1, 0.2, 0.3], rtol=1e-15)


def test_float32_ranges_do_not_drift():
    far = pk.arange(0, 1e8, 0.1, "float32", block=slice(-99, None))
    assert_same(far, (np.arange(10**9 - 99, 10**9) * 0.1).astype("float32"))


@pytest.mark.parametrize(
    "sizes", [[5, 37], pytest.param([0, 1, 2, 37], marks=pytest.mark.exhaustive)]
)
def test_eye_and_triangles(target, sizes):
    for rows, cols, k in itertools.product(sizes, sizes, [-40, -3, 0, 1, 40]):
        assert_same(made(target, pk.eye, rows, cols, k), np.eye(rows, cols, k))
        for op, answer in (pk.tril_indices, np.tril_indices), (pk.triu_indices, np.triu_indices):
            assert_same(made(target, op, rows, cols, k), np.stack(answer(rows, k, cols)))


@pytest.mark.parametrize("side", [50_000, 40_000_000])
def test_rows_of_a_huge_triangle_start_and_end_where_they_should(side):
    for row in (side // 3, side - 1):
        start = row * (row + 1) // 2
        cells = pk.tril_indices(side, block=np.s_[:, start - 2 : start + 2])
        assert cells.T.tolist() == [[row - 1, row - 2], [row - 1, row - 1], [row, 0], [row, 1]]
    last = pk.triu_indices(side, block=np.s_[:, -3:]) - side
    assert last.T.tolist() == [[-2, -2], [-2, -1], [-1, -1]]


CALLS = [
    (pk.zeros, (9, 11)),
    (pk.full, (9, 11), 1.5),
    (pk.assign_value, (3, 4), "int8", range(12)),
    (pk.arange, 3, 200, 2),
    (pk.range, 3, 200, 2),
    (pk.eye, 9, 11, 2),
    (pk.tril_indices, 9, 11, 2),
    (pk.triu_indices, 9, 11, 2),
]


def random_block(draw, shape):
    return tuple(slice(*sorted(draw.choices(range(size + 1), k=2))) for size in shape)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_a_block_is_that_part_of_the_whole(cpu, call):
    whole, draw = made(cpu, *call), random.Random(0)
    for _ in range(4):
        block = random_block(draw, whole.shape)
        assert_same(made(cpu, *call, block=block), whole[block])


def test_inside_a_fused_function_nothing_is_stored(target):
    @pk.fuse
    def masked(x):
        total = pk.zeros(x.shape)
        total += x * pk.eye(*x.shape) + pk.arange(x.shape[1])
        return total

    x = np.full((5, 6), 2.0)
    assert_same(target.get(masked(target.put(x))), x * np.eye(5, 6) + np.arange(6))
    assert len(pk.explain(masked, x).steps) == 1
    assert masked(pk.MetaTensor((None, 6), "float64")).shape == (None, 6)


@pytest.mark.exhaustive
def test_a_reduction_of_values_that_are_in_no_memory(target):
    fused = pk.fuse(lambda x: (pk.ones_like(x).sum(0), pk.eye(*x.shape).sum(1), pk.ones(9).sum()))
    results = [target.get(each).tolist() for each in fused(target.put(np.zeros((50, 70))))]
    assert results == [[50] * 70, [1] * 50, 9]


def test_repeated_calls_tell_their_arguments_apart():
    shape = [2]
    for turn in range(400):
        shape[0] = 1 + turn % 2
        assert pk.ones(shape).shape == tuple(shape)
        for value in (0.0, -0.0, turn / 2):
            assert pk.full(2, value).tobytes() == np.full(2, value).tobytes()
    assert pk.full(2, 0.0) is not pk.full(2, 0.0)
    with pytest.raises(errors.ArgumentError):
        pk.full(2.0, 0.0)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("op", "arguments", "options", "error", "text"),
    [
        (pk.full, (2, 300, "int8"), {}, errors.RangeError, "'fill_value' is 300"),
        (pk.full, (2, math.nan, "int8"), {}, errors.RangeError, "'fill_value' is nan"),
        (pk.full, (2, 1j, "float32"), {}, errors.DTypeError, "'fill_value' is 1j"),
        (pk.full, (2, "1"), {}, errors.ArgumentError, "'fill_value' is '1'"),
        (pk.arange, (0, 300, 1, "uint8"), {}, errors.RangeError, "last value is 299"),
        (pk.tril_indices, (300, 1, 0, "uint8"), {}, errors.RangeError, "largest index is 299"),
        (pk.zeros, (4,), {"block": np.s_[::2]}, errors.ArgumentError, "'block'"),
        (pk.zeros, (4,), {"block": np.s_[:, :]}, errors.ArgumentError, "'block'"),
        (pk.zeros_like, ([1], "text"), {}, errors.DTypeError, "'dtype'"),
    ],
)
def test_refusals(op, arguments, options, error, text, device):
    with pytest.raises(error, match=f"^{op.__name__}: .*{text}"):
        op(*arguments, **options, device=device)


def test_what_only_a_real_device_refuses():
    with pytest.raises(errors.DeviceError, match=r"^ones: argument 'device' is 'tpu'"):
        pk.ones(2, device="tpu")
    with pytest.raises(errors.ShapeError, match="expected known sizes on cpu"):
        pk.ones((None, 2), device="cpu")
    with pytest.raises(errors.ShapeError, match="no memory can hold"):
        pk.zeros(2**62)
    with pytest.raises(errors.ArgumentError, match="'values' is None"):
        pk.assign_value(2)


@pytest.mark.parametrize("content", [b"", bytes(range(256))])
def test_read_file(tmp_path, content):
    (path := tmp_path / "bytes").write_bytes(content)
    result = pk.read_file(path)
    assert (result.tobytes(), result.dtype, result.flags.writeable) == (content, "uint8", True)


@pytest.mark.parametrize(
    "array",
    [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i2"), np.ones(()), np.ones((0, 2))],
)
def test_load(tmp_path, array):
    np.save(path := tmp_path / "x.npy", array)
    result, described = pk.load(path), pk.load(str(path), device="meta")
    path.write_bytes(b"")  # The result does not depend on the file any more.
    assert (type(result), result.flags.writeable) == (np.ndarray, True)
    assert_same(result, array.astype(described.dtype))
    assert described == pk.MetaTensor.like(array)


def saved(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}


@pytest.mark.parametrize(
    "content",
    [
        saved(np.array([{}], object)),
        saved(np.ones(9))[:-1],
        saved(np.ones(9))[:30],
        saved(np.ones(9), np.savez),
        saved(HUGE, np.lib.format.write_array_header_1_0),
        b"",
    ],
    ids=["pickle", "short", "header", "npz", "huge", "empty"],
)
def test_load_refuses_all_but_whole_npy_files_of_numbers(tmp_path, content):
    (path := tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(errors.FormatError, match=r"^load: argument 'filename' is .*x\.npy"):
        pk.load(path)


@pytest.mark.parametrize("op", [pk.load, pk.read_file])
def test_files_are_read_on_the_host_and_outside_traces(op, tmp_path):
    with pytest.raises(FileNotFoundError):
        op(tmp_path / "absent")
    with pytest.raises(errors.DeviceError):
        op("x.npy", device="cuda")
    with pytest.raises(errors.TraceError, match="only once"):
        pk.fuse(lambda x: x + op("x.npy"))(np.ones(2))
