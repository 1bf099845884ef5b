"""Convolutions with groups or a depth multiplier, and products whose bias is computed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Node
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale, Unpack
from archsim.workloads.operators.elementwise import Add, Affine, Clamp, Table
from archsim.workloads.operators.layout import Concat, Gather, Reshape, Transpose
from archsim.workloads.operators.products import Conv2d, Convolution, DepthwiseConv2d, Weighted
from archsim_compiler.expansion.rewriter import Rewriter
from archsim_compiler.primitives import is_primitive

_CHANNELS = 3


def weighted(out: Rewriter, product: Weighted, node: Node) -> str | None:
    x, weights, bias = node.inputs
    if not out.graph.tensors[bias].is_constant:
        no_bias = out.constant(np.zeros(out.shape(bias)), out.dtype(bias))
        return out.add(Add(), _plain(out, product, x, weights, no_bias), bias)
    if is_primitive(out.graph, node):
        return None
    return _plain(out, product, x, weights, bias, followers=_followers(out, node))


def _plain(out: Rewriter, product: Weighted, x: str, weights: str, bias: str, followers: tuple[Node, ...] = ()) -> str:
    if isinstance(product, DepthwiseConv2d):
        height, width, _, multiplier = out.shape(weights)
        if multiplier > 1:
            flat = Reshape((height, width, *out.shape(bias), 1))
            return _multiplied(out, product, x, _moved(out, weights, lambda each: out.add(flat, each)), bias)
    if isinstance(product, Conv2d) and product.groups > 1:
        # Unpack is only for the array, so such weights stay with it however small their groups are.
        if out.shape(weights)[_CHANNELS] == 1 and not _unpacking(out, weights):
            taps_first = Transpose((1, 2, 0, 3))
            return _multiplied(out, product, x, _moved(out, weights, lambda each: out.add(taps_first, each)), bias)
        return _grouped(out, product, x, weights, bias, followers)
    return out.add(product, x, weights, bias)


def _multiplied(out: Rewriter, old: Convolution, x: str, weights: str, bias: str) -> str:
    """Each output reads one input channel. The weights are [height, width, outputs, 1]."""
    channels, outputs = out.shape(x)[_CHANNELS], out.shape(bias)[0]
    kind = Conv2d if channels == 1 else DepthwiseConv2d
    if channels == 1:
        weights = _moved(out, weights, lambda each: out.add(Transpose((2, 0, 1, 3)), each))
    elif outputs > channels:
        repeated = np.arange(channels).repeat(outputs // channels)
        x = out.add(Gather(_CHANNELS), x, out.constant(repeated, DType.INT32))
    new = kind(input_zp=old.input_zp, weight_zp=old.weight_zp, pad=old.pad, stride=old.stride, dilation=old.dilation)
    return out.add(new, x, weights, bias)


def _grouped(out: Rewriter, conv: Conv2d, x: str, weights: str, bias: str, followers: tuple[Node, ...]) -> str:
    """Each group is narrowed by the followers before the groups are joined, so that no wide sum is stored."""
    inputs, outputs = out.shape(x)[_CHANNELS] // conv.groups, out.shape(bias)[0] // conv.groups
    parts = []
    for group in range(conv.groups):
        own_inputs = out.slice(x, _CHANNELS, range(group * inputs, (group + 1) * inputs))
        own = range(group * outputs, (group + 1) * outputs)
        part = out.add(replace(conv, groups=1), own_inputs, _weights_of(out, weights, own), out.slice(bias, 0, own))
        for follower in followers:
            part = _on_channels(out, follower, part, own)
        parts.append(part)
    for follower in followers:
        out.absorb(follower)
    return out.add(Concat(_CHANNELS), *parts)


def _followers(out: Rewriter, node: Node) -> tuple[Node, ...]:
    """The elementwise nodes after this one that need nothing else but constants, up to the narrowest result."""
    found = []
    while reader := out.graph.sole_reader(node.output):
        _, *others = out.graph.operands(reader)
        is_elementwise = isinstance(reader.operator, Rescale | Affine | Clamp | Cast | Table | Quantize | Dequantize)
        if not (is_elementwise and all(tensor.is_constant for tensor in others)):
            break
        found.append(node := reader)
    while len(found) > 1 and out.dtype(found[-1].output).bits > min(out.dtype(each.output).bits for each in found):
        found.pop()
    return tuple(found)


def _on_channels(out: Rewriter, node: Node, x: str, channels: range) -> str:
    """What a follower does to some of its channels."""
    operator, constants = node.operator, node.inputs[1:]
    if isinstance(operator, Affine):
        constants = tuple(each if out.shape(each) == (1,) else out.slice(each, 0, channels) for each in constants)
    if isinstance(operator, Rescale) and len(operator.scaling.multiplier) > 1:
        scaling, own = operator.scaling, slice(channels.start, channels.stop)
        operator = Rescale(replace(scaling, multiplier=scaling.multiplier[own], shift=scaling.shift[own]))
    return out.add(operator, x, *constants)


def _weights_of(out: Rewriter, weights: str, outputs: range) -> str:
    if unpack := _unpacking(out, weights):
        return out.add(unpack.operator, *(out.slice(each, 0, outputs) for each in unpack.inputs))
    return _moved(out, weights, lambda each: out.slice(each, 0, outputs))


def _unpacking(out: Rewriter, weights: str) -> Node | None:
    writer = out.writer(weights)
    return writer if writer and isinstance(writer.operator, Unpack) else None


def _moved(out: Rewriter, weights: str, move: Callable[[str], str]) -> str:
    """Weights that are widened from a narrow type move before that, so that they stay narrow until they are loaded."""
    writer = out.writer(weights)
    if writer and isinstance(writer.operator, Cast):
        (source,) = writer.inputs
        if out.dtype(source).bits < out.dtype(weights).bits:
            return out.cast(move(source), out.dtype(weights))
    return move(weights)
