"""Runs graphs in PyTorch, and so checks gradient rules against its autograd, shard by shard."""

import ast
import functools
import math

import numpy as np
import torch

from phikit.dispatch import by_name
from phikit.meta import Inference, MetaTensor
from phikit.ops.library import callers
from phikit.spmd import choice, proof
from phikit.spmd.local import Program, view
from phikit.spmd.propagation import Answer, is_differentiable
from phikit.spmd.sharding import Sharding
from phikit.spmd.tensor import ShardedArray
from phikit.trace.graph import INDEX, INPUT, LITERAL, RESULT, VIEWS, Graph, LibraryCall, Node
from tests.twins import TWINS

_JOINS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin, "prod": torch.prod}


@functools.cache
def _torch_dtype(dtype):
    return getattr(torch, np.dtype(dtype).name)


def as_tensor(x):
    return x if isinstance(x, torch.Tensor) else torch.from_numpy(np.array(x))


def evaluate(graph, *operands):
    """A graph's results as tensors. Library ops run their own kernels, unless differentiated."""
    values = {}
    for position in graph.needed_for(graph.outputs):
        node = graph.nodes[position]
        if node.op == INPUT:
            values[position] = as_tensor(operands[node.detail])
        else:
            values[position] = _value_of(node, [values[each] for each in node.arguments])
    return [values[each] for each in graph.outputs]


def _value_of(node, arguments):
    if node.op == RESULT:
        return arguments[0][node.detail]
    if node.op in VIEWS:
        return view(node, *arguments)
    if type(node.detail) is LibraryCall:
        return _library_call(node, arguments)
    dtype = _torch_dtype(node.dtype)
    if node.op == LITERAL:
        return torch.tensor(complex(node.detail) if dtype.is_complex else _real(node.detail)).to(
            dtype
        )
    if node.op == INDEX:
        coordinates = np.indices(node.shape, sparse=True)
        index = sum(at * weight for at, weight in zip(coordinates, node.detail, strict=True))
        return as_tensor(np.broadcast_to(index, node.shape)).to(dtype)
    if node.op not in TWINS:
        return _by_kernel(node, arguments)
    return _loop(node.op, node.detail, arguments, dtype).to(dtype).reshape(node.shape)


def _real(text):
    return np.float64(text) if "n" in text or "." in text else ast.literal_eval(text)


def _loop(op, inference: Inference, arguments, dtype):
    space, reduced = inference.space, inference.reduced
    if reduced is not None:
        x = arguments[0].to(dtype).movedim(reduced, [*range(-len(reduced), 0)])
        kept = x.shape[: x.ndim - len(reduced)]
        return TWINS[op](x.reshape(*kept, math.prod(x.shape[len(kept) :])))
    lined_up = [
        x.to(_torch_dtype(cast)).reshape(x.shape + (1,) * (len(space) - first - x.ndim))
        for x, cast, first in zip(arguments, inference.casts, inference.first_dims, strict=True)
    ]
    return TWINS[op](*lined_up).expand(space)


def _by_kernel(node, arguments):
    is_drawn = node.op in ("bernoulli", "poisson")  # As in PyTorch, their gradient is 0.
    if is_differentiable(node) and not is_drawn and any(x.requires_grad for x in arguments):
        raise NotImplementedError(f"{node.op} has no twin")
    arrays = [x.detach().numpy() for x in arguments]
    inputs = [Node(INPUT, (), x.shape, x.dtype, index) for index, x in enumerate(arrays)]
    graph = Graph((*inputs, node._replace(arguments=tuple(range(len(inputs))))), (len(inputs),))
    return as_tensor(by_name.run_graph(graph, arrays)[0])


def _library_call(node, arguments):
    call, attributes = node.detail, dict(node.detail.attributes)
    if any(x.requires_grad for x in arguments) and any(map(is_differentiable, call.results)):
        results = TWINS[node.op](*call.operands_from(arguments), **attributes)
    else:
        arrays = [
            x.item() if i in call.numbers else x.detach().numpy() for i, x in enumerate(arguments)
        ]
        results = callers[node.op].run(*call.operands_from(arrays), *attributes.values())
    return [*map(as_tensor, results if isinstance(results, tuple | list) else [results])]


