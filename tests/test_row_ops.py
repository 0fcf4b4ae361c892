"""The row ops against PyTorch and NumPy in float64, on ordinary and on hard rows."""

import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import phikit as pk
from phikit.errors import ArgumentError, AxisError, DTypeError, RangeError, ShapeError, TraceError
from tests.fused import assert_same, call, explained, replayed, whole
from tests.reference import assert_within, quietly
from tests.samples import complex_of, on_targets

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 6, 40)).astype(np.float32)
ROW, CHANNELS = (RANDOM.uniform(0.5, 1.5, (4, size)).astype(np.float32) for size in (40, 6))
WEIGHT, BIAS, MEAN, VARIANCE = CHANNELS


def in_torch(function):
    def reference(*arguments):
        given = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
        return function(*given).numpy()

    return reference


def vector_norm(x, order=2, axis=None):
    return np.linalg.vector_norm(x, ord=order, axis=axis)


# By name: the op, its arguments after x, the reference, and the passes over x.
CASES = {
    "softmax": (pk.softmax, (-1,), in_torch(F.softmax), 3),
    "outer softmax": (pk.softmax, (0,), in_torch(F.softmax), 3),
    "log_softmax": (pk.log_softmax, (-1,), in_torch(F.log_softmax), 3),
    "logsumexp": (pk.logsumexp, (-1,), in_torch(torch.logsumexp), 2),
    "layer_norm": (pk.layer_norm, ((40,), *ROW[:2]), in_torch(F.layer_norm), 3),
    "wide layer_norm": (pk.layer_norm, ((6, 40), None, None, 0.5), in_torch(F.layer_norm), 3),
    "rms_norm": (pk.rms_norm, ([40], ROW[0], 1e-3), in_torch(F.rms_norm), 2),
    "group_norm": (pk.group_norm, (2, WEIGHT, BIAS), in_torch(F.group_norm), 3),
    "instance_norm": (pk.instance_norm, (None, None, WEIGHT, BIAS), in_torch(F.instance_norm), 3),
    "batch_norm": (pk.batch_norm, (None, None, WEIGHT, BIAS, True), in_torch(F.batch_norm), 3),
    "frozen batch_norm": (pk.batch_norm, (MEAN, VARIANCE, WEIGHT, BIAS), in_torch(F.batch_norm), 1),
    **{f"p_norm {p}": (pk.p_norm, (p, -1), vector_norm, 1) for p in (0, 1, 2, np.inf, -np.inf)},
    **{f"p_norm {p}": (pk.p_norm, (p, -1), vector_norm, 2) for p in (2.5, -3)},
    "frobenius_norm": (pk.frobenius_norm, ((1, 2),), lambda x, axis: vector_norm(x, 2, axis), 1),
    "squared_l2_norm": (pk.squared_l2_norm, (), lambda x: (x * x).sum(), 1),
    "mean_all": (pk.mean_all, (), np.mean, 1),
    "var": (pk.var, (-1,), np.var, 2),
    "std": (pk.std, (0,), np.std, 2),
}
OPS = sorted({op.__name__ for op, *_ in CASES.values()} | {"argmax", "argmin"})
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": np.asfortranarray,
    "gapped": lambda x: np.repeat(x, 2, -1)[::-1, :, ::2],
}
MATRIX = [
    (case, dtype, layout)
    for case in CASES
    for dtype in ("float32", "float64", "bfloat16", "float16", "int32")
    for layout in LAYOUTS
]


def plainly(*cases):
    return [(case, "float32", "dense") for case in cases]


@quietly
def check(target, case, x, *, is_relative=False):
    """Within a few roundings of the working precision, and then one to the result's dtype."""
    op, arguments, reference, _ = CASES[case]
    wide = [each.astype(float) if isinstance(each, np.ndarray) else each for each in arguments]
    exact = np.asarray(reference(x.astype(float), *wide))
    dtype = np.dtype(float) if x.dtype.kind == "i" else x.dtype
    eps = np.finfo(float if dtype == np.float64 else np.float32).eps
    error = 8 * eps * (abs(exact) + (not is_relative))
    assert_within(call(target, op, x, *arguments), exact, error, dtype)


@on_targets(
    "case, dtype, layout",
    MATRIX,
    cpu=[
        *plainly(*CASES),
        *(("softmax", "bfloat16", "dense"), ("layer_norm", "float16", "transposed")),
        *(("var", "int32", "gapped"), ("p_norm 2", "float64", "dense")),
    ],
    ptx=plainly(
        *("softmax", "logsumexp", "layer_norm", "rms_norm", "group_norm", "batch_norm"),
        *("p_norm 2", "var", "std"),
    ),
)
def test_values(target, case, dtype, layout):
    check(target, case, LAYOUTS[layout]((X * 3).astype(dtype)))


