"""SIMD values whose operators emit LLVM IR.

Scalar functions are plain Python over `Lanes`. Running one writes its arithmetic into the kernel
that Numba is compiling, for either backend and at any width. Unlike Numba's own operators these
never widen (int32 + int32 is int32, float32 * 0.5 is float32), and being vectors already they do
not depend on the auto-vectoriser.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir

from phikit.dtypes import (
    BOOL,
    FLOAT_FORMATS,
    DType,
    integer_dtype,
    is_narrow,
    kind_of,
    name_of,
    part_dtype,
)

_INDEX = ir.IntType(32)


class Target(ABC):
    """A place in a kernel to emit code at, and the few operations that differ by backend."""

    converts_float16: bool
    """Whether `widen_float16` and `narrow_float16` are available."""
    divides_in_float64: bool
    """Whether going through float64 is the fast way to divide integers."""
    looks_up = False
    """Whether `look_up` is available, and as fast as arithmetic."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    @abstractmethod
    def exact(self, name: str, *arguments: Lanes) -> Lanes:
        """A correctly rounded instruction: fma, sqrt, floor, trunc or rint."""

    @abstractmethod
    def library(self, name: str, *arguments: Lanes) -> Lanes:
        """A function of the C maths library, by its float64 name."""

    @abstractmethod
    def widen_float16(self, x: Lanes) -> Lanes: ...

    @abstractmethod
    def narrow_float16(self, x: Lanes) -> Lanes: ...

    def narrow_bfloat16(self, x: Lanes, dtype: DType, by_bits: Callable[[], Lanes]) -> Lanes:
        """What `by_bits` gives, by an instruction if there is one."""
        return by_bits()

    def look_up(self, table: Sequence[float], index: Lanes) -> Lanes:
        """From 32 float32s, by the last five bits of each index."""
        raise NotImplementedError

    def multiply_floats(self, x: Lanes, y: Lanes) -> Lanes:
        """A product that is rounded, and never contracted with a sum that follows."""
        return x.with_value(self.builder.fmul(x.value, y.value))

    def scale(self, x: Lanes, k: Lanes) -> Lanes:
        """x * 2**k, rounded once. The float k is whole, and below twice the largest exponent."""
        form = FLOAT_FORMATS[name_of(x.dtype)]
        # The sum has k in its last bits. It is applied in two halves, each a normal number.
        doubly_biased = (k + (2.0**form.mantissa_bits + 2 * form.bias)).bits()
        first = doubly_biased >> 1
        for half in (first, doubly_biased - first):
            x = x * (half << form.mantissa_bits).view(x.dtype)
        return x

    def view(self, x: Lanes, dtype: DType) -> Lanes:
        width = x.width * x.dtype.itemsize // dtype.itemsize
        return Lanes(self, self.builder.bitcast(x.value, llvm_type(dtype, width)), dtype)

    def permute(self, first: ir.Value, second: ir.Value, indices: Sequence[int]) -> ir.Value:
        """Elements of two vectors of one type. Those of the second are numbered after the first."""
        mask = ir.Constant(ir.VectorType(_INDEX, len(indices)), [_index(i) for i in indices])
        return self.builder.shuffle_vector(first, second, mask)

    def any(self, mask: Lanes) -> Lanes:
        return functools.reduce(operator.or_, mask.each())

    def report_zero_division(self, mask: Lanes) -> None:  # noqa: B027
        """Note that integers were divided by zero in these lanes, if the backend can say so."""

    def constant(self, number: Any, dtype: DType, width: int = 1) -> Lanes:
        """The same number in every lane, or a list with a number for each."""
        numbers = number if isinstance(number, list) else [number]
        if dtype.kind == "c":
            numbers = [part for each in numbers for part in (each.real, each.imag)]
        element = llvm_type(part_dtype(dtype), 1)
        as_python = int if isinstance(element, ir.IntType) else float
        values = [ir.Constant(element, as_python(each)) for each in numbers]
        if not isinstance(number, list):
            values *= width
        if len(values) == 1:
            return Lanes(self, values[0], dtype)
        return Lanes(self, ir.Constant(ir.VectorType(element, len(values)), values), dtype)

    def declare(self, name: str, result: ir.Type, arguments: Sequence[ir.Type]) -> ir.Function:
        module = self.builder.module
        if name in module.globals:
            return module.globals[name]
        return ir.Function(module, ir.FunctionType(result, arguments), name)

    def call(self, name: str, *arguments: Lanes) -> Lanes:
        """Call an external function that returns the type of its first argument."""
        values = [argument.value for argument in arguments]
        function = self.declare(name, values[0].type, [value.type for value in values])
        return arguments[0].with_value(self.builder.call(function, values))

    def call_by_lane(self, name: str, *arguments: Lanes) -> Lanes:
        lanes = zip(*(argument.each() for argument in arguments), strict=True)
        return concatenate([self.call(name, *lane) for lane in lanes])


