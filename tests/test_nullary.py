"""PHI's 25 nullary shape functions, through `pk.meta.infer`."""

import itertools
import math
import random

import numpy as np
import pytest

import phikit as pk
from phikit import MetaTensor as M
from phikit.errors import ArgumentError, DTypeError, RangeError, ShapeError
from phikit.meta import Unshaped, infer
from tests import processes

INT = M((), "int64")
RECEIVE = {"peer": 1, "dtype": "float32", "out_shape": (4, 8)}
VALID = {
    "arange": ({"start": 0, "stop": 10, "step": 3}, M((4,), "int64")),
    "range": ({"start": 0, "stop": 9, "step": 3, "dtype": "float32"}, M((4,), "float32")),
    "assign_value": ({"shape": (2, 3), "dtype": "int8"}, M((2, 3), "int8")),
    "comm_init_all": ({"devices": [0, 1], "ring_id": 0}, None),
    "create_vec_shape": ({"shape": (7, -1, 9)}, M((3,), "int64")),
    "create_array": ({"dtype": "int8"}, Unshaped(np.dtype("int8"))),
    "create": ({"shape": (2, None), "dtype": "bool"}, M((2, None), "bool")),
    "create_base": ({"shape": (), "layout": "NHWC"}, M((), "float64")),
    "data": ({"name": "x", "shape": [-1, 3], "dtype": "float16"}, M((None, 3), "float16")),
    "eye": ({"N": 3}, M((3, 3), "float64")),
    "gaussian": ({"shape": (5,), "std": 2}, M((5,), "float64")),
    "load": ({}, Unshaped()),
    "randperm": ({"n": 2**40}, M((2**40,), "int64")),
    "randint": ({"low": 0, "high": 2**40, "shape": (2,)}, M((2,), "int64")),
    "random": ({"x": M((None, 2), "int16")}, M((None, 2), "int16")),
    "partial_recv": ({**RECEIVE, "num": 4, "id": 3}, M((4, 8), "float32")),
    "p_recv": (RECEIVE, M((4, 8), "float32")),
    "p_recv_array": (RECEIVE, Unshaped(np.dtype("float32"))),
    "recv_v2": ({**RECEIVE, "ring_id": 2}, M((4, 8), "float32")),
    "seed": ({"seed": 5}, M((1,), "int32")),
    "truncated_gaussian_random": ({"shape": 3, "dtype": "float32"}, M((3,), "float32")),
    "uniform": ({"shape": [0, 2]}, M((0, 2), "float64")),
    "tril_indices": ({"rows": 50_000, "cols": 50_000}, M((2, 1_250_025_000), "int64")),
    "triu_indices": ({"rows": 50_000, "offset": 1}, M((2, 1_249_975_000), "int64")),
    "read_file": ({"filename": "no such file"}, M((None,), "uint8")),
}


def changed(op, **change):
    return infer(op, **{**VALID[op][0], **change})


@pytest.mark.parametrize("op", VALID)
def test_results(op):
    assert changed(op) == VALID[op][1]


def test_none_of_them_loads_numba():
    script = """
        from tests.test_nullary import VALID, changed
        print(len([*map(changed, VALID)]), {"numba", "llvmlite", "ml_dtypes"} & {*sys.modules})
    """
    assert processes.run(script) == "25 set()"


@pytest.mark.parametrize(
    ("op", "change", "shape"),
    [
        ("arange", {"stop": INT}, (None,)),
        ("range", {"step": M((1,), "float32")}, (None,)),
        ("eye", {"N": INT, "M": 2}, (None, 2)),
        ("create", {"shape": M((2,), "int32")}, (None, None)),
        ("gaussian", {"shape": (INT, 3)}, (None, 3)),
        ("randperm", {"n": INT}, (None,)),
        ("tril_indices", {"offset": INT}, (2, None)),
        ("p_recv", {"out_shape": (), "dynamic_shape": True}, None),
        ("recv_v2", {"dynamic_shape": True}, None),
    ],
)
def test_what_a_tensor_or_a_message_decides_is_unknown(op, change, shape):
    assert changed(op, **change).shape == shape


RECEIVERS = ("p_recv", "p_recv_array", "recv_v2", "partial_recv")
SHAPED = [op for op in VALID if "shape" in VALID[op][0] and op != "create_vec_shape"]


