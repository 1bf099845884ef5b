"""Convolutions and matrix products."""

from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError, picked, reshaped, same_padding, transposed
from archsim.workloads.importers.composing.convolutions import interleaved, phase_filters, phase_window
from archsim.workloads.importers.composing.values import Constant, real
from archsim.workloads.importers.tflite import wide
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.elementwise import real_values
from archsim.workloads.importers.tflite.fixed_point import scaling_by
from archsim.workloads.importers.tflite.whole import Whole
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.products import Conv2d, DepthwiseConv2d, FullyConnected, Matmul, Weighted
from archsim.workloads.scaling import Scaling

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
    if w.dtype != np.int8:
        raise UnsupportedError(f"has weights of the type {stored.dtype}, which is not supported")
    if len(stored.scales) > 1 and stored.channel_axis != output_axis:
        raise UnsupportedError(f"has scales along the quantized_dimension {stored.channel_axis}, not {output_axis}")
    return w


def _weighted(call: Call, operator: Weighted, x: str, w: np.ndarray, outputs: int, phases: int = 1) -> str:
    """With `phases`, the weights have so many outputs for each of the file's."""
    stored, is_transposed = call.operand(_WEIGHTS), call.kind == "TRANSPOSE_CONV"
    input_slot, bias_slot = (2, 3) if is_transposed else (0, _BIAS)
    weights = call.builder.literal(stored.name, w)
    bias = np.tile(call.data(bias_slot).ravel(), phases) if call.has(bias_slot) else None
    if call.is_float:
        offsets = np.zeros(outputs * phases) if bias is None else bias
        return call.activated(
            operator, [x, weights, call.builder.literal(f"{stored.name}.bias", offsets.astype(np.float32))]
        )
    source, target = call.quant(input_slot), call.result_quant
    operator = replace(operator, input_zp=source.zero_point, weight_zp=call.quant(_WEIGHTS).zero_point)
    factors = (
        source.scale * (np.tile(stored.scales, phases) if len(stored.scales) > 1 else stored.scales) / target.scale
    )
    # With int16 activations, TFLite Micro sums in 32 bits only where a bias has no more.
    has_short_sums = call.kind in ("CONV_2D", "FULLY_CONNECTED") and bias is not None and bias.dtype == np.int32
    sums, scaling = scaled_sums(
        call, operator, x, weights, bias, factors, target.zero_point, call.result_type, not has_short_sums
    )
    return call.activated(Rescale(scaling), [sums])


def scaled_sums(
    call: Call,
    operator: Weighted,
    x: str,
    weights: str,
    bias: np.ndarray | None,
    factors: np.ndarray,
    zero_point: int,
    dtype: DType,
    has_long_sums: bool,
) -> tuple[str, Scaling]:
    """The sums of an integer layer, and how to narrow them. `has_long_sums` matters only if x is int16."""
    outputs = prod(size for axis, size in enumerate(call.builder.shape(weights)) if axis not in operator.summed_axes)
    scaling = replace(scaling_by(factors, 0, zero_point), out_dtype=dtype)
    if call.builder.tensors[x].dtype is DType.INT16:
        sums = wide.weighted_sums(Whole(call, x), operator, weights, outputs)
        scaling = wide.scaling_of_sums(factors, zero_point) if has_long_sums else scaling
        return (sums if bias is None else sums + bias).tensor, scaling
    offsets = (np.zeros(outputs) if bias is None else bias).astype(np.int32)
    return call.node(operator, [x, weights, call.builder.literal(f"{weights}.bias", offsets)], ".sums"), scaling


def transpose_conv(call: Call) -> str:
    """As one convolution for all the phases of its stride."""
    compose, w, (_, *sizes, _) = call.compose, _weights(call, output_axis=0), call.shape(2)
    strides, kernel = (call.option("stride_h"), call.option("stride_w")), w.shape[1:3]
    if min(strides) < 1:
        raise ValueError
    wanted, was = call.integers(0)[1:3], call.operand(2).shape[1:3]
    if call.operand(0).data is not None:  # and not worked out from the input's shape
        wanted = [
            size + (now - old) * stride for size, now, old, stride in zip(wanted, sizes, was, strides, strict=True)
        ]
    befores = (0, 0) if call.option("padding") else same_padding(tuple(wanted), kernel, strides, (1, 1))[::2]
    cuts = [slice(before, before + size) for before, size in zip(befores, wanted, strict=True)]

    zero = real(0) if call.is_float else Constant(np.array(call.quant(_WEIGHTS).zero_point, np.int8))
    filters = phase_filters(compose, Constant(w.transpose(3, 0, 1, 2)), 1, strides, (1, 1), zero)
    assert isinstance(filters, Constant)
    down, across = phase_window(tuple(sizes), filters.shape[2:], strides, cuts)
    operator = Conv2d(pad=(down.before, down.after, across.before, across.after))
    phases = _weighted(call, operator, call.value(2), filters.array.transpose(0, 2, 3, 1), len(w), prod(strides))
    whole = interleaved(compose, compose.result(phases, call.result_type, image_rank=4), strides, groups=1)
    return compose.image(compose.slice(whole, dict(enumerate(cuts, start=2))))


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
    elif call.result_type is DType.INT16:
        scaling = wide.scaling_of_sums(call.quant(0).scale * call.quant(1).scale / call.result_quant.scale, 0)
        y = call.node(Rescale(scaling), [wide.matmul_sums(Whole(call, left), Whole(call, right)).tensor])
    else:
        a, b, target = call.quant(0), call.quant(1), call.result_quant
        sums = call.node(Matmul(a_zp=a.zero_point, b_zp=b.zero_point), [left, right], ".sums")
        y = call.node(call.to_result(a.scale * b.scale / target.scale), [sums])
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
