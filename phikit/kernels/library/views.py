"""Takes a view through the methods of the array's own library, which so knows it for one."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from phikit.meta.views import View

Step = Callable[[Any], Any]


def plan(xp: Any) -> Callable[[View, int], Step]:
    """What turns a view of an operand of some rank into a function of that operand."""
    return functools.partial(_taking, xp)


def _taking(xp: Any, view: View, rank: int) -> Step:
    is_torch, shape = xp.__name__ == "torch", view.shape
    if view.dims is None:
        return _method("reshape", shape, is_torch)
    kept = [dim for dim in view.dims if dim is not None]
    if kept != sorted(kept):
        return _method("permute" if is_torch else "transpose", view.dims, is_torch)
    if view.repeats:
        if xp is np:
            return functools.partial(_broadcast, shape)
        return _method("expand", shape, True) if is_torch else lambda x: xp.broadcast_to(x, shape)
    ranges = view.ranges or (None,) * rank
    # A tensor has no negative strides, so it is sliced forward and then copied in reverse.
    flipped = [d for d in kept if is_torch and (ranges[d] or range(0)).step < 0]
    ranges = tuple(part[::-1] if part and d in flipped else part for d, part in enumerate(ranges))
    index = operator.itemgetter(_key(view.dims, ranges, is_torch))
    flipped = [*map(view.dims.index, flipped)]
    return (lambda x: index(x).flip(flipped)) if flipped else index


def _method(name: str, values: tuple[Any, ...], is_torch: bool) -> Step:
    # PyTorch parses separate integers more quickly than a tuple of them.
    return operator.methodcaller(name, *(values if values and is_torch else [values]))


def _key(dims: tuple[int | None, ...], ranges: tuple[range | None, ...], is_torch: bool) -> Any:
    """The shortest index that takes these ranges, and keeps and adds these dims."""
    key: list[Any] = []
    for dim, part in enumerate(ranges):
        if dim not in dims:
            key.append(0 if part is None else part.start)
        elif part is None:
            key.append(slice(None))
        else:
            key.append(slice(part.start, part.stop if part.stop >= 0 else None, part.step))
    at = 0
    for kept in dims:
        if kept is None:
            key.insert(at, None)
        at = at + 1 if kept is None else kept + 1 + len(key) - len(ranges)
    while key and key[-1] == slice(None):
        key.pop()
    if not key or not (dims or is_torch):  # Without it NumPy would copy a lone element out.
        key.append(...)
    return key[0] if len(key) == 1 else tuple(key)


def _broadcast(shape: Any, x: np.ndarray) -> np.ndarray:
    """`np.broadcast_to` without its checks, which take three times as long as this."""
    return np.nditer(x, ["multi_index", "zerosize_ok"], itershape=shape, order="C").itviews[0]