@pytest.mark.parametrize("case", CASES)
def test_passes_and_shapes_without_data(cpu, case):
    op, arguments, _, passes = CASES[case]
    layouts = explained(cpu, op, X, *arguments).layouts
    assert [np.prod([dim.size for dim in x.dims]) for x in layouts].count(X.size) == passes
    shape = op(X, *arguments).shape
    assert op(pk.MetaTensor(X.shape, "bfloat16"), *arguments) == pk.MetaTensor(shape, "bfloat16")
    unknown = op(pk.MetaTensor((None, 6, 40), "float32"), *arguments).shape
    assert unknown == tuple(None if size == 3 else size for size in shape)


@on_targets("case", ["softmax", "log_softmax", "logsumexp"], ptx=["softmax", "logsumexp"])
def test_huge_and_infinite_logits(target, case):
    x = X.copy()
    x[0, :3] += np.float32([1e4, -1e4, 1e30])[:, None]
    x[0, 3] *= 1e4
    x[1, 0], x[1, 1, 1:], x[1, 2, ::2], x[1, 3, 5], x[1, 4, 7] = *[-np.inf] * 3, np.inf, np.nan
    check(target, case, x)


@on_targets(
    "case",
    ["var", "std", "layer_norm", "group_norm", "instance_norm", "batch_norm"],
    ptx=["var", "std", "layer_norm", "group_norm", "batch_norm"],
)
def test_a_spread_of_1_around_a_million(target, case):
    check(target, case, X + np.float32(1e6))


def test_constant_rows_have_no_variance(target):
    x = np.broadcast_to(X[..., :1] * np.float32(1e6), X.shape).copy()
    assert not call(target, pk.var, x, -1).any()


@on_targets("case", ["p_norm 2", "p_norm 2.5", "p_norm -3"], ptx=["p_norm 2"])
def test_norms_of_huge_and_tiny_values(target, case):
    x = X * (2.0 ** np.linspace(-120, 120, 18)).astype(np.float32).reshape(3, 6, 1)
    check(target, case, x, is_relative=True)
    x[0, 0], x[0, 1, 3], x[0, 2, 3], x[0, 3, 3], x[0, 4] = 0, np.inf, np.nan, 0, np.inf
    check(target, case, x, is_relative=True)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
def test_lengths_at_both_ends_of_a_dtype(cpu, dtype):
    info = ml_dtypes.finfo(dtype)
    units = np.array([float(info.smallest_subnormal), 1, 2.0 ** (info.maxexp - 4)])
    x = np.zeros((3, 40))
    x[:, :2] = units[:, None] * [3, -4]
    assert_same(call(cpu, pk.p_norm, x.astype(dtype), 2, -1), (5 * units).astype(dtype))


@on_targets(
    "name, dtype, axis",
    [
        (name, dtype, axis)
        for name in ("argmax", "argmin")
        for dtype in ("float32", "float16", "int8", "bool", "complex64")
        for axis in (None, 0, -1)
    ],
    cpu=[("argmax", "float32", None), ("argmin", "float32", -1), ("argmax", "int8", 0)],
    ptx=[("argmax", "float32", None), ("argmin", "float32", -1)],
)
def test_the_first_extreme_or_nan(target, name, dtype, axis):
    x = whole((40, 6, 3), dtype).T[::-1]
    if x.dtype.kind in "fc":
        x[1, 2, [9, 30]], x[0, 0, :2], x[0, 0, 2:], x[0, 1] = np.nan, [0.0, -0.0], 1, -np.inf
    for keepdims in (False, True):
        got = call(target, getattr(pk, name), x, axis, keepdims=keepdims)
        assert_same(got, getattr(np, name)(x, axis, keepdims=keepdims))


def test_indices_across_blocks_and_threads(cpu):
    x = np.random.default_rng(1).permutation(700 * 1001).astype(np.float32).reshape(700, 1001)
    for axis in (None, 0, 1):
        assert_same(call(cpu, pk.argmax, x, axis), x.argmax(axis))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_options_of_var(cpu):
    for ddof in (1, 0.5, np.int64(2), 40, 50):
        expected = X.var(-1, ddof=ddof, keepdims=True)
        assert_allclose(call(cpu, pk.var, X, -1, ddof=ddof, keepdims=True), expected, rtol=1e-6)
    out = np.empty((3, 6))
    assert pk.var(X, -1, dtype="float64", out=out) is out
    assert_allclose(out, X.astype(float).var(-1), rtol=1e-14)
    assert_same(pk.var([1, 3]), np.float64(1))


