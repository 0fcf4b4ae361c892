"""Runs the ops whose kernels stand on NumPy or CuPy: check once, convert, call, convert back."""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.arrays import host
from phikit.arrays.adopt import adopt, meta_of
from phikit.arrays.operand import CPU, Library, Operand
from phikit.dispatch import Kernel, Key, Op
from phikit.dtypes import NUMBERS, DType, as_dtype
from phikit.errors import ArgumentError, PhikitError
from phikit.meta import Checked, MetaTensor, Number
from phikit.ops.algebra import cast
from phikit.ops.call import MAX_PLANS, frozen
from phikit.ops.memory import recycling
from phikit.ops.plan import check_fits, common_device, leader_of
from phikit.trace.containers import interceptor_among
from phikit.trace.numbers import pinned
from phikit.trace.recorder import recorder_among

_CAST_BY_KERNEL_FROM = 1 << 14
"""Elements. Under this NumPy converts as quickly, and nothing has to compile."""


def library_op(infer: Callable[..., Checked], *operands: str) -> "LibraryCaller":
    """Define the op that is named as its meta function is.

    Its kernel has that name too, in the module of `kernels.library` that is named as the meta
    function's is. An operand "bias?" may be None, and "xs[]" is a list of arrays.
    """
    name, family = infer.__name__, infer.__module__.rpartition(".")[2]
    op = dispatch.ops[name] = Op(name, tuple(x.rstrip("[]?") for x in operands), infer, True)
    planner = functools.partial(_bound_to, f"phikit.kernels.library.{family}:{name}")
    for backend, library in (("cpu", "NumPy"), ("cuda", "CuPy")):
        dispatch.add(Kernel(Key(name, backend, "strided"), library, planner))
    return LibraryCaller(op, operands)


def _bound_to(kernel: str, namespace: Any) -> Callable[..., Any]:
    return functools.partial(pkgutil.resolve_name(kernel), namespace)


