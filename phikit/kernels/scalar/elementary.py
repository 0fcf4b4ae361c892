"""Functions of the C maths library."""

from phikit.kernels.lanes import Lanes
from phikit.kernels.scalar.registry import scalar


@scalar(cost=14)
def exp(x: Lanes) -> Lanes:
    return x.target.library("exp", x)


@scalar(cost=20)
def log(x: Lanes) -> Lanes:
    return x.target.library("log", x)


@scalar(cost=20)
def tanh(x: Lanes) -> Lanes:
    return x.target.library("tanh", x)


@scalar(cost=25)
def erf(x: Lanes) -> Lanes:
    return x.target.library("erf", x)


@scalar(cost=30)
def gelu(x: Lanes) -> Lanes:
    return 0.5 * x * (1 + erf(x * 0.5**0.5))


@scalar(cost=30)
def gelu_tanh(x: Lanes) -> Lanes:
    return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
