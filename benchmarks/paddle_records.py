"""Judges phikit's answer to one of Paddle's recorded calls."""

import inspect
from typing import NamedTuple

import numpy as np
import torch

import phikit as pk
from benchmarks.paddle_ops import TRANSLATIONS, taken_by
from phikit.errors import PhikitError, UnsoundError
from phikit.spmd import ShardedTensor, placements, proof
from phikit.spmd.choice import moved
from phikit.spmd.facts import resolved
from phikit.spmd.propagation import is_differentiable
from tests import autograd

FALLBACKS = ("replicated", "default_data_parallel")

torch.set_num_threads(1)


class Verdict(NamedTuple):
    status: str
    """sound, unsound, unanswered, skipped, or invalid even unsharded."""
    comparison: str | None = None
    """Whether phikit moves less, the same or more, where Paddle's answer is sound."""
    remark: str = ""


class _Invalid(Exception):
    pass


def judge(numbered, compiled=False):
    number, record = numbered
    op = record["op"].removesuffix("_grad")
    if op not in TRANSLATIONS and op not in FALLBACKS:
        return Verdict("skipped", remark="no translation")
    kind = _Fallback if op in FALLBACKS else _Call if op == record["op"] else _Gradient
    try:
        with np.errstate(all="ignore"):
            return kind(record, op, number, compiled).verdict()
    except _Invalid as error:
        return Verdict("invalid", remark=str(error))
    except UnsoundError as error:
        return Verdict("unsound", remark=str(error))
    except Exception as error:  # One record's failure must not hide the others' results.
        return Verdict("unanswered", remark=f"{type(error).__name__}: {error}")


def _flat(things):
    return [x for each in things for x in (each if isinstance(each, list | tuple) else [each])]


def _each(function, thing):
    if isinstance(thing, list):
        return [_each(function, x) for x in thing]
    return None if thing is None else function(thing)


class _Call:
    """A forward or reverse record."""

    def __init__(self, record, op, seed, compiled):
        self.record, self.op, self.seed, self.compiled = record, op, seed, compiled
        self.mesh = pk.Mesh({f"m{dim}": size for dim, size in enumerate(record["mesh"])})
        self.attributes = {**record["attrs"], "op": op}
        self.dtypes = {}
        """By the id of a tensor's entry in the record."""

    def sharding(self, entry):
        return placements.from_dims_mapping(self.mesh, entry["dims"], entry["partial"])

    def tensor(self, entry, dtype=None):
        dtype = dtype or self.dtypes.get(id(entry), np.dtype("float64"))
        return ShardedTensor(tuple(entry["shape"]), dtype, self.mesh, self.sharding(entry))

    def function(self, *inputs):
        """The translation's results, without those that it leaves out."""
        translated = TRANSLATIONS[self.op].function
        returned = translated(*inputs, **taken_by(translated, self.attributes))
        results = _flat(returned) if isinstance(returned, list | tuple) else [returned]
        self.places = [index for index, x in enumerate(results) if x is not None]
        return [results[index] for index in self.places]

    def prepare(self, entries):
        """Draw values for these inputs, and return the unsharded call."""
        translation, draw = TRANSLATIONS[self.op], np.random.default_rng(self.seed)
        arrays = _each(lambda entry: draw.standard_normal(entry["shape"]), entries)
        if translation.values:
            drawn = translation.values(
                draw, *arrays, **taken_by(translation.values, self.attributes)
            )
            arrays = [drawn.get(name, x) for name, x in zip(self.names, arrays, strict=False)]
            arrays = _each(np.asarray, arrays)
        for entry, array in zip(_flat(entries), _flat(arrays), strict=True):
            if entry is not None:
                self.dtypes[id(entry)] = array.dtype
        try:
            self.function(*_each(pk.MetaTensor.like, arrays))
        except PhikitError as error:
            raise _Invalid(error) from error
        is_compiled = self.compiled and type(self) is _Call
        case = proof.Case if is_compiled else autograd.Case
        return case(self.function, arrays, {}, self.mesh, self.seed)

    @property
    def names(self):
        return list(inspect.signature(TRANSLATIONS[self.op].function).parameters)

    def at_places(self, entries):
        """Of Paddle's outputs, the one for each of phikit's results, or None."""
        entries = _flat(entries)
        return [entries[index] if index < len(entries) else None for index in self.places]

    def verdict(self):
        record = self.record
        case, inputs = self.prepare(record["inputs"]), _each(self.tensor, record["inputs"])
        results = case.trace.propagator.rule.results
        if record["direction"] == "forward":
            wanted, found = [None] * len(results), pk.spmd.infer(self.function, *inputs)
        else:
            pairs = zip(self.at_places(record["outputs"]), results, strict=True)
            wanted = [entry and self.tensor(entry, x.dtype) for entry, x in pairs]
            found = pk.spmd.infer_reverse(self.function, *inputs, outputs=wanted)
            again = found.answer.propagator.forward(self.mesh, found.answer.choice.inputs)
            if again.choice.outputs != found.answer.choice.outputs:
                raise UnsoundError(f"{found} gives {again.outputs} when it is run forward")
        case.check(found.answer)
        theirs = record["paddle"] and self.at_places(record["paddle"]["outputs"])
        return self.compared(found, found.outputs, theirs, wanted)

    def compared(self, found, outputs, theirs, wanted):
        if self.record["verdict"] != "sound":
            return Verdict("sound")
        given, answered = _flat(self.record["inputs"]), _flat(self.record["paddle"]["inputs"])
        ours, paddles = found.bytes, 0
        for entry, needed in zip(given, answered, strict=False):
            if entry and needed and len(needed["dims"]) == len(entry["shape"]):
                x = self.tensor(entry)
                paddles += moved(x, self.mesh, x.sharding, self.sharding(needed))
        for x, entry, target in zip(outputs, theirs, wanted, strict=False):
            ours += self.finishing(x, x.sharding, target)
            if entry and len(entry["dims"]) == x.ndim:
                paddles += self.finishing(x, self.sharding(entry), target)
        if ours <= paddles:
            return Verdict("sound", "less" if ours < paddles else "same")
        given = [f"{x}{x.sharding}" for x in _flat(_each(self.tensor, given)) if x is not None]
        asked = [str(x.sharding) for x in wanted if x is not None]
        answered = [str(self.sharding(x)) for x in (*answered, *theirs) if x]
        return Verdict(
            "sound",
            "more",
            f"{ours} bytes against {paddles} on {self.mesh}\n  given {given} {asked or ''}"
            f" {self.record['attrs']}\n  phikit {found}\n  Paddle {answered}",
        )

    def finishing(self, x, sharding, target):
        return moved(
            x, self.mesh, sharding, resolved(sharding) if target is None else target.sharding
        )


