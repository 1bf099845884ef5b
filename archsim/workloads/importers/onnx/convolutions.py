"""Conv and ConvTranspose."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call, MalformedError
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.products import product, weighted
from archsim.workloads.importers.onnx.values import FLOATS, Constant, Value, real
from archsim.workloads.importers.onnx.windows import Slide, as_2d, auto_pad, slides
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d


def conv(call: Call) -> Value:
    x, weights, bias = call.real(0), call.real(1), call.optional(2, FLOATS)
    window = slides(call, x.shape[2:], _kernel(call, weights))
    return _convolved(call.compose, x, weights, bias, window, call.attribute("group", 1))


def _kernel(call: Call, weights: Value) -> list[int]:
    kernel = list(weights.shape[2:])
    if call.attribute("kernel_shape", kernel) != kernel:
        raise MalformedError(f"kernel_shape differs from the weights' {kernel}")
    return kernel


def _convolved(
    compose: Composer, x: Value, weights: Value, bias: Value | None, window: Sequence[Slide], groups: int
) -> Value:
    if isinstance(weights, Constant) and len(window) <= 2:
        offsets: np.ndarray | float = 0.0
        if isinstance(bias, Constant):
            offsets, bias = bias.held(), None
        made = _as_convolution(compose, x, weights, offsets, window, groups)
    else:
        made = _as_product(compose, x, weights, window, groups)
    if bias:
        return compose.apply(Add(), made, compose.reshape(bias, bias.shape + (1,) * len(window)))
    return made


def _as_convolution(
    compose: Composer, x: Value, weights: Constant, bias: np.ndarray | float, window: Sequence[Slide], groups: int
) -> Value:
    down, across = as_2d(window)
    pad = down.before, down.after, across.before, across.after
    stride, dilation = (down.stride, across.stride), (down.dilation, across.dilation)
    outputs, group_inputs = weights.shape[:2]
    operator: Conv2d | DepthwiseConv2d
    if groups == x.shape[1] > 1:
        operator = DepthwiseConv2d(pad=pad, stride=stride, dilation=dilation)
        shape, order = [groups, outputs // groups, down.taps, across.taps], [2, 3, 0, 1]
    else:
        operator = Conv2d(pad=pad, stride=stride, dilation=dilation, groups=groups)
        shape, order = [outputs, group_inputs, down.taps, across.taps], [0, 2, 3, 1]
    arranged = compose.transpose(compose.reshape(weights, shape), order)
    return compose.result(weighted(compose, operator, compose.image(x), arranged, bias), x.dtype, len(x.shape))


def _as_product(compose: Composer, x: Value, weights: Value, window: Sequence[Slide], groups: int) -> Value:
    """For any number of dimensions, and for weights that are activations: each window becomes a row of a matrix."""
    batch, channels = x.shape[:2]
    outputs, terms = weights.shape[0], prod(weights.shape[1:])
    x = compose.pad(x, {2 + axis: (each.before, each.after) for axis, each in enumerate(window)}, real(0))
    pixels = _pixels_seen(window, x.shape[2:])
    positions, taps = pixels.shape
    flat = compose.reshape(x, [batch, groups, channels // groups, prod(x.shape[2:])])
    seen = compose.gather(flat, 3, Constant(pixels))
    rows = compose.transpose(seen, [1, 0, 3, 2, 4])  # groups, batch, positions, channels, taps
    rows = compose.reshape(rows, [groups, batch * positions, channels // groups * taps])
    if groups == 1:
        columns = compose.transpose(compose.reshape(weights, [outputs, terms]), [1, 0])
    else:
        columns = compose.transpose(compose.reshape(weights, [groups, outputs // groups, terms]), [0, 2, 1])
    sums = compose.reshape(product(compose, rows, columns), [groups, batch, positions, outputs // groups])
    sizes = [len(slide.cells()) for slide in window]
    return compose.reshape(compose.transpose(sums, [1, 0, 3, 2]), [batch, outputs, *sizes])


def _pixels_seen(window: Sequence[Slide], padded_sizes: Sequence[int]) -> np.ndarray:
    """The number of the pixel of the padded image that each tap sees at each position, as [positions, taps]."""
    numbers = np.arange(prod(padded_sizes)).reshape(padded_sizes)
    for axis, slide in enumerate(window):  # each axis becomes two: positions, then taps
        numbers = numbers.take(slide.cells() + slide.before, 2 * axis)
    positions_first = numbers.transpose(*range(0, numbers.ndim, 2), *range(1, numbers.ndim, 2))
    return positions_first.reshape(-1, prod(slide.taps for slide in window))


def conv_transpose(call: Call) -> Value:
    """With a stride of s, every s-th output meets the same taps. Each such phase is a plain convolution."""
    x, weights, bias, compose = call.real(0), call.constant(1, FLOATS), call.optional(2, FLOATS), call.compose
    groups, kernel, sizes = call.attribute("group", 1), _kernel(call, weights), x.shape[2:]
    rank = len(sizes)
    strides = call.attribute("strides", [1] * rank)
    call.choice("dilations", [1] * rank)
    cuts = _cuts(call, sizes, kernel, strides)

    filters = _phase_filters(weights.held(), groups, strides)
    window = [
        Slide(size, taps, before=taps - 1, after=taps - 1) for size, taps in zip(sizes, filters.shape[2:], strict=True)
    ]
    made = _interleaved(compose, _convolved(compose, x, Constant(filters), None, window, groups), strides)

    missing = {2 + at: (0, max(cut.stop - made.shape[2 + at], 0)) for at, cut in enumerate(cuts)}
    made = compose.pad(made, missing, real(0))
    if [cut.stop - cut.start for cut in cuts] != list(made.shape[2:]):
        made = compose.slice(made, dict(enumerate(cuts, start=2)))
    return compose.apply(Add(), made, compose.reshape(bias, bias.shape + (1,) * rank)) if bias else made


def _interleaved(compose: Composer, phases: Value, strides: Sequence[int]) -> Value:
    """Moves the phases out of the channels. Along each axis, a step's phases come to lie side by side."""
    batch, channels, *steps = phases.shape
    outputs, rank = channels // prod(strides), len(strides)
    split = compose.reshape(phases, [batch, outputs, *strides, *steps])
    step_then_phase = [axis for at in range(2, 2 + rank) for axis in (rank + at, at)]
    sizes = [count * stride for count, stride in zip(steps, strides, strict=True)]
    return compose.reshape(compose.transpose(split, [0, 1, *step_then_phase]), [batch, outputs, *sizes])


