"""Tensors as strided views of stored arrays. A layout operator that a view can express costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape, Tensor

Box = tuple[range, ...]
"""A part of a tensor: a range along each axis."""


def whole_box(shape: Shape) -> Box:
    return tuple(map(range, shape))


def sizes_of(box: Box) -> Shape:
    return tuple(map(len, box))


def replaced(box: Box, axis: int, part: range) -> Box:
    axis %= len(box)
    return (*box[:axis], part, *box[axis + 1 :])


def dense_strides(shape: Sequence[int], step: int = 1) -> tuple[int, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


@dataclass(frozen=True, eq=False)
class Array:
    """Elements that are stored, in row-major order."""

    name: str
    shape: Shape
    dtype: DType
    constant: Tensor | None = None
    is_end: bool = False
    """Whether it is an input or an output of the program."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(self.size)

    def whole(self) -> "View":
        return View(self, 0, self.shape, dense_strides(self.shape)).tidied()


class View(NamedTuple):
    """Element i of the tensor is element `offset + sum(i * strides)` of the array. An axis of size 1 has stride 0."""

    array: Array
    offset: int
    shape: Shape
    strides: tuple[int, ...]

    def __str__(self) -> str:
        return self.array.name if self == self.array.whole() else f"{self.array.name}[{self.offset}; {self.strides}]"

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def has_dense_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def tidied(self) -> "View":
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(strides=strides)

    def origin(self, box: Box) -> int:
        """Where the box's first element is."""
        origin = self.offset
        for part, stride in zip(box, self.strides, strict=True):
            origin += part.start * stride
        return origin

    def sliced(self, parts: Sequence[range]) -> "View":
        """Here a range may have a step."""
        strides = tuple(part.step * stride for part, stride in zip(parts, self.strides, strict=True))
        return View(self.array, self.origin(tuple(parts)), sizes_of(tuple(parts)), strides).tidied()

    def along(self, axis: int, part: range) -> "View":
        return self.sliced(replaced(whole_box(self.shape), axis, part))

    def transposed(self, perms: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in perms) for values in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> "View":
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """None where axes would have to merge that do not follow each other in the array."""
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        strides, left, step = [], 1, 0  # from the back: `left` elements, `step` apart, are still to be given out
        for size in reversed(shape):
            while left % size:
                more, stride = old.pop()
                if left == 1:
                    step = stride
                elif stride != left * step:
                    return None
                left *= more
            strides.append(step)
            left, step = left // size, step * size
        return View(self.array, self.offset, shape, tuple(reversed(strides))).tidied()
