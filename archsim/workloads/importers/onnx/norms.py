"""Softmax and the normalisations."""

from math import prod

import numpy as np

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise, norms
from archsim.workloads.importers.composing.reductions import mean, total
from archsim.workloads.importers.composing.values import FLOATS, WIDE_INTEGERS, Constant, Value, real
from archsim.workloads.importers.onnx.call import Call


def softmax(call: Call) -> Value:
    """Softmax and LogSoftmax. Before opset 13 they worked over all the axes from `axis` on."""
    x, compose = call.real(), call.compose
    axis = call.axis(default=-1 if call.opset >= 13 else 1)
    rows = x if call.opset >= 13 else compose.reshape(x, [*x.shape[:axis], prod(x.shape[axis:])])
    return compose.reshape(norms.softmax(compose, rows, axis, is_log=call.op == "LogSoftmax"), x.shape)


def batch_norm(call: Call) -> Value:
    call.choice("training_mode", 0)
    if any(call.outputs[1:]):
        raise UnsupportedError("gives running statistics and so is in training_mode, which is not supported")
    call.ignore("momentum", "is_test", "spatial")  # the operands' shapes show whether it is spatial
    x, gain, shift, centre, variance = call.every_input(FLOATS)
    return norms.batch_norm(call.compose, x, gain, shift, centre, variance, call.attribute("epsilon", 1e-5))


def layer_norm(call: Call) -> list[Value]:
    """LayerNormalization, RMSNormalization, and onnxruntime's SimplifiedLayerNormalization, which is the latter."""
    x, compose, axis = call.real(), call.compose, call.axis(default=-1)
    epsilon, is_rms = call.attribute("epsilon", 1e-5), call.op != "LayerNormalization"
    call.ignore("stash_type")  # the least precision of the sums
    results = [norms.layer_norm(compose, x, axis, epsilon, call.real(1), call.optional(2, FLOATS), is_rms)]
    if is_rms or not (call.wants(1) or call.wants(2)):
        return results
    axes = range(axis, len(x.shape))
    centre = mean(compose, x, axes)
    deviation = elementwise.subtract(compose, x, centre)
    variance = mean(compose, elementwise.multiply(compose, deviation, deviation), axes)
    return [*results, centre, norms.inverse_root(compose, variance, epsilon)]


def skip_layer_norm(call: Call) -> list[Value]:
    """onnxruntime's norms of a residual sum, which is their fourth output."""
    compose, is_rms = call.compose, call.op == "SkipSimplifiedLayerNormalization"
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("gives the outputs mean and inv_std_var, which is not supported")
    x, bias = call.real(), call.optional(3 if is_rms else 4, FLOATS)
    x = elementwise.add(compose, elementwise.add(compose, x, bias) if bias else x, call.real(1))
    shift, epsilon = None if is_rms else call.optional(3, FLOATS), call.attribute("epsilon", 1e-12)
    return [norms.layer_norm(compose, x, len(x.shape) - 1, epsilon, call.real(2), shift, is_rms), x, x, x]


def embedding_layer_norm(call: Call) -> list[Value]:
    """onnxruntime's sum of BERT's embeddings, and its norm. The second output counts each item's real tokens."""
    compose, tokens = call.compose, call.input(0, WIDE_INTEGERS)
    (batch, length), segments, mask = tokens.shape, call.optional(1, WIDE_INTEGERS), call.optional(7, WIDE_INTEGERS)
    call.ignore("mask_index_type")  # it says whether the second output is wanted
    positions = call.optional(8, WIDE_INTEGERS) or Constant(np.arange(length))
    x = elementwise.add(compose, compose.gather(call.real(2), 0, tokens), compose.gather(call.real(3), 0, positions))
    if segments:
        x = elementwise.add(compose, x, compose.gather(call.real(4), 0, segments))
    counts = total(compose, mask, [1], keeps_axes=False) if mask else Constant(np.zeros(batch, np.int32))
    return [norms.layer_norm(compose, x, 2, call.attribute("epsilon", 1e-12), call.real(5), call.real(6)), counts, x]


def group_norm(call: Call) -> Value:
    """GroupNormalization, and InstanceNormalization, where each channel is a group."""
    x, compose = call.real(), call.compose
    channels = x.shape[1]
    call.ignore("stash_type")
    # They have a value for each channel, but before opset 21 one for each group.
    rows = np.arange(channels) * call.real(1).shape[0] // channels
    gain, shift = (compose.take(call.real(slot), 0, rows) for slot in (1, 2))
    groups, epsilon = call.attribute("num_groups", channels), call.attribute("epsilon", 1e-5)
    return norms.group_norm(compose, x, groups, epsilon, gain, shift)


def lp_norm(call: Call) -> Value:
    """A row of zeros stays so."""
    x, compose, axis, order = call.real(), call.compose, call.axis(default=-1), call.choice("p", 2, [1])
    terms = elementwise.absolute(compose, x) if order == 1 else elementwise.multiply(compose, x, x)
    sums = elementwise.maximum(compose, total(compose, terms, [axis]), real(1e-37))
    return elementwise.multiply(compose, x, elementwise.function(compose, "power", sums, alpha=-1 / order))


def local_response_norm(call: Call) -> Value:
    x, compose, size = call.real(), call.compose, call.attribute("size", 1)
    alpha, beta, bias = call.attribute("alpha", 1e-4), call.attribute("beta", 0.75), call.attribute("bias", 1.0)
    squares = compose.pad(elementwise.multiply(compose, x, x), {1: ((size - 1) // 2, size // 2)}, real(0))
    sums = compose.slice(squares, {1: slice(x.shape[1])})
    for start in range(1, size):
        sums = elementwise.add(compose, sums, compose.slice(squares, {1: slice(start, start + x.shape[1])}))
    level = elementwise.add(compose, elementwise.multiply(compose, sums, real(alpha / size)), real(bias))
    return elementwise.multiply(compose, x, elementwise.function(compose, "power", level, alpha=-beta))
