"""A plan as tables, in text and in HTML. Rows that a model's layers repeat are shown once."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from phikit.planning.svg import Element, add, markup
from phikit.spmd.tensor import ShardedTensor, listing

if TYPE_CHECKING:
    from phikit.planning.report import Collective, Plan

_NUMERIC = ("times", "bytes", "time")


class _Table(NamedTuple):
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


def size_text(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"


def _time_text(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"


def _without_numbers(inputs: Sequence[ShardedTensor]) -> Sequence[ShardedTensor]:
    return [x for x in inputs if x.ndim or x.partial] or inputs


def _summary(plan: "Plan") -> list[str]:
    count = len(plan.collectives)
    time = "" if plan.seconds is None else f" in about {_time_text(plan.seconds)}"
    return [
        f"Plan of {plan.name} on {plan.mesh}",
        f"{count} collective{'s' * (count != 1)}, {size_text(plan.bytes_moved)} moved{time}, "
        f"peak memory {size_text(plan.peak_memory)} a device",
    ]


def _tables(plan: "Plan") -> list[_Table]:
    counts = collections.Counter(
        (str(x.line), x.op, listing(_without_numbers(x.inputs)), listing(x.outputs))
        for x in plan.operations
    )
    ops = [(line, str(count), *rest) for (line, *rest), count in counts.items()]
    alike: dict[tuple[str, ...], list[Collective]] = {}
    for x in plan.collectives:
        change = f"{listing([x.tensor])} -> {x.target}"
        alike.setdefault((str(x.line), x.op, x.kind, ", ".join(x.axes), change), []).append(x)
    moves = []
    for (line, op, *rest), group in alike.items():
        first, *others = dict.fromkeys(x.argument for x in group)
        totals = [size_text(sum(x.bytes for x in group))]
        if plan.is_timed:
            totals.append(_time_text(sum(x.seconds or 0 for x in group)))
        moves.append(
            (line, str(len(group)), f"{op}: {first}{', …' * bool(others)}", *rest, *totals)
        )
    head = (
        "line",
        "times",
        "for",
        "collective",
        "axes",
        "tensor",
        "bytes",
        *["time"] * plan.is_timed,
    )
    tables = _Table(("line", "times", "op", "inputs", "outputs"), ops), _Table(head, moves)
    return [table for table in tables if table.rows]


def as_text(plan: "Plan") -> str:
    lines = _summary(plan)
    for head, rows in _tables(plan):
        lines.append("")
        widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
        for row in (head, *rows):
            cells = zip(head, row, widths, strict=True)
            padded = [x.rjust(n) if name in _NUMERIC else x.ljust(n) for name, x, n in cells]
            lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def as_html(plan: "Plan", picture: Element) -> str:
    page = Element("div")
    title, totals = _summary(plan)
    add(add(page, "p"), "b", title)
    add(page, "p", totals)
    page.append(picture)
    for head, rows in _tables(plan):
        table = add(page, "table", style="font-family: monospace; margin-top: 1em")
        for section, tag, own in (("thead", "th", [head]), ("tbody", "td", rows)):
            parent = add(table, section)
            for row in own:
                line = add(parent, "tr")
                for name, cell in zip(head, row, strict=True):
                    side = "right; white-space: nowrap" if name in _NUMERIC else "left"
                    add(line, tag, cell, style=f"text-align: {side}; padding: 0.1em 0.6em")
    return markup(page)
