"""Stands in for an array while a function is traced."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from phikit.dtypes import same_kind_or_wider
from phikit.errors import TraceError
from phikit.meta import MetaTensor
from phikit.meta.tensor import Shape
from phikit.meta.views import View
from phikit.trace.graph import DIMS, INDEX, INPUT, RESHAPE, SLICE, Node

if TYPE_CHECKING:
    from phikit.trace.recorder import Recorder


class Tracer(MetaTensor):
    """Each op on it adds a node to a graph."""

    __slots__ = ("is_shared", "position", "recorder")

    _refusal, _refused_verb = TraceError, "traced"

    def __init__(self, recorder: "Recorder", position: int) -> None:
        node = recorder.nodes[position]
        self._shape, self._dtype = node.shape, node.dtype
        self.recorder, self.position = recorder, position
        self.is_shared = node.op in (INPUT, DIMS, SLICE, RESHAPE)
        """Whether something else would see a write to this array, were it a real one."""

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

    def copy(self) -> "Tracer":
        """The same values, in an array that may be updated in place."""
        twin = Tracer(self.recorder, self.position)
        twin.is_shared = False
        return twin

    def __repr__(self) -> str:
        return f"Tracer({self})"

    def viewed(self, view: View) -> "Tracer":
        """One result of a view op, as the nodes that a kernel can read through."""
        if view.dims is None:
            return self._view(RESHAPE, view.shape)
        part = self
        if view.ranges is not None:
            sizes = dict(zip(view.dims, view.shape, strict=True))
            part = self._view(SLICE, tuple(sizes.get(d, 1) for d in range(self.ndim)), view.ranges)
        is_arranged = view.dims == tuple(range(self.ndim)) and view.shape == part.shape
        return part if is_arranged else part._view(DIMS, view.shape, view.dims)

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

    def _view(self, op: str, shape: Shape, detail: Any = None) -> "Tracer":
        self.is_shared = True
        return self.recorder.tracer_of(Node(op, (self.position,), shape, self.dtype, detail))

    def _update(self, op: Callable[..., Any], other: Any) -> "Tracer":
        result = op(self, other)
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


for _convert in (int, float, complex, operator.index):
    setattr(Tracer, f"__{_convert.__name__}__", lambda x, to=_convert: to(x.recorder.value_of(x)))
