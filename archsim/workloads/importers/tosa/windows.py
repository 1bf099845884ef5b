"""Products, pools and resizing. Images are NHWC, as in the Graph."""

from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import convolutions, elementwise
from archsim.workloads.importers.composing.casts import narrowed, widened
from archsim.workloads.importers.composing.products import ZeroPoints
from archsim.workloads.importers.composing.values import Constant, Value, like
from archsim.workloads.importers.composing.windows import Slide
from archsim.workloads.importers.tosa.arithmetic import scaled_down
from archsim.workloads.importers.tosa.call import Call
from archsim.workloads.operators.pools import AvgPool2d, MaxPool2d, PaddedAvgPool2d, Pool
from archsim.workloads.operators.products import Conv2d, Convolution, DepthwiseConv2d, FullyConnected, Matmul, WindowSum
from archsim.workloads.operators.sums import Window
from archsim.workloads.scaling import tosa_average


def _check_sums(call: Call) -> None:
    call.choice("acc_type", *(("f32", "f16") if call.is_float else ("i32",)))
    if not call.is_float and call.x.dtype != DType.INT8:
        raise UnsupportedError(f"tosa.{call.kind} of {call.x.dtype} is not supported")


def _weighted(call: Call) -> tuple[Value, Value, ZeroPoints]:
    """The weights, a bias for each channel, and the zero points."""
    _check_sums(call)
    bias = call.compose.expand(call.inputs[2], call.result.shape[-1:])
    return call.inputs[1], bias, ZeroPoints(call.integer(3, "input_zp", 0), call.integer(4, "weight_zp", 0))


def _slid(call: Call, operator: Convolution | Pool, *others: Value) -> Value:
    """Over the whole image, where a slice before it only cuts off what no window reaches."""
    whole, tensors = call.origins.crops.get(call.x, call.x), call.compose.builder.tensors
    cut_at_padding = any(whole.shape[axis] > call.x.shape[axis] and operator.pad[2 * axis - 1] for axis in (1, 2))
    if whole != call.x and not cut_at_padding:
        operands = [tensors[call.compose.plain(each)] for each in (whole, *others)]
        if operator.result_type(operands).shape == call.result.shape:
            return call.node(operator, whole, *others)
    return call.node(operator, call.x, *others)


def convolution(call: Call) -> Value:
    """conv2d and depthwise_conv2d."""
    weights, bias, (input_zp, weight_zp) = _weighted(call)
    pad, stride, dilation = (call.integers(None, key) for key in ("pad", "stride", "dilation"))
    is_dense_layer = call.x.shape[1:3] == weights.shape[1:3] == (1, 1) and not any(pad) and len(call.inputs) == 5
    if call.kind == "conv2d" and is_dense_layer and call.x not in call.origins.crops:  # TOSA 1.0 writes it so
        matrix = call.compose.reshape(weights, weights.shape[::3])
        return call.node(FullyConnected(input_zp=input_zp, weight_zp=weight_zp), call.x, matrix, bias)
    kind = Conv2d if call.kind == "conv2d" else DepthwiseConv2d
    operator = kind(input_zp=input_zp, weight_zp=weight_zp, pad=pad, stride=stride, dilation=dilation)
    return _slid(call, operator, weights, bias)


def fully_connected(call: Call) -> Value:
    weights, bias, (input_zp, weight_zp) = _weighted(call)
    return call.node(FullyConnected(input_zp=input_zp, weight_zp=weight_zp), call.x, weights, bias)


def conv3d(call: Call) -> Value:
    compose, (weights, bias, zero_points) = call.compose, _weighted(call)
    pad, stride, dilation = (call.integers(None, key) for key in ("pad", "stride", "dilation"))
    axes = zip(call.x.shape[1:4], weights.shape[1:4], stride, dilation, pad[::2], pad[1::2], strict=True)
    x, filters = compose.from_end(call.x, 1), compose.from_end(weights, 1)
    window, centres = [Slide(*each) for each in axes], None if call.is_float else zero_points
    return compose.to_end(convolutions.convolved(compose, x, filters, bias, window, 1, centres), [1])


