"""The instructions that the GPU's kernels are made of. All LLVM IR and inline PTX is here."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import FLOAT16, FLOAT32, INT32, UINT32, DType, integer_dtype
from phikit.kernels import staging
from phikit.kernels.lanes import Lanes, Target, concatenate, llvm_type

_SHARED_SPACE = 3
_WORD_BYTES = 4


class CudaTarget(Target):
    """An address is one int64 lane in global memory, or one int32 lane in shared memory."""

    converts_float16 = True
    divides_in_float64 = False

    def library(self, name: str, *arguments: Lanes) -> Lanes:
        return self.call_by_lane(f"__nv_{name}{'f' * (arguments[0].dtype == FLOAT32)}", *arguments)

    def exact(self, name: str, *arguments: Lanes) -> Lanes:
        return self.library(name, *arguments)

    def multiply_floats(self, x: Lanes, y: Lanes) -> Lanes:
        # The assembler may fuse a product that names no rounding mode.
        return self.call_by_lane("__nv_fmul_rn" if x.dtype == FLOAT32 else "__nv_dmul_rn", x, y)

    def widen_float16(self, x: Lanes) -> Lanes:
        return self._convert("cvt.f32.f16 $0, $1;", x, FLOAT32)

    def narrow_float16(self, x: Lanes) -> Lanes:
        return self._convert("cvt.rn.f16.f32 $0, $1;", x, FLOAT16)

    def view(self, x: Lanes, dtype: DType) -> Lanes:
        if dtype.itemsize >= min(x.dtype.itemsize, _WORD_BYTES):
            return super().view(x, dtype)
        # Shifts, because after a bitcast NVVM 13.5 forgets to sign-extend a sum of a word's lowest
        # byte, and compares or converts it with the next byte still in the register.
        shifts = range(0, 8 * x.bits().dtype.itemsize, 8 * dtype.itemsize)
        part = _word_dtype(dtype.itemsize)
        parts = [(word >> shift).convert(part) for word in x.bits().each() for shift in shifts]
        return concatenate(parts).view(dtype)

    def permute(self, first: ir.Value, second: ir.Value, indices: Sequence[int]) -> ir.Value:
        # One by one, because NVVM 13.5 picks wrong elements from some shuffles of shuffles.
        count, position = first.type.count, llvm_type(INT32, 1)
        elements = _inserted(first) | {count + i: x for i, x in _inserted(second).items()}
        result = ir.VectorType(first.type.element, len(indices))(ir.Undefined)
        for lane, index in enumerate(indices):
            if index not in elements:
                vector = first if index < count else second
                elements[index] = self.builder.extract_element(vector, position(index % count))
            result = self.builder.insert_element(result, elements[index], position(lane))
        return result

    def _convert(self, ptx: str, x: Lanes, dtype: DType) -> Lanes:
        return concatenate(
            [self._assembly(ptx, [dtype], [a], has_effects=False)[0] for a in x.each()]
        )

    def multiply_high(self, x: Lanes, y: Lanes) -> Lanes:
        """The upper half of the product of two integers, read as unsigned."""
        return self.call("__nv_umulhi" if x.dtype.itemsize == 4 else "__nv_umul64hi", x, y)

    def shuffle(self, x: Lanes, distance: Lanes) -> Lanes:
        """`x` of the thread whose index differs in the bit `distance`. The whole warp must call."""
        ptx, shuffled = "shfl.sync.bfly.b32 $0, $1, $2, 31, -1;", []
        for word in _as_words(x).each():
            arguments = [word.convert(UINT32), distance.convert(UINT32)]
            [other] = self._assembly(ptx, [UINT32], arguments, has_effects=True)
            shuffled.append(other.convert(word.dtype))
        return concatenate(shuffled).view(x.dtype)

    def barrier(self) -> None:
        """Wait for the whole block."""
        self.builder.call(self.declare("llvm.nvvm.barrier0", ir.VoidType(), []), [])

    def shared(self, name: str, nbytes: int) -> Lanes:
        """The address of the block's shared memory of this name."""
        module = self.builder.module
        if name not in module.globals:
            memory = ir.GlobalVariable(
                module, ir.ArrayType(ir.IntType(8), nbytes), name, _SHARED_SPACE
            )
            memory.align, memory.linkage = VECTOR_BYTES, "internal"
            memory.initializer = memory.value_type(ir.Undefined)
        return Lanes(self, self.builder.ptrtoint(module.globals[name], llvm_type(INT32, 1)), INT32)

    # Accesses are inline PTX because NVVM splits vectors whose lanes are narrower than a word,
    # and moves a load down to its use, where it would no longer overlap with the others.

    def load(self, address: Lanes, nbytes: int) -> Lanes:
        """The words of one access, of up to 16 bytes and aligned to its size."""
        word, count = _word_dtype(nbytes), max(nbytes // _WORD_BYTES, 1)
        register = _register_dtype(word)
        ptx = f"ld{_access(address, nbytes)} {_registers(count)}, [${count}];"
        words = self._assembly(ptx, [register] * count, [address], has_effects=True)
        return concatenate([each.convert(word) for each in words])

    def pinned(self, words: Lanes) -> Lanes:
        """The same words, which NVVM cannot take apart before the accesses emitted so far."""
        register, moved = _register_dtype(words.dtype), []
        ptx = f"mov.b{8 * register.itemsize} $0, $1;"
        for word in words.each():
            moved += self._assembly(ptx, [register], [word.convert(register)], has_effects=True)
        return concatenate([each.convert(words.dtype) for each in moved])

    def store(self, address: Lanes, x: Lanes) -> None:
        words = [each.convert(_register_dtype(each.dtype)) for each in _as_words(x).each()]
        access = _access(address, x.width * x.dtype.itemsize)
        ptx = f"st{access} [${len(words)}], {_registers(len(words))};"
        self._assembly(ptx, [], [*words, address], has_effects=True)

    def _assembly(
        self, ptx: str, results: Sequence[DType], arguments: Sequence[Lanes], *, has_effects: bool
    ) -> list[Lanes]:
        """One instruction. If it has effects, it keeps its order among those that have."""
        constraints = [f"={_constraint(each)}" for each in results]
        constraints += [_constraint(each.dtype) for each in arguments]
        members = [llvm_type(each, 1) for each in results] or [ir.VoidType()]
        returned = ir.LiteralStructType(members) if len(members) > 1 else members[0]
        values = [each.value for each in arguments]
        signature = ir.FunctionType(returned, [each.type for each in values])
        call = self.builder.asm(signature, ptx, ",".join(constraints), values, has_effects)
        if ptx.startswith("shfl"):
            call.attributes.add("convergent")
        return [
            Lanes(self, self.builder.extract_value(call, i) if len(results) > 1 else call, dtype)
            for i, dtype in enumerate(results)
        ]

    @contextlib.contextmanager
    def only_if(self, condition: Lanes) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield


def _inserted(vector: ir.Value) -> dict[int, ir.Value]:
    """The elements that were put into a vector singly, by index."""
    elements: dict[int, ir.Value] = {}
    while isinstance(vector, ir.InsertElement):
        vector, element, index = vector.operands
        elements.setdefault(index.constant, element)
    return elements


def _word_dtype(nbytes: int) -> DType:
    return integer_dtype(min(nbytes, _WORD_BYTES), signed=False)


def _as_words(x: Lanes) -> Lanes:
    return x.view(_word_dtype(x.width * x.dtype.itemsize))


def _register_dtype(word: DType) -> DType:
    """PTX has no registers of one byte."""
    return _word_dtype(max(word.itemsize, 2))


def _constraint(dtype: DType) -> str:
    return "f" if dtype == FLOAT32 else {2: "h", 4: "r", 8: "l"}[dtype.itemsize]


def _access(address: Lanes, nbytes: int) -> str:
    space = "shared" if address.dtype == INT32 else "global"
    vector = f".v{nbytes // _WORD_BYTES}" if nbytes > _WORD_BYTES else ""
    return f".{space}{vector}.u{8 * min(nbytes, _WORD_BYTES)}"


def _registers(count: int) -> str:
    names = ", ".join(f"${index}" for index in range(count))
    return f"{{{names}}}" if count > 1 else names


def staged(function: Callable[..., Any]) -> Any:
    """Make a function of a `CudaTarget` and lanes callable from a kernel."""
    return staging.stage(CudaTarget, function)


class Packed(types.Type):
    """A tuple passed as one parameter. Numba would make a parameter of each member."""

    def __init__(self, contents: types.Type) -> None:
        self.contents = contents
        super().__init__(f"Packed({contents})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return "Packed", ()


@register_model(Packed)
class _PackedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, packed: Packed) -> None:
        super().__init__(manager, packed, manager.lookup(packed.contents).get_value_type())


@intrinsic
def unpack(typing_context: Any, packed: Packed) -> Any:
    return packed.contents(packed), lambda context, builder, signature, values: values[0]
