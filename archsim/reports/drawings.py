"""The geometry of the page's two drawings, in pixels. drawings.html.j2 writes them as SVG."""

from collections.abc import Mapping
from math import ceil, floor, log10
from typing import NamedTuple

from archsim.config.diagram import Block, Diagram, Wire
from archsim.reports.roofline import Roofline

BOX_WIDTH, BOX_HEIGHT = 164, 84
_COLUMN_PITCH, _ROW_PITCH, _MARGIN, _FRAME_TITLE = 216, 112, 14, 22
_PLOT_WIDTH, _PLOT_HEIGHT, _LEFT, _RIGHT, _BELOW = 880, 440, 84, 32, 46


class Use(NamedTuple):
    share: float
    text: str


class Box(NamedTuple):
    block: Block
    x: float
    y: float
    use: Use | None
    is_bound: bool


class Boxes(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    wires: list[tuple[str, bool]]
    """The path of each, and whether it has two heads."""
    frame: tuple[float, str] | None


def laid_out(diagram: Diagram, uses: Mapping[str, Use], bound: str) -> Boxes:
    top = _MARGIN + (_FRAME_TITLE if diagram.frame else 0)
    boxes = {
        block.name: Box(
            block,
            _MARGIN + block.column * _COLUMN_PITCH,
            top + block.row * _ROW_PITCH,
            uses.get(block.name),
            block.name == bound,
        )
        for block in diagram.blocks
    }
    width = max(box.x for box in boxes.values()) + BOX_WIDTH + _MARGIN
    height = max(box.y for box in boxes.values()) + BOX_HEIGHT + _MARGIN
    frame = (diagram.frame[0] * _COLUMN_PITCH + 2, diagram.frame[1]) if diagram.frame else None
    wires = [(_path(wire, boxes), wire.is_two_way) for wire in diagram.wires]
    return Boxes(width, height, list(boxes.values()), wires, frame)


def _path(wire: Wire, boxes: Mapping[str, Box]) -> str:
    """From side to side. An end leans towards the other one, so that the wires of a box do not meet."""
    source, target = boxes[wire.source], boxes[wire.target]
    if source.x == target.x:
        start, end = (source.y + BOX_HEIGHT, target.y) if source.y < target.y else (source.y, target.y + BOX_HEIGHT)
        return f"M{source.x + BOX_WIDTH / 2:g},{start:g}V{end:g}"
    start, end = (source.x + BOX_WIDTH, target.x) if source.x < target.x else (source.x, target.x + BOX_WIDTH)
    lean = max(min(0.22 * (target.y - source.y), 0.4 * BOX_HEIGHT), -0.4 * BOX_HEIGHT)
    return f"M{start:g},{source.y + BOX_HEIGHT / 2 + lean:.0f}L{end:g},{target.y + BOX_HEIGHT / 2 - lean:.0f}"


class RooflinePlot:
    """On logarithmic axes."""

    width, height, left, bottom = _PLOT_WIDTH, _PLOT_HEIGHT, _LEFT, _PLOT_HEIGHT - _BELOW

    def __init__(self, roofline: Roofline) -> None:
        self.roofline = roofline
        self.x_ticks, self.y_ticks = _powers_of_ten(*roofline.intensities), _powers_of_ten(*roofline.rates)

    def x(self, intensity: float) -> float:
        return round(self.left + (self.width - self.left - _RIGHT) * _along(intensity, *self.roofline.intensities), 1)

    def y(self, rate: float) -> float:
        return round(self.bottom - (self.bottom - _MARGIN) * _along(rate, *self.roofline.rates), 1)


def _along(value: float, low: float, high: float) -> float:
    return log10(value / low) / log10(high / low)


def _powers_of_ten(low: float, high: float) -> list[float]:
    return [10.0**power for power in range(ceil(log10(low)), floor(log10(high)) + 1)]
