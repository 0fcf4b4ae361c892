"""The CUDA kernels move no more than they must, and assemble without spills."""

import inspect

import numpy as np
import pytest

import phikit as pk
from benchmarks.cases import DTYPES
from benchmarks.gpu_cases import CASES, FUSED_CASES, FUSED_DTYPES
from benchmarks.gpu_counters import executed, inputs_of, launches_of, measure, resources_of
from phikit import dispatch
from phikit.dtypes import NAMES
from phikit.kernels.cuda.program import binary_for

BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum"]
BINARY += ["remainder", "floor_divide", "pow"]
REDUCTIONS = ["sum", "nansum", "mean", "prod", "max", "min", "all", "any"]
CAPABILITIES = [(8, 0), (9, 0), (10, 0)]

QUICK = {
    "float32": [
        "dense, odd",
        "row broadcast",
        "inner dim of 3",
        "x + y.T",
        "x + y.T, odd",
        "x + y.T, 3 rows",
        "everything",
        "rows, odd",
        "rows of 5",
        "columns, odd",
        "tall-skinny, 3 wide",
        "middle axis, odd",
        "NCHW, odd",
    ],
    "int8": ["dense", "reversed", "columns"],
    "float16": ["row broadcast", "tall-skinny"],
}
# docs/cuda-kernels.md explains these.
KNOWN_MISSES = {
    ("x + y.T, odd", 1): ["sectors", "in flight"],
    ("x + y.T, odd", 2): ["sectors"],
    ("columns, odd", 1): ["sectors"],
    ("middle axis, odd", 1): ["in flight"],
}


QUICK_FUSED = {
    "float32": ["softmax, odd", "layer_norm, rows of 5", "squared_distance, transposed"],
    "bfloat16": ["rms_norm, transposed", "adam_step, dense", "pk.argmax, dense"],
}
KNOWN_FUSED_MISSES = {
    **{
        (layout, dtype): ["sectors"]
        for dtype in FUSED_DTYPES
        for layout in [
            "rms_norm, dense",
            "layer_norm, dense",
            "layer_norm, odd",
            "layer_norm, rows of 20,000",
            "layer_norm, 3 long rows",
            "softmax, 3 long rows",
        ]
    },
    ("layer_norm, transposed", "float32"): ["sectors"],
    ("column_variance, dense", "bfloat16"): ["sectors"],
    ("softmax, rows of 20,000", "bfloat16"): ["in flight"],
}


def case(*values, quick):
    return pytest.param(*values, marks=() if quick else pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [case(name, d, quick=name in QUICK.get(d, ())) for d in DTYPES for name in CASES],
)
def test_targets(ptx, layout, dtype):
    figures = measure(ptx, CASES[layout], dtype)
    itemsize = ptx.sparse(1, dtype).nbytes
    assert figures.misses() == KNOWN_MISSES.get((layout, itemsize), []), figures


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [case(name, d, quick=name in QUICK_FUSED[d]) for d in FUSED_DTYPES for name in FUSED_CASES],
)
def test_fused_targets(ptx, layout, dtype):
    figures = measure(ptx, FUSED_CASES[layout], dtype)
    assert figures.misses() == KNOWN_FUSED_MISSES.get((layout, dtype), []), figures
    assert figures.launch_sectors <= 1.001 or figures.launches > 1


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_tiles_have_no_bank_conflicts(ptx, dtype):
    x = ptx.sparse((256, 256), dtype)
    with ptx.driver.options(count=True):
        pk.add(x, x.T)
    counters = ptx.driver.counters
    assert executed(counters.instructions.items(), r"ld\.shared") > 0
    assert counters.bank_conflicts == 0


def calls_of(ptx, op, dtype):
    """Arguments that reach each kernel of an op, in the forms that need the most registers."""
    x = ptx.sparse((1024, 1024), dtype)
    if op in BINARY:
        return [(x[:, 1:], x[0, 1:]), (x[0], x[1]), (x, x.T)]
    narrow = ptx.sparse((2**16, 15), dtype)
    return [(x[:, 1:], 1), (narrow, 0), (narrow, 1), (x[:8], 0)]


@pytest.mark.parametrize("op", BINARY + REDUCTIONS)
def test_float32_kernel_has_no_float64_and_no_integer_division(ptx, op):
    [launch, *_] = launches_of(getattr(pk, op), *calls_of(ptx, op, "float32")[0])
    opcodes = [(word, 1) for word in binary_for(launch, (9, 0)).ptx.split()]
    assert executed(opcodes, r"ld\.global") > 0
    assert executed(opcodes, r"[a-z.]+\.f64|(div|rem)\.[su]") == 0


def heaviest(op, dtype):
    return (op, dtype) in {("pow", "float16"), ("floor_divide", "int64"), ("sum", "int8")}


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        case(op, dtype, quick=heaviest(op, dtype))
        for op in ("add", "floor_divide", "pow", "sum", "prod", "max")
        for dtype in NAMES
        if not (op == "floor_divide" and dtype.startswith("complex"))
    ],
)
def test_no_spills(ptx, op, dtype, capability):
    for arguments in calls_of(ptx, op, dtype):
        for launch in launches_of(getattr(pk, op), *arguments):
            assert resources_of(launch, capability).spilled_bytes == 0, launch.variant


@pytest.mark.parametrize("capability", CAPABILITIES, ids=str)
@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        case(name, d, quick=(name, d) == ("pk.log_softmax, transposed", "float32"))
        for d in FUSED_DTYPES
        for name in FUSED_CASES
    ],
)
def test_no_spills_in_fused_kernels(ptx, layout, dtype, capability):
    fused = FUSED_CASES[layout]
    for launch in launches_of(fused.op, *inputs_of(ptx, fused, dtype)):
        assert resources_of(launch, capability).spilled_bytes == 0, launch.variant


@pytest.mark.parametrize("shape", [(200, 2**14), (5000, 15)], ids=str)
def test_long_chain_takes_fewer_elements_at_a_time(ptx, shape):
    @pk.fuse
    def log_share(x):
        weights = pk.gelu(x) ** 1.3
        return pk.log(weights / pk.sum(weights, 1, keepdims=True))

    [launch] = launches_of(log_share, ptx.sparse(shape, "float32"))
    assert resources_of(launch).spilled_bytes == 0


ON_OWN_LOOPS = [op for op in pk.__all__ if op in dispatch.ops and not dispatch.ops[op].is_library]
FLOAT_OPS = [op for op in ON_OWN_LOOPS if not op.startswith("bitwise")]


@pytest.mark.parametrize("op", [case(op, quick=op in ("sin", "lgamma")) for op in FLOAT_OPS])
def test_float32_op_runs_no_float64_and_spills_nothing(ptx, op):
    function, x = getattr(pk, op), ptx.put(np.linspace(-100, 100, 4096, dtype=np.float32))
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    arguments = [{"dtype": "int32"}.get(name, x) for name in required]
    function(*arguments)
    assert executed(ptx.driver.counters.instructions.items(), r".*\.f64|(div|rem)\.[su]") == 0
    for launch in launches_of(function, *arguments):
        assert [resources_of(launch, each).spilled_bytes for each in CAPABILITIES] == [0, 0, 0]
