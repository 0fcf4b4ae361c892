"""Integer, bit and predicate instructions."""

import numpy as np

from .table import DTYPES, Operation, bits, instruction, pack

INTEGER = "([su](?:16|32|64))"
BITS = "(b(?:16|32|64))"
ANY = "([bsu](?:16|32|64)|f32|f64|pred)"

LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _width(type_: str) -> int:
    return 8 * DTYPES[type_].itemsize


def _doubled(type_: str) -> str:
    return f"{type_[0]}{2 * _width(type_)}"


@instruction(f"mov.{ANY}")
def _move(type_):
    return Operation(lambda a: a, [type_])


@instruction(f"selp.{ANY}")
def _select(type_):
    return Operation(lambda a, b, choice: np.where(choice, a, b), [type_, type_, "pred"])


@instruction(f"(add|sub|min|max).{INTEGER}")
def _arithmetic(name, type_):
    functions = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
    return Operation(functions[name], [type_] * 2)


@instruction("(neg|abs).(s16|s32|s64)")
def _sign(name, type_):
    return Operation(np.negative if name == "neg" else np.abs, [type_])


def _multiply_wide(a, b):
    return np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")


def _multiply_high(a, b):
    if a.itemsize < 8:
        return (_multiply_wide(a, b) >> 8 * a.itemsize).astype(a.dtype)
    low = 0xFFFFFFFF
    x, y = bits(a), bits(b)
    first = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    second = (x & low) * (y >> 32) + (first & low)
    high = (x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)
    # Read as unsigned, a negative factor is 2**64 too large.
    return (high - (a < 0) * y - (b < 0) * x).view(a.dtype)


_PRODUCTS = {"lo": np.multiply, "hi": _multiply_high, "wide": _multiply_wide}


@instruction(f"(mul|mad).(lo|hi).{INTEGER}")
@instruction("(mul|mad).(wide).([su](?:16|32))")
def _multiply(name, part, type_):
    product = _PRODUCTS[part]
    if name == "mul":
        return Operation(product, [type_] * 2)
    addend = _doubled(type_) if part == "wide" else type_
    return Operation(lambda a, b, c: product(a, b) + c, [type_, type_, addend])


@instruction("(add|sub)(c)?()(.cc)?.([su](?:32|64))")
@instruction("(mad)(c)?.(lo|hi)(.cc)?.([su](?:32|64))")
def _with_carry(name, carry_in, part, carry_out, type_):
    def run(*operands):
        carry = operands[-1] if carry_in else False
        if name == "mad":
            a, b = bits(_PRODUCTS[part](*operands[:2])), bits(operands[2])
        else:
            a, b = bits(operands[0]), bits(operands[1])
        if name == "sub":
            result, overflow = a - b - carry, (a < b) | ((a == b) & carry)
        else:
            result = a + b + carry
            overflow = (result < a) | ((result == a) & carry)
        return (result, overflow) if carry_out else result

    return Operation(run, [type_] * (3 if name == "mad" else 2), bool(carry_in), bool(carry_out))


@instruction(f"(div|rem).{INTEGER}")
def _divide(name, type_):
    def run(a, b):
        remainder = np.fmod(a, b)
        result = remainder if name == "rem" else (a - remainder) // b
        # Division by zero is unspecified. All ones keeps a missing guard from looking like NumPy.
        return np.where(b == 0, ~np.zeros_like(result), result)

    return Operation(run, [type_] * 2)


@instruction("(and|or|xor).(b16|b32|b64|pred)")
def _logic(name, type_):
    return Operation(LOGIC[name], [type_] * 2)


@instruction("not.(b16|b32|b64|pred)")
def _invert(type_):
    return Operation(np.invert, [type_])


@instruction("lop3.b32")
def _truth_table():
    def run(a, b, c, table):
        result = np.zeros(1, np.uint32)
        for row in range(8):
            if table[0] >> row & 1:
                term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
                result = result | term
        return result

    return Operation(run, ["b32"] * 4)


