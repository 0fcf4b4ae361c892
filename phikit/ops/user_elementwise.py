"""`elementwise`: a user's function of numbers as a full op."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from phikit.dtypes import NUMBERS
from phikit.errors import ArgumentError, raised_by
from phikit.meta import Inference, MetaTensor
from phikit.meta.elementwise import common_dtype, infer_pointwise
from phikit.ops.replaying import observer
from phikit.ops.user_op import UserOp

MAX_OPERANDS = 32
_PLAIN = frozenset((bool, *NUMBERS))
_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)


def elementwise(
    function: Callable[..., Any] | None = None,
    *,
    dtypes: Iterable[Any] | None = None,
    name: str | None = None,
) -> Any:
    """Make a function of numbers an op on arrays, for both backends, that can be fused.

    The body may use operators, phikit's pointwise ops and plain `if`. The op broadcasts its
    operands, promotes them to one dtype and takes `out=`. On Python numbers alone it is still the
    Python function.

    Args:
        dtypes: The dtypes that the body works in. Others become the first of these that holds them.
        name: The op's name, by default the function's. It replaces a user's op of that name.
    """
    if function is None:
        return functools.partial(elementwise, dtypes=dtypes, name=name)
    with raised_by("elementwise"):
        op = UserOp(name, dtypes, function)
        signature = _signature_of(function)
    names, parameters = tuple(signature.parameters), signature.parameters.values()
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    positional = len(names) - len(keywords)

    def body(*operands: Any) -> Any:
        named = dict(zip(keywords, operands[positional:], strict=True))
        return function(*operands[:positional], **named)

    def infer(*operands: MetaTensor) -> Inference:
        casts = (op.working_dtype(common_dtype(*operands)),) * len(operands)
        routine, dtype = op.routine(body, *casts)
        inference = infer_pointwise(dict(zip(names, operands, strict=True)), casts, dtype)
        return inference._replace(functions=(routine,))

    def public(*operands: Any, out: Any = None, **named: Any) -> Any:
        if named or keywords or len(operands) != positional:
            operands = _all_operands(op.name, function, operands, named)
        if out is None and _PLAIN.issuperset(map(type, operands)) and not observer.get():
            return body(*operands)
        return op.caller().run(*operands, out)

    return op.register(public, signature.replace(parameters=[*parameters, _OUT]), names, infer)


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    kinds = {each.kind for each in signature.parameters.values()}
    is_open = kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
    if (
        is_open
        or not 0 < len(signature.parameters) <= MAX_OPERANDS
        or "out" in signature.parameters
    ):
        raise ArgumentError(
            f"argument 'function' takes {signature}, expected 1 to {MAX_OPERANDS} named operands, "
            "none of them 'out'"
        )
    return signature


def _all_operands(
    name: str, function: Callable[..., Any], given: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, ...]:
    try:
        bound = inspect.signature(function).bind(*given, **named)  # Defaults can change.
    except TypeError as error:
        with raised_by(name):
            raise ArgumentError(str(error)) from None
    bound.apply_defaults()
    return tuple(bound.arguments.values())
