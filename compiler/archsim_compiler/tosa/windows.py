"""Convolutions, pools and resizing."""

from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.graph import Shape
from archsim.workloads.operators.pools import FRACTION_BITS, Resize
from archsim.workloads.operators.products import Conv2d, Convolution, DepthwiseConv2d, FullyConnected
from archsim.workloads.scaling import Scaling
from archsim_compiler.tosa import steps
from archsim_compiler.tosa.writer import Value, Writer, integers


def _fitted(out: Writer, x: Value, reach: Shape, stride: Shape, pad: Shape) -> tuple[Value, str, Shape]:
    """The image, its padding and the result's first three sizes. In TOSA the last window ends at the very edge."""
    sizes, sides, positions = list(x.shape), list(pad), [x.shape[0]]
    for axis in range(2):
        strides, spare = divmod(sizes[1 + axis] + pad[2 * axis] + pad[2 * axis + 1] - reach[axis], stride[axis])
        of_padding = min(spare, sides[2 * axis + 1])
        sides[2 * axis + 1] -= of_padding
        sizes[1 + axis] -= spare - of_padding
        positions.append(strides + 1)
    return steps.part(out, x, [0] * 4, sizes), integers(sides), tuple(positions)


def _sum_type(x: Value) -> tuple[str, str]:
    return ("float32", "f32") if x.dtype == "float32" else ("int32", "i32")


def convolution(out: Writer, operator: Convolution, x: Value, weights: Value, bias: Value) -> Value:
    is_depthwise = isinstance(operator, DepthwiseConv2d)
    kernel = weights.shape[:2] if is_depthwise else weights.shape[1:3]
    reach = tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, operator.dilation, strict=True))
    x, pad, positions = _fitted(out, x, reach, operator.stride, operator.pad)
    zero_points = [out.single(each, x.dtype) for each in (operator.input_zp, operator.weight_zp)]
    dtype, acc_type = _sum_type(x)
    window = {"pad": pad, "stride": integers(operator.stride), "dilation": integers(operator.dilation)}
    kind = "depthwise_conv2d" if is_depthwise else "conv2d"
    return out.op(kind, [x, weights, bias, *zero_points], (*positions, *bias.shape), dtype, acc_type=acc_type, **window)


def fully_connected(out: Writer, operator: FullyConnected, x: Value, weights: np.ndarray | Value, bias: Value) -> Value:
    """As a convolution over images of one pixel. Its result keeps that shape, so that a rescale can follow at once."""
    outputs, terms = weights.shape
    shape = (outputs, 1, 1, terms)
    filters = out.constant(weights.reshape(shape)) if isinstance(weights, np.ndarray) else out.reshaped(weights, shape)
    pixels = out.reshaped(x, [prod(x.shape) // terms, 1, 1, terms])
    return convolution(out, Conv2d(input_zp=operator.input_zp, weight_zp=operator.weight_zp), pixels, filters, bias)


def pool(out: Writer, kind: str, x: Value, kernel: Shape, stride: Shape, pad: Shape, zero_point: int = 0) -> Value:
    x, sides, positions = _fitted(out, x, kernel, stride, pad)
    attributes = {"kernel": integers(kernel), "stride": integers(stride), "pad": sides}
    if kind == "max_pool2d":
        return out.op(kind, [x], (*positions, x.shape[3]), x.dtype, **attributes)
    centre = out.single(zero_point, x.dtype)
    return out.op(kind, [x, centre, centre], (*positions, x.shape[3]), x.dtype, acc_type=_sum_type(x)[1], **attributes)


def mean(out: Writer, x: Value, kernel: Shape, stride: Shape, scaling: Scaling | None) -> Value:
    """TOSA's own pool cannot change the scale without rounding twice, so integers are summed by a convolution."""
    if scaling is None:
        return pool(out, "avg_pool2d", x, kernel, stride, (0, 0, 0, 0))
    zero_point, channels = min(max(scaling.input_zp, -128), 127), x.shape[3]
    ones, no_bias = out.constant(np.ones((*kernel, channels, 1), np.int8)), out.constant(np.zeros(channels, np.int32))
    sums = convolution(out, DepthwiseConv2d(input_zp=zero_point, stride=stride), x, ones, no_bias)
    return steps.rescaled(out, sums, replace(scaling, input_zp=(scaling.input_zp - zero_point) * prod(kernel)))


def resize(out: Writer, operator: Resize, x: Value) -> Value:
    """Mixes neighbouring rows, and then neighbouring columns."""
    is_float = x.dtype == "float32"
    one, total = (1, x) if is_float else (2**FRACTION_BITS, steps.cast(out, x, "int32"))
    for axis, size in zip((1, 2), operator.size, strict=True):
        lower, upper, weights = operator.neighbours(x.shape[axis], size, one)
        terms = []
        for rows, shares in ((lower, one - weights), (upper, weights)):
            along_axis = out.constant(shares.reshape(-1, *[1] * (3 - axis)).astype(total.dtype))
            terms.append(steps.apply(out, "mul", steps.gathered(out, total, axis, rows), along_axis))
        total = steps.apply(out, "add", *terms)
    if is_float:
        return total
    # Taking 1 off a negative sum makes its half round away from zero.
    lowered = steps.apply(out, "add", total, steps.shifted_right(out, total, 31))
    return steps.cast(out, steps.shifted_right(out, lowered, 2 * FRACTION_BITS, rounds=True), x.dtype)
