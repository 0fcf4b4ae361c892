"""This processor, and the loading of object code for it. A cached kernel needs no Numba."""

import ctypes
import functools
import hashlib
import itertools
import os
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from phikit import loading
from phikit.kernels.cache import cached


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    def target_machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(
            self.name, self.features, reloc="pic", codemodel="small"
        )

    @property
    def converts_float16(self) -> bool:
        return "+f16c" in self.features or self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def host() -> Processor:
    """The processor to compile for. Numba's variables override it, as they do for Numba."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", features)
    return Processor(llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features)


def keep_forever[Kept](thing: Kept) -> Kept:
    """Spare an object from being freed at exit, when other threads may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


@functools.cache
def _linker() -> Any:
    # llvmlite's MCJIT memory manager aborts on some objects that have a global offset table.
    return keep_forever(llvm.create_lljit_compiler(host().target_machine(), use_jit_link=True))


_addresses: dict[str, int] = {}
_serial = itertools.count()


def load(key: str, build: Callable[[str], llvm.ModuleRef]) -> int:
    """The address of the function that `key` names. `build` defines it under a given symbol."""
    with loading.undisturbed():
        if key not in _addresses:
            symbol = "phikit_" + hashlib.sha256(key.encode()).hexdigest()[:32]
            code = cached(
                f"{host()} {key}", lambda: host().target_machine().emit_object(build(symbol))
            )
            library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            # A name cannot be used twice, even if an interrupt ended the first try.
            linked = library.export_symbol(symbol).link(_linker(), f"{symbol} {next(_serial)}")
            _addresses[key] = keep_forever(linked)[symbol]
        return _addresses[key]


@functools.cache
def load_function(name: str) -> int:
    """The address of "module:function", compiled from 64-bit integers to one."""

    def build(symbol: str) -> llvm.ModuleRef:
        from phikit.kernels.cpu.compiler import compile_function

        return compile_function(pkgutil.resolve_name(name), symbol, host())

    return load(name, build)
