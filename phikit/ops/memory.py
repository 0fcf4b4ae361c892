"""The memory of large results, which is recycled."""

import functools
from collections.abc import Callable
from typing import Any

from phikit import loading
from phikit.arrays import host
from phikit.arrays.operand import Library, Spec
from phikit.dispatch import by_name
from phikit.meta import MetaTensor

_RECYCLER = "phikit.kernels.cpu.runtime.recycler"


@by_name.offer
def recycling(
    allocate: Callable[..., Any], library: Library, *made: Spec | MetaTensor
) -> Callable[..., Any]:
    """`allocate`, drawing on freed results if it makes large NumPy arrays."""
    largest = max([(each.size or 0) * each.dtype.itemsize for each in made], default=0)
    if largest < host.RECYCLED_FROM or not isinstance(library, host.NumPy):
        return allocate
    return functools.partial(loading.load(f"{_RECYCLER}:allocate"), allocate)


def release_memory() -> int:
    """Give the memory kept from freed results, 512 MiB at most, back to the system.

    Returns:
        How many bytes that was.
    """
    return loading.load(f"{_RECYCLER}:release")()
