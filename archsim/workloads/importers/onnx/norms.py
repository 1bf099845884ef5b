"""Softmax and the normalisations."""

from collections.abc import Sequence
from math import prod

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.composer import Composer
from archsim.workloads.importers.onnx.reductions import mean
from archsim.workloads.importers.onnx.values import FLOATS, Value, real
from archsim.workloads.operators.elementwise import Add, Mul, Sub
from archsim.workloads.operators.functions import Function


def _over_rows(compose: Composer, function: Function, x: Value, rows: Sequence[int]) -> Value:
    """The function over the last axis of x, when that is given the shape `rows`."""
    made = compose.node(function, compose.plain(compose.reshape(x, rows)))
    return compose.reshape(compose.result(made, x.dtype), x.shape)


def _inverse_root(compose: Composer, variance: Value, epsilon: float) -> Value:
    return compose.apply(Function("power", alpha=-0.5), compose.apply(Add(), variance, real(epsilon)))


def _affine(compose: Composer, x: Value, gain: Value, shift: Value | None) -> Value:
    scaled = compose.apply(Mul(), x, gain)
    return compose.apply(Add(), scaled, shift) if shift else scaled


def _for_each_channel(call: Call, slot: int) -> Value:
    """An operand whose axes begin at the channels of the first input."""
    operand = call.real(slot)
    later_axes = len(call.input().shape) - 1 - len(operand.shape)
    return call.compose.reshape(operand, operand.shape + (1,) * later_axes)


def softmax(call: Call) -> Value:
    """Softmax and LogSoftmax. Before opset 13 they worked over all the axes from `axis` on."""
    x, compose = call.real(), call.compose
    axis = call.axis(default=-1 if call.opset >= 13 else 1)
    before, after = prod(x.shape[:axis]), prod(x.shape[axis + 1 :]) if call.opset >= 13 else 1
    rows = compose.transpose(compose.reshape(x, [before, prod(x.shape[axis:]) // after, after]), [0, 2, 1])
    made = _over_rows(compose, Function("softmax" if call.op == "Softmax" else "log_softmax"), rows, rows.shape)
    return compose.reshape(compose.transpose(made, [0, 2, 1]), x.shape)


def batch_norm(call: Call) -> Value:
    call.choice("training_mode", 0)
    if any(call.outputs[1:]):
        raise UnsupportedError("gives running statistics and so is in training_mode, which is not supported")
    call.ignore("momentum", "is_test", "spatial")  # the operands' shapes show whether it is spatial
    compose = call.compose
    gain, shift, centre, variance = (_for_each_channel(call, slot) for slot in range(1, 5))
    gain = compose.apply(Mul(), gain, _inverse_root(compose, variance, call.attribute("epsilon", 1e-5)))
    shift = compose.apply(Sub(), shift, compose.apply(Mul(), centre, gain))
    return _affine(compose, call.real(), gain, shift)


def layer_norm(call: Call) -> list[Value]:
    """LayerNormalization and RMSNormalization."""
    x, compose, axis = call.real(), call.compose, call.axis(default=-1)
    epsilon = call.attribute("epsilon", 1e-5)
    call.ignore("stash_type")  # the least precision of the sums
    function = Function("layer_norm" if call.op == "LayerNormalization" else "rms_norm", eps=epsilon)
    normal = _over_rows(compose, function, x, [*x.shape[:axis], prod(x.shape[axis:])])
    results = [_affine(compose, normal, call.real(1), call.optional(2, FLOATS))]
    axes = range(axis, len(x.shape))
    if call.wants(1) or call.wants(2):
        results.append(mean(compose, x, axes))
    if call.wants(2):
        deviation = compose.apply(Sub(), x, results[1])
        variance = mean(compose, compose.apply(Mul(), deviation, deviation), axes)
        results.append(_inverse_root(compose, variance, epsilon))
    return results


def group_norm(call: Call) -> Value:
    """GroupNormalization, and InstanceNormalization, where each channel is a group."""
    x, compose = call.real(), call.compose
    batch, channels = x.shape[:2]
    groups = call.attribute("num_groups", channels)
    call.ignore("stash_type")
    function = Function("layer_norm", eps=call.attribute("epsilon", 1e-5))
    normal = _over_rows(compose, function, x, [batch, groups, prod(x.shape[1:]) // groups])
    operands = call.real(1), call.real(2)
    count = operands[0].shape[0]  # one for each channel, but before opset 21 one for each group
    gain, shift = (compose.reshape(each, [count, 1]) for each in operands)
    spread = compose.reshape(normal, [batch, count, prod(x.shape[1:]) // count])
    return compose.reshape(_affine(compose, spread, gain, shift), x.shape)
