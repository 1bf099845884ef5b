"""Means, sums, extremes and searches along whole axes."""

from collections.abc import Sequence

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise, indexing, reductions
from archsim.workloads.importers.composing.casts import cast
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import NUMBERS, Value
from archsim.workloads.importers.onnx.call import Call, from_front


def _sum_of_squares(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    return reductions.total(compose, elementwise.multiply(compose, x, x), axes, keeps_axes)


def _l1(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    return reductions.total(compose, elementwise.absolute(compose, x), axes, keeps_axes)


def _l2(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    return elementwise.function(compose, "sqrt", _sum_of_squares(compose, x, axes, keeps_axes))


def _log_sum(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool) -> Value:
    return elementwise.function(compose, "log", reductions.total(compose, x, axes, keeps_axes))


_OF_ANY_TYPE: dict[str, reductions.Reduction] = {
    "ReduceL1": _l1,
    "ReduceMax": reductions.largest,
    "ReduceMean": reductions.mean,
    "ReduceMin": reductions.smallest,
    "ReduceProd": reductions.multiplied,
    "ReduceSum": reductions.total,
    "ReduceSumSquare": _sum_of_squares,
}
REDUCTIONS = _OF_ANY_TYPE | {"ReduceL2": _l2, "ReduceLogSum": _log_sum, "ReduceLogSumExp": reductions.log_sum_exp}


def reduce(call: Call) -> Value:
    x, compose = call.input() if call.op in _OF_ANY_TYPE else call.real(), call.compose
    keeps_axes = bool(call.attribute("keepdims", 1))
    axes = sorted({from_front(axis, len(x.shape)) for axis in call.integers(1, "axes")})
    if not call.attribute("noop_with_empty_axes", 0):
        axes = axes or list(range(len(x.shape)))
    if not axes:  # each element is reduced by itself, which may still square it
        x, axes, keeps_axes = compose.reshape(x, [*x.shape, 1]), [len(x.shape)], False
    return REDUCTIONS[call.op](compose, x, axes, keeps_axes)


def global_average_pool(call: Call) -> Value:
    x = call.real()
    return reductions.mean(call.compose, x, range(2, len(x.shape)))


def arg_extreme(call: Call) -> Value:
    """ArgMax and ArgMin."""
    x, axis, is_last = call.input(0, NUMBERS), call.axis(default=0), bool(call.attribute("select_last_index", 0))
    found = reductions.arg_extreme(call.compose, x, axis, call.op == "ArgMax", is_last)
    return found if call.attribute("keepdims", 1) else call.compose.item(found, axis, 0)


def hardmax(call: Call) -> Value:
    if call.opset < 13:
        raise UnsupportedError("is not supported before opset 13")
    x, compose, axis = call.real(), call.compose, call.axis(default=-1)
    found = compose.item(reductions.arg_extreme(compose, x, axis), axis, 0)
    return compose.from_end(cast(compose, indexing.one_hot(compose, found, x.shape[axis]), x.dtype), axis)


def top_k(call: Call) -> list[Value]:
    (k,), is_largest = call.integers(1, "k"), bool(call.attribute("largest", 1))
    call.ignore("sorted")  # without it, any order is right
    return list(reductions.top_k(call.compose, call.input(0, NUMBERS), k, call.axis(default=-1), is_largest))


def cumulative_sum(call: Call) -> Value:
    x, compose = call.input(0, NUMBERS), call.compose
    (axis,) = (from_front(each, len(x.shape)) for each in call.integers(1))
    direction = {axis: slice(None, None, -1 if call.attribute("reverse", 0) else 1)}
    x = compose.slice(x, direction)
    if call.attribute("exclusive", 0):
        x = indexing.padded(compose, x, {axis: (1, -1)}, "constant")
    return compose.slice(reductions.cumulative_sum(compose, x, axis), direction)
