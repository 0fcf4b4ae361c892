"""Compiles a Numba function of 64-bit integers into a C function that stands on its own."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from phikit.kernels.cpu.machine import Processor

_WORD = ir.IntType(64)


class _Collector(JITCodeLibrary):
    """Keeps what Numba lowers. Numba would optimise and assemble it for this process only."""

    modules: list[str]

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(str(module))

    def add_linking_library(self, library: Any) -> None:
        self.modules.append(library.get_llvm_str())


@global_compiler_lock
def compile_function(
    function: Callable[..., int], symbol: str, processor: Processor
) -> llvm.ModuleRef:
    """An optimised module whose one export takes and returns int64s, as `function` does."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites = True
    flags.error_model = "numpy"
    context = cpu_target.target_context
    collector = _Collector(context.codegen(), symbol)
    collector.modules = []
    arguments = (types.int64,) * function.__code__.co_argcount
    lowered = compiler.compile_extra(
        cpu_target.typing_context, context, function, arguments, types.int64, flags, {}, collector
    )

    wrapper = context.create_module(symbol)
    inner = context.declare_function(wrapper, lowered.fndesc)
    outer = ir.Function(wrapper, ir.FunctionType(_WORD, [_WORD] * len(arguments)), symbol)
    builder = ir.IRBuilder(outer.append_basic_block())
    _, result = context.call_conv.call_function(builder, inner, types.int64, arguments, outer.args)
    builder.ret(result)

    machine = processor.target_machine()
    module = llvm.parse_assembly(str(wrapper))
    for text in collector.modules:
        module.link_in(llvm.parse_assembly(text))
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = llvm.Linkage.internal
    module.verify()

    # The loops are already vectorised and unrolled, so those passes would only cost time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
