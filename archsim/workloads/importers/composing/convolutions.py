"""Convolutions of any number of dimensions, and their transposes."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np

from archsim.workloads.graph import Shape
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.products import ZeroPoints, product, weighted
from archsim.workloads.importers.composing.values import Constant, Value, like, real
from archsim.workloads.importers.composing.windows import Slide, as_2d
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d


def convolved(
    compose: Composer,
    x: Value,
    weights: Value,
    bias: Value | None,
    window: Sequence[Slide],
    groups: int,
    zero_points: ZeroPoints | None = None,
) -> Value:
    if isinstance(weights, Constant) and len(window) <= 2:
        offsets = None
        if isinstance(bias, Constant):
            offsets, bias = bias, None
        made = _as_convolution(compose, x, weights, offsets, window, groups, zero_points)
    else:
        made = _as_product(compose, x, weights, window, groups, zero_points)
    if bias:
        return compose.apply(Add(), made, compose.reshape(bias, bias.shape + (1,) * len(window)))
    return made


def _as_convolution(
    compose: Composer,
    x: Value,
    weights: Constant,
    bias: Value | None,
    window: Sequence[Slide],
    groups: int,
    zero_points: ZeroPoints | None,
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
    if zero_points:
        operator = replace(operator, input_zp=zero_points.first, weight_zp=zero_points.second)
    sums = weighted(compose, operator, compose.image(x), arranged, bias)
    return compose.result(sums, "int32" if zero_points else x.dtype, len(x.shape))


def _as_product(
    compose: Composer, x: Value, weights: Value, window: Sequence[Slide], groups: int, zero_points: ZeroPoints | None
) -> Value:
    """For any number of dimensions, and for weights that are activations: each window becomes a row of a matrix."""
    batch, channels = x.shape[:2]
    outputs, terms = weights.shape[0], prod(weights.shape[1:])
    zero = Constant(np.array(zero_points.first, np.int8)) if zero_points else real(0)
    x = compose.pad(x, {2 + axis: (each.before, each.after) for axis, each in enumerate(window)}, zero)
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
    sums = compose.reshape(
        product(compose, rows, columns, None, zero_points), [groups, batch, positions, outputs // groups]
    )
    sizes = [len(slide.cells()) for slide in window]
    return compose.reshape(compose.transpose(sums, [1, 0, 3, 2]), [batch, outputs, *sizes])


def _pixels_seen(window: Sequence[Slide], padded_sizes: Sequence[int]) -> np.ndarray:
    """The number of the pixel of the padded image that each tap sees at each position, as [positions, taps]."""
    numbers = np.arange(prod(padded_sizes)).reshape(padded_sizes)
    for axis, slide in enumerate(window):  # each axis becomes two: positions, then taps
        numbers = numbers.take(slide.cells() + slide.before, 2 * axis)
    positions_first = numbers.transpose(*range(0, numbers.ndim, 2), *range(1, numbers.ndim, 2))
    return positions_first.reshape(-1, prod(slide.taps for slide in window))


def conv_transposed(
    compose: Composer,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    cuts: Sequence[slice],
    groups: int = 1,
    dilations: Sequence[int] | None = None,
    zero_points: ZeroPoints | None = None,
) -> Value:
    """With a stride of s, every s-th output meets the same taps. Each such phase is a plain convolution.

    `weights` is [inputs, outputs of a group, *kernel]. `cuts` has the part of the unpadded result that is kept along
    each axis, and may reach beyond its end.
    """
    rank, outputs = len(strides), weights.shape[1] * groups
    zero = like(zero_points.second if zero_points else 0, weights)
    filters = phase_filters(compose, weights, groups, strides, dilations or [1] * rank, zero)
    window = phase_window(x.shape[2:], filters.shape[2:], strides, cuts)
    if bias:
        by_group = compose.reshape(bias, [groups, 1, outputs // groups])
        bias = compose.reshape(compose.expand(by_group, [groups, prod(strides), outputs // groups]), filters.shape[:1])
    phases = convolved(compose, x, filters, bias, window, groups, zero_points)
    return compose.slice(interleaved(compose, phases, strides, groups), dict(enumerate(cuts, start=2)))


def phase_window(sizes: Shape, taps: Shape, strides: Sequence[int], cuts: Sequence[slice]) -> list[Slide]:
    """Its padding gives just the steps that the cuts reach."""
    return [
        Slide(size, count, before=count - 1, after=max(ceil(cut.stop / stride) - size, 0))
        for size, count, stride, cut in zip(sizes, taps, strides, cuts, strict=True)
    ]


def interleaved(compose: Composer, phases: Value, strides: Sequence[int], groups: int) -> Value:
    """Moves the phases out of the channels. Along each axis, a step's phases come to lie side by side."""
    batch, channels, *steps = phases.shape
    outputs, rank = channels // prod(strides), len(strides)
    split = compose.reshape(compose.to_end(phases, [1]), [batch, *steps, groups, *strides, outputs // groups])
    step_then_phase = [axis for at in range(1, 1 + rank) for axis in (at, rank + 1 + at)]
    ordered = compose.transpose(split, [0, *step_then_phase, rank + 1, 2 * rank + 2])
    sizes = [count * stride for count, stride in zip(steps, strides, strict=True)]
    return compose.from_end(compose.reshape(ordered, [batch, *sizes, outputs]), 1)


def phase_filters(
    compose: Composer, weights: Value, groups: int, strides: Sequence[int], dilations: Sequence[int], zero: Constant
) -> Value:
    """As [groups * phases * outputs of a group, inputs of a group, *taps]."""
    inputs, group_outputs, *kernel = weights.shape
    rank = len(kernel)
    filters = compose.pad(weights, dict.fromkeys(range(2, 2 + rank), (0, 1)), zero)  # for taps that meet nothing
    for axis, (size, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        taps = ceil(((size - 1) * dilation + 1) / stride)
        cells = np.arange(stride)[:, None] + stride * np.arange(taps)[::-1]  # by phase, then by tap
        met = np.where(cells % dilation, size, np.minimum(cells // dilation, size))
        filters = compose.gather(filters, 2 + 2 * axis, Constant(met))
    filters = compose.reshape(filters, [groups, inputs // groups, *filters.shape[1:]])
    phase_axes, tap_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    filters = compose.transpose(filters, [0, *phase_axes, 2, 1, *tap_axes])
    return compose.reshape(filters, [groups * prod(strides) * group_outputs, *filters.shape[-1 - rank :]])
