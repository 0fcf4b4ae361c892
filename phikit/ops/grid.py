"""What the ops that make arrays are traced from: elements' positions, which take no memory."""

import operator
from typing import Any

from phikit.arrays.operand import dense_strides
from phikit.dispatch import Op
from phikit.dtypes import INT64, UINT64, DType
from phikit.errors import ShapeError, TraceError
from phikit.meta import Inference, MetaTensor
from phikit.meta.elementwise import infer_pointwise
from phikit.meta.tensor import Shape
from phikit.meta.views import View
from phikit.ops.registry import define
from phikit.ops.seeds import traced_seed
from phikit.trace.graph import INDEX, Node
from phikit.trace.recorder import Recorder
from phikit.trace.tracer import Tracer

MAX_POSITIONS = 2**50
"""Kernels may hold a position, or a few times as much, in a float64."""


def generating(name: str, *operands: str) -> Op:
    """Define a pointwise op that only a `Grid` applies. Its arithmetic has the same name."""

    def infer(*arguments: Any) -> Inference:
        *metas, casts, dtype = arguments
        return infer_pointwise(dict(zip(operands, metas, strict=True)), casts, dtype)

    return define(name, operands, infer)


class Grid:
    """The elements of `result` in a trace. It is the block at `offsets` of a `whole` array.

    Positions count in the whole array, so a block has the values that it would have there.
    """

    def __init__(
        self,
        recorder: Recorder,
        result: MetaTensor,
        whole: Shape | None = None,
        offsets: tuple[int, ...] | None = None,
    ) -> None:
        if not recorder.has_arrays:
            raise TraceError("it is called in a function of scalars, expected one given to pk.fuse")
        self.recorder, self.shape, self.dtype = recorder, result.shape, result.dtype
        self.whole = result.shape if whole is None else whole
        self.offsets = offsets or (0,) * result.ndim
        # Where a size is unknown, only shapes are being inferred.
        self._sizes = tuple([size or 1 for size in self.whole])

    def apply(self, op: Op, casts: tuple[DType, ...], dtype: DType, *operands: Any) -> Any:
        return self.recorder.apply(op, operands, (casts, dtype))

    def draw(
        self, op: Op, seed: Any, casts: DType | tuple[DType, ...], dtype: DType, *parameters: Any
    ) -> Any:
        """Apply a function of the position, the seed and parameters. One cast may serve for all."""
        key = traced_seed(self.recorder) if seed is None else seed
        casts = casts if isinstance(casts, tuple) else (casts,) * len(parameters)
        return self.apply(op, (INT64, UINT64, *casts), dtype, self.position(), key, *parameters)

    def filled(self, value: Any) -> Any:
        """A number, in every element."""
        scalar = Tracer(self.recorder, self.recorder.position_of(value, self.dtype, is_exact=True))
        return scalar.viewed(View(self.shape, (None,) * len(self.shape))).copy()

    def position(self) -> Any:
        """Each element's number in row-major order."""
        return self._index(self.shape, dense_strides(self._sizes, 1))

    def coordinate(self, dim: int) -> Any:
        """Each element's index along one dim. It broadcasts along the others."""
        weights = tuple([int(each == dim) for each in range(len(self.shape))])
        shape = tuple([size if w else 1 for size, w in zip(self.shape, weights, strict=True)])
        return self._index(shape, weights)

    def _index(self, shape: Shape, weights: tuple[int, ...]) -> Any:
        if 0 in self.whole:
            weights = (0,) * len(weights)
        last = sum([(size - 1) * w for size, w in zip(self._sizes, weights, strict=True)])
        if last >= MAX_POSITIONS:
            raise ShapeError(f"the array has shape {self.whole}, expected 2**50 elements at most")
        # The start is an operand, so that one kernel serves all blocks.
        start = sum(map(operator.mul, self.offsets, weights))
        return self.recorder.tracer_of(Node(INDEX, (), shape, INT64, weights)) + start
