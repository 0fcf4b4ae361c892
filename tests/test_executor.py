"""The PTX executor computes what a GPU would, and catches what a GPU would get wrong."""

import functools
import math
import operator
import re
import struct
from fractions import Fraction
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic

from tests.executor import Fault, Kernel, Memory
from tests.executor.table import DTYPES, bits

pytestmark = pytest.mark.ptx

FULL_WARP = 0xFFFFFFFF


@functools.cache
def compiled(function, *argument_types) -> Kernel:
    device = SimpleNamespace(compute_capability=(9, 0))
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        signature = types.void(*argument_types)
        ptx, _ = cuda.compile(function, signature, device=False, abi="numba", cc=(9, 0))
    return Kernel(ptx, re.search(r"\.entry (\w+)", ptx)[1])


def upload(memory, array) -> int:
    address = memory.allocate(array.nbytes)
    memory.write(address, array)
    return address


def words(*values) -> list[bytes]:
    return [struct.pack("q", value) for value in values]


def run(kernel, blocks, threads, out, *inputs):
    """Launch `kernel(out, *inputs)` on pointers and integers. Returns `out` and the counters."""
    if not isinstance(kernel, Kernel):
        argument_types = [
            types.int64 if isinstance(x, int) else types.CPointer(getattr(types, x.dtype.name))
            for x in (out, *inputs)
        ]
        kernel = compiled(kernel, *argument_types)
    memory = Memory()
    address = memory.allocate(out.nbytes)
    arguments = words(address, *(x if isinstance(x, int) else upload(memory, x) for x in inputs))
    counters = kernel.launch(memory, (blocks, 1, 1), (threads, 1, 1), arguments, count=True)
    return memory.read(address, out.nbytes).view(out.dtype).reshape(out.shape), counters


def empty(*shape):
    return np.empty(shape, np.float32)


def ramp(size):
    return np.arange(size, dtype=np.float32)


def written(body: str, directives: str = "", **options) -> Kernel:
    """A kernel from PTX text, for what no compiler emits on request. `t` is the thread."""
    ptx = f""".entry k(.param .u64 address) {directives} {{
        .reg .b64 out; .reg .b32 t, r; .reg .pred p;
        ld.param.u64 out, [address]; mov.u32 t, %tid.x; mad.wide.u32 out, t, 4, out;
        {body}
    }}"""
    return Kernel(ptx, "k", **options)


@intrinsic
def load_four(typing_context, pointer, index):
    def generate(context, builder, signature, arguments):
        vector_type = ir.VectorType(ir.FloatType(), 4)
        address = builder.gep(arguments[0], [arguments[1]])
        vector = builder.load(builder.bitcast(address, vector_type.as_pointer()), align=16)
        parts = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float32, 4)(pointer, types.int64), generate


def gather(out, x, start, step):
    i = cuda.grid(1)
    out[i] = x[start + i * step]


