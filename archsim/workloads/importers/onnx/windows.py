"""The attributes with which convolutions and pools slide a window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archsim.workloads.importers.common import UnsupportedError, same_padding
from archsim.workloads.importers.onnx.call import Call, MalformedError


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


def slides(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    rank = len(sizes)
    strides, dilations = call.attribute("strides", [1] * rank), call.attribute("dilations", [1] * rank)
    if min(*kernel, *strides, *dilations) < 1:
        raise MalformedError("its kernel, strides and dilations must be positive")
    pads, mode = call.attribute("pads", [0] * 2 * rank), auto_pad(call)
    befores, afters = pads[:rank], pads[rank:]
    if mode == "VALID":
        befores = afters = [0] * rank
    elif mode != "NOTSET":
        sides = same_padding(tuple(sizes), kernel, strides, dilations)
        fewer, more = sides[::2], sides[1::2]
        befores, afters = (fewer, more) if mode == "SAME_UPPER" else (more, fewer)
    if min(*befores, *afters) < 0:
        raise UnsupportedError(f"has the negative pads {pads}, which is not supported")
    found = [Slide(*each) for each in zip(sizes, kernel, strides, dilations, befores, afters, strict=True)]
    if call.attribute("ceil_mode", 0):
        found = [_rounded_up(each) for each in found]
    if any(each.slack < 0 for each in found):
        raise UnsupportedError(f"has a kernel_shape of {list(kernel)}, which reaches beyond its padded input")
    return found


def auto_pad(call: Call) -> str:
    return call.choice("auto_pad", "NOTSET", ["VALID", "SAME_UPPER", "SAME_LOWER", ""]) or "NOTSET"


def _rounded_up(slide: Slide) -> Slide:
    """A last, partial window counts, unless it would start beyond the input."""
    overhang = -slide.slack % slide.stride
    last_start = slide.slack + overhang
    if last_start >= slide.before + slide.size:
        overhang = 0 if overhang else -1  # one cell less drops a last window that fitted exactly
    return slide._replace(overhang=overhang)


def as_2d(found: Sequence[Slide]) -> tuple[Slide, Slide]:
    """Down and across. An image of one dimension is one pixel wide."""
    return found[0], found[1] if len(found) > 1 else Slide(1)
