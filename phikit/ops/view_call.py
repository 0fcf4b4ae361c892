"""Runs a view op: work out its views once, and take them in the way that suits the array."""

import functools
import marshal
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit import dispatch, loading
from phikit.arrays import host, views
from phikit.arrays.adopt import adopt, meta_of
from phikit.arrays.device_array import DeviceArray
from phikit.arrays.operand import CPU, VECTOR_BYTES
from phikit.caches import Cache
from phikit.dispatch import Kernel, Key, Op
from phikit.dtypes import DType
from phikit.errors import PhikitError, ShapeError
from phikit.kernels.library.copies import copy_into, is_large
from phikit.meta import MetaTensor
from phikit.meta.views import View, Viewed
from phikit.ops.call import plain_copy
from phikit.ops.library import LibraryCaller
from phikit.ops.memory import recycling
from phikit.trace.containers import frozen
from phikit.trace.interception import Interceptable, interceptor_among
from phikit.trace.numbers import pinned
from phikit.trace.recorder import recorder_among


class ViewCaller(Interceptable):
    """Defines the op that is named as its meta function is. `run(x, *others)` is its call."""

    gives_views = True

    def __init__(
        self, infer: Callable[..., Viewed], *operands: str, takes_slices: bool = False
    ) -> None:
        name, operands = infer.__name__, ("x", *operands)
        self.name = name
        self.op = dispatch.ops[name] = Op(name, operands, infer, True)
        for backend in dispatch.BACKENDS:
            planner = "phikit.kernels.library.views:plan"
            dispatch.add(Kernel(Key(name, backend, "strided"), "view", planner))
        self._general = LibraryCaller(self.op, operands)
        # A view is so quick that `frozen` would take most of its time.
        self._spell: Callable[[Any], Any] = repr if takes_slices else _marshalled
        if len(operands) > 1:
            self._spell = _shapes_of
        self._plans: Cache[Any, Callable[[Any], Any]] = Cache()
        dispatch.on_change.append(self._plans.clear)

    def run(self, x: Any, *others: Any) -> Any:
        if self.kept and hasattr(type(x), "intercept"):
            return self._run_afresh(None, x, others)
        try:
            key: Any = type(x), x.shape, x.dtype, self._spell(others)
            plan = self._plans.get(key)
            if plan is None and not (self._spell is _shapes_of or (key[3] and _is_literal(others))):
                key = *key[:3], frozen(others)
                plan = self._plans.get(key)
        except (AttributeError, TypeError):  # A list, say.
            key = plan = None
        if plan is not None:
            return plan(x)
        return self._run_afresh(key, x, others)

    def _run_afresh(self, key: Any, x: Any, others: tuple[Any, ...]) -> Any:
        try:
            if hasattr(type(x), "intercept"):
                return x.intercept(self, (x, *others))
            return self._interpret(key, x, others)
        except PhikitError as error:
            error.op = self.op.name
            raise

    def _interpret(self, key: Any, x: Any, others: tuple[Any, ...]) -> Any:
        count = len(self.op.operands)
        operands, attributes = (x, *others[: count - 1]), others[count - 1 :]
        if type(x) is MetaTensor and count == 1:
            return self._kept(key, _giving(self.op.infer(x, *attributes)))(x)
        recorder = recorder_among((x, *others))
        stand_ins = [each for each in operands if isinstance(each, MetaTensor)]
        if not recorder and (interceptor := interceptor_among(stand_ins)) is not None:
            return interceptor.intercept(self, (x, *others))
        if dispatch.has_custom_kernel(self.op.name):
            return self._general.run(x, *others)
        metas = list(map(_described, operands, self.op.operands))
        viewed = self.op.infer(*metas, *pinned(attributes))
        if recorder:
            return viewed.packed(map(recorder.tracer_for(x, "x").viewed, viewed.views))
        plan = self._plan(x, metas[0], viewed) if not stand_ins else _giving(viewed)
        return self._kept(key, plan)(x)

    def _kept(self, key: Any, plan: Callable[[Any], Any]) -> Callable[[Any], Any]:
        if key is not None:
            self._plans[key] = plan
        return plan

    def _plan(self, x: Any, meta: MetaTensor, viewed: Viewed) -> Callable[[Any], Any]:
        for result in viewed.listed:
            if None in result.shape:
                raise ShapeError(f"the result would be {result}, expected known sizes for data")
        xp = _namespace_of(x)
        device = "cuda" if getattr(x, "is_cuda", False) else "cpu"
        if xp is None or xp.__name__ != "torch":
            device = adopt(x, "x").spec.device.backend
        kernel = dispatch.find(Key(self.op.name, device, "strided"), {meta.dtype})
        steps = [kernel.plan(xp or np)(view, meta.ndim) for view in viewed.views]
        if xp is np and len(steps) == 1 and viewed.views[0].dims is None:
            steps = [_tiling(meta, x.dtype, viewed.views[0]) or steps[0]]
        elif xp is not None and xp.__name__ == "torch" and is_large(np, meta.size or 0):
            allocating = loading.load("phikit.arrays.pytorch:allocating")  # Some views are copies.
            steps = [functools.partial(allocating, step) for step in steps]
        elif xp is None:
            kind = _of_device_array if isinstance(x, DeviceArray) else _of_any_array
            steps = [
                functools.partial(kind, *pair) for pair in zip(viewed.views, steps, strict=True)
            ]
        if isinstance(viewed.results, MetaTensor):
            return steps[0]
        return lambda x: [step(x) for step in steps]


