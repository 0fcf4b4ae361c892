"""Shapes and dtypes of matrix products."""

from phikit.dtypes import compute_dtype
from phikit.meta.arguments import check_rank, same_size
from phikit.meta.elementwise import broadcast_shape, common_dtype
from phikit.meta.tensor import Checked, MetaTensor


def matmul(x: MetaTensor, y: MetaTensor) -> Checked:
    check_rank("x", x, 1)
    check_rank("y", y, 1)
    same_size({"x": (x, -1), "y": (y, max(-2, -y.ndim))})
    batch, dtype = broadcast_shape({"x": x, "y": y}, skipped=2), common_dtype(x, y)
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ()))
    return Checked(MetaTensor.trusted(shape, dtype), {}, dict.fromkeys("xy", compute_dtype(dtype)))
