"""How convolutions and pools slide a window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Slide(NamedTuple):
    """A window's way along one axis of `size` cells, which has padding `before` and `after` it."""

    size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0
    """The cells by which `ceil_mode` lets the last window pass the padding."""

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far the window can move."""
        return self.before + self.size + self.after + self.overhang - self.reach

    def cells(self) -> np.ndarray:
        """What each tap sees at each position, as [positions, taps]. Padding lies outside 0 to `size`."""
        starts = np.arange(0, self.slack + 1, self.stride) - self.before
        return starts[:, None] + np.arange(self.taps) * self.dilation


def rounded_up(slide: Slide) -> Slide:
    """A last, partial window counts, unless it would start beyond the input."""
    overhang = -slide.slack % slide.stride
    last_start = slide.slack + overhang
    if last_start >= slide.before + slide.size:
        overhang = 0 if overhang else -1  # one cell less drops a last window that fitted exactly
    return slide._replace(overhang=overhang)


def as_2d(found: Sequence[Slide]) -> tuple[Slide, Slide]:
    """Down and across. An image of one dimension is one pixel wide."""
    return found[0], found[1] if len(found) > 1 else Slide(1)