def _marshalled(attributes: tuple[Any, ...]) -> bytes | None:
    try:
        return marshal.dumps(attributes, 2)  # Later versions also say which objects are shared.
    except ValueError:
        return None


def _is_literal(thing: Any) -> bool:
    """Whether `marshal` and `repr` spell it in full, and as they spell nothing else."""
    if type(thing) is slice:
        thing = thing.start, thing.stop, thing.step
    if type(thing) in (tuple, list):
        return all(map(_is_literal, thing))
    return type(thing) in (int, bool) or thing is None or thing is ...


def _shapes_of(arrays: Sequence[Any]) -> Any:
    return tuple([(type(each), each.shape, each.dtype) for each in arrays])


def _namespace_of(x: Any) -> Any:
    """The module of an array whose own methods take views, if it is one."""
    if type(x) is np.ndarray:
        return np
    for module, name in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(x, getattr(sys.modules.get(module), name, ())):
            return sys.modules[module]
    return None


def _described(x: Any, argument: str) -> MetaTensor:
    """A view of a tensor is PyTorch's own, and so may be of one that requires grad."""
    return MetaTensor.like(x) if _namespace_of(x) not in (None, np) else meta_of(x, argument)


def _giving(viewed: Viewed) -> Callable[[Any], Any]:
    results = viewed.results
    return (lambda x: results) if isinstance(results, MetaTensor) else lambda x: list(results)


def _tiling(x: MetaTensor, dtype: DType, view: View) -> Callable[[Any], Any] | None:
    """The reshape of a NumPy array so large that phikit's copy beats NumPy's, if one is needed."""

    if not is_large(np, x.size or 0):
        return None
    shape: Any = x.shape
    allocate = recycling(functools.partial(np.empty, shape, dtype), host.NUMPY, x)

    def reshape(array: Any) -> Any:
        try:
            return array.reshape(view.shape, copy=False)
        except ValueError:
            out = allocate()
            copy_into(np, out, array)
            return out.reshape(view.shape)

    return reshape


def _of_device_array(view: View, step: Any, x: Any) -> Any:
    result = x.viewed(view)
    return plain_copy(adopt(x, "x")).array.viewed(view) if result is None else result


def _of_any_array(view: View, step: Callable[[Any], Any], x: Any) -> Any:
    """Host memory is viewed by NumPy. Of other libraries' GPU arrays the part is copied."""
    operand = adopt(x, "x")
    if operand.spec.device == CPU:
        return step(np.asarray(operand.array))
    spec, offset = views.viewed(operand.spec, view)
    if spec is None:
        operand = plain_copy(operand)
        spec, offset = views.viewed(operand.spec, view)
    assert spec is not None
    pointer = operand.pointer + offset
    spec = spec._replace(misalignment=pointer % VECTOR_BYTES)
    return plain_copy(operand._replace(spec=spec, pointer=pointer)).array
