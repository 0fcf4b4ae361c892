"""What users' ops have in common: a name in the table, and a body that may change."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from phikit import dispatch
from phikit.dispatch import Op
from phikit.dtypes import DType, as_dtypes, name_of
from phikit.errors import ArgumentError, DTypeError
from phikit.kernels.expression import Routine
from phikit.kernels.routine import routine_of
from phikit.meta import Inference
from phikit.ops.call import Caller
from phikit.ops.registry import define
from phikit.ops.replaying import observed_by
from phikit.trace.branches import trace_scalars
from phikit.trace.watch import Watch


def free_name(name: Any, function: Any) -> str:
    """The name for a user's op: this one or else the function's, unless it is a built-in op's."""
    if not callable(function):
        raise ArgumentError(f"argument 'function' is {function!r}, expected a function")
    name = getattr(function, "__name__", "") if name is None else name
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"argument 'name' is {name!r}, expected a string")
    is_taken = name in dispatch.ops or name in dispatch.functions
    if is_taken and not hasattr(dispatch.functions.get(name), "python_functions"):
        raise ArgumentError(
            f"the name '{name}' is a built-in op's, expected a new one; to replace that op's "
            "kernel, use pk.register_kernel"
        )
    return name


class UserOp:
    """`functions` are the user's: first the body, and then whatever else the op is made of."""

    def __init__(self, name: Any, dtypes: Iterable[Any] | None, *functions: Any) -> None:
        self.functions, self.body = functions, functions[0]
        self.name = free_name(name, self.body)
        self.dtypes = None if dtypes is None else as_dtypes(dtypes)
        self._current: tuple[Watch, Caller] | None = None

    def register(
        self,
        public: Any,
        signature: inspect.Signature,
        operands: tuple[str, ...],
        infer: Callable[..., Inference],
    ) -> Any:
        """Put the op in the table, in place of any of its name, and return its `public` face."""
        dispatch.forget(self.name)
        self._op = define(self.name, operands, infer)
        functools.update_wrapper(public, self.body)
        public.__name__, public.__signature__ = self.name, signature
        public.python_functions = self.functions
        dispatch.functions[self.name] = public
        return public

    def caller(self) -> Caller:
        """Plans are kept by `Op`, so a new one leaves behind those of the body as it was."""
        current = self._current
        if current and current[0].is_unchanged():
            if not current[0].is_blind:
                return current[1]
            watch = current[0]
        else:
            watch = Watch(*self.functions)
        current = self._current = watch, Caller(Op(self.name, self._op.operands, self._op.infer))
        return current[1]

    def working_dtype(self, dtype: DType) -> DType:
        """As with a ufunc's loops: the dtype itself, or else the first listed that holds it."""
        if self.dtypes is None or dtype in self.dtypes:
            return dtype
        for each in self.dtypes:
            if np.can_cast(dtype, each):
                return each
        raise DTypeError(
            f"the operands have dtype {name_of(dtype)}, expected one that fits in "
            f"{' or '.join(map(name_of, self.dtypes))}"
        )

    def routine(self, function: Callable[..., Any], *dtypes: DType) -> tuple[Routine, DType]:
        with observed_by(None):
            return routine_of(self.name, trace_scalars(function, dtypes))