class LibraryCaller:
    """`run(*operands, *attributes)` is the call of one op."""

    def __init__(self, op: Op, declared: Sequence[str]) -> None:
        self.op, self.declared, self.count = op, declared, len(declared)
        self._plans: dict[Any, Callable[..., Any]] = {}
        dispatch.on_change.append(self._plans.clear)

    def run(self, *arguments: Any) -> Any:
        operands, attributes = arguments[: self.count], arguments[self.count :]
        try:
            key = (*map(_kind_of, operands, self.declared), *map(frozen, attributes))
            plan = self._plans.get(key)
            if plan is None:
                if recorder := recorder_among(arguments):
                    return self._record(recorder, operands, attributes)
                if (interceptor := interceptor_among(operands)) is not None:
                    return interceptor.intercept(self.run, arguments)
                if len(self._plans) >= MAX_PLANS:
                    self._plans.clear()
                plan = self._plans[key] = self._plan(operands, attributes)
            return plan(*operands)
        except PhikitError as error:
            error.op = self.op.name
            raise

    def _check(self, operands: Sequence[Any], attributes: Sequence[Any]) -> Checked:
        return self.op.infer(*self._map(meta_of, operands), *attributes)

    def _record(self, recorder: Any, operands: Sequence[Any], attributes: Sequence[Any]) -> Any:
        checked = self._check(operands, pinned(attributes))
        stand_ins = self._map(
            lambda x, name: x if isinstance(x, NUMBERS) else recorder.tracer_for(x, name), operands
        )
        return recorder.call(self.op, stand_ins, checked)

    def _map(self, function: Callable[[Any, str], Any], operands: Sequence[Any]) -> list[Any]:
        """`function(array, name)` in the place of each array."""
        mapped: list[Any] = []
        for operand, name, declared in zip(operands, self.op.operands, self.declared, strict=True):
            if operand is None and declared.endswith("?"):
                mapped.append(None)
            elif "[]" not in declared:
                mapped.append(function(operand, name))
            elif isinstance(operand, list | tuple):
                mapped.append([function(x, f"{name}[{i}]") for i, x in enumerate(operand)])
            else:
                raise ArgumentError(
                    f"argument '{name}' is of type {type(operand).__name__}, "
                    "expected a list or tuple of arrays"
                )
        return mapped

    def _plan(self, operands: Sequence[Any], attributes: Sequence[Any]) -> Callable[..., Any]:
        checked = self._check(operands, attributes)
        given: dict[str, Any] = {}
        self._map(lambda x, name: given.setdefault(name, x), operands)
        arrays = {name: x for name, x in given.items() if type(x) not in NUMBERS}
        if any(isinstance(each, MetaTensor) for each in arrays.values()):
            return lambda *operands: checked.packed(checked.listed)

        for result in checked.listed:
            check_fits(result)
        kinds = [(x.spec, x.library) for x in map(adopt, arrays.values(), arrays)]
        library = kinds[leader_of(kinds)][1] if kinds else host.NUMPY
        device = common_device(list(arrays), kinds) if kinds else CPU
        dtypes = {as_dtype(spec.dtype) for spec, _ in kinds} | {x.dtype for x in checked.listed}
        kernel = dispatch.find(Key(self.op.name, device.backend, "strided"), dtypes)
        if device != CPU:
            on_gpu = pkgutil.resolve_name("phikit.ops.library_cuda:plan")
            return on_gpu(kernel, checked, self._map, library, device)

        call: Callable[..., Any] = functools.partial(kernel.plan(np), **checked.attributes)
        # Temporaries may be as large as the operands.
        call = recycling(call, host.NUMPY, *checked.listed, *(spec for spec, _ in kinds))
        wanted = {
            name: checked.casts.get(name.partition("[")[0]) or as_dtype(spec.dtype)
            for name, (spec, _) in zip(arrays, kinds, strict=True)
        }
        finish = _finisher(checked, library)
        if all(type(x) is np.ndarray and x.dtype == wanted[name] for name, x in arrays.items()):
            return lambda *operands: finish(call(*operands))

        def prepare(operand: Any, name: str) -> Any:
            return _on_host(adopt(operand, name), wanted[name]) if name in wanted else operand

        return lambda *operands: finish(call(*self._map(prepare, operands)))


def _kind_of(operand: Any, declared: str) -> Any:
    """All that a plan depends on. A kernel takes any strides."""
    kind = type(operand)
    if kind is np.ndarray:
        return operand.shape, operand.dtype
    if kind is MetaTensor:
        return operand.shape, operand.dtype, None
    if operand is None or kind in NUMBERS:
        return kind
    if kind is Number:
        return operand.python_type, None
    if isinstance(operand, MetaTensor):
        return operand.shape, operand.dtype, kind
    if "[]" in declared and isinstance(operand, list | tuple):
        return list, *[_kind_of(each, declared.rstrip("[]?")) for each in operand]
    spec, _, _, library, *_ = adopt(operand, declared.rstrip("[]?"))
    return spec.shape, spec.dtype, spec.device, library


def _on_host(operand: Operand, dtype: DType) -> np.ndarray:
    if not operand.spec.is_plain and operand.spec.dtype.isnative:
        operand = adopt(cast(operand.array, dtype), "x")
    array = operand.array
    if not isinstance(array, np.ndarray):
        array = host.view_of(operand.spec, operand, writable=False)
    return _converted(np.asarray(array), dtype)


def _converted(array: Any, dtype: DType) -> Any:
    if array.dtype == dtype:
        return array
    if array.size >= _CAST_BY_KERNEL_FROM:
        return cast(array, dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _finisher(checked: Checked, library: Library) -> Callable[[Any], Any]:
    """What turns a kernel's results into the user's."""
    take_over, dtypes = library.take_over, [each.dtype for each in checked.listed]
    if isinstance(checked.results, MetaTensor):
        return lambda result: take_over(_converted(result, dtypes[0]))
    container = type(checked.results)
    return lambda results: container(map(take_over, map(_converted, results, dtypes)))
