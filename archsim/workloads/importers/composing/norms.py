"""Softmax and the normalisations."""

from collections.abc import Sequence
from math import prod

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.reductions import on_rows
from archsim.workloads.importers.composing.values import Value, real
from archsim.workloads.operators.elementwise import Add, Mul, Sub
from archsim.workloads.operators.functions import Function


def _over_rows(compose: Composer, function: Function, x: Value, rows: Sequence[int]) -> Value:
    """The function over the last axis of x, when that is given the shape `rows`."""
    return compose.reshape(on_rows(compose, function, compose.reshape(x, rows)), x.shape)


def inverse_root(compose: Composer, variance: Value, eps: float) -> Value:
    return compose.apply(Function("power", alpha=-0.5), compose.apply(Add(), variance, real(eps)))


def _affine(compose: Composer, x: Value, gain: Value | None, shift: Value | None) -> Value:
    scaled = compose.apply(Mul(), x, gain) if gain else x
    return compose.apply(Add(), scaled, shift) if shift else scaled


def _by_channel(compose: Composer, operand: Value, x: Value) -> Value:
    """An operand whose axes begin at the channels of x."""
    return compose.reshape(operand, operand.shape + (1,) * (len(x.shape) - 1 - len(operand.shape)))


def softmax(compose: Composer, x: Value, axis: int, is_log: bool = False) -> Value:
    function = Function("log_softmax" if is_log else "softmax")
    return compose.from_end(on_rows(compose, function, compose.to_end(x, [axis])), axis)


def layer_norm(
    compose: Composer, x: Value, axis: int, eps: float, gain: Value | None, shift: Value | None, is_rms: bool = False
) -> Value:
    """Over all the axes from `axis` on."""
    function = Function("rms_norm" if is_rms else "layer_norm", eps=float(eps))
    return _affine(compose, _over_rows(compose, function, x, [*x.shape[:axis], prod(x.shape[axis:])]), gain, shift)


def group_norm(compose: Composer, x: Value, groups: int, eps: float, gain: Value | None, shift: Value | None) -> Value:
    """The gain and the shift have a value for each channel."""
    rows = [x.shape[0], groups, prod(x.shape[1:]) // groups]
    normal = _over_rows(compose, Function("layer_norm", eps=float(eps)), x, rows)
    return _affine(compose, normal, gain and _by_channel(compose, gain, x), shift and _by_channel(compose, shift, x))


def batch_norm(
    compose: Composer, x: Value, gain: Value | None, shift: Value | None, mean: Value, variance: Value, eps: float
) -> Value:
    factor = _affine(compose, inverse_root(compose, variance, eps), gain, None)
    offset = compose.apply(Sub(), shift or real(0), compose.apply(Mul(), mean, factor))
    return _affine(compose, x, _by_channel(compose, factor, x), _by_channel(compose, offset, x))