class _Interpreted(Program):
    def runner_for(self, graph):
        return lambda *arrays: [x.numpy() for x in evaluate(graph, *arrays)]


class _Differentiated(Program):
    def runner_for(self, graph):
        return functools.partial(evaluate, graph)

    def full(self, shape, dtype, value, beside):
        return as_tensor(np.full(shape, value, dtype))


def _all_reduce(x, target):
    shards = x.shards
    for axis, kind in x.sharding.partial:
        groups = [x.mesh.group(device, [axis]) for device in x.mesh.devices]
        shards = [_JOINS[kind](torch.stack([shards[i] for i in group]), 0) for group in groups]
    return ShardedArray(x.shape, x.dtype, x.mesh, target, shards)


def _gradients(results, grads, leaves):
    """Zeros for the leaves that nothing depends on."""
    total = sum((x * as_tensor(g)).sum() for x, g in zip(results, grads, strict=True))
    if getattr(total, "requires_grad", False):
        total.backward()
    return [(torch.zeros_like(x) if x.grad is None else x.grad).numpy(force=True) for x in leaves]


class Case(proof.Case):
    """`verify`'s case with twins for the kernels that would compile, and with gradients."""

    program = _Interpreted

    def unsharded(self):
        return [x.numpy() for x in evaluate(self.trace.propagator.graph, *self.values)]

    def check_gradient(self, answer, has_grad):
        """Raise unless the devices' own backward passes add up to the unsharded gradients."""
        mesh, graph, count = self.mesh, self.trace.propagator.graph, self.trace.arrays
        wrt = [i for i, x in enumerate(answer.outputs[:count]) if is_differentiable(x)]
        seeded = [i for i, has in enumerate(has_grad) if has]
        whole = [as_tensor(x).requires_grad_(i in wrt) for i, x in enumerate(self.values)]
        results = evaluate(graph, *whole)
        grads = [proof.random_values(MetaTensor.like(results[i]), self.rng) for i in seeded]
        expected = _gradients([results[i] for i in seeded], grads, [whole[i] for i in wrt])

        rule = answer.propagator.rule
        replicated = [Sharding.replicated(x.ndim) for x in rule.operands]
        chosen = choice._Search(rule, mesh, replicated).choice(answer.choice.splits, {})
        forward = Answer(answer.propagator, rule, mesh, chosen.inputs, chosen)
        inputs = []
        for i, (x, sharding) in enumerate(zip(self.values, forward.needed, strict=True)):
            if i < count and i in answer.rule.unmoved and is_differentiable(x):
                x = proof.random_values(x, self.rng)  # The answer says that it is not read.
            elif i < count and i not in answer.rule.unmoved and i not in rule.added:
                sharding = answer.needed[i]
            shards = proof.cut(x, mesh, sharding, self.rng)
            inputs.append([as_tensor(each).requires_grad_(i in wrt) for each in shards])
        try:
            outputs = _Differentiated(forward, self.name)(inputs, _all_reduce)
            cuts = [
                proof.cut(grad, mesh, answer.needed[count + i], self.rng)
                for i, grad in zip(seeded, grads, strict=True)
            ]
            got = iter(
                _gradients(
                    [x for i in seeded for x in outputs[i]],
                    [x for each in cuts for x in each],
                    [x for i in wrt for x in inputs[i]],
                )
            )
            terms = [x for x in answer.inputs[count:] if x.partial]
            for i, truth in zip(wrt, expected, strict=True):
                shards = [next(got) for _ in mesh.devices]
                for each in proof.joined(shards, truth.shape, mesh, answer.outputs[i].sharding):
                    proof.compare(f"gradient {i}", each, truth, [*shards, *grads], terms)
        except (ValueError, RuntimeError, IndexError) as error:
            raise self.refuted(answer, error) from error