@functools.cache
def llvm_type(dtype: DType, width: int) -> ir.Type:
    """One lane is a scalar. Complex parts alternate, and narrow floats are their bits."""
    part = part_dtype(dtype)
    if kind_of(part) == "f" and not is_narrow(part):
        element = ir.FloatType() if part.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if part == BOOL else 8 * part.itemsize)
    count = width * dtype.itemsize // part.itemsize
    return element if count == 1 else ir.VectorType(element, count)


def _operator(integers: str, floats: str = "", *, reflected: bool = False) -> Any:
    def emit(self: Lanes, other: Lanes | complex) -> Lanes:
        x, y = alike(other, self) if reflected else alike(self, other)
        if x.kind == "f" and floats == "fmul":
            return x.target.multiply_floats(x, y)
        instruction = getattr(x.builder, floats if x.kind in "fc" else integers)
        return x.with_value(instruction(x.value, y.value))

    return emit


def _comparison(symbol: str) -> Any:
    def emit(self: Lanes, other: Lanes | float) -> Lanes:
        x, y = alike(self, other)
        if x.kind == "f":
            compare = x.builder.fcmp_unordered if symbol == "!=" else x.builder.fcmp_ordered
        else:
            compare = x.builder.icmp_signed if x.kind == "i" else x.builder.icmp_unsigned
        return Lanes(x.target, compare(symbol, x.value, y.value), BOOL)

    return emit


