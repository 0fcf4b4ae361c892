"""Exponentials, logarithms, trigonometry and special functions."""

from phikit.meta.pointwise import FLOAT
from phikit.ops.pointwise import of_one

exp = of_one("exp", FLOAT, "e to the power x.")
log = of_one("log", FLOAT, "The natural logarithm of x.")
tanh = of_one("tanh", FLOAT, "The hyperbolic tangent of x.")
erf = of_one("erf", FLOAT, "The error function of x.")
