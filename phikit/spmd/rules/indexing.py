"""Reads and writes by index. The dims that are indexed stay whole, except for a vocabulary."""

from collections.abc import Sequence
from typing import Any

from phikit.dtypes import BOOL, kind_of
from phikit.meta.indexing import shape_along_axis
from phikit.meta.scatter import indexed_dims
from phikit.meta.tensor import MetaTensor
from phikit.spmd.factors import Factors
from phikit.spmd.facts import SUMS
from phikit.spmd.rules import rule
from phikit.spmd.sharding import REDUCTIONS

_MERGED_BY = {"add": "sum", "amax": "max", "amin": "min"}
"""How the results of disjoint sets of writes to one array make up that of them all."""
_COMMUTES = {
    "assign": REDUCTIONS,
    "add": SUMS,
    "mean": SUMS,
    "mul": ["prod"],
    "amax": ["max"],
    "amin": ["min"],
}


@rule("gather", "index_select")
def gather(x: MetaTensor, index: MetaTensor, axis: int) -> Factors:
    before, picks, after = range(axis), _picks(index.ndim), range(axis + 1, x.ndim)
    return _read("x", [*before, None, *after], picks, [*before, *picks, *after])


@rule("gather_nd")
def gather_nd(x: MetaTensor, index: Any) -> Factors:
    term, row = _rows(x, index.shape[-1])
    picks = _picks(index.ndim - 1)
    return _read("x", term, [*picks, None], [*picks, *row])


@rule("take_along_axis")
def take_along_axis(arr: MetaTensor, indices: MetaTensor, axis: Any, broadcast: bool) -> Factors:
    term, picks = _lanes(arr, indices, axis, broadcast)
    return _read("arr", term, picks, picks)


@rule("embedding")
def embedding(x: MetaTensor, weight: Any, start_index: int, vocab_size: Any, **_: Any) -> Factors:
    if vocab_size is None and weight.shape[0] is not None:
        vocab_size = start_index + weight.shape[0]  # A shard could not tell where the table ends.
    return _looked_up("..., v d -> ... d", weight, start_index, vocab_size)


@rule("c_embedding")
def c_embedding(weight: MetaTensor, x: MetaTensor, start_index: int, vocab_size: Any) -> Factors:
    return _looked_up("v d, ... -> ... d", weight, start_index, vocab_size)


@rule("one_hot")
def one_hot(x: MetaTensor, num_classes: int, **_: Any) -> Factors:
    # Each shard would count the classes differently.
    return Factors("... -> ... _", whole=range(-x.ndim, 0) if num_classes < 0 else ())


@rule("put_along_axis")
def put_along_axis(
    arr: MetaTensor,
    indices: MetaTensor,
    values: MetaTensor,
    axis: Any,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Factors:
    term, picks = _lanes(arr, indices, axis, broadcast)
    if axis is not None:
        # Where `arr` broadcasts, several lanes write to one of its own.
        sizes = zip(arr.shape, shape_along_axis(arr, indices, axis, broadcast)[1], strict=True)
        term = [f if own == n else None for f, (own, n) in zip(term, sizes, strict=True)]
    operands = [(arr, term), (indices, picks), (values, picks)]
    return _write("arr values", operands, reduce, include_self)


@rule("index_put")
def index_put(x: MetaTensor, indices: Any, value: MetaTensor, accumulate: bool) -> Factors:
    picked, depth = indexed_dims(x, indices)
    term, row = _rows(x, depth)
    # How many elements a mask picks on each shard depends on its values.
    has_mask = any(index.dtype == BOOL for index in indices)
    picks = [None] * max(depth, len(picked)) if has_mask else _picks(len(picked))
    operands = [(x, term), *((index, picks) for index in indices), (value, [*picks, *row])]
    return _write("x value", operands, "add" if accumulate else "assign", True)


@rule("scatter")
def scatter(x: MetaTensor, index: MetaTensor, updates: MetaTensor, overwrite: bool) -> Factors:
    (term, row), picks = _rows(x, 1), _picks(index.ndim)
    operands = [(x, term), (index, picks), (updates, [*picks, *row])]
    return _write("x updates", operands, "assign" if overwrite else "add", False)


@rule("scatter_nd_add")
def scatter_nd_add(x: MetaTensor, index: Any, updates: MetaTensor) -> Factors:
    (term, row), picks = _rows(x, index.shape[-1]), _picks(index.ndim - 1)
    operands = [(x, term), (index, [*picks, None]), (updates, [*picks, *row])]
    return _write("x updates", operands, "add", True)


def _picks(count: int) -> list[Any]:
    """The factors of the dims along which the indices lie."""
    return [f"i{dim}" for dim in range(count)]


def _rows(x: MetaTensor, depth: int) -> tuple[list[Any], range]:
    """The term of an array whose first dims are indexed, and the factors of the others."""
    row = range(depth, x.ndim)
    return [*[None] * depth, *row], row


def _lanes(
    arr: MetaTensor, indices: MetaTensor, axis: int | None, broadcast: bool
) -> tuple[list[Any], list[Any]]:
    """The terms of an array and of indices along one of its dims."""
    if axis is None:
        return [None] * arr.ndim, ["i"]
    # Blocks of a corner of `arr` do not line up with those of the whole.
    term: list[Any] = [
        dim if broadcast or (size is not None and size == arr.shape[dim]) else None
        for dim, size in enumerate(indices.shape)
    ]
    return [*term[:axis], None, *term[axis + 1 :]], [*term[:axis], "i", *term[axis + 1 :]]


def _read(name: str, source: Sequence[Any], index: Sequence[Any], result: Any) -> Factors:
    return Factors([source, index], [result], linear=[name], commutes=REDUCTIONS)


def _looked_up(notation: str, weight: MetaTensor, start_index: int, vocab_size: Any) -> Factors:
    """A device gives the rows that it has and zeros for other ids, so the table never moves."""
    return Factors(
        notation,
        reduced={"v": "any" if weight.dtype == BOOL else "sum"},
        linear=["weight"],
        commutes=REDUCTIONS,
        attributes=lambda shard: {
            "start_index": start_index + shard.start("v"),
            "vocab_size": vocab_size,
        },
    )


def _write(
    names: str, operands: Sequence[tuple[MetaTensor, Sequence[Any]]], reduce: str, with_self: bool
) -> Factors:
    """The operands are the array, the indices and the values, with terms that they broadcast to."""
    (x, result), *writes = operands
    terms = [term[len(term) - each.ndim :] for each, term in operands]
    picks = {factor for term in terms for factor in term} - {None, *result}
    is_floored = reduce == "mean" and kind_of(x.dtype) not in "fc"
    facts: dict[str, Any] = {"linear": [names] * (not is_floored), "commutes": _COMMUTES[reduce]}
    # Devices can each make some of the writes to a copy of their own. But an all-reduce moves twice
    # the size of that, so it is cheaper to gather the writes unless they are larger still.
    pays = sum(_bytes(each) for each, _ in writes) > 2 * _bytes(x)
    if not (pays and with_self and reduce in _MERGED_BY and x.dtype != BOOL):
        return Factors(terms, [result], whole=picks, **facts)
    added = names.split()[0] if reduce == "add" else ""
    reduced = dict.fromkeys(picks, _MERGED_BY[reduce])
    return Factors(terms, [result], reduced=reduced, added=added, **facts)


def _bytes(x: MetaTensor) -> int:
    return (x.size or 0) * x.dtype.itemsize
