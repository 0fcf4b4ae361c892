"""Traces a function of scalars, which may branch on them, by taking each path in turn."""

from collections.abc import Callable, Sequence
from typing import Any

from phikit import dispatch
from phikit.dtypes import NUMBERS, DType
from phikit.errors import TraceError
from phikit.meta import MetaTensor
from phikit.trace.graph import Graph
from phikit.trace.recorder import Recorder
from phikit.trace.tracer import Tracer

MAX_PATHS = 256


class _PathRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.answers: dict[int, bool] = {}
        """By the node that was asked about, in the order of asking."""

    def decide(self, condition: Tracer) -> bool:
        if len(self.answers) > MAX_PATHS:
            raise TraceError("the function loops on a value, expected a fixed number of rounds")
        return self.answers.setdefault(condition.position, True)

    def position_of(self, operand: Any, dtype: DType, *, is_exact: bool = False) -> int:
        if type(operand) is Tracer:
            return super().position_of(operand, dtype)
        if type(operand) in (*NUMBERS, bool):
            return self.literal(operand, dtype)
        if getattr(operand, "shape", None) != ():
            raise TraceError(f"the function uses a {type(operand).__name__}, expected only numbers")
        return self.literal(operand.item(), operand.dtype)


def trace_scalars(function: Callable[..., Any], dtypes: Sequence[DType]) -> Graph:
    """A graph with one output, in which the paths are joined by `where`. Numbers are literals."""
    recorder, paths = _PathRecorder(), iter(range(MAX_PATHS))

    def explore(given: dict[int, bool]) -> Any:
        if next(paths, None) is None:
            raise TraceError(f"the function has more than {MAX_PATHS} paths through its branches")
        recorder.answers = dict(given)
        scalars = [
            recorder.array_argument(i, MetaTensor.trusted((), d)) for i, d in enumerate(dtypes)
        ]
        for scalar in scalars:
            scalar.is_shared = False  # On a number, += binds a new value.
        result = function(*scalars)
        asked = list(recorder.answers)
        for depth in reversed(range(len(given), len(asked))):
            other = explore(
                given | dict.fromkeys(asked[len(given) : depth], True) | {asked[depth]: False}
            )
            result = dispatch.functions["where"](Tracer(recorder, asked[depth]), result, other)
        return result

    return recorder.graph_of([explore({})])
