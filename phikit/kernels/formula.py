"""What a kernel computes, apart from its loops: a function of N operands, optionally reduced."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from phikit.arrays.operand import Spec
from phikit.dtypes import (
    BOOL,
    UINT8,
    DType,
    as_dtype,
    compute_dtype,
    is_narrow,
    name_of,
    part_dtype,
)
from phikit.kernels.call import Call
from phikit.kernels.expression import Expression, Folding, Literal, Operation, Routine
from phikit.kernels.lanes import Lanes, Target
from phikit.kernels.scalar import arithmetic, reductions
from phikit.kernels.scalar.casts import cast
from phikit.kernels.scalar.registry import FUNCTIONS
from phikit.kernels.siblings import Siblings


class Storage(NamedTuple):
    """How an operand's values lie in memory."""

    dtype: DType
    swapped: bool = False
    conjugate: bool = False
    negative: bool = False
    counts: bool = False
    """An index has no memory. Each element's value is its address over the item size."""

    @property
    def raw(self) -> DType:
        """The dtype of the lanes that are loaded and stored."""
        return UINT8 if self.dtype == BOOL else self.dtype

    def decode(self, raw: Lanes) -> Lanes:
        x = self._apply_signs(self._swap(raw))
        return x != 0 if self.dtype == BOOL else x

    def encode(self, x: Lanes) -> Lanes:
        return self._swap(self._apply_signs(cast(cast(x, self.dtype), self.raw)))

    def _apply_signs(self, x: Lanes) -> Lanes:
        x = arithmetic.conjugate(x) if self.conjugate else x
        return -x if self.negative else x

    def _swap(self, x: Lanes) -> Lanes:
        if not self.swapped:
            return x
        last, octets = part_dtype(x.dtype).itemsize - 1, x.view(UINT8)
        return octets.pick(index ^ last for index in range(octets.width)).view(x.dtype)

    def __repr__(self) -> str:
        return " ".join([*(f for f in self._fields[1:] if getattr(self, f)), name_of(self.dtype)])


Raw = Mapping[int, Lanes]
"""Loaded lanes, all of one width, by the number of their input."""