@pytest.mark.parametrize(
    ("op", "change", "error"),
    [
        *[(op, {"shape": (3, -2)}, ShapeError) for op in SHAPED],
        *[(op, {"shape": (2.0,)}, ArgumentError) for op in SHAPED],
        *[(op, {"peer": -1}, RangeError) for op in RECEIVERS],
        *[(op, {"out_shape": shape}, ShapeError) for op in RECEIVERS for shape in [(), (4, 0)]],
        *[
            (op, {"stop": x}, RangeError)
            for op in ("arange", "range")
            for x in (math.inf, math.nan)
        ],
        *[(op, {"step": 0}, RangeError) for op in ("arange", "range")],
        ("recv_v2", {"ring_id": -1}, RangeError),
        ("comm_init_all", {"devices": [-1]}, RangeError),
        ("partial_recv", {"num": 0}, RangeError),
        ("partial_recv", {"id": 4}, RangeError),
        ("partial_recv", {"num": 5}, ShapeError),
        ("create_base", {"layout": "HW"}, RangeError),
        ("create_array", {"dtype": "str"}, DTypeError),
        ("eye", {"N": 2.7}, ArgumentError),
        ("eye", {"M": -1}, ShapeError),
        ("gaussian", {"std": -1}, RangeError),
        ("gaussian", {"dtype": "int32"}, DTypeError),
        ("truncated_gaussian_random", {"b": -3}, RangeError),
        ("truncated_gaussian_random", {"a": 9, "b": 10}, RangeError),
        ("uniform", {"high": -1}, RangeError),
        ("uniform", {"high": 1e5, "dtype": "float16"}, RangeError),
        ("uniform", {"seed": -1}, RangeError),
        ("randint", {"high": 0}, RangeError),
        ("randint", {"high": 2**40, "dtype": "int32"}, RangeError),
        ("randperm", {"n": -1}, ShapeError),
        ("seed", {"seed": 1.5}, ArgumentError),
        ("tril_indices", {"rows": -1}, ShapeError),
        ("assign_value", {"values": [1, 2]}, ShapeError),
        ("assign_value", {"values": [300] * 6}, RangeError),
        ("read_file", {"filename": 0}, ArgumentError),
    ],
)
def test_a_refusal_names_the_op_and_the_argument(op, change, error):
    with pytest.raises(error, match=f"^{op}: argument.*'{next(iter(change))}'"):
        changed(op, **change)


@pytest.mark.parametrize(
    ("op", "change"),
    [
        *[(op, {"shape": (2**32, 2**31)}) for op in SHAPED],
        *[("arange", {"stop": stop}) for stop in (1e30, 10**5000)],
        ("range", {"start": -1e308, "stop": 1e308}),
        ("eye", {"N": 2**32}),
        ("triu_indices", {"rows": 2**32}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_counts_past_int64_are_refused(op, change):
    with pytest.raises(ShapeError, match=r"2\*\*63"):
        changed(op, **change)


def test_unknown_ops_and_arguments():
    with pytest.raises(ArgumentError, match="argument 'op' is 'nothing'"):
        infer("nothing")
    with pytest.raises(ArgumentError, match=r"^p_recv: .*it takes peer, dtype"):
        infer("p_recv", rank=1)
    assert infer("sum", M((2, None), "int8"), axis=0) == M((None,), "int64")


def test_arange_has_numpys_length_whatever_the_dtype():
    draw = random.Random(0)
    cases = [(1, 1.3, 0.1), (0, 1.5, 1), (0, 3, 0.5), (-2e9, 2e9, 1e9), (0, 1e-300, 1e300)]
    for _ in range(500):
        cases.append(
            (*[draw.randint(-30, 30) / 10 for _ in "ab"], draw.choice([0.1, -0.3, 0.7, 1]))
        )
    for case, dtype in itertools.product(cases, ["float16", "float32", "int32"]):
        assert infer("arange", *case, dtype).shape == np.arange(*case).shape


def test_integer_ranges_of_any_size_are_exact():
    draw = random.Random(0)
    for _ in range(500):
        step = draw.choice([-1, 1]) * (draw.getrandbits(draw.randint(1, 150)) + 1)
        start = draw.getrandbits(200)
        stop = start + step * draw.randint(-5, 2**60) + draw.randint(-1, 1)
        assert infer("arange", start, stop, step).size == len(range(start, stop, step))
        closed = range(start, stop + (1 if step > 0 else -1), step)
        assert infer("range", start, stop, step).size == len(closed)
    assert infer("arange", 2**53 + 1).size == 2**53 + 1


def test_range_reaches_an_end_that_only_rounding_misses():
    assert all(infer("range", 0, n / 10, 0.1).size == n + 1 for n in range(1000))
    assert infer("range", 0, 0.2999999, 0.1).size == 3


def test_triangular_counts():
    for rows, cols, offset in itertools.product(
        range(5), range(5), [*range(-6, 7), 2**70, -(2**70)]
    ):
        gaps = [j - i for i in range(rows) for j in range(cols)]
        assert infer("tril_indices", rows, cols, offset).shape == (
            2,
            sum(g <= offset for g in gaps),
        )
        assert infer("triu_indices", rows, cols, offset).shape == (
            2,
            sum(g >= offset for g in gaps),
        )


def test_inference_leaves_the_seed_alone():
    pk.seed(1)
    expected = pk.uniform(3)
    pk.seed(1)
    for op in VALID:
        changed(op)
    pk.dropout(M((3,), "float32"))
    pk.explain(pk.uniform, 3)
    assert pk.uniform(3).tolist() == expected.tolist()
