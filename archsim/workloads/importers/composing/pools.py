"""Pools. What the Graph's 2-D pools cannot do is done along one axis at a time."""

from collections.abc import Sequence

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.reductions import largest, mean
from archsim.workloads.importers.composing.resizing import blend
from archsim.workloads.importers.composing.values import Constant, Value, real
from archsim.workloads.importers.composing.windows import Slide, as_2d
from archsim.workloads.operators.pools import AvgPool2d, MaxPool2d, PaddedAvgPool2d, Pool


def max_pool(compose: Composer, x: Value, window: Sequence[Slide]) -> Value:
    _refuse_empty_windows(window)
    if _is_plain(window):
        return _pooled(compose, MaxPool2d, x, window)
    for axis, slide in enumerate(window, start=2):
        x = largest(compose, compose.gather(x, axis, Constant(cells_inside(slide))), [axis + 1], keeps_axes=False)
    return x


def cells_inside(slide: Slide) -> np.ndarray:
    """As `Slide.cells`, but a tap on padding sees the window's nearest real cell, which leaves a maximum as it is."""
    cells, inside = slide.cells(), _inside(slide)
    first = cells.min(1, keepdims=True, where=inside, initial=slide.size)
    return cells.clip(first, cells.max(1, keepdims=True, where=inside, initial=0))


def average_pool(compose: Composer, x: Value, window: Sequence[Slide], counts_padding: bool) -> Value:
    if counts_padding:  # the padding becomes part of the image, but an overhang does not
        x = compose.pad(x, {axis: (each.before, each.after) for axis, each in enumerate(window, start=2)}, real(0))
        window = [each._replace(size=each.before + each.size + each.after, before=0, after=0) for each in window]
    _refuse_empty_windows(window)
    # A lone window may be far larger than the image, and its overhang would only be work.
    window = [
        each._replace(taps=each.taps - each.overhang, overhang=0)
        if each.overhang > each.slack == 0 and each.dilation == 1
        else each
        for each in window
    ]
    if _is_plain(window):
        return _pooled(compose, PaddedAvgPool2d if any(_padding(window)) else AvgPool2d, x, window)
    for axis, slide in enumerate(window, start=2):
        inside = _inside(slide)
        x = blend(compose, x, axis, slide.cells(), inside / inside.sum(1, keepdims=True))
    return x


def adaptive_average_pool(compose: Composer, x: Value, sizes: Sequence[int]) -> Value:
    """To these sizes of the last axes. Each output averages all the cells that its share of an axis touches."""
    first = len(x.shape) - len(sizes)
    pairs = list(zip(x.shape[first:], sizes, strict=True))
    if max(sizes) == 1:
        return mean(compose, x, range(first, len(x.shape)))
    if first == 2 and not any(old % new for old, new in pairs):
        return average_pool(compose, x, [Slide(old, old // new, old // new) for old, new in pairs], False)
    for axis, (old, new) in enumerate(pairs, start=first):
        outputs = np.arange(new)[:, None]
        starts, ends = outputs * old // new, -(-(outputs + 1) * old // new)
        rows = starts + np.arange((ends - starts).max())
        x = blend(compose, x, axis, rows, (rows < ends) / (ends - starts))
    return x


def _inside(slide: Slide) -> np.ndarray:
    cells = slide.cells()
    return (cells >= 0) & (cells < slide.size)


def _refuse_empty_windows(window: Sequence[Slide]) -> None:
    if not all(_inside(slide).any(1).all() for slide in window):
        raise UnsupportedError("has pads so wide that a window holds nothing else, which is not supported")


def _is_plain(window: Sequence[Slide]) -> bool:
    return len(window) <= 2 and all(
        slide.reach == slide.taps and 0 <= slide.after + slide.overhang < slide.taps for slide in window
    )


def _padding(window: Sequence[Slide]) -> tuple[int, ...]:
    down, across = as_2d(window)
    return down.before, down.after + down.overhang, across.before, across.after + across.overhang


def _pooled(compose: Composer, pool: type[Pool], x: Value, window: Sequence[Slide]) -> Value:
    down, across = as_2d(window)
    operator = pool(kernel=(down.taps, across.taps), stride=(down.stride, across.stride), pad=_padding(window))
    return compose.result(compose.node(operator, compose.image(x)), x.dtype, len(x.shape))
