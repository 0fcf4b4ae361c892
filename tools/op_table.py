"""Writes docs/op-table.md from the registry: python -m tools.op_table

An op's dtypes are those that its meta function takes, in the calls of tests/examples.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import phikit as pk
from phikit import dispatch
from phikit.dtypes import NAMES, as_dtype, kind_of
from phikit.spmd import rules
from tests.examples import EXAMPLES, Call, calls_of

PAGE = Path(__file__).parents[1] / "docs" / "op-table.md"

MAKERS = {
    **dict.fromkeys(["empty", "ones", "zeros", "eye", "arange", "range", "randperm"], (2,)),
    **dict.fromkeys(["gaussian", "truncated_gaussian_random", "uniform"], ((2,),)),
    **dict.fromkeys(["tril_indices", "triu_indices"], (2, 2)),
    "assign_value": ((),),
    "full": ((2,), 1),
    "randint": (0, 2),
}
"""The ops that make an array from numbers, and so have no examples, with arguments for each."""
FILES = {"load": "all", "read_file": "uint8"}

_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_HEAD = """\
# Op table

<!-- Written by `python -m tools.op_table`. -->

| Column | Meaning |
|---|---|
| Dtypes | What the op takes for its data, or makes. Indices and masks have dtypes of their own. `float` includes bfloat16 and both float8 types |
| Kernel | `built-in`: phikit's own loops. `library`: NumPy, or CuPy on a GPU. `view`: no data moves. `fused`: other ops, run as by [`pk.fuse`](fusion.md) |
| Layouts | Those that the [dispatch table](dispatch.md) has. A `strided` kernel takes any array |
| Rule | The sharding rule: a function in `phikit/spmd/rules/`, or `composed` from those of the op's parts, or `blocks` if each device makes its own |

| Op | Dtypes | Kernel | Backends | Layouts | Rule |
|---|---|---|---|---|---|
"""  # noqa: E501


def _succeeds(call: Callable[..., Any], *arguments: Any, **options: Any) -> bool:
    try:
        call(*arguments, **options)
    except pk.errors.PhikitError:
        return False
    return True


def _takes(op: str, dtype: str) -> bool:
    function = dispatch.functions[op]
    if op in MAKERS:
        values = {"values": 1} if op == "assign_value" else {}
        return _succeeds(function, *MAKERS[op], dtype=dtype, device="meta", **values)
    if op not in EXAMPLES:
        return _succeeds(function, pk.MetaTensor((2,), dtype))
    drawn = EXAMPLES[op].dtypes[0]
    return any(_takes_in(function, call, drawn, dtype) for call in calls_of(op, 4, [drawn]))


def _takes_in(function: Callable[..., Any], call: Call, drawn: str, dtype: str) -> bool:
    """The data is what has the dtype that the call was drawn for, or else its first array."""
    found: list[Any] = []
    call.with_arrays(lambda x: found.append(x.dtype))
    data = drawn if drawn in found else found[0]
    arguments, options = call.with_arrays(
        lambda x: pk.MetaTensor(x.shape, dtype if x.dtype == data else x.dtype)
    )
    return _succeeds(function, *arguments, **options)


def _dtypes(op: str) -> str:
    taken = [name for name in NAMES if _takes(op, name)]
    if len(taken) == len(NAMES):
        return "all"
    words = []
    for kind, word in _KINDS.items():
        own, every = (
            [x for x in names if kind_of(as_dtype(x)) == kind] for names in (taken, NAMES)
        )
        words += [word] if own == every else own
    return ", ".join(words)


def _rule(op: str, kind: str) -> str:
    if op in MAKERS:
        return "blocks"
    if kind in ("fused", "view"):
        return "composed"
    function = rules.declared()[op if kind == "library" else rules.LOOP]
    return f"`{function.__module__.rpartition('.')[2]}.{function.__name__}`"


def _row(op: str) -> list[str]:
    if op in FILES:
        return [FILES[op], "library", "cpu", "", ""]
    kernels = [each for each in pk.list_kernels(op) if not each.is_custom]
    if not kernels:
        return [_dtypes(op), "fused", ", ".join(dispatch.BACKENDS), "strided", _rule(op, "fused")]
    kind = {"NumPy": "library"}.get(kernels[0].name, kernels[0].name)
    _, backends, layouts = (
        ", ".join(sorted({*x})) for x in zip(*(k.key for k in kernels), strict=True)
    )
    return [_dtypes(op), kind, backends, layouts, _rule(op, kind)]


def page() -> str:
    ops = sorted({*dispatch.functions}.intersection(pk.__all__) - {"seed"})
    rows = (f"| `{op}` | {' | '.join(_row(op))} |\n" for op in ops)
    return _HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