def test_complex_numbers_give_real_results(cpu):
    z = complex_of(X[0], X[1], np.complex64)
    assert_allclose(call(cpu, pk.var, z, 1), z.var(1), rtol=1e-6, strict=True)
    assert_allclose(call(cpu, pk.p_norm, z, 2, 1), vector_norm(z, 2, 1), rtol=1e-6, strict=True)


def test_empty_rows_and_no_rows(cpu):
    empty = np.zeros((3, 0), np.float32)
    assert_same(call(cpu, pk.softmax, empty), empty)
    assert_same(call(cpu, pk.layer_norm, empty.T, 3), empty.T)
    assert_same(call(cpu, pk.logsumexp, empty, 1), np.float32([-np.inf] * 3))
    assert_same(call(cpu, pk.p_norm, empty, 3, 1), np.float32([0] * 3))
    assert_same(call(cpu, pk.var, empty, 1), np.float32([np.nan] * 3))
    assert_same(call(cpu, pk.softmax, np.float32(7)), np.float32(1))


def test_softmax_takes_either_name_of_its_axis():
    assert_same((pk.softmax(X), pk.softmax(X, axis=0)), (pk.softmax(X, 2), pk.softmax(X, dim=0)))
    assert pk.softmax(pk.MetaTensor((2,), "float16"), dtype=torch.float32).dtype == np.float32


def test_the_default_eps_of_rms_norm():
    tiny = X * np.float32(1e-4)
    assert_allclose(pk.rms_norm(tiny, 40, ROW[0]), in_torch(F.rms_norm)(tiny, [40], ROW[0]), 1e-6)


@on_targets("name", ["batch_norm", "instance_norm"], ptx=["batch_norm"])
def test_running_statistics_are_updated_in_place(target, name):
    expected, running = [torch.tensor(x) for x in (MEAN, VARIANCE)], map(target.put, CHANNELS[2:])
    running, rest = list(running), (None, None, True, 0.25)
    for _ in range(5 if target.name == "cpu" else 2):
        result = getattr(pk, name)(target.put(X), *running, *rest)
        wanted = getattr(F, name)(torch.tensor(X), *expected, *rest)
    pk.explain(getattr(pk, name), target.put(X), *running, *rest)
    for got, reference in zip([result, *running], [wanted, *expected], strict=True):
        assert_allclose(target.get(got), reference, rtol=1e-6, atol=1e-6)


def test_neither_running_statistic_is_written_unless_both_can_be():
    mean = MEAN.copy()
    with pytest.raises(ValueError, match="'running_var' is read-only"):
        pk.batch_norm(X, mean, FROZEN, training=True)
    assert np.array_equal(mean, MEAN)


def test_statistics_are_opt_in(cpu):
    groups = X.reshape(3, 2, -1)
    for op, arguments, expected in [
        (pk.layer_norm, [40], [X.mean(2), X.var(2)]),
        (pk.rms_norm, [40, None, 0.0], [(X * X).mean(2) ** -0.5]),
        (pk.group_norm, [2], [groups.mean(2), groups.var(2)]),
        (pk.batch_norm, [MEAN, VARIANCE], [MEAN, VARIANCE]),
    ]:
        result, *stats = call(cpu, op, X, *arguments, return_stats=True)
        assert result.shape == X.shape
        assert_allclose(stats, expected, rtol=1e-6, atol=1e-6, strict=True)
    narrow = pk.instance_norm(pk.MetaTensor(X.shape, "bfloat16"), return_stats=True)
    assert list(map(str, narrow)) == ["bfloat16[3, 6, 40]", "float32[3, 6]", "float32[3, 6]"]


def test_row_ops_fuse_with_the_work_around_them(target):
    x, row = X[0], ROW[0]
    fused = pk.fuse(lambda x, row, eps: pk.rms_norm(x + row, 40, row, eps).max(1))
    expected = in_torch(F.rms_norm)(x + row, [40], row, 0.5).max(1)
    assert_allclose(call(target, fused, x, row, 0.5), expected, rtol=1e-6)
    assert len(explained(target, fused, x, row, 0.5).layouts) == 2


def test_repeated_calls_notice_each_argument():
    x = torch.from_numpy(X)
    for eps in (0.5, 2.0, np.float64(0.5), np.float64(3)):
        got = replayed(pk.layer_norm, x, (40,), *map(torch.from_numpy, ROW[:2]), eps)
        assert_allclose(got, in_torch(F.layer_norm)(X, (40,), *ROW[:2], eps), atol=1e-6)
    for axis in (0, 2, np.int64(0), np.int64(2)):
        assert_allclose(replayed(pk.softmax, X, axis), F.softmax(x, int(axis)), atol=1e-6)