@instruction(f"(shl).{BITS}")
@instruction("(shr).([bsu](?:16|32|64))")
def _shift(name, type_):
    # Like PTX, NumPy shifts every bit out when the amount reaches the width.
    shift, width = np.left_shift if name == "shl" else np.right_shift, _width(type_)
    return Operation(lambda a, n: shift(a, np.minimum(n, width).astype(a.dtype)), [type_, "u32"])


@instruction("shf.(l|r).(wrap|clamp).b32")
def _funnel_shift(direction, mode):
    def run(low, high, amount):
        amount = amount & 31 if mode == "wrap" else np.minimum(amount, 32)
        both = pack(low, high)
        return (both << amount >> 32 if direction == "l" else both >> amount).astype(np.uint32)

    return Operation(run, ["b32"] * 3)


def _low_ones(count, dtype):
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@instruction("bfe.([su](?:32|64))")
def _extract_field(type_):
    def run(a, start, length):
        start, length = (start & 0xFF).astype(a.dtype), (length & 0xFF).astype(a.dtype)
        shifted, mask = a >> start, _low_ones(length, a.dtype)
        if type_[0] == "u":
            return shifted & mask
        negative = (length > 0) & (shifted >> (length - 1) & 1 == 1)
        return np.where(negative, shifted | ~mask, shifted & mask)

    return Operation(run, [type_, "u32", "u32"])


@instruction("bfi.(b32|b64)")
def _insert_field(type_):
    def run(field, base, start, length):
        start = start & 0xFF
        mask = _low_ones(length & 0xFF, base.dtype) << start
        return base & ~mask | field << start & mask

    return Operation(run, [type_, type_, "u32", "u32"])


@instruction("prmt.b32")
def _permute_bytes():
    def pick(pool, selector):
        byte = (pool >> 8 * (selector & 7)).astype(np.int8)
        return np.where(selector & 8, byte >> 7, byte)

    def run(a, b, selectors):
        pool = pack(a, b)
        return pack(*(pick(pool, selectors >> 4 * i) for i in range(4)))

    return Operation(run, ["b32"] * 3)


def _bit_length(a):
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(a).astype(np.uint32)


@instruction("popc.(b32|b64)")
def _count_ones(type_):
    return Operation(lambda a: np.bitwise_count(a).astype(np.uint32), [type_])


@instruction("clz.(b32|b64)")
def _count_leading_zeros(type_):
    return Operation(lambda a: _width(type_) - _bit_length(a), [type_])


@instruction("bfind(.shiftamt)?.([su](?:32|64))")
def _find_highest_bit(as_shift, type_):
    def run(a):
        length = _bit_length(bits(np.where(a < 0, ~a, a)))
        return np.where(length > 0, _width(type_) - length, length - 1) if as_shift else length - 1

    return Operation(run, [type_])


@instruction("brev.(b32|b64)")
def _reverse_bits(type_):
    def run(a):
        digits = np.unpackbits(a.byteswap().view(np.uint8))
        return np.packbits(digits, bitorder="little").view(a.dtype)

    return Operation(run, [type_])


def comparison(test, combine: str | None, type_: str) -> Operation:
    """`setp` for any type. Its optional second destination gets the opposite test."""

    def alone(a, b):
        result = test(a, b)
        return result, ~result

    def combined(a, b, other):
        return tuple(LOGIC[combine](result, other) for result in alone(a, b))

    if combine:
        return Operation(combined, [type_, type_, "pred"])
    return Operation(alone, [type_] * 2)


@instruction(f"setp.(eq|ne|lt|le|gt|ge)(?:.(and|or|xor))?.{INTEGER}")
@instruction("setp.(lo|ls|hi|hs)(?:.(and|or|xor))?.(u16|u32|u64)")
@instruction(f"setp.(eq|ne)(?:.(and|or|xor))?.{BITS}")
def _compare(name, combine, type_):
    return comparison(COMPARISONS[_UNSIGNED_COMPARISONS.get(name, name)], combine, type_)
