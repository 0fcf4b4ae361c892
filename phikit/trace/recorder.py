"""Builds a graph from the ops that are called on tracers."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phikit import dispatch
from phikit.arrays.adopt import meta_of
from phikit.arrays.host import number_as_array
from phikit.dispatch import Op
from phikit.dtypes import BOOL, NUMBERS, DType, compute_dtype
from phikit.errors import TraceError
from phikit.meta import Checked, MetaTensor
from phikit.trace.containers import frozen
from phikit.trace.graph import INPUT, LITERAL, RESULT, Graph, LibraryCall, Node
from phikit.trace.numbers import TracedNumber, pinned
from phikit.trace.tracer import Tracer

MAX_NODES = 2048
MAX_INPUTS = 128
_PLAIN_POWERS = (2, 3, 0.5, -1)
"""Compiled in when they are constants, which leaves a product or a root instead of a power."""


class Source(NamedTuple):
    """Where an input of the graph comes from: an argument, a function of them, or a constant."""

    position: int | None = None
    compute: Callable[..., Any] | None = None
    constant: Any = None
    number_dtype: DType | None = None
    """What a Python number is converted to. None for an array."""

    def value_in(self, arguments: Sequence[Any]) -> Any:
        if self.position is not None:
            return arguments[self.position]
        return self.compute(*arguments) if self.compute else self.constant

    def operand_in(self, arguments: Sequence[Any], name: str = "constant") -> Any:
        """The value, which for a number is a NumPy scalar of its dtype."""
        value = self.value_in(arguments)
        if self.number_dtype is None:
            return value
        return number_as_array(value, self.number_dtype, name)[()]


class Recorder:
    has_arrays = True
    """False for a function of scalars, in which an element has no position."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sources: list[Source] = []
        self.pinned: frozenset[int] = frozenset()
        """The number arguments whose values the graph depends on."""
        self._positions: dict[Any, int] = {}
        self._plain_numbers: dict[Any, int] = {}
        self._numpy_scalars: dict[int, tuple[int, np.generic]] = {}

    def array_argument(self, position: int, meta: MetaTensor, array: Any = None) -> Tracer:
        tracer = Tracer(self, self._input(position, Source(position), meta))
        if isinstance(array, np.generic):
            self._numpy_scalars[tracer.position] = position, array
        return tracer

    def number_argument(self, position: int, value: complex) -> TracedNumber:
        number = TracedNumber(self, value, frozenset([position]), lambda *given: given[position])
        self._plain_numbers[number.compute] = position
        return number

    def tracer_for(self, operand: Any, argument: str = "constant") -> Any:
        """What stands in for an array that is no argument of the traced function."""
        if type(operand) is Tracer:
            return operand
        return Tracer(self, self.position_of(operand, meta_of(operand, argument).dtype))

    def apply(self, op: Op, operands: Sequence[Any], attributes: Sequence[Any]) -> Tracer:
        metas = [meta_of(x, name) for x, name in zip(operands, op.operands, strict=True)]
        inference = op.infer(*metas, *pinned(attributes))
        # Narrow floats are computed in float32, so their numbers keep that much precision.
        # But x == 0.1 has to hold for the x that was made from 0.1.
        is_exact = inference.dtype == BOOL
        pairs = zip(operands, inference.casts, strict=True)
        arguments = [self.position_of(x, dtype, is_exact=is_exact) for x, dtype in pairs]
        is_power = op.name == "pow" and not dispatch.has_custom_kernel("pow")
        if is_power and type(operands[1]) in NUMBERS and operands[1] in _PLAIN_POWERS:
            dtype = inference.casts[1]
            arguments[1] = self.literal(operands[1], dtype, dtype)
        result = inference.result
        return self.tracer_of(
            Node(op.name, tuple(arguments), result.shape, result.dtype, inference)
        )

    def call(self, op: Op, operands: Sequence[Any], checked: Checked) -> Any:
        """Record a library op, of whose operands only those that are lists of arrays are lists."""
        arguments: list[int] = []
        numbers: list[int] = []

        def place(operand: Any) -> Any:
            if operand is None:
                return None
            if type(operand) in (*NUMBERS, TracedNumber):
                numbers.append(len(arguments))
            arguments.append(self.position_of(operand, meta_of(operand, "constant").dtype))
            return len(arguments) - 1

        form = tuple(tuple(map(place, x)) if type(x) is list else place(x) for x in operands)
        attributes = tuple(checked.attributes.items())
        detail = LibraryCall(
            form, attributes, tuple(checked.listed), tuple(numbers), frozen(attributes)
        )
        call = self._add(Node(op.name, tuple(arguments), (), BOOL, detail))
        return checked.packed(
            self.tracer_of(Node(RESULT, (call,), result.shape, result.dtype, index))
            for index, result in enumerate(detail.results)
        )

    def value_of(self, tracer: Tracer) -> Any:
        """Only an argument that is a NumPy scalar has one, and that pins it."""
        if tracer.position not in self._numpy_scalars:
            raise TraceError(
                f"the value of an array ({tracer}) was asked for, which is not known while "
                "tracing; expected phikit's ops, such as pk.exp for math.exp"
            )
        position, value = self._numpy_scalars[tracer.position]
        self.pinned |= {position}
        return value

    def decide(self, condition: Tracer) -> bool:
        if condition.position in self._numpy_scalars:
            return bool(self.value_of(condition))
        raise TraceError(
            f"the function branches on the value of an array ({condition}), which is not known "
            "while tracing; expected pk.where(condition, x, y)"
        )

    def graph_of(self, results: Sequence[Any]) -> Graph:
        outputs = tuple(self.position_of(x, meta_of(x, "result").dtype) for x in results)
        return Graph(tuple(self.nodes), outputs)

    def tracer_of(self, node: Node) -> Tracer:
        return Tracer(self, self._add(node))

    def literal(self, number: complex, dtype: DType, precision: DType) -> int:
        return self._add(Node(LITERAL, (), (), dtype, repr(rounded(number, precision))))

    def position_of(self, operand: Any, dtype: DType, *, is_exact: bool = False) -> int:
        """The node of any operand. A number has no dtype of its own, and takes this one."""
        if getattr(operand, "recorder", self) is not self or type(operand) is MetaTensor:
            raise TraceError(f"{operand!r} is not of this call, expected to get it as an argument")
        if type(operand) is Tracer:
            return operand.position
        scalar, stored = MetaTensor.trusted((), dtype), dtype if is_exact else compute_dtype(dtype)
        if type(operand) is TracedNumber:
            source = Source(self._plain_numbers.get(operand.compute), operand.compute, None, stored)
            return self._input((operand.compute, dtype, stored), source, scalar)
        if type(operand) in NUMBERS:
            source = Source(None, None, operand, stored)
            return self._input((repr(operand), dtype, stored), source, scalar)
        if isinstance(operand, tuple | list):  # The trace outlives the call, and lists change.
            operand = copy.deepcopy(operand)
        return self._input((id(operand),), Source(constant=operand), meta_of(operand, "constant"))

    def _input(self, key: Any, source: Source, meta: MetaTensor) -> int:
        if key not in self._positions:
            if len(self.sources) >= MAX_INPUTS:
                raise TraceError(f"the function uses more than {MAX_INPUTS} arrays and numbers")
            node = Node(INPUT, (), meta.shape, meta.dtype, len(self.sources))
            self._positions[key] = self._add(node)
            self.sources.append(source)
        return self._positions[key]

    def _add(self, node: Node) -> int:
        """Equal nodes are one, so that what is written twice is computed once."""
        if node not in self._positions:
            if len(self.nodes) == MAX_NODES:
                raise TraceError(f"the function takes more than {MAX_NODES} steps")
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]


def rounded(number: complex, dtype: DType) -> complex:
    """The value that a number has in a dtype."""
    with np.errstate(over="ignore"):
        return number_as_array(number, dtype, "constant").item()


def recorder_among(things: Sequence[Any]) -> Recorder | None:
    """The recorder of the first tracer or traced number, if there is one."""
    for thing in things:
        if type(thing) in (Tracer, TracedNumber):
            return thing.recorder
        items = [*thing.values()] if type(thing) is dict else thing
        if type(items) in (tuple, list) and (recorder := recorder_among(items)):
            return recorder
    return None
