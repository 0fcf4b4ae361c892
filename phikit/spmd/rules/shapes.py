"""Ops that copy elements to new places. A dim along which none moves may be split."""

from collections.abc import Collection, Sequence
from typing import Any

from phikit.dispatch import by_name
from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.rules import rule
from phikit.spmd.sharding import REDUCTIONS

_IDEMPOTENT = ("avg", "max", "min", "any", "all")
"""The reductions that give a value back if every device has it."""


def _dims_but(x: MetaTensor, moved: Collection[int]) -> list[int | None]:
    return [None if dim in moved else dim for dim in range(x.ndim)]


def _flattened(arrays: Sequence[MetaTensor]) -> Factors:
    terms = [[None] * x.ndim for x in arrays]
    return Factors(terms, ["_"], linear=["arrays"], commutes=REDUCTIONS)


@rule("concat")
def concat(arrays: Sequence[MetaTensor], axis: int | None) -> Factors:
    if axis is None:
        return _flattened(arrays)
    term = _dims_but(arrays[0], [axis] if len(arrays) > 1 else [])
    return Factors([term], [term], linear=["arrays"], commutes=REDUCTIONS)


@rule("stack")
def stack(arrays: Sequence[MetaTensor], axis: int) -> Factors:
    term = [*range(arrays[0].ndim)]
    result = [*term[:axis], None, *term[axis:]]
    return Factors([term], [result], linear=["arrays"], commutes=REDUCTIONS)


@rule("tile")
def tile(x: MetaTensor, reps: tuple[int, ...]) -> Factors:
    # A repeated dim of the result is (copies, dim), so a device may hold some of the copies.
    dims = range(x.ndim - len(reps), x.ndim)
    copies = {f"copies{dim}": count for dim, count in zip(dims, reps, strict=True)}
    result = [
        name if dim < 0 else dim if count == 1 else (name, dim)
        for dim, (name, count) in zip(dims, copies.items(), strict=True)
    ]
    return Factors(
        [range(x.ndim)],
        [result],
        whole=[entry[1] for entry in result if type(entry) is tuple],
        sizes={name: count for name, count in copies.items() if count != 1},
        linear=["x"],
        commutes=REDUCTIONS,
        attributes=lambda shard: {
            "reps": [shard.size(name) if shard.is_split(name) else copies[name] for name in copies]
        },
    )


@rule("roll")
def roll(x: MetaTensor, shift: Any, axis: tuple[int, ...] | None) -> Factors:
    term = _dims_but(x, axis or (range(x.ndim) if shift else ()))
    return Factors([term], [term], linear=["x"], commutes=REDUCTIONS)


@rule("pad")
def pad(x: MetaTensor, pad_width: Any, mode: str, constant_values: Any) -> Factors:
    padded = [dim for dim, widths in enumerate(pad_width) if any(widths)]
    # Every device writes the border, and their reduction has to give it back.
    commutes = _IDEMPOTENT if padded and constant_values else REDUCTIONS
    term = _dims_but(x, padded)
    return Factors([term], [term], linear=["x"], commutes=commutes)


@rule("triu", "tril")
def triangle(x: MetaTensor, k: int) -> Factors:
    return Factors(
        "... row column -> ... row column",
        linear=["x"],
        commutes=REDUCTIONS,
        attributes=lambda shard: {"k": k + shard.start("row") - shard.start("column")},
    )


@rule("numel")
def numel(x: MetaTensor) -> Factors:
    # Every device knows the whole shape, so no counts have to be added up.
    return Factors(
        "... -> ", unread="x", instead=lambda shard, part: by_name.fill(shard.apply(part), x.size)
    )


@rule("coalesce_tensor")
def coalesce_tensor(arrays: Sequence[MetaTensor], alignment: int, fill_value: Any) -> Factors:
    if fill_value is None:  # No blocks of the arrays make up a block of the buffer.
        return _flattened(arrays)

    def filled(shard: Any, parts: list[Any]) -> Any:
        nothing = shard.apply(parts)[:0]  # Its own parts give a buffer of another length.
        return by_name.pad(nothing, (0, *shard.shape()), constant_values=fill_value)

    terms = [[f"{index}.{dim}" for dim in range(x.ndim)] for index, x in enumerate(arrays)]
    return Factors(terms, ["_"], unread="arrays", apart=True, instead=filled)
