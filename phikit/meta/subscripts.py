"""Einstein's notation, brought to one form: a letter for every dim, and an explicit result."""

import re
import string
from collections.abc import Sequence
from typing import Any

from phikit.errors import ArgumentError, ShapeError
from phikit.meta.arguments import same_size
from phikit.meta.tensor import MetaTensor

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?")


def parse(subscripts: Any, operands: Sequence[MetaTensor]) -> tuple[list[str], str]:
    """The labels of each operand's dims, and of the result's. Spare letters replace "..."."""
    if not isinstance(subscripts, str):
        raise ArgumentError(f"argument 'subscripts' is {subscripts!r}, expected a string")

    def refused(expected: str) -> ShapeError:
        return ShapeError(f"argument 'subscripts' is {subscripts!r}, expected {expected}")

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(map(_TERM.fullmatch, [*terms, output])):
        raise refused("terms of letters and at most one '...', as in '...ij,jk->...ik'")
    if len(terms) != len(operands):
        raise refused(f"a term for each of the {len(operands)} operands")
    unnamed = [x.ndim - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    for index, (term, count) in enumerate(zip(terms, unnamed, strict=True)):
        if count < 0 or (count and "..." not in term):
            raise refused(f"a letter for each dim of 'operands[{index}]': {operands[index]}")

    if not arrow:
        output = "..." + "".join(sorted(c for c in string.ascii_letters if inputs.count(c) == 1))
    elif any(output.count(c) > 1 or c not in inputs for c in output.replace("...", "")):
        raise refused("letters after '->' that differ, and that each occur before it")
    elif any(unnamed) and "..." not in output:
        raise refused("'...' after '->' too")
    spare = "".join(c for c in string.ascii_letters if c not in inputs)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise refused(f"at most {len(string.ascii_letters)} different dims, with those of '...'")
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, unnamed, strict=True)]
    return terms, output.replace("...", spare)


def label_sizes(terms: Sequence[str], operands: Sequence[MetaTensor]) -> dict[str, int | None]:
    """Size 1 broadcasts between operands, but not along a diagonal."""
    dims: dict[str, dict[str, tuple[MetaTensor, int]]] = {}
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        name = f"operands[{index}]"
        for label in dict.fromkeys(term):
            known = {n: dim for dim, n in enumerate(x.shape) if term[dim] == label}
            known.pop(None, None)
            if len(known) > 1:
                raise ShapeError(
                    f"argument '{name}' is {x}, expected one size in all dims labelled '{label}'"
                )
            sharing = dims.setdefault(label, {})
            if 1 not in known:
                sharing[name] = x, next(iter(known.values()), term.index(label))
    return {label: same_size(sharing) if sharing else 1 for label, sharing in dims.items()}
