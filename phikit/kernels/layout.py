"""Turns the strides of a call into the fewest, best-ordered loops. Both backends start here."""

from collections.abc import Sequence
from typing import NamedTuple

from phikit.kernels.call import Call


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In bytes, one for each input and then each output."""
    reduced: bool = False


class Layout(NamedTuple):
    dims: tuple[Dim, ...]
    """Innermost first. None has size 1, so a single element has no dims at all."""
    offsets: tuple[int, ...]
    """Bytes to add to each pointer, because some dims are walked from their far end."""

    def __str__(self) -> str:
        dims = [f"{dim.size}{' reduced' * dim.reduced} by {dim.strides}" for dim in self.dims[::-1]]
        return " x ".join(dims) or "one element"


def memory_order(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[int]:
    """The dims from innermost to outermost, given each operand's strides.

    The first operand that tells two dims apart decides. A broadcast dim has no place in memory,
    so it abstains, and where all abstain the order is row-major.
    """

    def is_inside(dim: int, other: int) -> bool | None:
        if shape[dim] > 1 and shape[other] > 1:
            for operand in strides:
                step, other_step = abs(operand[dim]), abs(operand[other])
                if step and other_step and step != other_step:
                    return step < other_step
        return None

    # An insertion sort, since abstentions make the comparison too weak for `sorted`.
    order: list[int] = []
    for dim in reversed(range(len(shape))):
        place = len(order)
        for index in reversed(range(place)):
            inside = is_inside(dim, order[index])
            if inside:
                place = index
            elif inside is not None:
                break
        order.insert(place, dim)
    return order


def simplify(call: Call) -> Layout:
    """Sort the dims by the leader's strides, walk them forwards, and merge neighbours."""
    shape, reduced, leader = call.shape, call.reduced or (), call.leader
    strides = [spec.strides for spec in (*call.inputs, *call.outputs)]
    order = memory_order(shape, [strides[leader], *strides])
    by_dim = list(zip(*strides, strict=True))
    offsets = (0,) * len(strides)
    dims: list[Dim] = []
    for index in order:
        size, steps = shape[index], by_dim[index]
        if size == 1:
            continue
        if steps[leader] < 0 and size:
            offsets = tuple(o + (size - 1) * s for o, s in zip(offsets, steps, strict=True))
            steps = tuple(-step for step in steps)
        dim = Dim(size, steps, index in reduced)
        if dims and _continues(dims[-1], dim):
            dim = Dim(dims[-1].size * size, dims.pop().strides, dim.reduced)
        dims.append(dim)
    return Layout(tuple(dims), offsets)


def _continues(inner: Dim, outer: Dim) -> bool:
    ends = tuple([inner.size * stride for stride in inner.strides])
    return inner.reduced == outer.reduced and ends == outer.strides
