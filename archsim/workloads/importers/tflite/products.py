"""Convolutions and matrix products."""

from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError, picked, reshaped, transposed
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.elementwise import real_values
from archsim.workloads.importers.tflite.fixed_point import scaling_by
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul, Weighted

_WEIGHTS, _BIAS = 1, 2


def conv(call: Call) -> str:
    w = _weights(call, output_axis=0)
    _, height, width, group_inputs = w.shape
    pad, stride, dilation = call.window((height, width))
    operator = Conv2d(pad=pad, stride=stride, dilation=dilation, groups=call.shape()[3] // group_inputs)
    return _weighted(call, operator, call.value(), w, outputs=len(w))


def depthwise_conv(call: Call) -> str:
    w = _weights(call, output_axis=3)
    _, height, width, outputs = w.shape
    pad, stride, dilation = call.window((height, width))
    operator = DepthwiseConv2d(pad=pad, stride=stride, dilation=dilation)
    channels = call.shape()[3]
    if outputs % channels:
        raise UnsupportedError(f"has {outputs} filters for {channels} channels")
    return _weighted(call, operator, call.value(), w.reshape(height, width, channels, -1), outputs)


def fully_connected(call: Call) -> str:
    w, x, shape = _weights(call, output_axis=0), call.value(), call.shape()
    outputs, terms = w.shape
    rows = prod(shape) // terms
    if shape[-1] != terms:
        x = reshaped(call.builder, x, [max(rows, 1), terms])
    y = _weighted(call, FullyConnected(), x, w, outputs)
    return y if call.option("keep_num_dims") else call.shaped(y, [rows, outputs])


def _weights(call: Call, output_axis: int) -> np.ndarray:
    stored, w = call.operand(_WEIGHTS), call.data(_WEIGHTS)
    if call.is_float:
        if stored.is_unsigned:
            raise UnsupportedError(f"has float inputs, and {stored.name} as uint8")
        return real_values(call, _WEIGHTS)  # dynamic-range quantisation makes only the weights integers
    if len(stored.scales) > 1 and stored.channel_axis != output_axis:
        raise UnsupportedError(f"has scales along the quantized_dimension {stored.channel_axis}, not {output_axis}")
    return w


def _weighted(call: Call, operator: Weighted, x: str, w: np.ndarray, outputs: int) -> str:
    stored = call.operand(_WEIGHTS)
    bias = call.data(_BIAS).ravel() if call.has(_BIAS) else np.zeros(outputs)
    bias = bias.astype(np.float32 if call.is_float else np.int32)
    operands = [x, call.builder.literal(stored.name, w), call.builder.literal(f"{stored.name}.bias", bias)]
    if call.is_float:
        return call.activated(operator, operands)
    source, target = call.quant(), call.result_quant
    operator = replace(operator, input_zp=source.zero_point, weight_zp=call.quant(_WEIGHTS).zero_point)
    scaling = scaling_by(source.scale * stored.scales / target.scale, 0, target.zero_point)
    return call.activated(Rescale(scaling), [call.node(operator, operands, ".sums")])


def batch_matmul(call: Call) -> str:
    left, left_batch = _matrices(call, 0, is_flipped=bool(call.option("adj_x")))
    right, right_batch = _matrices(call, 1, is_flipped=bool(call.option("adj_y")))
    batch = np.broadcast_shapes(left_batch, right_batch)
    count, rows, terms = call.builder.shape(left)
    if prod(right_batch) == 1:  # one right operand for the whole batch
        left = reshaped(call.builder, left, [1, count * rows, terms])
    else:
        left, right = _broadcast(call, left, left_batch, batch), _broadcast(call, right, right_batch, batch)
    if call.is_float:
        y = call.node(Matmul(), [left, right])
    else:
        a, b, target = call.quant(0), call.quant(1), call.result_quant
        sums = call.node(Matmul(a_zp=a.zero_point, b_zp=b.zero_point), [left, right], ".sums")
        y = call.node(Rescale(scaling_by(a.scale * b.scale / target.scale, 0, target.zero_point)), [sums])
    return call.shaped(y, [*batch, rows, call.builder.shape(right)[2]])


def _matrices(call: Call, slot: int, is_flipped: bool) -> tuple[str, Shape]:
    """An operand as a stack of matrices, and the axes that the stack was made of."""
    stored = call.operand(slot)
    is_dynamic_range = call.is_float and stored.dtype == DType.INT8
    x = call.builder.literal(stored.name, real_values(call, slot)) if is_dynamic_range else call.value(slot)
    *batch, rows, columns = call.builder.shape(x)
    x = reshaped(call.builder, x, [prod(batch), rows, columns])
    return transposed(call.builder, x, [0, 2, 1]) if is_flipped else x, tuple(batch)


def _broadcast(call: Call, stack: str, own_batch: Shape, batch: Shape) -> str:
    if prod(own_batch) == prod(batch):
        return stack
    sources = np.broadcast_to(np.arange(prod(own_batch)).reshape(own_batch), batch)
    return picked(call.builder, stack, {0: sources.ravel()}, f"{stack}.repeated")
