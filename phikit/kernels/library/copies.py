"""Moves elements from one array to another, by the quickest means for their number."""

from typing import Any

import numpy as np

from phikit.dispatch import by_name

OWN_KERNELS_FROM = 1 << 16
"""Elements. Under this NumPy is about as quick as phikit's loops, and nothing has to compile."""


def is_large(xp: Any, size: int) -> bool:
    return size >= OWN_KERNELS_FROM and xp is np


def as_bits(x: Any) -> Any:
    """A view as integers, so that all dtypes of one width share a compiled kernel."""
    return x if x.itemsize > 8 else x.view(f"u{x.itemsize}")


def copy_into(xp: Any, out: Any, source: Any) -> None:
    """`out[...] = source`, for arrays of one dtype. A large copy is threaded and tiled."""
    if is_large(xp, out.size):
        by_name.assign(as_bits(source), out=as_bits(out))
    else:
        out[...] = source