def transpose_conv2d(call: Call) -> Value:
    compose, (weights, bias, zero_points) = call.compose, _weighted(call)
    top, _, left, _ = call.integers(None, "out_pad")
    call.attribute("out_shape", ())  # the result's type has it
    if top > 0 or left > 0:
        raise UnsupportedError("tosa.transpose_conv2d with a positive out_pad before its image is not supported")
    cuts = [slice(-before, size - before) for before, size in zip((top, left), call.result.shape[1:3], strict=True)]
    x, filters = compose.from_end(call.x, 1), compose.transpose(weights, [3, 0, 1, 2])
    strides, centres = call.integers(None, "stride"), None if call.is_float else zero_points
    return compose.to_end(
        convolutions.conv_transposed(compose, x, filters, bias, strides, cuts, zero_points=centres), [1]
    )


def matmul(call: Call) -> Value:
    _check_sums(call)
    return call.node(Matmul(a_zp=call.integer(2, "a_zp", 0), b_zp=call.integer(3, "b_zp", 0)), *call.inputs[:2])


def max_pool(call: Call) -> Value:
    kernel, stride, pad = (call.integers(None, key) for key in ("kernel", "stride", "pad"))
    call.choice("nan_mode", "PROPAGATE")
    return _slid(call, MaxPool2d(kernel=kernel, stride=stride, pad=pad))


def average_pool(call: Call) -> Value:
    """Of the cells inside the image."""
    _check_sums(call)
    kernel, stride, pad = (call.integers(None, key) for key in ("kernel", "stride", "pad"))
    input_zp, output_zp = call.integer(1, "input_zp", 0), call.integer(2, "output_zp", 0)
    if not any(pad):
        scaling = None if call.is_float else tosa_average(prod(kernel), input_zp, output_zp)
        return call.node(AvgPool2d(kernel=kernel, stride=stride, scaling=scaling), call.x)
    if call.is_float:
        return call.node(PaddedAvgPool2d(kernel=kernel, stride=stride, pad=pad), call.x)
    _, height, width, channels = call.x.shape
    ones, no_bias = Constant(np.ones((*kernel, channels, 1), np.int8)), Constant(np.zeros(channels, np.int32))
    sums = call.node(WindowSum(input_zp=input_zp, pad=pad, stride=stride), call.x, ones, no_bias, dtype="int32")
    taps = Window(kernel, pad, stride).taps(np.ones((1, height, width, 1), np.int32))
    counts = np.sum([seen for _, _, seen in taps], axis=0)
    scalings = [tosa_average(count, 0, 0) for count in range(1, prod(kernel) + 1)]
    multipliers, shifts = np.array([(*each.multiplier, *each.shift) for each in scalings], np.int32).T[:, counts - 1]
    means = elementwise.add(call.compose, scaled_down(call, sums, Constant(multipliers), shifts), like(output_zp, sums))
    return narrowed(call.compose, elementwise.clamped(call.compose, means, *DType.INT8.limits), "int8")


def resize(call: Call) -> Value:
    """Bilinear integers come out times both numerators of the scale."""
    compose, is_nearest = call.compose, call.choice("mode", "BILINEAR", "NEAREST_NEIGHBOR") != "BILINEAR"
    scale, offsets, _ = call.integers(1, "scale"), call.integers(2, "offset"), call.integers(3, "border")
    x = call.x
    for axis, numerator, denominator, offset in zip((1, 2), scale[::2], scale[1::2], offsets, strict=True):
        below, rests = np.divmod(np.arange(call.result.shape[axis]) * denominator + offset, numerator)
        lower, upper = (rows.clip(0, x.shape[axis] - 1) for rows in (below, below + 1))
        if is_nearest:
            x = compose.take(x, axis, np.where(2 * rests >= numerator, upper, lower))
            continue
        terms = []
        for rows, shares in ((lower, numerator - rests), (upper, rests)):
            taken, weights = widened(compose, compose.take(x, axis, rows)), shares.reshape(-1, *[1] * (3 - axis))
            terms.append(
                elementwise.multiply(compose, taken, like(weights / numerator if call.is_float else weights, taken))
            )
        x = elementwise.add(compose, *terms)
    return x
