"""Signs, roots, rounding and clipping."""

from phikit.kernels.lanes import Lanes, sqrt, where
from phikit.kernels.scalar.arithmetic import divide, multiply
from phikit.kernels.scalar.registry import scalar


@scalar()
def negative(x: Lanes) -> Lanes:
    return -x


@scalar()
def abs_(x: Lanes) -> Lanes:
    if x.kind == "c":
        return x.target.library("hypot", x.real, x.imag)
    return x if x.kind in "bu" else abs(x)


@scalar(complex_factor=4)
def square(x: Lanes) -> Lanes:
    return multiply(x, x)


@scalar(cost=8, complex_factor=4)
def reciprocal(x: Lanes) -> Lanes:
    if x.kind in "fc":
        return divide(x.constant(1), x)
    x.target.report_zero_division(x == 0)
    return where(abs_(x) == 1, x, 0)


@scalar(cost=8, complex_factor=8)
def sqrt_(x: Lanes) -> Lanes:
    return sqrt(x)


@scalar(cost=16)
def rsqrt(x: Lanes) -> Lanes:
    return 1 / sqrt(x)