class Formula:
    """Its repr names it in full, and so keys the disk cache.

    A loop reads the `early` inputs of each element and `evaluate`s them. Without reductions that
    gives the outputs. With them it gives a burst for each, and once those are summed up the loop
    reads the `late` inputs of each result, and `finish`es.
    """

    def __init__(
        self, inputs: tuple[Storage, ...], expression: Expression, outputs: tuple[Storage, ...]
    ) -> None:
        self.inputs, self.expression, self.outputs = inputs, expression, outputs
        self.storages = (*inputs, *outputs)
        count, (operations, results) = len(inputs), expression
        self._reducing = {value: x for value, x in enumerate(operations, count) if x.reduces}
        self._lifted = [each.arguments[0] for each in self._reducing.values()]
        self._before = _needed(operations, count, self._lifted or results)
        self._after = _needed(operations, count, results) if self._lifted else []
        self._text = f"Formula({inputs}, {expression}, {outputs})"
        self.reductions = Siblings(map(_reduction_of, self._reducing.values()))
        self.early = tuple(value for value in self._before if value < count)
        self.late = tuple(value for value in self._after if value < count)
        self.cost = _cost(operations, count, self._before)
        """Roughly the instructions that `evaluate` takes on one register."""

    def evaluate(self, raw: Raw) -> tuple[Lanes, ...]:
        values = self._run(raw, {}, self._before)
        if not self.reductions:
            return self._encode(values)
        pairs = zip(self.reductions, self._lifted, strict=True)
        return tuple(reduction.lift(values[value]) for reduction, value in pairs)

    def finish(self, partials: Sequence[Lanes], count: Lanes, raw: Raw) -> tuple[Lanes, ...]:
        """From the partials of all `count` elements to the outputs' raw lanes."""
        parts = zip(self._reducing, self.reductions, partials, strict=True)
        known = {value: reduction.finish(partial, count) for value, reduction, partial in parts}
        return self._encode(self._run(raw, known, self._after))

    def _run(self, raw: Raw, known: dict[int, Lanes], wanted: Sequence[int]) -> dict[int, Lanes]:
        known |= {value: self.inputs[value].decode(x) for value, x in raw.items()}
        return _compute(self.expression, len(self.inputs), known, wanted)

    def _encode(self, values: dict[int, Lanes]) -> tuple[Lanes, ...]:
        pairs = zip(self.outputs, self.expression.results, strict=True)
        return tuple(storage.encode(values[result]) for storage, result in pairs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return self._text

    def __str__(self) -> str:
        functions = [x.function for x in self.expression.operations]
        names = [str(each) for each in functions if each != "copy" and type(each) is not Literal]
        inputs, outputs = (", ".join(map(repr, each)) for each in (self.inputs, self.outputs))
        return f"{'.'.join(names) or 'copy'}({inputs}) -> {outputs}"


def _needed(operations: Sequence[Operation], count: int, results: Sequence[int]) -> list[int]:
    """The values behind `results`, in order, back to the inputs or to the reductions."""
    needed = set(results)
    for value in reversed(range(count, count + len(operations))):
        if value in needed and not operations[value - count].reduces:
            needed.update(operations[value - count].arguments)
    return sorted(needed)


def _cost(operations: Sequence[Operation], count: int, values: Iterable[int]) -> int:
    literals = {value for value, x in enumerate(operations, count) if type(x.function) is Literal}
    total = 0
    for function, arguments, _, dtype, _ in (operations[v - count] for v in values if v >= count):
        if type(function) is Routine:
            inner, first = function.expression.operations, len(arguments)
            total += _cost(inner, first, range(first + len(inner)))
        elif function == "pow_by_scalar" and arguments[1] in literals:
            total += 2  # Most likely a square.
        elif type(function) is str:
            scalar = FUNCTIONS[function]
            total += scalar.cost * (scalar.complex_factor if dtype.kind == "c" else 1)
    return total


def _compute(
    expression: Expression, count: int, values: dict[int, Lanes], wanted: Iterable[int]
) -> dict[int, Lanes]:
    some = next(iter(values.values()))
    for value in wanted:
        if value not in values:
            operation = expression.operations[value - count]
            arguments = [values[each] for each in operation.arguments]
            values[value] = _perform(some.target, some.width, operation, arguments)
    return values


def _perform(target: Target, width: int, operation: Operation, arguments: list[Lanes]) -> Lanes:
    function, _, casts, dtype, _ = operation
    if isinstance(function, Literal):
        return target.constant(function.value, dtype, width)
    if function == "copy":  # It keeps the very bits, those of a NaN too.
        return cast(arguments[0], dtype)
    if not is_narrow(dtype):
        arguments = [
            x if x.dtype == compute_dtype(wanted) else cast(cast(x, wanted), compute_dtype(wanted))
            for x, wanted in zip(arguments, casts, strict=True)
        ]
    if isinstance(function, Routine):
        return cast(_call(function, *arguments), dtype)
    return cast(FUNCTIONS[str(function)].function(*arguments), dtype)


def _call(routine: Routine, *arguments: Lanes) -> Lanes:
    expression, count = routine.expression, len(arguments)
    wanted = _needed(expression.operations, count, expression.results)
    return _compute(expression, count, dict(enumerate(arguments)), wanted)[expression.results[0]]


def _reduction_of(operation: Operation) -> reductions.Reduction:
    function, _, (source,), dtype, _ = operation
    if isinstance(function, Folding):
        merge = functools.partial(_call, function.merge)
        return reductions.Custom(dtype, function.identity.value, merge)
    return reductions.BY_NAME[str(function)](source, dtype)


def _storage_of(spec: Spec, is_index: bool = False) -> Storage:
    swapped = not spec.dtype.isnative
    return Storage(as_dtype(spec.dtype), swapped, spec.conjugate, spec.negative, is_index)


_shared = functools.lru_cache(maxsize=1024)(Formula)


def formula_of(call: Call) -> Formula:
    inputs = tuple([_storage_of(spec, i in call.indices) for i, spec in enumerate(call.inputs)])
    return _shared(inputs, call.expression, tuple(map(_storage_of, call.outputs)))
