"""Views other than reshapes, and copies to new places."""

import itertools
from typing import Any

import phikit as pk
from benchmarks.paddle_ops import translates


@translates("transpose")
def transpose(x: Any, perm: list[int]) -> Any:
    return pk.transpose(x, perm)


@translates("expand")
def expand(x: Any, shape: list[int]) -> Any:
    return pk.expand(x, shape)


@translates("expand_as")
def expand_as(x: Any, y: Any = None, target_shape: Any = ()) -> Any:
    return pk.expand(x, target_shape) if y is None else pk.expand_as(x, y)


@translates("slice")
def slice_(input: Any, axes: Any, starts: Any, ends: Any, decrease_axis: Any = ()) -> Any:
    return pk.squeeze(pk.slice(input, axes, starts, ends), tuple(decrease_axis))


@translates("strided_slice")
def strided_slice(x: Any, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    return pk.strided_slice(x, axes, starts, ends, strides)


@translates("view_slice")
def view_slice(input: Any, begin_idx: int, end_idx: int) -> Any:
    return pk.view_slice(input, begin_idx, end_idx)


@translates("split")
def split(x: Any, sections: list[int], axis: int = 0) -> Any:
    """Paddle gives lengths, of which -1 is what the others leave."""
    rest = x.shape[axis] - sum(length for length in sections if length != -1)
    lengths = [rest if length == -1 else length for length in sections]
    return pk.split(x, [*itertools.accumulate(lengths[:-1])], axis)


@translates("split_with_num")
def split_with_num(x: Any, num: int, axis: int = 0) -> Any:
    return pk.split_with_num(x, num, axis)


@translates("unbind")
def unbind(input: Any, axis: int = 0) -> Any:
    return pk.unbind(input, axis)


@translates("concat", "stack")
def join(x: list[Any], op: str, axis: int = 0) -> Any:
    return getattr(pk, op)(x, axis)


@translates("tile")
def tile(x: Any, repeat_times: Any = ()) -> Any:
    return pk.tile(x, repeat_times)


@translates("roll")
def roll(x: Any, shifts: Any = (), axis: Any = ()) -> Any:
    return pk.roll(x, shifts, axis or None)


@translates("pad")
def pad(x: Any, paddings: list[int], pad_value: float = 0) -> Any:
    widths = [*zip(paddings[::2], paddings[1::2], strict=True)]
    return pk.pad(x, widths, constant_values=pad_value)


@translates("triu", "tril")
def triangle(x: Any, op: str, diagonal: int = 0) -> Any:
    return getattr(pk, op)(x, diagonal)


@translates("numel")
def numel(x: Any) -> Any:
    return pk.numel(x)


@translates("coalesce_tensor")
def coalesce_tensor(input: list[Any], set_constant: bool = False, constant: float = 0) -> Any:
    flat, *views = pk.coalesce_tensor(input, fill_value=constant if set_constant else None)
    return views, flat
