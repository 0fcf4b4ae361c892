"""Stands in for an array while a function is traced."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phikit import dispatch
from phikit.arrays import views
from phikit.dtypes import same_kind_or_wider
from phikit.errors import ShapeError, TraceError
from phikit.meta import MetaTensor
from phikit.meta.reduction import normalize_axes
from phikit.trace.graph import DIMS, INDEX, INPUT, RESHAPE, SLICE, Node
from phikit.trace.numbers import pinned

if TYPE_CHECKING:
    from phikit.trace.recorder import Recorder

_NUMPY_NAMES = {
    "power": "pow",
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_not",
    "rint": "round",
    "less": "less_than",
    "greater": "greater_than",
}


class Tracer(MetaTensor):
    """It has an array's operators and views, and every op as a method."""

    __slots__ = ("is_shared", "position", "recorder")

    def __init__(self, recorder: "Recorder", position: int) -> None:
        node = recorder.nodes[position]
        self._shape, self._dtype = node.shape, node.dtype
        self.recorder, self.position = recorder, position
        self.is_shared = node.op in (INPUT, DIMS, SLICE, RESHAPE)
        """Whether something else would see a write to this array, were it a real one."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in dispatch.functions:
            raise AttributeError(f"a traced array has no '{name}', and phikit has no such op")
        return lambda *arguments, **options: dispatch.functions[name](self, *arguments, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = _NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
        if name not in dispatch.functions or method != "__call__" or options:
            raise TraceError(f"numpy.{ufunc.__name__} cannot be traced so; expected phikit's ops")
        return dispatch.functions[name](*inputs)

    def __bool__(self) -> bool:
        return self.recorder.decide(self)

    def item(self) -> Any:
        return self.recorder.value_of(self).item()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.recorder.value_of(self), dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TraceError(
            f"part of an array ({self}) is assigned to, which a traced function cannot do; "
            "expected a new value, as in x = pk.where(condition, y, x)"
        )

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"{self} has no length")
        return self.shape[0]

    def copy(self) -> "Tracer":
        """The same values, in an array that may be updated in place."""
        twin = Tracer(self.recorder, self.position)
        twin.is_shared = False
        return twin

    __pos__ = copy

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"Tracer({self})"

    def astype(self, dtype: Any) -> "Tracer":
        return dispatch.functions["cast"](self, dtype)

    @property
    def T(self) -> "Tracer":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Tracer":
        return self._with_dims(views.permutation(self.ndim, pinned(axes)))

    def __getitem__(self, key: Any) -> "Tracer":
        ranges, dims = views.selection(self.shape, pinned(key))
        if all(part is None for part in ranges):
            return self._with_dims(dims)
        shape = tuple(
            n if part is None else len(part) for part, n in zip(ranges, self.shape, strict=True)
        )
        return self._view(SLICE, shape, tuple(ranges))._with_dims(dims)

    def reshape(self, *shape: Any) -> "Tracer":
        shape = pinned(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        if self.size is None or None in shape:  # Only shapes are being inferred.
            return self._view(RESHAPE, tuple(None if size == -1 else size for size in shape))
        sizes, count = [operator.index(size) for size in shape], self.size
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = count // -math.prod(sizes)
        if math.prod(sizes) != count or min(sizes, default=0) < 0:
            raise ShapeError(f"argument 'shape' is {shape}, expected {count} elements for {self}")
        kept = [dim for dim, size in enumerate(self.shape) if size != 1]
        if [self.shape[dim] for dim in kept] != [size for size in sizes if size != 1]:
            return self._view(RESHAPE, tuple(sizes))
        return self._with_dims([None if size == 1 else kept.pop(0) for size in sizes])

    def squeeze(self, axis: Any = None) -> "Tracer":
        ones = [dim for dim, size in enumerate(self.shape) if size == 1]
        dims = ones if axis is None else normalize_axes(axis, self)
        if not set(dims) <= set(ones):
            raise ShapeError(f"argument 'axis' is {axis}, expected dims of size 1 of {self}")
        return self._with_dims([dim for dim in range(self.ndim) if dim not in dims])

    def computed_once(self) -> "Tracer":
        """The same values, kept in memory instead of being worked out anew wherever they are used.

        That takes a kernel of its own, and pays for a costly value that is then broadcast.
        """
        return self._view(SLICE, self.shape, (None,) * self.ndim)

    def flat_index(self, dims: tuple[int, ...]) -> "Tracer":
        """Each element's row-major position among `dims`. It broadcasts to this shape."""
        shape = [size if dim in dims else 1 for dim, size in enumerate(self.shape)]
        known = [size or 1 for size in shape]
        weights = tuple(math.prod(known[dim + 1 :]) for dim in range(self.ndim))
        dtype = np.dtype("int32" if math.prod(known) < 2**29 else "int64")
        return self.recorder.tracer_of(Node(INDEX, (), tuple(shape), dtype, weights))

    def _with_dims(self, dims: list[Any]) -> "Tracer":
        if dims == [*range(self.ndim)]:
            return self
        return self._view(DIMS, tuple(1 if d is None else self.shape[d] for d in dims), tuple(dims))

    def _view(self, op: str, shape: tuple[int | None, ...], detail: Any = None) -> "Tracer":
        self.is_shared = True
        return self.recorder.tracer_of(Node(op, (self.position,), shape, self.dtype, detail))

    def _update(self, result: "Tracer") -> "Tracer":
        if self.is_shared:
            raise TraceError(
                f"an argument or view ({self}) is updated in place, which a traced function "
                "cannot do; expected a new value, as in x = x + y, that is then returned"
            )
        if not self.shape:  # In NumPy this is a scalar, for which += binds a new value.
            return result
        if result.shape != self.shape or not same_kind_or_wider(result.dtype, self.dtype):
            raise TraceError(f"{self} is updated in place with {result}, which it cannot hold")
        self.position = (
            result if result.dtype == self.dtype else result.astype(self.dtype)
        ).position
        return self


def _operators(symbol: str, op: str) -> None:
    def apply(*operands: Any) -> Any:
        return dispatch.functions[op](*operands)

    setattr(Tracer, f"__{symbol}__", apply)
    setattr(Tracer, f"__r{symbol}__", lambda self, other: apply(other, self))
    setattr(Tracer, f"__i{symbol}__", lambda self, other: self._update(apply(self, other)))


for _symbol, _op in {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow"},
    **{"floordiv": "floor_divide", "mod": "remainder"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}.items():
    _operators(_symbol, _op)
for _convert in (int, float, complex, operator.index):
    setattr(Tracer, f"__{_convert.__name__}__", lambda x, to=_convert: to(x.recorder.value_of(x)))
for _symbol, _op in {
    **{"neg": "negative", "abs": "abs", "invert": "bitwise_not", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less_than", "le": "less_equal", "gt": "greater_than", "ge": "greater_equal"},
}.items():
    setattr(Tracer, f"__{_symbol}__", lambda *operands, op=_op: dispatch.functions[op](*operands))
