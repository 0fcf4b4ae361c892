"""From a `@cuda.jit` kernel to PTX and a cubin, with no need of a GPU or a driver."""

import re
from typing import Any

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda, types

from phikit.arrays.driver import Binary
from phikit.dtypes import UINT32
from phikit.kernels.cuda import flat, teams, tiled
from phikit.kernels.cuda.target import Packed
from phikit.kernels.cuda.variants import THREADS, Flat, Launch, Tiled
from phikit.kernels.staging import LanesType

Capability = tuple[int, int]

_NUMBER = LanesType(UINT32, 4)


def compile_launch(launch: Launch, capability: Capability) -> Binary:
    """The kernel for this launch and for all others of its variant."""
    variant = launch.variant
    if isinstance(variant, Flat):
        kernel = flat.build(variant)
    elif isinstance(variant, Tiled):
        kernel = tiled.build(variant)
    else:
        kernel = teams.build(variant)
    table = _type_of(launch.table, types.int32 if variant.index_bytes == 4 else types.int64)
    operands = [_NUMBER if each.walk == "number" else types.int64 for each in variant.accesses]
    parameters = (Packed(table), types.Tuple(operands))
    return compile_kernel(kernel, parameters, capability, launch_bounds=THREADS)


def _type_of(entry: Any, word: types.Integer) -> types.Type:
    if isinstance(entry, int):
        return word
    return types.BaseTuple.from_types([_type_of(each, word) for each in entry], type(entry))


def compile_kernel(
    kernel: Any, parameters: tuple[types.Type, ...], capability: Capability, **options: Any
) -> Binary:
    signature = types.void(*parameters)
    ptx, _ = cuda.compile(
        kernel.py_func, signature, device=False, abi="numba", cc=capability, **options
    )
    [name] = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return Binary(name, ptx, assemble(ptx, capability)[0])


def assemble(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """The cubin, and the assembler's report of registers and spills.

    A driver refuses PTX from a newer toolkit than its own, but loads a cubin.
    """
    major, minor = capability
    options = LinkerOptions(arch=f"sm_{major}{minor}", ptxas_options="-v", no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    return bytes(linker.link("cubin").code), linker.get_info_log()
