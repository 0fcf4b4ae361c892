"""`custom_op`: any function of NumPy or CuPy arrays as an op, with its shapes and sharding rule."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from phikit import dispatch
from phikit.dispatch import Kernel, Key, Op
from phikit.errors import ArgumentError, ShapeError, raised_by
from phikit.meta import Checked, MetaTensor
from phikit.ops.library import LibraryCaller
from phikit.ops.user_op import free_name
from phikit.spmd import rules
from phikit.spmd.factors import Factors


def custom_op(
    rule: Callable[..., Factors] | None = None,
    *,
    results: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an op of a function that `fuse` cannot trace, such as one that calls SciPy.

    The function's positional parameters are arrays, which it gets as NumPy's on the CPU and as
    CuPy's on a GPU, and must not write to. Its keyword-only parameters are hashable attributes. It
    returns a new array, or a tuple of them.

    Args:
        rule: From MetaTensors for the arrays, and the attributes, to the op's `spmd.Factors`. Or
            `spmd.replicated` or `spmd.default_data_parallel`. Sharded arrays need one.
        results: From the same to a MetaTensor, or a tuple of them. By default the first array's.
        name: By default the function's. It replaces any op of yours that has this name.
    """

    @raised_by("custom_op")
    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        for argument, given in (("rule", rule), ("results", results)):
            if given is not None and not callable(given):
                raise ArgumentError(f"argument '{argument}' is {given!r}, expected a function")
        return _defined(free_name(name, function), function, rule, results or _like_the_first)

    return define


def _like_the_first(first: MetaTensor, *others: Any, **attributes: Any) -> MetaTensor:
    return MetaTensor.trusted(first.shape, first.dtype)


def _defined(name: str, function: Any, rule: Any, results: Any) -> Callable[..., Any]:
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    operands = tuple(x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD)
    keywords = [x.name for x in parameters if x.kind == x.KEYWORD_ONLY]
    if not operands or len(operands) + len(keywords) != len(parameters):
        raise ArgumentError(
            f"argument 'function' takes {signature}, expected one or more named arrays, and then "
            "keyword-only attributes"
        )

    def infer(*arguments: Any) -> Checked:
        attributes = dict(zip(keywords, arguments[len(operands) :], strict=True))
        checked = Checked(results(*arguments[: len(operands)], **attributes), attributes)
        is_listed = isinstance(checked.results, MetaTensor | tuple | list)
        if not (is_listed and all(isinstance(each, MetaTensor) for each in checked.listed)):
            raise ArgumentError(f"'results' gave {checked.results!r}, expected MetaTensors")
        return checked

    def kernel(*arrays: Any, **attributes: Any) -> Any:
        returned = function(*arrays, **attributes)
        expected = infer(*map(MetaTensor.like, arrays), *attributes.values())
        _check_shapes(returned, expected)
        return returned

    @functools.wraps(function)
    def public(*arguments: Any, **named: Any) -> Any:
        if dispatch.functions[name] is not public:
            raise ArgumentError(
                f"{name}: this op has been defined again, expected the new function to be called, "
                "or a name= for each"
            )
        try:
            bound = signature.bind(*arguments, **named)
            bound.apply_defaults()
            hash(tuple(bound.arguments[each] for each in keywords))
        except TypeError as error:
            with raised_by(name):
                raise ArgumentError(str(error)) from None
        return caller.run(*bound.arguments.values())

    dispatch.forget(name)
    rules.replace(name, rule)
    op = dispatch.ops[name] = Op(name, operands, infer, True)
    caller = LibraryCaller(op, operands)
    for backend in dispatch.BACKENDS:
        dispatch.add(Kernel(Key(name, backend, "strided"), name, lambda namespace: kernel))
    # The body is called, and never traced, so there is nothing to watch.
    public.__name__, public.python_functions = name, ()  # type: ignore[attr-defined]
    dispatch.functions[name] = public
    return public


def _check_shapes(returned: Any, expected: Checked) -> None:
    """A shape other than the declared one would make later kernels read out of bounds."""
    arrays = returned if isinstance(returned, tuple | list) else [returned]
    shapes = [getattr(each, "shape", None) for each in arrays]
    declared = [each.shape for each in expected.listed]
    is_packed_alike = (arrays is returned) != isinstance(expected.results, MetaTensor)
    if shapes != declared or not is_packed_alike:
        raise ShapeError(
            f"the function returned a {type(returned).__name__} with shapes {shapes}, "
            f"expected {expected.results}, as 'results' says"
        )
