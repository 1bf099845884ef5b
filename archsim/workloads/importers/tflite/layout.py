"""Operators that move elements."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from archsim.workloads import resize
from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError, reshaped, sliced, transposed
from archsim.workloads.importers.tflite import fixed_point
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.conversion import UNSIGNED_OFFSET
from archsim.workloads.operators.elementwise import Table
from archsim.workloads.operators.layout import Concat, Pad, Reshape, Slice


def reshape(call: Call) -> str:
    was, now = call.operand().shape, call.shape()
    option = call.list_option("new_shape")
    sizes = list(call.result.shape)
    if call.has(1) and call.is_constant(1):
        sizes = call.data(1).ravel().tolist()
    elif option and 0 not in option:  # old files write a scalar's shape as [0]
        sizes = option
    batch_grew = call.batch_growth != 1 and now[:1] != was[:1]
    has_room = -1 in sizes and (sizes[0] == -1 or not batch_grew)
    if call.sizes_follow and now != was and not has_room:
        sizes = list(resize.carried_shape(was, call.result.shape or (1,), now, call.batch_growth))
    rest = prod(now) // abs(prod(sizes))
    return _reshaped(call, [rest if size == -1 else size for size in sizes])


def squeeze(call: Call) -> str:
    shape, was = call.shape(), call.operand().shape
    named = call.list_option("squeeze_dims")
    ones = [axis for axis, size in enumerate(was if call.sizes_follow else shape) if size == 1]
    axes = {range(len(shape))[axis] for axis in named or ones}
    if call.sizes_follow and call.batch_growth != 1:
        axes.discard(0)
    return _reshaped(call, [size for axis, size in enumerate(shape) if axis not in axes])


def expand_dims(call: Call) -> str:
    (axis,) = call.integers(1)
    return _reshaped(call, _with_axis(call.shape(), axis))


def _reshaped(call: Call, shape: Sequence[int]) -> str:
    return reshaped(call.builder, call.value(), shape or (1,), call.result.name)


def _with_axis(shape: Sequence[int], axis: int) -> list[int]:
    """With one more, of size 1. A negative `axis` counts from the end of the result."""
    at = range(len(shape) + 1)[axis]
    return [*shape[:at], 1, *shape[at:]]


def transpose(call: Call) -> str:
    axes = range(len(call.shape()))
    return transposed(call.builder, call.value(), [axes[axis] for axis in call.integers(1)], call.result.name)


def pad(call: Call) -> str:
    zero = 0 if call.is_plain else call.result_quant.zero_point
    fill = call.data(2).item() if call.has(2) else zero
    return call.node(Pad(tuple(map(tuple, call.data(1).tolist())), fill), [call.value()])


def concatenation(call: Call) -> str:
    return _joined(call, [call.value(slot) for slot in call.slots])


def pack(call: Call) -> str:
    shape = _with_axis(call.shape(), call.option("axis"))
    return _joined(call, [reshaped(call.builder, call.value(slot), shape) for slot in call.slots])


def _joined(call: Call, parts: list[str]) -> str:
    axis = call.option("axis")
    if call.result.is_quantised:
        parts = [_at_result_scale(call, slot, part) for slot, part in enumerate(parts)]
    if len(parts) > 1:
        return call.activated(Concat(axis), parts)
    return call.activated(Reshape(call.builder.shape(parts[0])), parts)


def _at_result_scale(call: Call, slot: int, part: str) -> str:
    source, target = call.quant(slot), call.result_quant
    if source == target:
        return part
    if call.result_type is DType.INT16:
        raise UnsupportedError("joins int16 tensors of different scales, which is not supported")
    entries = fixed_point.rescaled_in_float(source, target, UNSIGNED_OFFSET if call.result.is_unsigned else 0)
    return call.node(
        Table(), [part, call.builder.literal(f"{part}.table", DType.INT8.saturate(entries))], f".part{slot}"
    )


def split(call: Call) -> list[str]:
    (axis,), count = call.integers(0), len(call.results)
    return _parts(call, 1, axis, [call.shape(1)[axis] // count] * count)


def split_v(call: Call) -> list[str]:
    sizes, (axis,) = call.integers(1), call.integers(2)
    rest = call.shape()[axis] - sum(size for size in sizes if size != -1)
    return _parts(call, 0, axis, [rest if size == -1 else size for size in sizes])


def unpack(call: Call) -> list[str]:
    axis, shape = call.option("axis"), list(call.shape())
    del shape[axis]
    return [call.shaped(part, shape) for part in _parts(call, 0, axis, [1] * len(call.results))]


def _parts(call: Call, slot: int, axis: int, sizes: list[int]) -> list[str]:
    shape = call.shape(slot)
    if sum(sizes) != shape[axis]:
        raise UnsupportedError(f"cannot divide an axis of {shape[axis]} into parts of {sizes}")
    return [
        sliced(call.builder, call.value(slot), {axis % len(shape): slice(end - size, end)}, result.name)
        for result, size, end in zip(call.results, sizes, accumulate(sizes), strict=True)
    ]


def slice_(call: Call) -> str:
    parts = []
    for start, size, whole in zip(call.integers(1), call.integers(2), call.shape(), strict=True):
        if start + size > whole and not call.sizes_follow:
            raise UnsupportedError(f"takes {size} from {start} of an axis of {whole}")
        parts.append(slice(start, None if size == -1 else start + size))
    return _sliced(call, parts)


def strided_slice(call: Call) -> str:
    """Each entry of its operands is one of Python's indices, and each mask has a bit for each entry."""
    if call.option("offset"):
        raise UnsupportedError("has the option offset, which is not supported")
    masks = {name: call.option(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    entries = list(zip(call.integers(1), call.integers(2), call.integers(3), strict=True))
    flags = [{name for name, mask in masks.items() if mask >> at & 1} for at in range(len(entries))]
    unnamed_axes = len(call.shape()) - sum(not each & {"ellipsis", "new_axis"} for each in flags)
    parts: list[slice] = []
    view: list[slice | int | None] = []  # drops and adds axes, once the parts are taken
    for (start, stop, step), entry_flags in zip(entries, flags, strict=True):
        if "ellipsis" in entry_flags:
            parts += [slice(None)] * unnamed_axes
            view += [slice(None)] * unnamed_axes
        elif "new_axis" in entry_flags:
            view.append(None)
        elif "shrink_axis" in entry_flags:
            index = 0 if "begin" in entry_flags else start
            parts.append(slice(index, None if index == -1 else index + 1))
            view.append(0)
        else:
            parts.append(slice(None if "begin" in entry_flags else start, None if "end" in entry_flags else stop, step))
            view.append(slice(None))
    y = _sliced(call, parts + [slice(None)] * (len(call.shape()) - len(parts)))
    return call.shaped(y, np.broadcast_to(0, call.builder.shape(y))[tuple(view)].shape)


def _sliced(call: Call, parts: list[slice]) -> str:
    declared, ranges = call.operand().shape or call.shape(), []
    for axis, (part, was, now) in enumerate(zip(parts, declared, call.shape(), strict=True)):
        kept = range(now)[part]
        has_fixed_end = part.stop is not None and part.stop >= 0
        if was != now and has_fixed_end:
            if call.sizes_follow:
                kept = resize.carried_range(range(was)[part], was, now, is_batch=axis == 0)
            else:
                call.note("a slice keeps its end, as in LiteRT")
        ranges.append((kept.start, kept.stop, kept.step))
    return call.node(Slice(tuple(ranges)), [call.value()])