def block_sums(out, x, start, size):
    partials = cuda.shared.array(32, types.float32)
    thread = cuda.threadIdx.x
    total = types.float32(0)
    for i in range(start + 4 * cuda.grid(1), size, 4 * cuda.gridsize(1)):
        a, b, c, d = load_four(x, i)
        total += a + b + c + d
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(FULL_WARP, total, distance)
    if thread % 32 == 0:
        partials[thread // 32] = total
    half = cuda.blockDim.x // 64
    while half:
        cuda.syncthreads()
        if thread >= half:
            return
        partials[thread] += partials[thread + half]
        half //= 2
    out[cuda.blockIdx.x] = partials[0]


def reverse(out, x, spacing, barriers):
    tile = cuda.shared.array(2048, types.float32)
    thread = cuda.threadIdx.x
    tile[thread * spacing] = x[thread]
    if barriers & 1:
        cuda.syncthreads()
    if barriers & 4:
        cuda.syncwarp()
    out[thread] = tile[(cuda.blockDim.x - 1 - thread) * spacing]
    if barriers & 2:
        cuda.syncthreads()
    if barriers & 4:
        cuda.syncwarp()
    tile[thread * spacing] = 0
    cuda.syncthreads()
    out[thread] += tile[0]


# Results


def test_reduction_with_vector_loads_shuffles_and_barriers_after_exits():
    x = np.random.default_rng(0).integers(0, 100, 400_004).astype(np.float32)
    sums, counters = run(block_sums, 150, 256, empty(150), x, 0, x.size)
    owners = np.arange(x.size) // (4 * 256) % 150
    np.testing.assert_array_equal(sums, np.bincount(owners, x))
    assert counters.bytes_loaded == {16: x.nbytes}


def test_numba_arrays_on_a_three_dimensional_grid_with_divergent_loops():
    def collatz_steps(out):
        x, y, z = cuda.grid(3)
        if z < out.shape[0] and y < out.shape[1] and x < out.shape[2]:
            n, steps = out[z, y, x], 0
            while n != 1:
                n = 3 * n + 1 if n % 2 else n // 2
                steps += 1
            out[z, y, x] = steps

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    x, memory = np.arange(1, 211).reshape(5, 6, 7), Memory()
    address = upload(memory, x)
    array = words(0, 0, x.size, x.itemsize, address, *x.shape, *x.strides)
    compiled(collatz_steps, types.int64[:, :, ::1]).launch(memory, (2, 2, 3), (5, 3, 2), array)
    assert memory.read(address, x.nbytes).view(x.dtype).tolist() == list(map(steps, range(1, 211)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(dtype):
    def functions(out, x, y):
        i = cuda.grid(1)
        a, b = x[i], y[i]
        results = (
            *(math.fmod(a, b), math.pow(a, b), math.atan2(a, b), math.hypot(a, b), math.exp(a)),
            *(math.log(a), math.sin(a), math.cos(a), math.erf(a), math.tanh(a)),
        )
        for k in range(10):
            out[k * cuda.gridsize(1) + i] = results[k]

    rng = np.random.default_rng(1)
    # Huge arguments take the trigonometric slow path, with its calls, tables and carry chains.
    x, y = (rng.normal(size=(2, 512)) * 10.0 ** rng.choice([-20, 0, 0, 1, 25], (2, 512))).astype(
        dtype
    )
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal]
    x[:64], y[:64] = np.repeat(edges, 8), np.tile(edges, 8)
    out, _ = run(functions, 4, 128, np.empty((10, 512), dtype), x, y)
    a, b = x.astype(np.float64), y.astype(np.float64)
    with np.errstate(all="ignore"):
        binary = [f(a, b) for f in (np.fmod, np.power, np.arctan2, np.hypot)]
        unary = [f(a) for f in (np.exp, np.log, np.sin, np.cos, np.vectorize(math.erf), np.tanh)]
        expected = np.array(binary + unary).astype(dtype)
    np.testing.assert_array_equal(out[0], expected[0])
    info = np.finfo(dtype)
    np.testing.assert_allclose(out, expected, rtol=4 * info.eps, atol=2 * info.smallest_subnormal)


def test_shuffles_and_votes():
    def exchange(out):
        t = types.int32(cuda.threadIdx.x)
        out[t] = cuda.shfl_up_sync(FULL_WARP, t, 3)
        out[t + 64] = cuda.shfl_down_sync(FULL_WARP, t, 3)
        out[t + 128] = cuda.shfl_xor_sync(FULL_WARP, t, 5)
        out[t + 192] = cuda.shfl_sync(FULL_WARP, t, 7)
        out[t + 256] = cuda.ballot_sync(FULL_WARP, t < 35)
        out[t + 320] = cuda.all_sync(FULL_WARP, t < 35) + 2 * cuda.any_sync(FULL_WARP, t == 40)

    out, _ = run(exchange, 1, 64, np.empty((6, 64), np.int32))
    t = np.arange(64)
    up, down = np.where(t % 32 < 3, t, t - 3), np.where(t % 32 > 28, t, t + 3)
    expected = [up, down, t ^ 5, t & 32 | 7, np.where(t < 32, -1, 7), np.where(t < 32, 1, 2)]
    np.testing.assert_array_equal(out, expected)


def test_shuffle_waits_for_lanes_that_are_further_down_the_program():
    kernel = written("""
        setp.lt.u32 p, t, 16; @p bra LATE;
        BACK: shfl.sync.bfly.b32 r, t, 16, 31, -1; st.global.u32 [out], r; ret;
        LATE: @p add.u32 t, t, 100; @!p trap; bra BACK;""")
    out, _ = run(kernel, 1, 32, np.empty(32, np.int32))
    assert out.tolist() == [*range(16, 32), *range(100, 116)]


def test_one_generic_load_reaches_constant_shared_and_local_memory():
    primes = np.array([2, 3, 5], np.int32)

    def pick(out):
        t = cuda.threadIdx.x
        shared, local = cuda.shared.array(3, types.int32), cuda.local.array(3, types.int32)
        shared[t], local[t] = 10, 20
        source = cuda.const.array_like(primes) if t == 2 else shared if t else local
        out[t] = source[t]

    out, counters = run(pick, 1, 3, np.empty(3, np.int32))
    assert out.tolist() == [20, 10, 5]
    assert counters.instructions["ld.u32"] == 1


def test_chosen_blocks_of_a_huge_array():
    memory, size = Memory(), 10**10
    x, out = memory.allocate(4 * size), memory.allocate(4 * size)
    last = 4 * (size - 256)
    memory.write(x + last, ramp(256))
    pointer = types.CPointer(types.float32)
    kernel = compiled(gather, pointer, pointer, types.int64, types.int64)
    grid = (size // 256, 1, 1)
    kernel.launch(memory, grid, (256, 1, 1), words(out, x, 0, 1), blocks=[(grid[0] - 1, 0, 0)])
    np.testing.assert_array_equal(memory.read(out + last, 1024).view(np.float32), ramp(256))
    with pytest.raises(Fault, match="unwritten"):
        memory.read(out + last - 1, 2)


# Single instructions


def evaluate(opcode: str, result_type: str, *operands: np.ndarray) -> np.ndarray:
    """Run one instruction, a thread for each element."""
    out = np.empty(len(operands[0]), DTYPES[result_type])
    names = [f"v{i}" for i in range(1 + len(operands))]
    lines = [".reg .b64 at; .reg .b32 t; mov.u32 t, %tid.x;"]
    for name, array in reversed(list(zip(names, (out, *operands), strict=True))):
        lines.append(f".reg .b{8 * array.itemsize} {name}; ld.param.u64 at, [{name}_address];")
        lines.append(f"mad.wide.u32 at, t, {array.itemsize}, at;")
        if array is not out:
            lines.append(f"ld.global.b{8 * array.itemsize} {name}, [at];")
    lines.append(f"{opcode} {', '.join(names)}; st.global.b{8 * out.itemsize} [at], v0;")
    parameters = ", ".join(f".param .u64 {name}_address" for name in names)
    kernel = Kernel(f".entry k({parameters}) {{ {' '.join(lines)} }}", "k")
    return run(kernel, 1, len(out), out, *operands)[0]


def truncated_quotient(a, b):
    return math.trunc(Fraction(a, b))


@pytest.mark.parametrize("type_", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_integer_arithmetic_matches_python(type_):
    info = np.iinfo(DTYPES[type_])
    edges = [info.min or 2, info.max, 1, 7, ~info.dtype.type(0), ~info.dtype.type(6)]
    a, b = np.random.default_rng(2).integers(info.min, info.max, (2, 200), info.dtype)
    a[:36], b[:36] = np.array([(x, y) for x in edges for y in edges], info.dtype).T
    references = {
        "mul.lo": operator.mul,
        "mul.hi": lambda x, y: x * y >> info.bits,
        "div": truncated_quotient,
        "rem": lambda x, y: x - y * truncated_quotient(x, y),
        "min": min,
    }
    for name, reference in references.items():
        expected = [reference(int(x), int(y)) % 2**info.bits for x, y in zip(a, b, strict=True)]
        assert bits(evaluate(f"{name}.{type_}", type_, a, b)).tolist() == expected, name


def rounded(exact: Fraction, dtype, mode: str) -> float:
    """Round by the definition, for results in the finite range."""
    info = ml_dtypes.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    to_integer = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    return float(to_integer(exact / unit) * unit)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(
    ("name", "result_type", "source_type", "exact"),
    [
        ("fma", "f32", "f32", lambda a, b, c: a * b + c),
        ("fma", "f64", "f64", lambda a, b, c: a * b + c),
        ("sub", "f32", "f32", lambda a, b: a - b),
        ("add", "f64", "f64", lambda a, b: a + b),
        ("mul", "f32", "f32", lambda a, b: a * b),
        ("div", "f32", "f32", lambda a, b: a / b),
        ("cvt", "f32", "f64", lambda a: a),
        ("cvt", "f16", "f32", lambda a: a),
        ("cvt", "bf16", "f64", lambda a: a),
        ("cvt", "f32", "s64", lambda a: a),
        ("cvt", "f64", "s64", lambda a: a),
    ],
)
def test_rounding_matches_exact_arithmetic(name, result_type, source_type, exact, mode):
    rng = np.random.default_rng(3)
    shape = (exact.__code__.co_argcount, 100)
    if source_type == "s64":
        operands = rng.integers(-(2**63), 2**63, shape)
    else:
        operands = rng.normal(size=shape) * 2.0 ** rng.integers(-30, 10, shape)
        operands = operands.astype(DTYPES[source_type])
    opcode = f"{name}.{mode}.{result_type}" + (f".{source_type}" if name == "cvt" else "")
    out = evaluate(opcode, result_type, *operands)
    expected = [rounded(exact(*map(Fraction, row)), out.dtype, mode) for row in operands.T.tolist()]
    assert out.astype(np.float64).tolist() == expected


NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("opcode", "type_names", "operands", "expected"),
    [
        ("shl.b32", "u32 u32 u32", (1, 32), 0),
        ("shr.s16", "s16 s16 u32", (-8, 65536), -1),
        ("shf.l.wrap.b32", "u32 u32 u32 u32", (0xAB000000, 0x12, 40), 0x12AB),
        ("shf.r.clamp.b32", "u32 u32 u32 u32", (1, 2, 40), 2),
        ("bfe.u32", "u32 u32 u32 u32", (0xABCD, 4, 8), 0xBC),
        ("bfe.s32", "s32 s32 u32 u32", (0xABCD, 4, 8), -0x44),
        ("bfe.s32", "s32 s32 u32 u32", (-(2**31), 28, 8), -8),
        ("bfi.b64", "u64 u64 u64 u32 u32", (0x1F5, 2**64 - 1, 56, 4), 0xF5FFFFFFFFFFFFFF),
        ("prmt.b32", "u32 u32 u32 u32", (0x83020100, 0x07060504, 0xB371), 0xFF830701),
        ("lop3.b32", "u32 u32 u32 u32 u32", (0xF0, 0xCC, 0xAA, 0x1E), 0x1E),
        ("clz.b64", "u32 u64", (2**40,), 23),
        ("popc.b64", "u32 u64", (2**64 - 2,), 63),
        ("brev.b32", "u32 u32", (0x103,), 0xC0800000),
        ("bfind.s32", "s32 s32", (-1,), -1),
        ("bfind.shiftamt.u32", "u32 u32", (5,), 29),
        ("mul.wide.s32", "s64 s32 s32", (-(2**31), 3), -3 * 2**31),
        ("cvt.s32.s8", "s32 s32", (0x180,), -128),
        ("cvt.sat.u8.s32", "u16 s32", (300,), 255),
        ("cvt.rzi.s32.f32", "s32 f32", (3e9,), 2**31 - 1),
        ("cvt.rzi.u64.f64", "u64 f64", (-5.0,), 0),
        ("cvt.rzi.s32.f32", "s32 f32", (NAN,), 0),
        ("cvt.rzi.s64.f64", "s64 f64", (NAN,), -(2**63)),
        ("cvt.rni.f32.f32", "f32 f32", (2.5,), 2.0),
        ("cvt.sat.f32.f32", "f32 f32", (NAN,), 0.0),
        ("cvt.rn.f16.f32", "f16 f32", (65520.0,), INF),
        ("cvt.rz.f16.f32", "f16 f32", (1e9,), 65504.0),
        ("cvt.rn.bf16.f32", "u16 f32", (NAN,), 0x7FFF),
        ("cvt.rn.f16x2.f32", "u32 f32 f32", (1.0, -2.0), 0x3C00C000),
        ("cvt.rn.bf16x2.f32", "u32 f32 f32", (1.0, -2.0), 0x3F80C000),
        ("cvt.rn.satfinite.e4m3x2.f32", "u16 f32 f32", (INF, -1.0), 0x7EB8),
        ("cvt.rn.f16x2.e5m2x2", "u32 u16", (0x3CC0,), 0x3C00C000),
        ("add.f16x2", "u32 u32 u32", (0x3C004000, 0x3C004000), 0x40004400),
        ("min.f32", "f32 f32 f32", (0.0, -0.0), -0.0),
        ("max.f64", "f64 f64 f64", (0.0, -0.0), 0.0),
        ("max.f32", "f32 f32 f32", (1.0, NAN), 1.0),
        ("max.NaN.f32", "u32 f32 f32", (1.0, NAN), 0x7FFFFFFF),
        ("add.rm.f32", "f32 f32 f32", (1.0, -1.0), -0.0),
        ("mul.ftz.f32", "f32 f32 f32", (-1e-20, 1e-20), -0.0),
        ("copysign.f32", "f32 f32 f32", (-1.0, 3.0), -3.0),
        # Rounding to float64 first would land on a tie, and then go down to even.
        ("fma.rn.f32", "f32 f32 f32 f32", (1 + 2**-12, 1 + 2**-12, 2**-80), 1 + 2**-11 + 2**-23),
        ("cvt.rn.f32.s64", "f32 s64", (2**60 + 2**36 + 1,), 2.0**60 + 2.0**37),
    ],
)
def test_edge_values(opcode, type_names, operands, expected):
    result_type, *operand_types = type_names.split()
    arrays = [np.array([x], DTYPES[t]) for x, t in zip(operands, operand_types, strict=True)]
    out = evaluate(opcode, result_type, *arrays)
    assert bits(out) == bits(np.array([expected], out.dtype))


# Faults


@pytest.mark.parametrize(("start", "thread"), [(1, r"\(31, 0, 0\) of block \(1,"), (-1, r"\(0, ")])
def test_out_of_bounds_load_names_instruction_and_thread(start, thread):
    with pytest.raises(Fault, match=rf"(?s)out-of-bounds.*ld\.global.*thread {thread}"):
        run(gather, 2, 32, empty(64), ramp(64), start, 1)


def test_store_that_overhangs_by_one_byte():
    with pytest.raises(Fault, match=r"(?s)out-of-bounds.*st\.global"):
        run(written("st.global.u32 [out], t;"), 1, 32, np.empty(127, np.uint8))


def test_out_of_bounds_shared_access():
    with pytest.raises(Fault, match=r"out-of-bounds.*shared"):
        run(reverse, 2, 33, empty(33), ramp(33), 64, 3)


def test_misaligned_vector_load():
    with pytest.raises(Fault, match="misaligned access of 16 bytes"):
        run(block_sums, 1, 64, empty(1), ramp(512), 2, 256)


@pytest.mark.parametrize(
    ("threads", "spacing", "barriers", "message"),
    [
        (64, 1, 2, "this read and another thread's write"),
        (64, 1, 1, "this write and another thread's read"),
        (64, 0, 3, "this write and another thread's write"),
        (64, 1, 4, "this read and another thread's write"),
        (32, 1, 2, "this read and another thread's write"),
    ],
)
def test_missing_barrier(threads, spacing, barriers, message):
    with pytest.raises(Fault, match=f"race.*{message}"):
        run(reverse, 1, threads, empty(threads), ramp(threads), spacing, barriers)


@pytest.mark.parametrize(("threads", "barriers"), [(64, 3), (32, 4)])
def test_block_and_warp_barriers_order_shared_accesses(threads, barriers):
    out, _ = run(reverse, 1, threads, empty(threads), ramp(threads), 1, barriers)
    np.testing.assert_array_equal(out, ramp(threads)[::-1])


SHARED = ".shared .align 4 .b8 s[16]; setp.eq.u32 p, t, 63; "


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ld.global.u32 r, [out];", "read of unwritten memory"),
        ("st.global.u16 [out], t; ld.global.u32 r, [out];", "read of unwritten memory"),
        (SHARED + "@p st.shared.u16 [s], t; @p ld.shared.u32 r, [s];", "unwritten shared"),
        (SHARED + "@p st.shared.v2.u32 [s], {t, t};", "misaligned"),
        (
            SHARED + "@p st.shared.u32 [s], t; bar.sync 0;"
            "ld.shared.u32 r, [s]; @p st.shared.u32 [s], r;",
            "write and another thread's read",
        ),
        (".local .align 4 .b8 a[8]; st.local.u32 [a+8], t;", "out-of-bounds.*local"),
        ("and.b64 out, out, -8; st.global.u32 [out], t;", "global-memory race"),
        ("st.global.u32 [out], t; xor.b64 out, out, 4; st.global.u32 [out], t;", "memory race"),
        ("shfl.sync.down.b32 r, t, 1, 31, 0xFFFF;", "omits the thread itself"),
        ("setp.gt.u32 p, t, 15; @p ret; shfl.sync.down.b32 r, t, 1, 31, -1;", "inactive lane"),
        ("setp.gt.u32 p, t, 15; @p ret; shfl.sync.up.b32 r, t, 1, 0, 0xFFFE;", "member mask"),
        ("setp.lt.u32 p, t, 16; @p bar.warp.sync -1; bar.sync 0;", "never arrives"),
        ("setp.lt.u32 p, t, 32; @p bar.sync 0; @!p bar.sync 0;", "divergent barrier"),
        ("AGAIN: bra AGAIN;", "endless loop"),
        ("frobnicate.b32 r, t;", "unknown opcode"),
        ("add.sat.u32 r, t, t;", "unknown opcode or modifier"),
        ("ld.global.acquire.u32 r, [out];", "unknown opcode or modifier"),
    ],
)
def test_planted_defects(body, message):
    with pytest.raises(Fault, match=message):
        run(written(body, step_limit=1000), 1, 64, empty(64))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block": (1025, 1, 1)}, "block is"),
        ({"block": (32, 32, 2)}, "more than 1024"),
        ({"grid": (1, 65536, 1)}, "grid is"),
        ({"grid": (0, 1, 1)}, "grid is"),
        ({"blocks": [(1, 0, 0)]}, "outside the grid"),
        ({"arguments": []}, "arguments"),
        ({"arguments": [bytes(4)]}, "arguments"),
        ({"directives": ".maxntid 16, 1, 1"}, "more than 16"),
        ({"body": ".shared .b8 s[49153];"}, "static shared"),
    ],
)
def test_bad_launch(change, message):
    launch = {"grid": (1, 1, 1), "block": (32, 1, 1), "arguments": words(0)} | change
    kernel = written(launch.pop("body", "ret;"), launch.pop("directives", ""))
    with pytest.raises(Fault, match=f"bad launch.*{message}"):
        kernel.launch(Memory(), **launch)


