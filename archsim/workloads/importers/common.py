"""What the importers share."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Shape


class UnsupportedError(ValueError):
    """The message continues "node N (OP) ..."."""


def same_padding(sizes: Shape, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Top, bottom, left and right, for ceil(size / stride) outputs. An odd cell goes after."""
    sides = []
    for size, taps, step, gap in zip(sizes, kernel, stride, dilation, strict=True):
        cells = max((-(-size // step) - 1) * step + (taps - 1) * gap + 1 - size, 0)
        sides += [cells // 2, cells - cells // 2]
    return sides


def reshaped(builder: GraphBuilder, x: str, shape: Sequence[int], name: str | None = None) -> str:
    if builder.shape(x) == tuple(shape):
        return x
    return builder.derive("reshape", name or f"{x}.reshaped", [x], new_shape=[int(size) for size in shape] or [1])


def transposed(builder: GraphBuilder, x: str, perms: Sequence[int], name: str | None = None) -> str:
    """A transpose that moves only axes of size 1 is a reshape, which costs nothing."""
    shape = builder.shape(x)
    moved = [axis for axis in perms if shape[axis] > 1]
    if moved == sorted(moved):
        return reshaped(builder, x, [shape[axis] for axis in perms], name)
    return builder.derive("transpose", name or f"{x}.transposed", [x], perms=[int(axis) for axis in perms])


def sliced(builder: GraphBuilder, x: str, parts: dict[int, slice], name: str) -> str:
    """`parts` has Python's meaning, by axis."""
    ranges = [list(parts.get(axis, slice(None)).indices(size)) for axis, size in enumerate(builder.shape(x))]
    return builder.derive("slice", name, [x], ranges=ranges)


def mean_over(builder: GraphBuilder, x: str, axes: Sequence[int], name: str, **scaling: Any) -> str:
    """As a global pool. The result has the remaining elements in order, for the caller to shape."""
    shape = builder.shape(x)
    axes = sorted({axis % len(shape) for axis in axes})
    if axes != list(range(axes[0], axes[-1] + 1)):
        others = [axis for axis in range(len(shape)) if axis not in axes]
        x, axes = transposed(builder, x, [*axes, *others]), list(range(len(axes)))
        shape = builder.shape(x)
    if (len(shape), axes) != (4, [1, 2]):
        x = reshaped(
            builder, x, [prod(shape[: axes[0]]), prod(shape[axes[0] : axes[-1] + 1]), 1, prod(shape[axes[-1] + 1 :])]
        )
    return builder.derive("global_avg_pool", name, [x], **scaling)


def picked(builder: GraphBuilder, x: str, indices: dict[int, np.ndarray], name: str) -> str:
    """Some rows along each of several axes, as a nearest-neighbour resize takes them."""
    for axis, rows in indices.items():
        x = builder.derive("gather", name, [x, builder.literal(f"{name}.indices", rows.astype(np.int32))], axis=axis)
    return x
