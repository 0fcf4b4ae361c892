"""Reads and writes by index. A write goes where a read would find each element's number."""

import torch

from tests.twins import twin


def _long(index):
    return index if index.dtype == torch.bool else index.long()


@twin
def gather(x, index, axis):
    return x[(*[slice(None)] * axis, index.long())]


twin(gather, "index_select")


@twin
def gather_nd(x, index):
    return x[index.long().unbind(-1)]


@twin
def take_along_axis(arr, indices, axis, broadcast):
    if axis is None:
        arr, axis = arr.flatten(), 0
    indices = indices.long() % max(arr.shape[axis], 1)
    return arr.take_along_dim(indices, axis) if broadcast else arr.gather(axis, indices)


@twin
def embedding(x, weight, padding_idx, start_index, vocab_size):
    rows = c_embedding(weight, x, start_index, vocab_size)
    return rows if padding_idx is None else rows * (x != padding_idx)[..., None]


@twin
def c_embedding(weight, x, start_index, vocab_size):
    ids = start_index + torch.arange(len(weight))
    return (x.long()[..., None] == ids).to(weight.dtype) @ weight


def _written(x, read, values, reduce, include_self=True):
    places = read(torch.arange(x.numel()).reshape(x.shape))
    places, values = places.flatten(), values.to(x.dtype).expand(places.shape).flatten()
    if reduce == "assign":  # PyTorch would give a gradient to the values that are overwritten.
        sources = torch.arange(x.numel() + len(places))
        last = sources[: x.numel()].scatter_reduce(0, places, sources[x.numel() :], "amax")
        return torch.cat([x.flatten(), values])[last].reshape(x.shape)
    name = {"add": "sum", "mul": "prod"}.get(reduce, reduce)
    result = x.flatten().scatter_reduce(0, places, values, name, include_self=include_self)
    return result.reshape(x.shape)


@twin
def put_along_axis(arr, indices, values, axis, reduce, include_self, broadcast):
    def read(places):
        return take_along_axis(places, indices, axis, broadcast)

    return _written(arr, read, values, reduce, include_self)


@twin
def index_put(x, indices, value, accumulate):
    key = tuple(map(_long, indices))
    return _written(x, lambda places: places[key], value, "add" if accumulate else "assign")


@twin
def scatter(x, index, updates, overwrite):
    reduce = "assign" if overwrite else "add"
    return _written(x, lambda places: places[index.long()], updates, reduce, include_self=False)


@twin
def scatter_nd_add(x, index, updates):
    return _written(x, lambda places: gather_nd(places, index), updates, "add")
