"""The CPU kernels are vector code on x86-64 and on Arm, and are right on any processor."""

import re

import llvmlite.binding as llvm
import pytest

import phikit as pk
from phikit.kernels.cpu.machine import Processor
from phikit.kernels.cpu.program import compile_variant
from phikit.ops.replaying import observer
from tests import processes

X86 = Processor("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")
ARM = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")

# The op, its operands, and what must appear for x86 and for Arm.
KERNELS = [
    (pk.add, "float32", 2, r"vaddps.*ymm", r"fadd\s+v\d+\.4s"),
    (pk.multiply, "float16", 2, r"vcvtph2ps.*ymm", r"fmul\s+v\d+\.8h"),
    (pk.maximum, "int8", 2, r"vpmaxsb.*ymm", r"smax\s+v\d+\.16b"),
    (pk.pow, "float32", 2, r"vfmadd\d+ps.*ymm", r"fmla\s+v\d+\.4s"),
    (pk.floor_divide, "int32", 2, r"vdivpd.*ymm", r"fdiv\s+v\d+\.2d"),
    (pk.sum, "bfloat16", 1, r"vaddps.*ymm", r"fadd\s+v\d+\.4s"),
    (pk.max, "float32", 1, r"vpmaxsd.*ymm", r"smax\s+v\d+\.4s"),
]


def assembly(op, operands, processor):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(processor.triple)
    except RuntimeError:
        pytest.skip("this llvmlite was built without that architecture")
    token = observer.set(lambda plan: plan.program.schedule.variant)
    try:
        variant = op(*operands)
    finally:
        observer.reset(token)
    return processor.target_machine().emit_assembly(compile_variant(variant, "kernel", processor))


@pytest.mark.parametrize(("op", "dtype", "count", "on_x86", "on_arm"), KERNELS)
@pytest.mark.parametrize("processor", [X86, ARM], ids=["x86", "arm"])
def test_kernels_are_vector_code(processor, op, dtype, count, on_x86, on_arm):
    text = assembly(op, [pk.MetaTensor((10_000,), dtype)] * count, processor)
    assert re.search(on_x86 if processor is X86 else on_arm, text)
    assert not re.search(r"^\s+(callq?|bl)\s", text, re.MULTILINE)


def test_a_processor_without_float16_or_fma_instructions():
    script = """
        x = np.arange(1, 2**15 - 1024, dtype=np.uint16).view(np.float16)
        with np.errstate(over="ignore"):
            assert np.array_equal(pk.add(x, x[::-1]), x + x[::-1])
        y = x.astype(np.float32)
        assert np.array_equal(pk.remainder(y, 0.3), y % 0.3)
        assert np.allclose(pk.pow(y, 1.7), y**1.7, rtol=3e-7, atol=0)
    """
    processes.run(script, NUMBA_CPU_NAME="generic")
