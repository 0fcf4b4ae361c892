"""Draws which device holds which block of a sharded tensor.

The last two dims make a grid. There is a grid for each block of the dims before them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phikit.dispatch import by_name
from phikit.planning.svg import LINE_HEIGHT, Canvas, markup, width_of
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import Axes, bounds
from phikit.spmd.tensor import ShardedTensor

MAX_PIECES = 8
"""Of one dim, and of grids. Of more, the first few and the last are drawn."""
MAX_LISTED = 4

_COLOURS = ("#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffed6f", "#8dd3c7", "#f2c9e0")
_INK = "#1a1a1a"
_CELL_HEIGHT, _GAP, _PAGE_WIDTH = 32, 24, 900


class _Piece(NamedTuple):
    """A block of some of the dims."""

    at: dict[str, int]
    """The coordinates of its devices along the axes that split those dims."""
    label: str
    is_empty: bool


class _Cell(NamedTuple):
    devices: list[int]
    is_empty: bool
    slices: str

    @property
    def label(self) -> str:
        if len(self.devices) <= MAX_LISTED:
            return ",".join(map(str, self.devices))
        return f"{self.devices[0]},{self.devices[1]},…,{self.devices[-1]}"


@by_name.offer
def picture_of(x: ShardedTensor) -> str:
    """An SVG element, for a page of HTML."""
    title = f"{x}{x.sharding} on {x.mesh}"
    canvas = Canvas(title)
    canvas.text(0, LINE_HEIGHT / 2, title)
    notes = ["Each block shows the devices that hold it."]
    notes += [
        f"Along {axis} they hold parts of a pending {kind}." for axis, kind in x.partial.items()
    ]
    canvas.text(0, 1.5 * LINE_HEIGHT, " ".join(notes))

    dims = [*zip(x.shape, x.sharding.dims, strict=True)]
    grids, rows, columns = (_pieces(x.mesh, each) for each in (dims[:-2], dims[-2:-1], dims[-1:]))
    cells = [[[_cell(x, g, r, c) for c in columns] for r in rows] for g in grids]
    labels = [each.label for grid in cells for row in grid for each in row if each]
    cell_width = max(map(width_of, ["0000", *labels, *(c.label for c in columns if c)])) + 14
    margin = max(width_of(each.label) for each in rows if each) + (8 if x.ndim > 1 else 0)
    captions = [f"[{each.label}, :, :]" if each else "" for each in grids]
    width = margin + max(cell_width * len(columns), *map(width_of, captions)) + _GAP
    head = LINE_HEIGHT * (1 + (x.ndim > 2))
    height = head + _CELL_HEIGHT * len(rows) + _GAP / 2
    across = max(int(_PAGE_WIDTH // width), 1)

    for number, grid in enumerate(cells):
        left = margin + width * (number % across)
        top = 2.5 * LINE_HEIGHT + head + height * (number // across)
        if x.ndim > 2:
            canvas.text(left, top - 1.5 * LINE_HEIGHT, captions[number])
        if grids[number]:
            _draw_grid(canvas, left, top, cell_width, rows, columns, grid, number)
        else:
            canvas.text(left, top + (_CELL_HEIGHT * len(rows) - head) / 2, "…")
    return markup(canvas.finished())


def _draw_grid(
    canvas: Canvas,
    left: float,
    top: float,
    width: float,
    rows: Sequence[_Piece | None],
    columns: Sequence[_Piece | None],
    cells: Sequence[Sequence[_Cell | None]],
    number: int,
) -> None:
    for j, column in enumerate(columns):
        label = column.label if column else "…"
        canvas.text(left + (j + 0.5) * width, top - LINE_HEIGHT / 2, label, "middle")
    for i, row in enumerate(rows):
        y = top + i * _CELL_HEIGHT
        canvas.text(left - 8, y + _CELL_HEIGHT / 2, row.label if row else "…", "end")
        for j, cell in enumerate(cells[i]):
            if cell is None:
                continue
            x, ink = left + j * width, "currentColor" if cell.is_empty else _INK
            colour = _COLOURS[(number + 3 * i + j) % len(_COLOURS)]
            empty = {"fill": "none", "stroke": "gray", "stroke_dasharray": 3}
            style = empty if cell.is_empty else {"fill": colour}
            canvas.box(x + 1, y + 1, width - 2, _CELL_HEIGHT - 2, f"[{cell.slices}]", **style)
            canvas.text(x + width / 2, y + _CELL_HEIGHT / 2, cell.label, "middle", ink)


def _pieces(mesh: Mesh, dims: Sequence[tuple[int | None, Axes]]) -> list[_Piece | None]:
    """The blocks of these dims in order, with None for those that are left out."""
    axes = [axis for _, own in dims for axis in own]
    count = mesh.count(axes)

    def piece(number: int) -> _Piece:
        at = Mesh({axis: mesh.axes[axis] for axis in axes}).coordinates(number)
        spans = [None if size is None else bounds(size, own, mesh, at) for size, own in dims]
        label = ", ".join("?" if span is None else f"{span[0]}:{span[1]}" for span in spans)
        return _Piece(at, label, any(span and span[0] == span[1] for span in spans))

    if count <= MAX_PIECES:
        return [*map(piece, range(count))]
    return [*map(piece, range(MAX_PIECES // 2)), None, piece(count - 1)]


def _cell(x: ShardedTensor, *pieces: _Piece | None) -> _Cell | None:
    found = [each for each in pieces if each]
    if len(found) < len(pieces):
        return None
    mesh, at = x.mesh, {axis: n for each in found for axis, n in each.at.items()}
    first = int(np.ravel_multi_index([at.get(axis, 0) for axis in mesh.names], mesh.shape))
    devices = mesh.group(first, {*mesh.names} - {*at})
    index = ", ".join(each.label for each in found if each.label)
    return _Cell(devices, any(each.is_empty for each in found), index)
