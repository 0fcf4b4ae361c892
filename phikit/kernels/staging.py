"""Lets a Numba kernel, CPU or CUDA, call Python functions that work on `Lanes`."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from phikit.dtypes import DType, is_narrow
from phikit.kernels.lanes import Lanes, Target, llvm_type


class LanesType(types.Type):
    """Lanes that a kernel can hold in a variable and pass on, but not look into."""

    def __init__(self, element: DType, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Lanes({element}, {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, llvm_type(lanes.element, lanes.width))


def stage(make_target: Callable[[ir.IRBuilder], Target], function: Callable[..., Any]) -> Any:
    """An intrinsic that runs `function(target, *arguments)` at the point where it is called.

    Numbers arrive as single lanes and tuples as tuples, and results go back the same way.
    """

    def define(typing_context: Any, *arguments: Any) -> Any:
        if inspect.signature(function).return_annotation in (None, "None"):
            result_type = types.none
        else:
            # Only running the function tells what it returns, so run it on a scratch module.
            scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
            target = make_target(ir.IRBuilder(scratch.append_basic_block()))
            result_type = _type_of(function(target, *(_blank(target, a) for a in arguments)))

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            target = make_target(builder)
            result = function(target, *_unpack(target, signature.args[0], values[0]))
            return context.get_dummy_value() if result is None else _pack(context, builder, result)

        return result_type(types.StarArgTuple.from_types(arguments)), generate

    define.__name__ = function.__name__
    return intrinsic(define)


def _lanes_of(numba_type: Any) -> tuple[DType, int]:
    if isinstance(numba_type, LanesType):
        return numba_type.element, numba_type.width
    return np.dtype(types.unliteral(numba_type).name), 1


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.Tuple([_type_of(each) for each in value])
    if value.width == 1 and value.kind != "c" and not is_narrow(value.dtype):
        return getattr(types, value.dtype.name)
    return LanesType(value.dtype, value.width)


def _tuple_like(numba_type: Any, members: Iterable[Any]) -> tuple[Any, ...]:
    is_named = isinstance(numba_type, types.BaseNamedTuple)
    return numba_type.instance_class(*members) if is_named else tuple(members)


def _blank(target: Target, numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return _tuple_like(numba_type, (_blank(target, each) for each in numba_type))
    dtype, width = _lanes_of(numba_type)
    return Lanes(target, llvm_type(dtype, width)(ir.Undefined), dtype)


def _unpack(target: Target, numba_type: Any, value: ir.Value) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        members = (
            _unpack(target, each, target.builder.extract_value(value, index))
            for index, each in enumerate(numba_type)
        )
        return _tuple_like(numba_type, members)
    return Lanes(target, value, _lanes_of(numba_type)[0])


def _pack(context: Any, builder: ir.IRBuilder, value: Any) -> ir.Value:
    if isinstance(value, tuple):
        members = [_pack(context, builder, each) for each in value]
        return context.make_tuple(builder, _type_of(value), members)
    return value.value
