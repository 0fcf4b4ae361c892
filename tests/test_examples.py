"""What holds for every op that has examples: its values, its meta function, and any array."""

import pickle
import random

import ml_dtypes
import numpy as np
import pytest
import torch

import phikit as pk
from phikit import dispatch
from phikit.dtypes import kind_of
from tests import processes
from tests.examples import EXAMPLES, calls_of, listed
from tools.op_table import MAKERS


def of_ops(is_cheap, ops=EXAMPLES):
    """Parametrize a test over `op`, leaving the costly examples to `--exhaustive`."""
    marks = {op: [] if is_cheap(EXAMPLES[op]) else [pytest.mark.exhaustive] for op in ops}
    return pytest.mark.parametrize("op", [pytest.param(op, marks=marks[op]) for op in marks])


without_data = of_ops(lambda example: True)
with_data = of_ops(lambda example: example.on_data != 0)
with_other_layouts = of_ops(lambda example: example.on_data is None)


@pytest.fixture
def calls(op, pytestconfig):
    most = 400 if EXAMPLES[op].on_data is None else 12
    return calls_of(op, most if pytestconfig.getoption("exhaustive") else min(most, 20))


@pytest.fixture
def real_calls(op, calls, pytestconfig):
    return calls if pytestconfig.getoption("exhaustive") else calls[: EXAMPLES[op].on_data]


def run(op, call, change=lambda x: x):
    arguments, options = call.with_arrays(change)
    pk.seed(7)
    return listed(getattr(pk, op)(*arguments, **options))


def widened(x):
    return x.astype({"f": "float64", "c": "complex128"}.get(kind_of(x.dtype), x.dtype))


def assert_agree(results, answers):
    assert len(results) == len(answers)
    for result, answer in zip(map(pk.to_host, results), map(pk.to_host, answers), strict=True):
        assert result.shape == answer.shape
        if kind_of(result.dtype) in "biu":
            np.testing.assert_array_equal(result, answer)
            continue
        # A narrow float is rounded once. Wider ones gather error in sums that may cancel.
        epsilon = float(ml_dtypes.finfo(result.dtype).eps)
        scale = np.abs(widened(answer)[np.isfinite(widened(answer))]).max(initial=1)
        slack = 64 * min(epsilon, float(np.finfo("float32").eps)) * scale
        with np.errstate(over="ignore"):
            rounded = widened(answer.astype(result.dtype))
        answer = np.where(np.isinf(rounded), rounded, widened(answer))  # Beyond its range.
        np.testing.assert_allclose(widened(result), answer, rtol=epsilon, atol=slack)


def described(x):
    return pk.MetaTensor(x.shape, x.dtype)


def fits(meta, result):
    sizes = zip(meta.shape, result.shape, strict=True)
    return meta.dtype == result.dtype and all(size in (None, actual) for size, actual in sizes)


def test_every_op_that_reads_an_array_has_an_example():
    # What the values of `empty_like` are, no answer can say.
    own = {name for name in dispatch.functions if hasattr(pk, name)}  # Other tests add ops.
    assert own - {*EXAMPLES} == {
        *MAKERS,
        "empty_like",
        "load",
        "read_file",
        "seed",
    }


def test_calls_without_data_import_no_compiler_and_no_other_library(tmp_path):
    calls = [(op, *each.with_arrays(described)) for op in EXAMPLES for each in calls_of(op, 1)]
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    script = """
        import pathlib, pickle
        for op, arguments, options in pickle.loads(pathlib.Path(os.environ["CALLS"]).read_bytes()):
            getattr(pk, op)(*arguments, **options)
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    loaded = {*processes.run(script, CALLS=tmp_path / "calls").split()}
    assert "phikit" in loaded
    assert not loaded & {"numba", "llvmlite", "scipy", "torch", "cupy", "mpi4py"}


@with_data
def test_values_agree_with_an_independent_answer(op, real_calls):
    for call in real_calls:
        before = call.with_arrays(np.ndarray.tobytes)
        assert_agree(run(op, call), listed(call.answer(*call.with_arrays(widened)[0])))
        assert call.with_arrays(np.ndarray.tobytes) == before


@with_data
def test_meta_gives_the_real_shapes_and_dtypes(op, real_calls):
    for call in real_calls:
        metas, results = run(op, call, described), run(op, call)
        assert all(type(meta) is pk.MetaTensor for meta in metas)
        assert all(fits(*pair) for pair in zip(metas, results, strict=True))
        assert op in ("nonzero", "unique") or all(meta.size is not None for meta in metas)


@without_data
def test_unknown_sizes_propagate(op, calls):
    draw = random.Random(0)

    def vague(x):
        return pk.MetaTensor([None if draw.random() < 0.3 else n for n in x.shape], x.dtype)

    answered = 0
    for call in calls:
        try:
            metas = run(op, call, vague)
        except pk.errors.ShapeError as error:
            assert "known" in str(error)  # Only where the number or rank of results hangs on it.
            continue
        assert all(fits(*pair) for pair in zip(metas, run(op, call, described), strict=True))
        answered += 1
    assert answered


@with_other_layouts
def test_meta_and_data_refuse_the_same_calls(op, calls):
    draw = random.Random(0)

    def spoiled(x):
        if draw.random() < 0.4:
            return x
        shape = draw.choice([x.shape[1:], (2, *x.shape), (*x.shape[:-1], 7), x.shape])
        return np.zeros(shape, draw.choice([x.dtype, x.dtype, "int64", "bool", "complex64"]))

    def outcome(call, change):
        try:
            return [(each.ndim, each.dtype) for each in run(op, call, change)]
        except pk.errors.PhikitError as error:
            assert str(error).startswith(f"{op}: ")
            return type(error)

    for call in calls:
        arguments, options = call.with_arrays(spoiled)
        call = call._replace(arguments=arguments, options=options)
        real = outcome(call, lambda x: x)
        # Some faults, such as an index out of range, are in the values.
        assert real == outcome(call, described) or real is pk.errors.BoundsError


def reversed_and_stepped(x):
    base = np.zeros([2 * size for size in x.shape], x.dtype).T.copy().T
    view = base[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    view.flags.writeable = False
    return view


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder()) if x.dtype.type.__module__ == "numpy" else x


def as_tensor(x):
    if x.dtype.type.__module__ == "numpy":
        return torch.from_numpy(x.copy())
    return torch.from_numpy(x.view(f"i{x.itemsize}").copy()).view(getattr(torch, x.dtype.name))


@pytest.mark.parametrize("held", [reversed_and_stepped, byte_swapped, as_tensor])
@with_other_layouts
def test_any_array_gives_what_a_clean_one_does(op, calls, held):
    for call in calls[:6]:
        results, clean = run(op, call, held), run(op, call)
        assert_agree(results, clean)
        assert [described(x) for x in results] == [described(x) for x in clean]
        assert all(isinstance(x, torch.Tensor) == (held is as_tensor) for x in results)


@pytest.mark.parametrize(
    "op", [name for name, op in dispatch.ops.items() if op.is_library and name in EXAMPLES]
)
def test_a_meta_function_takes_its_own_attributes_back(op, calls, monkeypatch):
    record, seen = dispatch.ops[op], []
    infer = record.infer

    def checking(*arguments):
        checked = infer(*arguments)
        seen.append(hash(tuple(checked.attributes.values())))
        assert infer(*arguments[: len(record.operands)], *checked.attributes.values()) == checked
        return checked

    monkeypatch.setitem(vars(record), "infer", checking)
    dispatch.note_change()
    for call in calls:
        run(op, call, described)
    assert seen