class Lanes:
    """`width` values of one dtype. Python numbers and single lanes broadcast against them.

    Complex lanes have only `+`, `-` and the moves; narrow floats only the moves.
    """

    __slots__ = ("dtype", "target", "value")

    def __init__(self, target: Target, value: ir.Value, dtype: DType) -> None:
        self.target, self.value, self.dtype = target, value, dtype

    @property
    def builder(self) -> ir.IRBuilder:
        return self.target.builder

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    @property
    def width(self) -> int:
        return getattr(self.value.type, "count", 1) // (2 if self.dtype.kind == "c" else 1)

    @property
    def known(self) -> Any:
        """The number in the first lane, if these lanes are a constant."""
        first = getattr(self.value, "constant", None)
        return first[0].constant if isinstance(first, list) else first

    def with_value(self, value: ir.Value) -> Lanes:
        return Lanes(self.target, value, self.dtype)

    def constant(self, number: Any) -> Lanes:
        return self.target.constant(number, self.dtype, self.width)

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value while a kernel is being written; use where()")

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", reflected=True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", reflected=True)
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__ = _operator("shl")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __rshift__(self, count: Lanes | int) -> Lanes:
        return _operator("ashr" if self.kind == "i" else "lshr")(self, count)

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.kind == "b" else -1)

    def __neg__(self) -> Lanes:
        if self.kind in "fc":
            return (self.bits() ^ self._sign_bit()).view(self.dtype)
        return 0 - self

    def __abs__(self) -> Lanes:
        if self.kind == "f":
            return (self.bits() & (self._sign_bit() - 1)).view(self.dtype)
        return where(self < 0, -self, self)

    def with_sign_of(self, other: Lanes) -> Lanes:
        return (abs(self).bits() | (other.bits() & self._sign_bit())).view(self.dtype)

    def _sign_bit(self) -> int:
        return 1 << (8 * part_dtype(self.dtype).itemsize - 1)

    def quotient(self, divisor: Lanes | int) -> Lanes:
        """Integer division towards zero. Dividing by 0, or the minimum by -1, may trap."""
        return _operator("sdiv" if self.kind == "i" else "udiv")(self, divisor)

    def any(self) -> Lanes:
        return self if self.width == 1 else self.target.any(self)

    def view(self, dtype: DType) -> Lanes:
        """The same bits as another dtype. The width changes with the item size."""
        return self.target.view(self, dtype)

    def bits(self, *, signed: bool = False) -> Lanes:
        return self.view(integer_dtype(part_dtype(self.dtype).itemsize, signed=signed))

    def convert(self, dtype: DType) -> Lanes:
        """The machine's conversion between real dtypes. A float must fit the integer it becomes."""
        if dtype == self.dtype:
            return self
        signed, grows = self.kind == "i", dtype.itemsize > self.dtype.itemsize or self.kind == "b"
        if self.kind == "f" and kind_of(dtype) == "f":
            name = "fpext" if grows else "fptrunc"
        elif self.kind == "f":
            name = "fptosi" if dtype.kind == "i" else "fptoui"
        elif kind_of(dtype) == "f":
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if grows else "trunc"
        value = getattr(self.builder, name)(self.value, llvm_type(dtype, self.width))
        return Lanes(self.target, value, dtype)

    def parts(self) -> Lanes:
        """Real and imaginary parts in turn, as twice as many real lanes."""
        return self.view(part_dtype(self.dtype))

    @property
    def real(self) -> Lanes:
        return self.parts()[0::2]

    @property
    def imag(self) -> Lanes:
        return self.parts()[1::2]

    def __getitem__(self, index: int | slice) -> Lanes:
        chosen = range(self.width)[index]
        return self.pick([chosen] if isinstance(chosen, int) else chosen)

    def each(self) -> list[Lanes]:
        return [self[lane] for lane in range(self.width)]

    def pick(self, indices: Iterable[int], other: Lanes | None = None) -> Lanes:
        """The lanes at `indices`. Those of `other`, as wide as these, are numbered after them."""
        indices = list(indices)
        if other is None and indices == list(range(self.width)):
            return self
        if self.dtype.kind == "c":
            indices = [2 * index + part for index in indices for part in (0, 1)]
        first = self._vector()
        if len(indices) == 1 and other is None:
            return self.with_value(self.builder.extract_element(first, _index(indices[0])))
        second = first.type(ir.Undefined) if other is None else other._vector()
        return self.with_value(self.target.permute(first, second, indices))

    def _vector(self) -> ir.Value:
        if isinstance(self.value.type, ir.VectorType):
            return self.value
        empty = ir.VectorType(self.value.type, 1)(ir.Undefined)
        return self.builder.insert_element(empty, self.value, _index(0))

    def broadcast(self, width: int) -> Lanes:
        return self if self.width == width else self.pick([0] * width)


@functools.cache
def _index(number: int) -> ir.Constant:
    return ir.Constant(_INDEX, number)


def alike(*values: Lanes | complex) -> list[Lanes]:
    """The values at one width, with Python numbers in the dtype of the lanes among them."""
    lanes = [value for value in values if isinstance(value, Lanes)]
    widest = max(lanes, key=lambda value: value.width)
    if any(value.dtype != widest.dtype or value.width not in (1, widest.width) for value in lanes):
        raise TypeError(f"unlike lanes: {', '.join(f'{v.width} x {v.dtype}' for v in lanes)}")
    return [
        value.broadcast(widest.width) if isinstance(value, Lanes) else widest.constant(value)
        for value in values
    ]