@pytest.mark.parametrize("name", OPS)
def test_an_op_looks_like_a_function_written_by_hand(name):
    op = getattr(pk, name)
    assert name in pk.__all__
    assert pickle.loads(pickle.dumps(op)) is op
    ours = list(inspect.signature(op).parameters.values())
    if hasattr(F, name) and name.endswith("norm"):
        theirs = list(inspect.signature(getattr(F, name)).parameters.values())
        assert [(x.name, x.default) for x in ours[1:-1]] == [
            (x.name, x.default) for x in theirs[1:]
        ]


FROZEN = np.broadcast_to(MEAN, 6)


@pytest.mark.parametrize(
    "name, arguments, options, error, message",
    [
        ("softmax", (X, 3), {}, AxisError, "argument 'dim' is 3"),
        ("softmax", (X,), {"axis": "1"}, ArgumentError, "argument 'axis' is '1'"),
        ("softmax", (X, 1), {"axis": 1}, ArgumentError, "arguments 'dim' and 'axis'"),
        ("softmax", (X, 1, "int32"), {}, DTypeError, "argument 'dtype' is int32"),
        ("log_softmax", (X * 1j,), {}, DTypeError, "argument 'x' has dtype complex64"),
        ("logsumexp", (None,), {}, ArgumentError, "argument 'x' is of type NoneType"),
        ("logsumexp", (X,), {"keepdims": "no"}, ArgumentError, "argument 'keepdims'"),
        ("layer_norm", (X, 6), {}, ShapeError, r"argument 'normalized_shape' is \(6,\)"),
        ("layer_norm", (X, ()), {}, ShapeError, r"argument 'normalized_shape' is \(\)"),
        ("layer_norm", (X, 40.0), {}, ArgumentError, "argument 'normalized_shape' is 40.0"),
        ("layer_norm", (X, 40, None, ROW), {}, ShapeError, "argument 'bias' has shape"),
        ("rms_norm", (X, 40, ROW[0] * 1j), {}, DTypeError, "argument 'weight' has dtype"),
        ("rms_norm", (X, 40, None, "0"), {}, ArgumentError, "argument 'eps' is '0'"),
        ("group_norm", (X, 4), {}, ShapeError, "argument 'num_groups' is 4"),
        ("group_norm", (X, 0), {}, ShapeError, "argument 'num_groups' is 0"),
        ("group_norm", (X, 2.0), {}, ArgumentError, "argument 'num_groups' is 2.0"),
        ("instance_norm", (X[0],), {}, ShapeError, "argument 'x' .* at least 3 dims"),
        ("instance_norm", (X[..., :1],), {}, ShapeError, "argument 'x' .* more than one value"),
        ("batch_norm", (X, None, None), {}, ArgumentError, "argument 'running_mean' is None"),
        ("batch_norm", (X, MEAN, None), {"training": True}, ArgumentError, ".*'running_var' is"),
        ("batch_norm", (X, FROZEN, FROZEN), {"training": True}, ValueError, ".*'running_mean' is"),
        ("p_norm", (X, "fro"), {}, ArgumentError, "argument 'ord' is 'fro'"),
        ("p_norm", (X, np.nan), {}, RangeError, "argument 'ord' is nan"),
        ("frobenius_norm", (X, (0, 0)), {}, AxisError, "argument 'axis'"),
        ("var", (X,), {"ddof": None}, ArgumentError, "argument 'ddof' is None"),
        ("var", (X, -1), {"out": np.empty((2, 3, 6))}, ShapeError, "argument 'out' has shape"),
        ("var", (X, -1), {"out": np.empty((3, 6), int)}, DTypeError, "argument 'out' has dtype"),
        ("argmax", (X, (0, 1)), {}, ArgumentError, r"argument 'axis' is \(0, 1\)"),
        ("argmin", (X[:0], 0), {}, ShapeError, "argument 'x' is empty along axis 0"),
    ],
)
def test_errors_name_the_op_and_the_argument(name, arguments, options, error, message):
    with pytest.raises(error, match=f"^{name}: {message}"):
        getattr(pk, name)(*arguments, **options)


def test_running_statistics_cannot_be_updated_from_a_fused_function():
    fused = pk.fuse(lambda x, mean, variance: pk.batch_norm(x, mean, variance, training=True))
    with pytest.raises(TraceError, match=r"^batch_norm: argument 'running_mean'"):
        fused(X, MEAN, VARIANCE)
