"""The little that the pictures need of SVG. Text goes in through ElementTree, and so stays text."""

from typing import Any
from xml.etree import ElementTree

FONT_SIZE = 12
LETTER_WIDTH = 0.61 * FONT_SIZE
LINE_HEIGHT = 18

Element = ElementTree.Element


def add(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> Element:
    """A child. `stroke_width=1` is the attribute `stroke-width`."""
    spelled = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    child = ElementTree.SubElement(parent, tag, spelled)
    child.text = text
    return child


def markup(element: Element) -> str:
    return ElementTree.tostring(element, "unicode", short_empty_elements=False)


class Canvas:
    """Grows to hold what is drawn on it. Text has the page's colour, and so suits any theme."""

    def __init__(self, description: str) -> None:
        self.root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self.root.set("aria-label", description)
        self.root.set("font-family", "DejaVu Sans Mono, Menlo, Consolas, monospace")
        self.root.set("font-size", str(FONT_SIZE))
        self._width = self._height = 0.0

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", colour: str = "currentColor"
    ) -> None:
        """`y` is the middle of the line."""
        baseline = y + FONT_SIZE / 3
        add(self.root, "text", text, x=x, y=baseline, fill=colour, text_anchor=anchor)
        share = {"start": 1, "middle": 0.5, "end": 0}[anchor]
        self._reach(x + share * width_of(text), y + LINE_HEIGHT / 2)

    def box(
        self, x: float, y: float, width: float, height: float, tip: str = "", **style: Any
    ) -> None:
        box = add(self.root, "rect", x=x, y=y, width=width, height=height, **style)
        if tip:
            add(box, "title", tip)
        self._reach(x + width, y + height)

    def finished(self) -> Element:
        width, height = round(self._width + 2), round(self._height + 2)
        self.root.attrib.update(width=str(width), height=str(height))
        self.root.set("viewBox", f"0 0 {width} {height}")
        return self.root

    def _reach(self, x: float, y: float) -> None:
        self._width, self._height = max(self._width, x), max(self._height, y)


def width_of(text: str) -> float:
    return LETTER_WIDTH * len(text)
