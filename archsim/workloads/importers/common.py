"""What the importers share."""

from collections.abc import Mapping, Sequence
from math import ceil, prod

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Shape
from archsim.workloads.operators.layout import Gather, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import GlobalAvgPool
from archsim.workloads.scaling import Scaling


class UnsupportedError(ValueError):
    """The message continues "node N (OP) ..."."""


def same_padding(sizes: Shape, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """The cells before and after each axis, for ceil(size / stride) outputs. An odd cell goes after."""
    sides = []
    for size, taps, step, gap in zip(sizes, kernel, stride, dilation, strict=True):
        last_start, reach = (ceil(size / step) - 1) * step, (taps - 1) * gap + 1
        cells = max(last_start + reach - size, 0)
        sides += [cells // 2, cells - cells // 2]
    return sides


def reshaped(builder: GraphBuilder, x: str, shape: Sequence[int], name: str | None = None) -> str:
    if builder.shape(x) == tuple(shape):
        return x
    return builder.derive(Reshape(tuple(map(int, shape)) or (1,)), name or f"{x}.reshaped", [x])


def transposed(builder: GraphBuilder, x: str, perms: Sequence[int], name: str | None = None) -> str:
    """A transpose that moves only axes of size 1 is a reshape, which costs nothing."""
    shape = builder.shape(x)
    moved = [axis for axis in perms if shape[axis] > 1]
    if moved == sorted(moved):
        return reshaped(builder, x, [shape[axis] for axis in perms], name)
    return builder.derive(Transpose(tuple(map(int, perms))), name or f"{x}.transposed", [x])


def sliced(builder: GraphBuilder, x: str, parts: Mapping[int, slice], name: str) -> str:
    """`parts` has Python's meaning, by axis."""
    ranges = tuple(parts.get(axis, slice(None)).indices(size) for axis, size in enumerate(builder.shape(x)))
    return builder.derive(Slice(ranges), name, [x])


def mean_over(builder: GraphBuilder, x: str, axes: Sequence[int], name: str, scaling: Scaling | None = None) -> str:
    """As a global pool. The result has the remaining elements in order, for the caller to shape."""
    rank = len(builder.shape(x))
    axes = sorted({axis % rank for axis in axes})
    first, end = axes[0], axes[-1] + 1
    if end - first > len(axes):  # others lie between them
        x = transposed(builder, x, [*axes, *(axis for axis in range(rank) if axis not in axes)])
        first, end = 0, len(axes)
    shape = builder.shape(x)
    is_over_pixels = rank == 4 and (first, end) == (1, 3)
    if not is_over_pixels:
        x = reshaped(builder, x, [prod(shape[:first]), prod(shape[first:end]), 1, prod(shape[end:])])
    return builder.derive(GlobalAvgPool(scaling), name, [x])


def picked(builder: GraphBuilder, x: str, indices: Mapping[int, np.ndarray], name: str) -> str:
    """Some rows along each of several axes, as a nearest-neighbour resize takes them."""
    for axis, rows in indices.items():
        x = builder.derive(Gather(axis), name, [x, builder.literal(f"{name}.indices", rows.astype(np.int32))])
    return x