def test_blocks_race_in_global_memory_whatever_barriers_they_pass():
    kernel = written("""mov.u32 r, %ctaid.x; setp.eq.u32 p, r, 0;
        @p st.global.u32 [out], r; bar.sync 0; @!p st.global.u32 [out], r;""")
    with pytest.raises(Fault, match="global-memory race"):
        run(kernel, 2, 32, empty(32))


def test_use_after_free():
    memory = Memory()
    address = upload(memory, ramp(32))
    memory.free(address)
    with pytest.raises(Fault, match="freed"):
        written("ld.global.u32 r, [out];").launch(memory, (1, 1, 1), (32, 1, 1), words(address))
    with pytest.raises(Fault, match="bad free"):
        memory.free(address)


# Counters


@pytest.mark.parametrize(
    ("start", "step", "by_request", "by_block", "distinct"),
    [
        (0, 1, 16, 16, 16),
        (1, 1, 20, 18, 17),  # Each warp, each block and the whole range overhang by one sector.
        (0, 2, 32, 32, 32),
        (0, 100, 128, 128, 128),
        (0, 0, 4, 2, 1),
    ],
)
def test_sectors(start, step, by_request, by_block, distinct):
    _, counters = run(gather, 2, 64, empty(128), ramp(12800), start, step)
    assert counters.sectors_loaded == by_request
    assert counters.block_sectors_loaded == by_block
    assert counters.distinct_sectors_loaded == distinct
    assert counters.sectors_stored == counters.distinct_sectors_stored == 16
    assert counters.bytes_loaded == counters.bytes_stored == {4: 512}


