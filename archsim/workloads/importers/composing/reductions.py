"""Means, sums, extremes and searches along whole axes. `axes` are in order."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from archsim.workloads.graph import Operator
from archsim.workloads.importers.composing import elementwise
from archsim.workloads.importers.composing.casts import cast, is_real, narrowed, widened, wrapped
from archsim.workloads.importers.composing.composer import IMAGE_AXES, Composer
from archsim.workloads.importers.composing.values import Constant, Value, is_channels_last, like, real
from archsim.workloads.operators.elementwise import Add, Mul, Sub
from archsim.workloads.operators.pools import GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.reductions import RowMax, RowSum
from archsim.workloads.operators.scans import RunningSum, TopK

_MOST_POOLED = 32
"""A maximum of more values than this is found along rows, and not as a max pool."""


def _shape_after(x: Value, axes: Sequence[int], keeps_axes: bool) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps_axes or axis not in axes]


def _count(x: Value, axes: Sequence[int]) -> int:
    return prod(x.shape[axis] for axis in axes)


def _are_pixels(x: Value, axes: Sequence[int]) -> bool:
    return len(x.shape) in IMAGE_AXES and list(axes) == list(range(2, len(x.shape)))


def _are_last(x: Value, axes: Sequence[int]) -> bool:
    return list(axes) == list(range(len(x.shape) - len(axes), len(x.shape)))


def _as_rows(compose: Composer, x: Value, axes: Sequence[int]) -> Value:
    """With the axes as one, which is the last."""
    return compose.reshape(compose.to_end(x, axes), [*_shape_after(x, axes, keeps_axes=False), _count(x, axes)])


def on_rows(compose: Composer, operator: Operator, x: Value, dtype: str | None = None) -> Value:
    """An operator that works along the last axis."""
    return compose.result(compose.node(operator, compose.plain(x)), dtype or x.dtype)


def mean(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    rank, shape, count = len(x.shape), _shape_after(x, axes, keeps_axes), _count(x, axes)
    if count == 1:
        return compose.reshape(x, shape)
    if not is_real(x):
        sums = total(compose, widened(compose, x), axes, keeps_axes)
        return narrowed(compose, elementwise.divide(compose, sums, like(count, sums)), x.dtype)
    if _are_pixels(x, axes) and (rank == 4 or is_channels_last(x)):
        return compose.reshape(compose.result(compose.node(GlobalAvgPool(), compose.image(x)), x.dtype, rank), shape)
    first, end = axes[0], axes[-1] + 1
    if end - first > len(axes):  # others lie between them
        x = compose.transpose(x, [*axes, *(axis for axis in range(rank) if axis not in axes)])
        first, end = 0, len(axes)
    if (rank, first, end) != (4, 1, 3):
        x = compose.reshape(x, [prod(x.shape[:first]), count, 1, prod(x.shape[end:])])
    return compose.reshape(on_rows(compose, GlobalAvgPool(), x), shape)


def total(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    """The total of bools is an int64."""
    if is_real(x) and (is_channels_last(x) or not _are_last(x, axes)):
        return compose.apply(Mul(), mean(compose, x, axes, keeps_axes), real(_count(x, axes)))
    sums = on_rows(compose, RowSum(), _as_rows(compose, widened(compose, x), axes))
    sums = wrapped(compose, sums, "int64" if x.dtype == "bool" else x.dtype)
    return compose.reshape(sums, _shape_after(x, axes, keeps_axes))


def largest(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    count, shape = _count(x, axes), _shape_after(x, axes, keeps_axes)
    if (is_real(x) or x.dtype in ("int8", "uint8")) and count <= _MOST_POOLED and not _are_last(x, axes):
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        column = compose.reshape(compose.transpose(x, [*axes, *others]), [1, count, 1, prod(shape)])
        return compose.reshape(on_rows(compose, MaxPool2d(kernel=(count, 1), stride=(1, 1)), column), shape)
    most = on_rows(compose, RowMax(), _as_rows(compose, widened(compose, x), axes))
    return compose.reshape(narrowed(compose, most, x.dtype), shape)


def _reversed_in_order(compose: Composer, x: Value) -> Value:
    """Doing it twice changes nothing. -1 - x has room for every int32, which -x has not."""
    return compose.apply(Mul(), x, real(-1)) if is_real(x) else compose.apply(Sub(), like(-1, x), x)


def smallest(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    most = largest(compose, _reversed_in_order(compose, widened(compose, x)), axes, keeps_axes)
    return narrowed(compose, _reversed_in_order(compose, most), x.dtype)


def any_of(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    return largest(compose, cast(compose, x, "bool"), axes, keeps_axes)


def all_of(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    return smallest(compose, cast(compose, x, "bool"), axes, keeps_axes)


def multiplied(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    """Each round multiplies one half of a row by the other."""
    rows = _as_rows(compose, x, axes)
    last = len(rows.shape) - 1
    while half := rows.shape[last] // 2:
        cuts = slice(half), slice(half, 2 * half), slice(2 * half, None)
        first, second, odd_one = (compose.slice(rows, {last: cut}) for cut in cuts)
        rows = compose.concat([elementwise.multiply(compose, first, second), odd_one], last)
    return compose.reshape(rows, _shape_after(x, axes, keeps_axes))


def log_sum_exp(compose: Composer, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    rows = _as_rows(compose, x, axes)
    level = elementwise.clamped(compose, on_rows(compose, RowMax(), rows), -1e38, 1e38)  # so that infinities pass
    powers = elementwise.function(compose, "exp", compose.apply(Sub(), rows, level))
    made = compose.apply(Add(), elementwise.function(compose, "log", on_rows(compose, RowSum(), powers)), level)
    return compose.reshape(made, _shape_after(x, axes, keeps_axes))


Reduction = Callable[[Composer, Value, Sequence[int], bool], Value]


def cumulative_sum(compose: Composer, x: Value, axis: int) -> Value:
    sums = on_rows(compose, RunningSum(), compose.to_end(widened(compose, x), [axis]))
    return compose.from_end(wrapped(compose, sums, "int64" if x.dtype == "bool" else x.dtype), axis)


def _ranked(compose: Composer, rows: Value, k: int, is_largest: bool) -> Value:
    rows = widened(compose, rows)
    return on_rows(compose, TopK(k), rows if is_largest else _reversed_in_order(compose, rows), "int64")


def arg_extreme(compose: Composer, x: Value, axis: int, is_largest: bool = True, is_last: bool = False) -> Value:
    """The axis stays, with size 1. Of equal values it finds the first, unless `is_last`."""
    rows = compose.to_end(x, [axis])
    if is_last:
        rows = compose.slice(rows, {len(x.shape) - 1: slice(None, None, -1)})
    found = _ranked(compose, rows, 1, is_largest)
    if is_last:
        found = compose.apply(Sub(), like(x.shape[axis] - 1, found), found)
    return compose.from_end(found, axis)


def top_k(compose: Composer, x: Value, k: int, axis: int, is_largest: bool = True) -> tuple[Value, Value]:
    """The values in order, and their indices. Equal values keep their order."""
    rows = compose.to_end(x, [axis])
    indices = _ranked(compose, rows, k, is_largest)
    starts = np.arange(0, prod(rows.shape), rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    places = compose.apply(Add(), indices, Constant(starts))
    values = compose.gather(compose.reshape(rows, [prod(rows.shape)]), 0, places)
    return compose.from_end(values, axis), compose.from_end(indices, axis)
