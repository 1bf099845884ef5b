"""The operators that archsim reads, and the function that converts each."""

from collections.abc import Callable
from math import prod

import numpy as np

from archsim.workloads.importers.composing import elementwise, indexing, reductions
from archsim.workloads.importers.composing.values import Constant, Value, like
from archsim.workloads.importers.tosa import arithmetic, windows
from archsim.workloads.importers.tosa.call import Call

_REDUCTIONS: dict[str, reductions.Reduction] = {
    "reduce_all": reductions.all_of,
    "reduce_any": reductions.any_of,
    "reduce_max": reductions.largest,
    "reduce_min": reductions.smallest,
    "reduce_prod": reductions.multiplied,
    "reduce_product": reductions.multiplied,
    "reduce_sum": reductions.total,
}


def _reduce(call: Call) -> Value:
    call.choice("nan_mode", "PROPAGATE")
    return _REDUCTIONS[call.kind](call.compose, call.x, [call.axis()], True)


def _arg_max(call: Call) -> Value:
    call.choice("nan_mode", "PROPAGATE", "IGNORE")  # a run with a NaN is refused
    found = call.compose.item(reductions.arg_extreme(call.compose, call.x, call.axis()), call.axis(), 0)
    return call.compose.retyped(found, call.result.dtype)


def _reshape(call: Call) -> Value:
    sizes = call.integers(1, "new_shape")
    rest = prod(call.x.shape) // abs(prod(sizes))
    shape = [rest if size == -1 else size for size in sizes]
    if prod(shape) != prod(call.x.shape):
        raise ValueError
    return call.compose.reshape(call.x, shape)


def _transpose(call: Call) -> Value:
    order = call.integers(1, "perms")
    if sorted(order) != list(range(len(call.x.shape))):
        raise ValueError
    return call.compose.transpose(call.x, order)


def _pad(call: Call) -> Value:
    (fill,), sides = call.array(2, "input_zp", 0), call.array(1).reshape(len(call.x.shape), 2).tolist()
    return call.compose.pad(call.x, dict(enumerate(sides)), like(fill, call.x))


def _slice(call: Call) -> Value:
    starts = call.integers(1, "start")
    parts = zip(starts, call.integers(2, "size"), strict=True)
    cuts = (slice(start, None if size == -1 else start + size) for start, size in parts)
    made = call.compose.slice(call.x, dict(enumerate(cuts)))
    if len(starts) == 4 and not any(starts) and made.shape[::3] == call.x.shape[::3]:
        call.origins.crops[made] = call.x
    return made


def _tile(call: Call) -> Value:
    x = call.x
    for axis, (size, repeats) in enumerate(zip(x.shape, call.integers(1, "multiples"), strict=True)):
        x = call.compose.take(x, axis, np.arange(size * repeats) % size)
    return x


def _gather(call: Call) -> Value:
    """Of [batch, rows, width] by [batch, count]."""
    compose, (table, indices) = call.compose, call.inputs
    if isinstance(indices, Constant) and (indices.array == indices.array[0]).all():
        return compose.take(table, 1, indices.array[0])
    if table.shape[0] == 1:
        return compose.gather(compose.reshape(table, table.shape[1:]), 0, indices)
    return indexing.indexed(compose, table, [_items(table), indices])


def _scatter(call: Call) -> Value:
    table, indices, updates = call.inputs
    return indexing.index_put(call.compose, table, [_items(table), indices], updates)


def _items(table: Value) -> Constant:
    return Constant(np.arange(table.shape[0]).reshape(-1, 1))


def _logic(call: Call) -> Value:
    return elementwise.logical(call.compose, call.kind.removeprefix("logical_"), *call.inputs)


def _compare(call: Call) -> Value:
    return elementwise.compare(call.compose, arithmetic.RELATIONS[call.kind], *call.inputs)


CONVERTERS: dict[str, Callable[[Call], Value]] = {
    **dict.fromkeys(("conv2d", "depthwise_conv2d"), windows.convolution),
    "conv3d": windows.conv3d,
    "transpose_conv2d": windows.transpose_conv2d,
    "fully_connected": windows.fully_connected,
    "matmul": windows.matmul,
    "avg_pool2d": windows.average_pool,
    "max_pool2d": windows.max_pool,
    "resize": windows.resize,
    **dict.fromkeys(arithmetic.BINARY, arithmetic.binary),
    **dict.fromkeys(arithmetic.FUNCTIONS, lambda call: elementwise.function(call.compose, call.kind, call.x)),
    **dict.fromkeys(arithmetic.RELATIONS, _compare),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), _logic),
    "logical_not": lambda call: elementwise.logical_not(call.compose, call.x),
    "abs": lambda call: elementwise.absolute(call.compose, call.x),
    "select": lambda call: elementwise.where(call.compose, *call.inputs),
    "arithmetic_right_shift": arithmetic.shift_right,
    "logical_left_shift": arithmetic.shift_left,
    "cast": arithmetic.cast,
    "clamp": arithmetic.clamp,
    "clz": arithmetic.leading_zeros,
    "mul": arithmetic.multiply,
    "negate": arithmetic.negate,
    "rescale": arithmetic.rescale,
    "table": arithmetic.table,
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "argmax": _arg_max,
    "concat": lambda call: call.compose.concat(call.inputs, call.axis()),
    "gather": _gather,
    "identity": lambda call: call.x,
    "pad": _pad,
    "reshape": _reshape,
    "reverse": lambda call: call.compose.slice(call.x, {call.axis(): slice(None, None, -1)}),
    "scatter": _scatter,
    "slice": _slice,
    "tile": _tile,
    "transpose": _transpose,
}
