"""Puts ops and kernels into the dispatch table."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from phikit import dispatch, loading
from phikit.dispatch import Kernel, Key, Op
from phikit.dtypes import as_dtypes
from phikit.errors import ArgumentError, raised_by
from phikit.meta.elementwise import infer_copy


def define(name: str, operands: tuple[str, ...], infer: Callable[..., Any]) -> Op:
    """Add an op that runs on phikit's own loops, on every backend and layout."""
    op = dispatch.ops[name] = Op(name, operands, infer)
    for backend in dispatch.BACKENDS:
        for layout in dispatch.LAYOUTS:
            planner = f"phikit.kernels.{backend}.program:plan"
            dispatch.add(Kernel(Key(name, backend, layout), "built-in", planner))
    return op


def publish[Function: Callable[..., Any]](function: Function, name: str, doc: str) -> Function:
    """Give a function made by a factory its own name, for `help`, tracebacks and pickle."""
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__doc__ = doc
    dispatch.functions[name] = function
    return function


def public[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function known as an op: to `explain`, by its name, and as a method."""
    dispatch.functions[function.__name__] = function
    return function


@raised_by("register_kernel")
def register_kernel(
    op: str,
    backend: str,
    layout: str,
    kernel: Callable[..., None],
    *,
    dtypes: Iterable[Any] | None = None,
) -> Kernel:
    """Run `kernel` for an op, ahead of the kernels that the table already has for this key.

    An elementwise kernel is called as `kernel(x, y, out)`, with the inputs broadcast to the shape
    of `out`. A reduction is called as `kernel(x, out)`, where `out` has size 1 in each reduced dim.
    The kernel of a library op, such as matmul, is a function `kernel(*operands, **attributes)` of
    NumPy or CuPy arrays that returns the results. Its layout is "strided".

    Args:
        op: The op's name, such as "add".
        backend: "cpu" for a function of NumPy arrays, or "cuda" for a `@cuda.jit` kernel, which
            is launched on a 1-D grid with at least one thread for each element of `out`.
        layout: "contiguous" for calls whose arrays are all row-major, or "strided" for the rest.
            A strided kernel also gets the contiguous calls that no other kernel takes.
        dtypes: The dtypes that the kernel takes. Other calls go to the next kernel.

    Returns:
        The table's new entry. Its `remove()` takes it out again.
    """
    if not callable(kernel):
        raise ArgumentError(f"argument 'kernel' is {kernel!r}, expected a function")
    taken = None if dtypes is None else frozenset(as_dtypes(dtypes))
    name = getattr(kernel, "__name__", type(kernel).__name__)
    planner: Callable[..., Any] = functools.partial(_plan_custom, backend, kernel)
    if op in dispatch.ops and dispatch.ops[op].is_library:
        if layout == "contiguous":
            raise ArgumentError(f"argument 'layout' is 'contiguous', expected 'strided' for {op}")
        planner = functools.partial(_as_it_is, kernel)
    return dispatch.add(Kernel(Key(op, backend, layout), name, planner, taken, is_custom=True))


def _plan_custom(backend: str, kernel: Callable[..., None], call: Any) -> Any:
    return loading.load(f"phikit.kernels.{backend}.custom:CustomProgram")(kernel, call)


def _as_it_is(kernel: Callable[..., Any], namespace: Any) -> Callable[..., Any]:
    return kernel


COPY = define("copy", ("x",), infer_copy)
