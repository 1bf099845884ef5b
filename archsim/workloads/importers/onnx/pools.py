"""MaxPool and AveragePool. What the Graph's 2-D pools cannot do is done along one axis at a time."""

from collections.abc import Sequence

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.reductions import largest
from archsim.workloads.importers.onnx.resizing import blend
from archsim.workloads.importers.onnx.values import FLOATS, Constant, Value, real
from archsim.workloads.importers.onnx.windows import Slide, as_2d, slides
from archsim.workloads.operators.pools import AvgPool2d, MaxPool2d, PaddedAvgPool2d, Pool


def max_pool(call: Call) -> Value:
    """MaxPool and GlobalMaxPool."""
    x, compose = call.input(0, (*FLOATS, "int8", "uint8")), call.compose
    call.ignore("storage_order")  # it orders the output Indices, which is not given
    window = _window(call, x)
    _refuse_empty_windows(window)
    if _is_plain(window):
        return _pooled(compose, MaxPool2d, x, window)
    for axis, slide in enumerate(window, start=2):
        cells, inside = slide.cells(), _inside(slide)
        # A tap on padding looks at the window's last real cell instead, which leaves the maximum as it is.
        stand_ins = cells.max(1, keepdims=True, where=inside, initial=0)
        seen = compose.gather(x, axis, Constant(np.where(inside, cells, stand_ins)))
        x = largest(compose, seen, [axis + 1], keeps_axes=False)
    return x


def average_pool(call: Call) -> Value:
    x, compose = call.real(), call.compose
    window = _window(call, x)
    if call.attribute("count_include_pad", 0):  # the padding becomes part of the image, but an overhang does not
        if any(each.overhang and each.dilation > 1 for each in window):
            raise UnsupportedError("has dilations with ceil_mode and count_include_pad, where runtimes disagree")
        x = compose.pad(x, {axis: (each.before, each.after) for axis, each in enumerate(window, start=2)}, real(0))
        window = [each._replace(size=each.before + each.size + each.after, before=0, after=0) for each in window]
    _refuse_empty_windows(window)
    if _is_plain(window):
        return _pooled(compose, PaddedAvgPool2d if any(_padding(window)) else AvgPool2d, x, window)
    for axis, slide in enumerate(window, start=2):
        inside = _inside(slide)
        x = blend(compose, x, axis, slide.cells(), inside / inside.sum(1, keepdims=True))
    return x


def _window(call: Call, x: Value) -> list[Slide]:
    sizes = list(x.shape[2:])
    return slides(call, sizes, call.attribute("kernel_shape", sizes))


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
