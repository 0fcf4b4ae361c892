"""Draws a plan from left to right: a device's memory, and below it what each op sends."""

import collections
from typing import TYPE_CHECKING

from phikit.planning.svg import LINE_HEIGHT, Canvas, Element, width_of
from phikit.planning.tables import size_text

if TYPE_CHECKING:
    from phikit.planning.report import Plan

MAX_COLUMNS = 240
"""Beyond this, ops share a column."""

_LEFT, _WIDTH, _MEMORY_HEIGHT, _LANE_HEIGHT = 64, 720, 90, 36
_WIDEST_COLUMN = 90
_MEMORY_COLOUR = "#9aa7b3"
_COLOURS = {
    "all_reduce": "#d55e00",
    "all_gather": "#0072b2",
    "reduce_scatter": "#009e73",
    "all_to_all": "#cc79a7",
    "permute": "#e69f00",
}


def picture_of(plan: "Plan") -> Element:
    canvas, operations = Canvas(f"Memory and communication of {plan.name}"), plan.operations
    step = max(-(-len(operations) // MAX_COLUMNS), 1)
    columns = [operations[start : start + step] for start in range(0, len(operations), step)]
    width = min(_WIDTH / max(len(columns), 1), _WIDEST_COLUMN)
    names = [f"{x[0].op} at {x[0].line}{' and on' * (len(x) > 1)}" for x in columns]

    def lane(
        top: float, height: float, title: str, sizes: dict[int, int], most: int, colour: str
    ) -> float:
        """Returns where it ends."""
        canvas.text(_LEFT, top + LINE_HEIGHT / 2, title)
        bottom = top + LINE_HEIGHT + height
        canvas.text(_LEFT - 6, bottom - height + 4, size_text(most), "end")
        for at, size in sizes.items():
            bar, tip = max(height * size / (most or 1), 1), f"{names[at]}: {size_text(size)}"
            gap = 2 * (width > 8)
            canvas.box(_LEFT + at * width, bottom - bar, width - gap, bar, tip, fill=colour)
        canvas.box(_LEFT, bottom, width * len(columns), 0.5, fill="currentColor")
        return bottom + LINE_HEIGHT / 2

    held = {at: max(x.memory for x in column) for at, column in enumerate(columns)}
    top = lane(0, _MEMORY_HEIGHT, "memory of a device", held, plan.peak_memory, _MEMORY_COLOUR)
    sent: dict[tuple[str, str], dict[int, int]] = collections.defaultdict(collections.Counter)
    for at, column in enumerate(columns):
        for move in (each for operation in column for each in operation.collectives):
            sent[move.kind, ", ".join(move.axes)][at] += move.bytes
    for (kind, axes), sizes in sent.items():
        most = max(sizes.values())
        top = lane(top, _LANE_HEIGHT, f"{kind} along {axes}", sizes, most, _COLOURS[kind])

    if step == 1 and all(width_of(x.op) < width for x in operations):
        for at, x in enumerate(operations):
            canvas.text(_LEFT + (at + 0.5) * width, top, x.op, "middle")
    else:
        canvas.text(
            _LEFT, top, f"{len(operations)} ops, in order" + f", {step} to a bar" * (step > 1)
        )
    return canvas.finished()
