"""Means, sums and extremes over whole axes."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from archsim.workloads.importers.common import mean_over
from archsim.workloads.importers.onnx.call import Call, from_front
from archsim.workloads.importers.onnx.composer import IMAGE_AXES, Composer
from archsim.workloads.importers.onnx.elementwise import clamped
from archsim.workloads.importers.onnx.values import FLOATS, Constant, Value, real
from archsim.workloads.operators.elementwise import Mul
from archsim.workloads.operators.pools import GlobalAvgPool, MaxPool2d


def _shape_after(x: Value, axes: Sequence[int], keeps_axes: bool) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps_axes or axis not in axes]


def mean(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    """Here and below, `axes` are in order and counted from the front."""
    rank, shape = len(x.shape), _shape_after(x, axes, keeps_axes)
    if rank in IMAGE_AXES and list(axes) == list(range(2, rank)):
        pooled = compose.node(GlobalAvgPool(), compose.image(x))
        if keeps_axes:
            return compose.result(pooled, x.dtype, rank)
    else:
        pooled = mean_over(compose.builder, compose.plain(x), axes, compose.name)
    return compose.reshape(compose.result(pooled, x.dtype), shape)


def largest(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    """As a max pool over an image that is one pixel wide."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    count = prod(x.shape[axis] for axis in axes)
    column = compose.reshape(compose.transpose(x, [*axes, *others]), [1, count, 1, prod(x.shape) // count])
    pooled = compose.node(MaxPool2d(kernel=(count, 1), stride=(1, 1)), compose.plain(column))
    return compose.reshape(compose.result(pooled, x.dtype), _shape_after(x, axes, keeps_axes))


def _smallest(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    negated = largest(compose, compose.apply(Mul(), x, real(-1)), axes, keeps_axes)
    return compose.apply(Mul(), negated, real(-1))


def _sum(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    return compose.apply(Mul(), mean(compose, x, axes, keeps_axes), real(prod(x.shape[axis] for axis in axes)))


REDUCTIONS = {"ReduceMean": mean, "ReduceSum": _sum, "ReduceMax": largest, "ReduceMin": _smallest}


def reduce(call: Call) -> Value:
    x, keeps_axes = call.real(), bool(call.attribute("keepdims", 1))
    axes = sorted({from_front(axis, len(x.shape)) for axis in call.integers(1, "axes")})
    if not call.attribute("noop_with_empty_axes", 0):
        axes = axes or list(range(len(x.shape)))
    return REDUCTIONS[call.op](call.compose, x, axes, keeps_axes) if axes else x


def global_average_pool(call: Call) -> Value:
    x = call.real()
    return mean(call.compose, x, range(2, len(x.shape))) if len(x.shape) > 2 else x


def extreme(call: Call) -> Value:
    """Max and Min."""
    operands, compose = call.every_input(FLOATS), call.compose
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    x, last = operands[0], operands[-1]
    if len(operands) == 2 and isinstance(last, Constant) and last.array.size == 1 and x.shape == shape:
        bound = last.held().item()
        return clamped(call, x, bound, inf) if call.op == "Max" else clamped(call, x, -inf, bound)
    stack = compose.concat([compose.reshape(compose.expand(each, shape), [1, *shape]) for each in operands], axis=0)
    return REDUCTIONS[f"Reduce{call.op}"](compose, stack, [0], False)
