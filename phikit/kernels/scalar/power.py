"""pow: exact on integers, within 2 ulp on floats, and with NumPy's edge values."""

import functools
from collections.abc import Callable

from phikit.dtypes import INT32
from phikit.kernels.lanes import (
    Lanes,
    branch,
    fma,
    repeat_while,
    sqrt,
    trunc,
    where,
)
from phikit.kernels.scalar.arithmetic import divide, multiply
from phikit.kernels.scalar.exponential import exp
from phikit.kernels.scalar.logarithm import log
from phikit.kernels.scalar.pairs import exp_pair, log_pair
from phikit.kernels.scalar.registry import scalar

INFINITY, NAN = float("inf"), float("nan")


@scalar(cost=80, complex_factor=6)
def pow(x: Lanes, y: Lanes) -> Lanes:
    if x.kind == "f":
        return _real_power(x, y)
    if x.kind == "c":
        return _complex_power(x, y)
    if x.kind == "u":
        return _by_squaring(x, y)
    # A negative power truncates to 0, unless the base is 1 or -1.
    is_negative = y < 0
    power = _by_squaring(x, where(is_negative, y & 1, y).bits())
    return where(is_negative & (x != 1) & (x != -1), 0, power)


@scalar(cost=20, complex_factor=6)
def pow_by_scalar(x: Lanes, y: Lanes) -> Lanes:
    """pow where all lanes share the exponent. As in NumPy, 0.5 then means a square root."""
    if x.kind != "f":
        return pow(x, y)
    shortcuts: dict[float, Callable[[], Lanes]] = {
        2.0: lambda: x * x,
        3.0: lambda: x * x * x,
        0.5: lambda: sqrt(x),
        -1.0: lambda: 1 / x,
        1.0: lambda: x,
    }
    if (known := y.known) in shortcuts:
        return shortcuts[known]()
    compute: Callable[[], Lanes] = functools.partial(pow, x, y)
    for exponent, shortcut in reversed(shortcuts.items()):
        compute = functools.partial(branch, y[0] == exponent, shortcut, compute)
    return compute()


def _by_squaring(x: Lanes, count: Lanes) -> Lanes:
    """x to a whole, unsigned power."""

    def step(power: Lanes, square: Lanes, count: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        square = multiply(square, square)
        return where((count & 1) != 0, multiply(power, square), power), square, count >> 1

    one = x.constant(1)
    start = (where((count & 1) != 0, multiply(one, x), one), x, count >> 1)
    return repeat_while(lambda power, square, count: (count != 0).any(), step, start)[0]


def _real_power(x: Lanes, y: Lanes) -> Lanes:
    size = abs(x)
    log_high, log_low = log_pair(size)
    exponent = y * log_high
    power = exp_pair(exponent, fma(y, log_low, fma(y, log_high, -exponent)))

    def with_edge_values() -> Lanes:
        is_extreme = (size == 0) | (size == INFINITY) | (abs(y) == INFINITY)
        limit = where((size > 1) ^ (y > 0), x.constant(0), INFINITY)
        result = where(size == 1, 1, where(is_extreme, limit, power))
        is_whole = trunc(y) == y
        is_odd = is_whole & (trunc(y * 0.5) != y * 0.5)
        result = where(is_odd, result.with_sign_of(x), result)
        is_undefined = (x != x) | (y != y) | ((x < 0) & (size != INFINITY) & ~is_whole)
        return where((x == 1) | (y == 0), 1, where(is_undefined, NAN, result))

    is_ordinary = (x > 0) & (x < INFINITY) & (abs(y) < INFINITY)
    return branch((~is_ordinary).any(), with_edge_values, lambda: power)


def _complex_power(x: Lanes, y: Lanes) -> Lanes:
    a, b, c, d = x.real, x.imag, y.real, y.imag
    # NumPy multiplies out small whole powers, which keeps (1+1j)**2 exactly 2j.
    is_whole = (d == 0) & (trunc(c) == c) & (abs(c) < 100)

    def with_whole_powers() -> Lanes:
        whole = _by_squaring(x, where(is_whole, abs(c), 0).convert(INT32))
        # Squaring starts from 1 + 0j, and that 0 times an infinite part is NaN. Like NumPy,
        # spare the commonest powers from it.
        square = multiply(x, x)
        for count, product in enumerate((x, square, multiply(x, square)), 1):
            whole = where(c == count, product, whole)
        return where(is_whole, where(c < 0, divide(x.constant(1), whole), whole), power)

    power = branch((~is_whole).any(), lambda: exp(multiply(y, log(x))), lambda: x)
    power = branch(is_whole.any(), with_whole_powers, lambda: power)
    power = where((a == 0) & (b == 0), where(c > 0, x.constant(0), complex(NAN, NAN)), power)
    return where((c == 0) & (d == 0), 1, power)
