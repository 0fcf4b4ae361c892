"""How the dims of a reshaped array come from those of the original."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from phikit.dispatch import by_name
from phikit.meta.tensor import MetaTensor, Shape
from phikit.spmd.facts import Factor, Term


@dataclass(frozen=True, repr=False)
class InputDim:
    dim: int

    def __repr__(self) -> str:
        return f"dim {self.dim}"


@dataclass(frozen=True, repr=False)
class Flatten:
    dims: tuple[int, ...]

    def __repr__(self) -> str:
        return f"flatten({', '.join(f'dim {dim}' for dim in self.dims)})"


@dataclass(frozen=True, repr=False)
class Split:
    """Number `index` of the dims that `source` is cut into."""

    source: InputDim | Flatten
    sizes: Shape
    index: int

    def __repr__(self) -> str:
        return f"split({self.source}, {self.sizes})[{self.index}]"


@dataclass(frozen=True, repr=False)
class Singleton:
    def __repr__(self) -> str:
        return "1"


Transform = InputDim | Flatten | Split | Singleton


def dim_transforms(source: Any, target: Any, *, copy_zero: bool = False) -> list[Transform]:
    """Where each dim comes from when an array of shape `source` is reshaped to `target`.

    Args:
        target, copy_zero: As for `reshape`.
    """
    x = MetaTensor(source, "bool")
    shape = by_name.reshape(x, target, copy_zero=copy_zero).shape
    transforms: list[Transform] = []
    for old, new in runs(x.shape, shape):
        whole = InputDim(old[0]) if len(old) == 1 else Flatten(tuple(old))
        sizes = tuple(shape[dim] for dim in new)
        if len(new) == 1:
            transforms.append(whole if old else Singleton())
        else:
            transforms += [Split(whole, sizes, index) for index in range(len(new))]
    return transforms


class Factorization(NamedTuple):
    source: Term
    target: Term
    sizes: dict[Factor, int | None]
    whole: set[Factor]


def runs(source: Shape, target: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dims that hold the same elements in both shapes, from the front.

    A dim of size 1 between runs is a run of its own, with the other shape's if that has one there.
    """
    i = j = 0
    while i < len(source) or j < len(target):
        left, right = source[i : i + 1], target[j : j + 1]
        if left == right or (1,) in (left, right):
            m, n = int(left == right or left == (1,)), int(left == right or right == (1,))
        else:
            m, n = _run_lengths(source[i:], target[j:])
        yield [*range(i, i + m)], [*range(j, j + n)]
        i, j = i + m, j + n


def _run_lengths(source: Shape, target: Shape) -> tuple[int, int]:
    m, n, left, right = 0, 0, 1, 1
    while not (m and n and left == right):
        sizes, taken = (source, m) if left <= right else (target, n)
        size = sizes[taken] if taken < len(sizes) else None
        if not size:
            # No product tells where this run ends, but equal dims at the back are not in it.
            m, n = len(source), len(target)
            while min(m, n) > 1 and source[m - 1] == target[n - 1] and source[m - 1]:
                m, n = m - 1, n - 1
            break
        if left <= right:
            m, left = m + 1, left * size
        else:
            n, right = n + 1, right * size
    return m, n


def factorize(source: Shape, target: Shape) -> Factorization:
    """Both shapes as products of the same factors, as far as there are any."""
    before: list[tuple[Factor, ...]] = [()] * len(source)
    after: list[tuple[Factor, ...]] = [()] * len(target)
    sizes: dict[Factor, int | None] = {}
    whole: set[Factor] = set()

    def add(size: int | None, *dims: tuple[list[tuple[Factor, ...]], int]) -> None:
        factor = len(sizes)
        sizes[factor] = size
        for term, dim in dims:
            term[dim] += (factor,)
        if len(dims) == 1:
            whole.add(factor)

    # Unknown sizes are the same ones on both sides only if nothing else can have gone into them.
    is_certain = source.count(None) == target.count(None) and (
        math.prod(filter(None, source)) == math.prod(filter(None, target))
    )
    for old, new in runs(source, target):
        if len(old) == len(new) == 1 and source[old[0]] == target[new[0]]:
            if source[old[0]] is None and not is_certain:
                break
            add(source[old[0]], (before, old[0]), (after, new[0]))
            continue
        left = {dim: size for dim in old if (size := source[dim]) != 1}
        right = {dim: size for dim in new if (size := target[dim]) != 1}
        if not all((*left.values(), *right.values())):
            continue
        while left and right:
            i, j = next(iter(left)), next(iter(right))
            if (common := math.gcd(left[i], right[j])) == 1:  # type: ignore[arg-type]
                break
            add(common, (before, i), (after, j))
            for rest, dim in ((left, i), (right, j)):
                rest[dim] //= common  # type: ignore[operator]
                if rest[dim] == 1:
                    del rest[dim]
        for term, rest in ((before, left), (after, right)):
            for dim, size in rest.items():
                add(size, (term, dim))
    return Factorization(tuple(before), tuple(after), sizes, whole)