def concatenate(pieces: Sequence[Lanes]) -> Lanes:
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if not any(isinstance(piece.value.type, ir.VectorType) for piece in pieces):
        vector = llvm_type(first.dtype, len(pieces))(ir.Undefined)
        for lane, piece in enumerate(pieces):
            vector = first.builder.insert_element(vector, piece.value, _index(lane))
        return first.with_value(vector)
    middle = 1 << (len(pieces) - 1).bit_length() - 1
    left, right = concatenate(pieces[:middle]), concatenate(pieces[middle:])
    width = max(left.width, right.width)
    indices = [*range(left.width), *range(width, width + right.width)]
    left, right = (x.pick(min(i, x.width - 1) for i in range(width)) for x in (left, right))
    return left.pick(indices, right)


def make_complex(real: Lanes, imag: Lanes | float, dtype: DType) -> Lanes:
    real, imag = alike(real, imag)
    indices = [lane + half for lane in range(real.width) for half in (0, real.width)]
    return real.pick(indices, imag).view(dtype)


def where(condition: Lanes, if_true: Lanes | complex, if_false: Lanes | complex) -> Lanes:
    """Choose lane by lane. Both sides are computed."""
    x, y = alike(if_true, if_false)
    if condition.width > 1:
        x, y = x.broadcast(condition.width), y.broadcast(condition.width)
        if x.dtype.kind == "c":
            condition = condition.pick(lane // 2 for lane in range(2 * x.width))
    return x.with_value(x.builder.select(condition.value, x.value, y.value))


def branch(condition: Lanes, if_true: Callable[[], Lanes], if_false: Callable[[], Lanes]) -> Lanes:
    """Run one side for all lanes, on a one-lane condition. Keeps rare cases off the fast path."""
    builder, ends = condition.builder, []
    with builder.if_else(condition.value) as arms:
        for arm, compute in zip(arms, (if_true, if_false), strict=True):
            with arm:
                ends.append((compute(), builder.block))
    merged = builder.phi(ends[0][0].value.type)
    for result, block in ends:
        merged.add_incoming(result.value, block)
    return ends[0][0].with_value(merged)


def patched(usual: Lanes, is_rare: Lanes, compute: Callable[[], Lanes]) -> Lanes:
    """`where(is_rare, compute(), usual)`, for the price of a test as long as no lane is rare."""
    builder, start = usual.builder, usual.builder.block
    with builder.if_then(is_rare.any().value, likely=False):
        mended, end = where(is_rare, compute(), usual), builder.block
    merged = builder.phi(usual.value.type)
    merged.add_incoming(usual.value, start)
    merged.add_incoming(mended.value, end)
    return usual.with_value(merged)


def repeat_while[State: tuple[Lanes, ...]](
    condition: Callable[..., Lanes], step: Callable[..., State], state: State
) -> State:
    """Replace `state` by `step(*state)` for as long as the one lane of `condition` holds."""
    builder = state[0].builder
    entry = builder.block
    test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
    builder.branch(test)
    builder.position_at_end(test)
    current = tuple(x.with_value(builder.phi(x.value.type)) for x in state)
    builder.cbranch(condition(*current).value, body, end)
    builder.position_at_end(body)
    for phi, first, following in zip(current, state, step(*current), strict=True):
        phi.value.add_incoming(first.value, entry)
        phi.value.add_incoming(following.value, builder.block)
    builder.branch(test)
    builder.position_at_end(end)
    return current  # type: ignore[return-value]


def fold(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes], width: int = 1) -> Lanes:
    """Combine the lanes that are a multiple of `width` apart, as a tree, into `width` lanes."""
    groups = x.width // width
    if groups == 1:
        return x
    half = groups // 2 * width
    folded = fold(combine(x[:half], x[half : 2 * half]), combine, width)
    return combine(folded, x[2 * half :]) if groups % 2 else folded


def _exact(name: str) -> Callable[..., Lanes]:
    def emit(*arguments: Lanes | float) -> Lanes:
        lanes = alike(*arguments)
        return lanes[0].target.exact(name, *lanes)

    return emit


fma, sqrt, floor, trunc, rint = map(_exact, ("fma", "sqrt", "floor", "trunc", "rint"))
