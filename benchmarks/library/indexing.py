"""Reads and writes by index."""

import numpy as np
import torch

import phikit as pk
from benchmarks.library import Maker, Workload, workload


def _rows_and_index(make: Maker) -> tuple[np.ndarray, np.ndarray]:
    rows, width = make.shape(2)
    return make.floats(rows, width), make.integers(rows, rows)


def _lanes_and_indices(make: Maker) -> tuple[np.ndarray, np.ndarray]:
    shape = make.shape(2)
    return make.floats(*shape), make.integers(shape[1], *shape)


def _coordinates(make: Maker, x: np.ndarray) -> np.ndarray:
    count = x.shape[0] * x.shape[1]
    return np.stack([make.integers(size, count) for size in x.shape[:2]], axis=1)


@workload
def gather(make: Maker) -> Workload:
    return Workload(_rows_and_index(make), pk.gather, lambda x, index: x.index_select(0, index))


@workload
def index_select(make: Maker) -> Workload:
    x = make.floats(*make.shape(2))
    return Workload(
        [x, make.integers(x.shape[1], x.shape[1])],
        lambda x, index: pk.index_select(x, index, 1),
        lambda x, index: x.index_select(1, index),
    )


@workload
def gather_nd(make: Maker) -> Workload:
    x = make.floats(*make.shape(3))
    return Workload([x, _coordinates(make, x)], pk.gather_nd, lambda x, index: x[index.unbind(1)])


@workload
def take_along_axis(make: Maker) -> Workload:
    return Workload(_lanes_and_indices(make), pk.take_along_axis, lambda x, i: x.gather(1, i))


@workload
def embedding(make: Maker) -> Workload:
    return Workload(_rows_and_index(make)[::-1], pk.embedding, torch.nn.functional.embedding)


@workload
def c_embedding(make: Maker) -> Workload:
    rows, width = make.shape(2)

    def masked(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        is_elsewhere = x < rows
        found = torch.nn.functional.embedding((x - rows).masked_fill_(is_elsewhere, 0), weight)
        return found.masked_fill_(is_elsewhere[:, None], 0)

    arrays = make.floats(rows, width), make.integers(2 * rows, rows)
    return Workload(arrays, lambda weight, x: pk.c_embedding(weight, x, rows, 2 * rows), masked)


@workload
def one_hot(make: Maker) -> Workload:
    count, classes = make.shape(2)
    return Workload(
        [make.integers(classes, count)],
        lambda x: pk.one_hot(x, classes),
        lambda x: torch.nn.functional.one_hot(x, classes),
    )


@workload
def put_along_axis(make: Maker) -> Workload:
    x, indices = _lanes_and_indices(make)
    return Workload(
        [x, indices, make.floats(*x.shape)],
        lambda x, indices, values: pk.put_along_axis(x, indices, values, 1, "add"),
        lambda x, indices, values: x.scatter_add(1, indices, values),
    )


@workload
def index_put(make: Maker) -> Workload:
    x, index = _rows_and_index(make)
    return Workload(
        [x, index, make.floats(*x.shape)],
        lambda x, index, value: pk.index_put(x, [index], value, accumulate=True),
        lambda x, index, value: x.index_put([index], value, accumulate=True),
    )


@workload
def scatter(make: Maker) -> Workload:
    x = make.floats(*make.shape(2))
    index = make.rng.permutation(len(x))[: len(x) // 2 + 1]  # PyTorch lets duplicates race.
    return Workload(
        [x, index, make.floats(len(index), x.shape[1])],
        pk.scatter,
        lambda x, index, updates: x.index_copy(0, index, updates),
    )


@workload
def scatter_nd_add(make: Maker) -> Workload:
    x = make.floats(*make.shape(3))
    index = _coordinates(make, x)
    return Workload(
        [x, index, make.floats(len(index), x.shape[2])],
        pk.scatter_nd_add,
        lambda x, index, updates: x.index_put(index.unbind(1), updates, accumulate=True),
    )