class _Gradient(_Call):
    """Its inputs are some of the forward op's, some of its results, and their gradients."""

    def verdict(self):
        translation = TRANSLATIONS[self.op]
        named = {_flat([x])[0]["name"]: x for x in self.record["inputs"] if x}
        grads = [x for name, x in named.items() if name.endswith("_grad")]
        names = self.names
        if names[0] not in named:  # A pointwise op, whose backward pass does not read it.
            named[names[0]] = {**grads[0], "dims": [[] for _ in grads[0]["dims"]], "partial": {}}
        count = max(index for index, name in enumerate(names, 1) if name in named)
        entries = [named.get(name) for name in names[:count]]
        case, inputs = self.prepare(entries), _each(self.tensor, entries)
        owners = [
            n for n, x in zip(names, inputs, strict=False) for y in _flat([x]) if y is not None
        ]
        wrt = translation.wrt and [i for i, n in enumerate(owners) if n in translation.wrt.split()]
        pending = iter(grads)
        out_grads = [
            _each(self.tensor, next(pending, None)) if is_differentiable(x) else None
            for x in case.trace.propagator.rule.results
        ]
        found = pk.spmd.infer_grad(self.function, *inputs, out_grads=out_grads, wrt=wrt)
        case.check_gradient(found.answer, [x is not None for x in out_grads])
        outputs = [x for x in found.outputs if x is not None]
        theirs = self.record["paddle"] and _flat(self.record["paddle"]["outputs"])
        return self.compared(found, outputs, theirs, [None] * len(outputs))


class _Fallback(_Call):
    """It names no op, so there is nothing to run, and only the answer's form is checked."""

    def verdict(self):
        inputs, outputs = (_flat(_each(self.tensor, self.record[x])) for x in ("inputs", "outputs"))
        metas = [pk.MetaTensor(x.shape, x.dtype) for x in outputs]

        def unknown(*arrays):
            raise AssertionError("a query runs nothing")

        kind = inspect.Parameter.POSITIONAL_ONLY
        parameters = [inspect.Parameter(f"x{index}", kind) for index in range(len(inputs))]
        unknown.__signature__ = inspect.Signature(parameters)
        op = pk.custom_op(getattr(pk.spmd, self.op), results=lambda *arrays: metas)(unknown)
        if self.record["direction"] == "forward":
            found = pk.spmd.infer(op, *inputs)
        else:
            found = pk.spmd.infer_reverse(op, *inputs, outputs=outputs)
        tensors = (*found.inputs, *found.outputs)
        first = int(self.op == "default_data_parallel")
        if len({x.sharding.dims[:first] for x in tensors}) > 1 or any(
            x.partial or any(x.sharding.dims[first:]) for x in tensors
        ):
            raise UnsoundError(f"{found} is not {self.op}")
        return Verdict("sound")