@pytest.mark.parametrize(("spacing", "replays"), [(1, 0), (2, 1), (32, 31), (31, 0)])
def test_bank_conflicts(spacing, replays):
    _, counters = run(reverse, 1, 64, empty(64), ramp(64), spacing, 3)
    # Two warps make three spaced accesses each; the broadcast read is free.
    assert counters.bank_conflicts == 2 * 3 * replays


def test_instructions_count_once_for_each_warp_that_runs_them():
    kernel = written("st.global.u32 [out], t; setp.gt.u32 p, t, 32; @p ret; div.u32 r, t, 3;")
    _, counters = run(kernel, 5, 70, empty(70))
    assert counters.warps == counters.instructions["st.global.u32"] == 15
    assert counters.instructions["div.u32"] == 10


def test_bytes_in_flight_end_at_the_first_use_and_do_not_add_up():
    body = """st.global.u32 [out], t; .reg .b32 a, b, c;
        ld.global.u32 a, [out]; ld.global.u32 b, [out]; mov.b32 c, a; ld.global.u16 r, [out];
        add.u32 r, c, 1; ld.global.u32 a, [out]; ld.global.u32 b, [out];"""
    _, counters = run(written(body), 1, 32, empty(32))
    assert counters.bytes_in_flight == 10
    doubled = counters + counters
    assert (doubled.bytes_in_flight, doubled.warps, doubled.bytes_loaded[2]) == (10, 2, 128)
