"""einsum as a sequence of matrix products, which is worked out once for a set of shapes."""

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit.kernels.library.formulas import total
from phikit.kernels.library.products import product

_OPTIMAL_UP_TO = 4
"""Operands. Trying every order of more would take longer than most contractions."""

Dims = tuple[int, ...]


class _Alone(NamedTuple):
    """What is done to an operand by itself, in this order."""

    squeezed: Dims | None
    diagonals: str | None
    summed: Dims


class _Pair(NamedTuple):
    """Two terms, each brought to a shape by way of an order of its dims, and multiplied."""

    positions: tuple[int, int]
    orders: tuple[Dims, ...]
    shapes: tuple[Dims, ...]
    is_summed: bool
    result: Dims


class _Plan(NamedTuple):
    alone: Sequence[_Alone]
    pairs: Sequence[_Pair]
    order: Dims
    shape: Dims


def contract(xp: Any, subscripts: str, operands: Sequence[Any]) -> Any:
    """`subscripts` has a letter for every dim, and names the result's."""
    terms = [xp.asarray(x) for x in operands]
    plan = _plan(subscripts, *[x.shape for x in terms])
    for position, (squeezed, diagonals, summed) in enumerate(plan.alone):
        x = terms[position] if squeezed is None else terms[position].reshape(squeezed)
        x = xp.einsum(diagonals, x) if diagonals else x
        terms[position] = total(xp, x, summed) if summed else x
    for (first, second), orders, shapes, is_summed, result in plan.pairs:
        x = terms[first].transpose(orders[0]).reshape(shapes[0])
        y = terms[second].transpose(orders[1]).reshape(shapes[1])
        terms[first] = terms[second] = None
        terms.append((product(xp, x, y) if is_summed else xp.asarray(x * y)).reshape(result))
    last = terms[-1].transpose(plan.order).reshape(plan.shape)
    return last if plan.pairs or plan.alone[0].summed else last.copy(order="K")


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, *shapes: Dims) -> _Plan:
    inputs, _, output = subscripts.partition("->")
    # Dims of size 1 are dropped, which is all that broadcasting takes.
    dims = [
        [(label, size) for label, size in zip(term, shape, strict=True) if size != 1]
        for term, shape in zip(inputs.split(","), shapes, strict=True)
    ]
    sizes = {label: size for term in dims for label, size in term}
    written = ["".join(label for label, _ in term) for term in dims]
    wanted = "".join(label for label in output if label in sizes)

    alone, terms = [], []
    for position, (term, shape) in enumerate(zip(written, shapes, strict=True)):
        unique = "".join(dict.fromkeys(term))
        needed = "".join([wanted, *written[:position], *written[position + 1 :]])
        squeezed = tuple(sizes[label] for label in term) if 1 in shape else None
        summed = tuple(dim for dim, label in enumerate(unique) if label not in needed)
        alone.append(_Alone(squeezed, f"{term}->{unique}" if term != unique else None, summed))
        terms.append("".join(label for label in unique if label in needed))

    pairs, left = [], list(range(len(terms)))
    for step in _path(terms, wanted, sizes):
        first, *others = [left[index] for index in sorted(step)]
        for second in others:
            left = [position for position in left if position not in (first, second)]
            needed = "".join([wanted, *[terms[position] for position in left]])
            pair, term = _pair((first, second), terms, needed, sizes.__getitem__)
            first = len(terms)
            pairs.append(pair)
            terms.append(term)
            left.append(first)
    shape = tuple(sizes.get(label, 1) for label in output)
    return _Plan(alone, pairs, tuple(map(terms[-1].index, wanted)), shape)


def _path(terms: Sequence[str], output: str, sizes: Mapping[str, int]) -> list[Any]:
    """Which of the remaining terms each step takes. Its result goes last."""
    if len(terms) <= 2:
        return [range(len(terms))]
    blanks = [np.broadcast_to(False, [sizes[label] or 1 for label in term]) for term in terms]
    search: Any = ("optimal" if len(terms) <= _OPTIMAL_UP_TO else "greedy", sys.maxsize)
    return np.einsum_path(f"{','.join(terms)}->{output}", *blanks, optimize=search)[0][1:]


def _pair(
    positions: tuple[int, int], terms: Sequence[str], needed: str, size_of: Callable[[str], int]
) -> tuple[_Pair, str]:
    """The step that multiplies two terms, and the labels of its result."""
    x, y = (terms[position] for position in positions)
    batch = [label for label in x if label in y and label in needed]
    summed = [label for label in x if label in y and label not in needed]
    rows, columns = [c for c in x if c not in y], [c for c in y if c not in x]
    labels = "".join(batch + rows + columns)
    # Batch dims may have any strides, so they stay apart: merging them could take a copy.
    sides = (x, rows, summed), (y, summed, columns)
    orders = tuple(tuple(map(term.index, batch + down + across)) for term, down, across in sides)
    shapes = tuple(
        (*map(size_of, batch), *[math.prod(map(size_of, merged)) for merged in matrix])
        for _, *matrix in sides
    )
    return _Pair(positions, orders, shapes, bool(summed), tuple(map(size_of, labels))), labels
