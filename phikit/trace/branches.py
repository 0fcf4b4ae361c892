"""Traces a function of scalars, which may branch on them, by taking each path in turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit import dispatch
from phikit.arrays.adopt import meta_of
from phikit.dtypes import NUMBERS, DType, compute_dtype, kind_of
from phikit.errors import TraceError
from phikit.meta import MetaTensor, Number
from phikit.meta.elementwise import common_dtype
from phikit.trace.graph import Graph
from phikit.trace.recorder import Recorder
from phikit.trace.scope import recording
from phikit.trace.tracer import Tracer

MAX_PATHS = 256


class _Fork(NamedTuple):
    condition: int
    if_true: Any
    if_false: Any
    """Each is another fork, or what the function returned."""


class _PathRecorder(Recorder):
    has_arrays = False

    def __init__(self, function: Callable[..., Any], dtypes: Sequence[DType]) -> None:
        super().__init__()
        self.function, self.scalars = function, [MetaTensor.trusted((), each) for each in dtypes]
        self.answers: dict[int, bool] = {}
        """On the current path, by the node that was asked about, in the order of asking."""
        self.results: list[MetaTensor] = []

    def decide(self, condition: Tracer) -> bool:
        if len(self.answers) > MAX_PATHS:
            raise TraceError("the function loops on a value, expected a fixed number of rounds")
        return self.answers.setdefault(condition.position, True)

    def position_of(self, operand: Any, dtype: DType, *, is_exact: bool = False) -> int:
        if isinstance(operand, MetaTensor):
            return super().position_of(operand, dtype)
        if type(operand) in NUMBERS:
            return self.literal(operand, dtype, dtype if is_exact else compute_dtype(dtype))
        if np.shape(operand) != ():
            raise TraceError(f"the function uses a {type(operand).__name__}, expected only numbers")
        own = meta_of(operand, "constant").dtype
        return self.literal(np.asarray(operand).item(), own, own)

    def explore(self, given: dict[int, bool]) -> Any:
        """The tree of all paths that start with these answers."""
        if len(self.results) == MAX_PATHS:
            raise TraceError(f"the function has more than {MAX_PATHS} paths through its branches")
        self.answers = dict(given)
        tree = self.function(*(self.array_argument(*x).copy() for x in enumerate(self.scalars)))
        if not isinstance(tree, (Tracer, *NUMBERS, np.generic)):
            raise TraceError(f"the function returned {tree!r}, expected one number")
        self.results.append(meta_of(tree, "result"))
        asked = list(self.answers)
        for depth in reversed(range(len(given), len(asked))):
            earlier = given | dict.fromkeys(asked[len(given) : depth], True)
            tree = _Fork(asked[depth], tree, self.explore(earlier | {asked[depth]: False}))
        return tree

    def result_dtype(self) -> DType:
        dtype = common_dtype(*self.results)
        if all(isinstance(each, Number) for each in self.results) and kind_of(dtype) in "fc":
            return common_dtype(*self.results, *self.scalars)  # 1.0 is as wide as the operands.
        return dtype

    def joined(self, tree: Any, dtype: DType) -> Tracer:
        if isinstance(tree, _Fork):
            sides = (self.joined(side, dtype) for side in (tree.if_true, tree.if_false))
            return dispatch.functions["where"](Tracer(self, tree.condition), *sides)
        leaf = Tracer(self, self.position_of(tree, dtype))
        return leaf if leaf.dtype == dtype else leaf.astype(dtype)


def trace_scalars(function: Callable[..., Any], dtypes: Sequence[DType]) -> Graph:
    """A graph with one output, in which the paths are joined by `where`. Numbers are literals."""
    recorder = _PathRecorder(function, dtypes)
    with recording(recorder):
        tree = recorder.explore({})
    return recorder.graph_of([recorder.joined(tree, recorder.result_dtype())])