def _phase_filters(weights: np.ndarray, groups: int, strides: Sequence[int]) -> np.ndarray:
    """From [inputs, outputs of a group, *kernel] to Conv's [outputs * phases, inputs of a group, *taps]."""
    inputs, group_outputs, *kernel = weights.shape
    taps = [ceil(size / stride) for size, stride in zip(kernel, strides, strict=True)]
    filters = np.zeros((groups, group_outputs, *strides, inputs // groups, *taps), np.float32)
    by_group = weights.reshape(groups, -1, group_outputs, *kernel).swapaxes(1, 2)
    for cell in np.ndindex(*kernel):
        phase = [at % stride for at, stride in zip(cell, strides, strict=True)]
        mirrored = [count - 1 - at // stride for at, stride, count in zip(cell, strides, taps, strict=True)]
        filters[:, :, *phase, :, *mirrored] = by_group[..., *cell]
    return filters.reshape(-1, inputs // groups, *taps)


def _cuts(call: Call, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]) -> list[slice]:
    """The part of the whole result that is kept, along each axis."""
    rank, mode = len(sizes), auto_pad(call)
    pads, extra = call.attribute("pads", [0] * 2 * rank), call.attribute("output_padding", [0] * rank)
    wanted = call.attribute("output_shape", list[int]())[-rank:]
    if not wanted and mode.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    if wanted and call.opset < 11:
        raise UnsupportedError("has output_shape or auto_pad before opset 11, where runtimes disagree on its padding")
    cuts = []
    for axis in range(rank):
        whole = strides[axis] * (sizes[axis] - 1) + kernel[axis] + extra[axis]
        start, stop = pads[axis], whole - pads[rank + axis]
        if wanted:
            excess = whole - wanted[axis]
            if excess < 0 and mode.startswith("SAME"):
                raise UnsupportedError(f"has auto_pad={mode} with a stride beyond its kernel, which is not supported")
            start = max(excess // 2 if mode == "SAME_UPPER" else excess - excess // 2, 0)
            stop = start + wanted[axis]
        if start < 0:
            raise UnsupportedError(f"has the negative pads {pads}, which is not supported")
        cuts.append(slice(start, stop))
    return cuts
