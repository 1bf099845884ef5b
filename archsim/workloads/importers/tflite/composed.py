"""Operators that mean in TFLite what they do elsewhere, so that the composer has them."""

from collections.abc import Callable
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import casts, elementwise, indexing, norms, reductions
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, like, real
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.operators.conversions import Cast

_BINARY: dict[str, Callable[[Composer, Value, Value], Value]] = {
    "DIV": elementwise.divide,
    "FLOOR_DIV": elementwise.floor_divide,
    "FLOOR_MOD": elementwise.remainder,
    "POW": elementwise.power,
}
_RELATIONS = {"EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">", "GREATER_EQUAL": ">="}
_UNARY = {"ABS": elementwise.absolute, "NEG": elementwise.negate, "LOGICAL_NOT": elementwise.logical_not}
_FUNCTIONS = ("CEIL", "COS", "FLOOR", "LOG", "ROUND", "RSQRT", "SIN", "SQRT")
_REDUCTIONS: dict[str, reductions.Reduction] = {
    "SUM": reductions.total,
    "REDUCE_PROD": reductions.multiplied,
    "REDUCE_MAX": reductions.largest,
    "REDUCE_MIN": reductions.smallest,
    "REDUCE_ANY": reductions.any_of,
    "REDUCE_ALL": reductions.all_of,
}


def _real(call: Call, slot: int = 0) -> Value:
    """An operand whose stored values are its real ones."""
    if call.operand(slot).is_quantised:
        raise UnsupportedError(f"reads the quantised {call.operand(slot).name}, which is not supported")
    return _stored(call, slot)


def _stored(call: Call, slot: int = 0) -> Value:
    """As the composer computes with it, which holds int16 as int32."""
    x = call.given(slot)
    if x.dtype == DType.INT16:
        return call.compose.convert(Cast(DType.INT32), x, "int16")
    return call.compose.retyped(x, "uint8") if call.operand(slot).is_unsigned else x


def _alike(call: Call, *slots: int) -> list[Value]:
    """Operands that are only compared or chosen among, which their stored values can stand for."""
    tensors = [*map(call.operand, slots), *([call.result] if call.result.is_quantised else [])]
    if len({each.quant if each.is_quantised else None for each in tensors}) > 1:
        raise UnsupportedError("has tensors of different scales, which is not supported")
    return [_stored(call, slot) for slot in slots]


def _made(call: Call, x: Value) -> str:
    tensor = call.compose.plain(x)
    is_short = x.dtype == DType.INT16 and call.builder.tensors[tensor].dtype is not DType.INT16
    return call.node(Cast(DType.INT16), [tensor]) if is_short else tensor


def _axis(call: Call, axis: int, slot: int = 0) -> int:
    return range(len(call.shape(slot)))[axis]


def _binary(call: Call) -> Value:
    made = _BINARY[call.kind](call.compose, _real(call, 0), _real(call, 1))
    return elementwise.clamped(call.compose, made, fused.min_val, fused.max_val) if (fused := call.fused()) else made


def _square(call: Call) -> Value:
    """SQUARE and SQUARED_DIFFERENCE."""
    x = elementwise.subtract(call.compose, _real(call, 0), _real(call, 1)) if call.has(1) else _real(call)
    return elementwise.multiply(call.compose, x, x)


def _extreme(call: Call) -> Value:
    return (elementwise.maximum if call.kind == "MAXIMUM" else elementwise.minimum)(call.compose, *_alike(call, 0, 1))


def _logic(call: Call) -> Value:
    return elementwise.logical(call.compose, call.kind.removeprefix("LOGICAL_").lower(), call.given(0), call.given(1))


def _select(call: Call) -> Value:
    condition, (a, b) = call.given(), _alike(call, 1, 2)
    if call.kind == "SELECT" and len(condition.shape) == 1:  # it chooses along the first axis
        condition = call.compose.reshape(condition, condition.shape + (1,) * (len(a.shape) - 1))
    return elementwise.where(call.compose, condition, a, b)


def _cast(call: Call) -> Value:
    """Scales play no part."""
    call.option("in_data_type")  # the tensors have the same types
    call.option("out_data_type")
    return casts.cast(call.compose, _stored(call), call.result.dtype)


def _reduce(call: Call) -> Value:
    (x,) = _alike(call, 0) if call.kind in ("REDUCE_MAX", "REDUCE_MIN") else [_real(call)]
    axes, keeps_axes = sorted({_axis(call, axis) for axis in call.integers(1)}), bool(call.option("keep_dims"))
    return _REDUCTIONS[call.kind](call.compose, x, axes, keeps_axes) if axes else x


def _arg_extreme(call: Call) -> Value:
    call.option("output_type")  # int64 is held as int32
    (axis,) = (_axis(call, each) for each in call.integers(1))
    return call.compose.item(reductions.arg_extreme(call.compose, _stored(call), axis, call.kind == "ARG_MAX"), axis, 0)


def _top_k(call: Call) -> list[Value]:
    (x,), (k,) = _alike(call, 0), call.integers(1)
    return list(reductions.top_k(call.compose, x, k, len(x.shape) - 1))


def _l2_norm(call: Call) -> Value:
    x, compose = _real(call), call.compose
    squares = reductions.total(compose, elementwise.multiply(compose, x, x), [len(x.shape) - 1])
    least = elementwise.maximum(compose, squares, real(1e-12))
    return elementwise.multiply(compose, x, elementwise.function(compose, "rsqrt", least))


def _table(call: Call, slot: int) -> Value:
    """An operand that is only moved."""
    tensor = call.operand(slot)
    if tensor.dtype != call.result.dtype or (tensor.is_quantised and tensor.quant != call.result.quant):
        raise UnsupportedError(f"gives {tensor.name} another type or scale, which is not supported")
    return call.given(slot)


def _gather(call: Call) -> Value:
    x, indices, compose = _table(call, 0), _stored(call, 1), call.compose
    axis, batch_axes = _axis(call, call.option("axis")), call.option("batch_dims")
    if not batch_axes:
        return compose.gather(x, axis, casts.widened(compose, indices))
    batch_axes %= len(indices.shape) + (batch_axes > 0)
    own = [Constant(each) for each in np.indices(indices.shape, sparse=True)[:batch_axes]]
    between, later = range(batch_axes, axis), range(axis + 1, len(x.shape))
    taken = indexing.indexed(
        compose, compose.transpose(x, [*range(batch_axes), axis, *between, *later]), [*own, indices]
    )
    first_kept, first_later = len(indices.shape), len(indices.shape) + len(between)
    order = [*range(batch_axes), *range(first_kept, first_later), *range(batch_axes, first_kept)]
    return compose.transpose(taken, [*order, *range(first_later, len(taken.shape))])


def _gather_nd(call: Call) -> Value:
    indices, compose = _stored(call, 1), call.compose
    coordinates = [compose.item(indices, len(indices.shape) - 1, at) for at in range(indices.shape[-1])]
    return indexing.indexed(compose, _table(call, 0), coordinates)


def _tile(call: Call) -> Value:
    x = _table(call, 0)
    for axis, (size, repeats) in enumerate(zip(x.shape, call.integers(1), strict=True)):
        x = call.compose.take(x, axis, np.arange(size * repeats) % size)
    return x


def _reverse(call: Call) -> Value:
    return call.compose.slice(_table(call, 0), {_axis(call, axis): slice(None, None, -1) for axis in call.integers(1)})


def _mirror_pad(call: Call) -> Value:
    sides = dict(enumerate(call.data(1).tolist()))
    return indexing.padded(call.compose, _table(call, 0), sides, "symmetric" if call.option("mode") else "reflect")


def _regrouped(call: Call, x: Value, split: list[int], order: list[int], shape: list[int]) -> Value:
    return call.compose.reshape(call.compose.transpose(call.compose.reshape(x, split), order), shape)


def _depth_to_space(call: Call) -> Value:
    x, block = _table(call, 0), call.option("block_size")
    batch, height, width, depth = x.shape
    split, shape = (
        [batch, height, width, block, depth // block],
        [batch, height * block, width * block, depth // block**2],
    )
    return _regrouped(call, x, split, [0, 1, 3, 2, 4], shape)


def _space_to_depth(call: Call) -> Value:
    x, block = _table(call, 0), call.option("block_size")
    batch, height, width, depth = x.shape
    rows, columns = height // block, width // block
    split, shape = [batch, rows, block, columns, block * depth], [batch, rows, columns, depth * block**2]
    return _regrouped(call, x, split, [0, 1, 3, 2, 4], shape)


def _space_to_batch(call: Call) -> Value:
    """Converters write a dilated convolution between this and BATCH_TO_SPACE_ND."""
    x, blocks = _table(call, 0), call.integers(1)
    zero = call.result_quant.zero_point if call.result.is_quantised else 0
    x = call.compose.pad(x, dict(enumerate(call.data(2).tolist(), start=1)), like(zero, x))
    batch, *sizes, depth = x.shape
    steps = [size // block for size, block in zip(sizes, blocks, strict=True)]
    split = [batch, *(size for pair in zip(steps, blocks, strict=True) for size in pair), depth]
    order = [*range(2, len(split) - 1, 2), 0, *range(1, len(split), 2)]
    return _regrouped(call, x, split, order, [batch * prod(blocks), *steps, depth])


def _batch_to_space(call: Call) -> Value:
    x, blocks = _table(call, 0), call.integers(1)
    (items, *steps, depth), rank = x.shape, len(blocks)
    sizes = [count * block for count, block in zip(steps, blocks, strict=True)]
    order = [rank, *(axis for at in range(rank) for axis in (rank + 1 + at, at)), 2 * rank + 1]
    batch = items // prod(blocks)
    whole = _regrouped(call, x, [*blocks, batch, *steps, depth], order, [batch, *sizes, depth])
    crops = enumerate(call.data(2).tolist(), start=1)
    return call.compose.slice(whole, {axis: slice(before, -after or None) for axis, (before, after) in crops})


def _shape(call: Call) -> Value:
    call.option("out_type")
    return Constant(np.array(call.shape(), np.int32))


def _range(call: Call) -> Value:
    return Constant(np.arange(*(call.data(slot).item() for slot in range(3))).astype(call.result.dtype))


def _cumulative_sum(call: Call) -> Value:
    compose, (axis,) = call.compose, (_axis(call, each) for each in call.integers(1))
    direction = {axis: slice(None, None, -1 if call.option("reverse") else 1)}
    x = compose.slice(_real(call), direction)
    x = indexing.padded(compose, x, {axis: (1, -1)}, "constant") if call.option("exclusive") else x
    return compose.slice(reductions.cumulative_sum(compose, x, axis), direction)


_COMPOSED: dict[str, Callable[[Call], Value | list[Value]]] = {
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_FUNCTIONS, lambda call: elementwise.function(call.compose, call.kind.lower(), _real(call))),
    **dict.fromkeys(
        _RELATIONS, lambda call: elementwise.compare(call.compose, _RELATIONS[call.kind], *_alike(call, 0, 1))
    ),
    **dict.fromkeys(_UNARY, lambda call: _UNARY[call.kind](call.compose, _real(call))),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    **dict.fromkeys(("LOGICAL_AND", "LOGICAL_OR"), _logic),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), _extreme),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    **dict.fromkeys(("SQUARE", "SQUARED_DIFFERENCE"), _square),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda call: call.compose.expand(_table(call, 0), call.integers(1)),
    "CAST": _cast,
    "CUMSUM": _cumulative_sum,
    "DEPTH_TO_SPACE": _depth_to_space,
    "EMBEDDING_LOOKUP": lambda call: call.compose.gather(_table(call, 1), 0, call.given(0)),
    "FILL": lambda call: call.compose.expand(_table(call, 1), call.integers(0)),
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "L2_NORMALIZATION": _l2_norm,
    "LOG_SOFTMAX": lambda call: norms.softmax(call.compose, _real(call), len(call.shape()) - 1, is_log=True),
    "MIRROR_PAD": _mirror_pad,
    "RANGE": _range,
    "REVERSE_V2": _reverse,
    "SHAPE": _shape,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "TILE": _tile,
    "TOPK_V2": _top_k,
}
KINDS = _COMPOSED.keys()


def convert(call: Call) -> list[str]:
    made = _COMPOSED[call.kind](call)
    return [_made(call, each) for each in (made if isinstance(made, list) else [made])]
