"""MaxPool and AveragePool."""

from math import prod

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import indexing, pools, reductions
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import FLOATS, Constant, Value
from archsim.workloads.importers.composing.windows import Slide
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.windows import slides


def max_pool(call: Call) -> list[Value]:
    """MaxPool and GlobalMaxPool."""
    x = call.input(0, (*FLOATS, "int8", "uint8"))
    window, is_column_major = _window(call, x), bool(call.attribute("storage_order", 0))
    pooled = pools.max_pool(call.compose, x, window)
    return [pooled, _places_of_maxima(call.compose, x, window, is_column_major)] if call.wants(1) else [pooled]


def _places_of_maxima(compose: Composer, x: Value, window: list[Slide], is_column_major: bool) -> Value:
    """The number of the element that each window takes."""
    batch, channels, *sizes = x.shape
    pixels = np.arange(prod(sizes)).reshape(sizes, order="F" if is_column_major else "C")
    numbers: Value = Constant(np.add.outer(np.arange(batch * channels).reshape(batch, channels) * prod(sizes), pixels))

    def by_window(values: Value) -> Value:
        for at, slide in enumerate(window):  # each axis becomes two: positions, then taps
            values = compose.gather(values, 2 + 2 * at, Constant(pools.cells_inside(slide)))
        values = compose.to_end(values, range(3, len(values.shape), 2))
        return compose.reshape(values, [*values.shape[: len(x.shape)], prod(slide.taps for slide in window)])

    taps = reductions.arg_extreme(compose, by_window(x), len(x.shape))
    return compose.reshape(indexing.gather_elements(compose, by_window(numbers), len(x.shape), taps), taps.shape[:-1])


def average_pool(call: Call) -> Value:
    x = call.real()
    window, counts_padding = _window(call, x), bool(call.attribute("count_include_pad", 0))
    if counts_padding and any(each.overhang and each.dilation > 1 for each in window):
        raise UnsupportedError("has dilations with ceil_mode and count_include_pad, where runtimes disagree")
    return pools.average_pool(call.compose, x, window, counts_padding)


def _window(call: Call, x: Value) -> list[Slide]:
    sizes = list(x.shape[2:])
    return slides(call, sizes, call.attribute("kernel_shape", sizes))
