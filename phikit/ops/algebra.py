"""Signs, roots, rounding, clipping and conversion."""

from typing import Any

from phikit.meta.pointwise import (
    ARITHMETIC,
    FLOAT,
    FLOAT_OR_COMPLEX,
    MAGNITUDE,
    SIGNED,
    infer_cast,
)
from phikit.ops.pointwise import caller_of, of_one, published

negative = of_one("negative", SIGNED, "-x. Unsigned integers wrap.")
abs = of_one("abs", MAGNITUDE, "|x|. That of a complex number is real.")
square = of_one("square", ARITHMETIC, "x * x.")
reciprocal = of_one("reciprocal", ARITHMETIC, "1 / x. On integers it truncates, as in NumPy.")
sqrt = of_one("sqrt", FLOAT_OR_COMPLEX, "The square root of x.")
rsqrt = of_one("rsqrt", FLOAT, "1 / sqrt(x).")

_cast = caller_of("cast", infer_cast)


@published
def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """A copy of x in another dtype, with the values of NumPy's `astype`."""
    return _cast.run(x, out, dtype)
