"""Operators that move elements and change none."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from numbers import Real

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Shape, Tensor, TensorType
from archsim.workloads.operators.checks import (
    NOT_NEGATIVE,
    POSITIVE,
    axis_of,
    only,
    operands,
    require,
    same,
    whole,
)


@dataclass(frozen=True)
class Reshape(Operator):
    kind = "reshape"

    new_shape: Shape

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        require(isinstance(self.new_shape, tuple) and self.new_shape, "needs new_shape as a list")
        whole("new_shape", self.new_shape, POSITIVE, (len(self.new_shape),))
        same("element counts", x.size, prod(self.new_shape))
        return TensorType(self.new_shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return inputs[0].reshape(self.new_shape)

    def operations(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 0

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        return 0, 0


@dataclass(frozen=True)
class Transpose(Operator):
    """Axis i of the result is axis `perms[i]` of the input."""

    kind = "transpose"

    perms: tuple[int, ...]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        rank = len(x.shape)
        whole("perms", self.perms, (0, rank - 1), (rank,))
        require(len(set(self.perms)) == rank, "needs perms to name each axis once")
        return TensorType(tuple(x.shape[axis] for axis in self.perms), x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return inputs[0].transpose(self.perms)


@dataclass(frozen=True)
class Concat(Operator):
    kind = "concat"

    axis: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require(len(inputs) >= 2, "takes two or more inputs")
        first = inputs[0]
        operands(inputs, *[(first.dtype, len(first.shape))] * len(inputs))
        axis = axis_of(first, self.axis)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for tensor in inputs:
            same("sizes off the axis", before + after, tensor.shape[:axis] + tensor.shape[axis + 1 :])
        return TensorType((*before, sum(tensor.shape[axis] for tensor in inputs), *after), first.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Pad(Operator):
    """`padding` has the cells before and after, for each axis. `pad_const` is a stored value."""

    kind = "pad"

    padding: tuple[tuple[int, ...], ...]
    pad_const: float = 0

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        whole("padding", self.padding, NOT_NEGATIVE, (len(x.shape), 2))
        if x.dtype.is_float:
            require(isinstance(self.pad_const, Real), "needs pad_const to be a number")
        else:
            whole("pad_const", self.pad_const, x.dtype.limits)
        return TensorType(tuple(size + sum(sides) for size, sides in zip(x.shape, self.padding, strict=True)), x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.pad(inputs[0], self.padding, constant_values=self.pad_const)


@dataclass(frozen=True)
class Slice(Operator):
    """`ranges` has the start, stop and step of a Python range, for each axis."""

    kind = "slice"

    ranges: tuple[tuple[int, ...], ...]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        whole("ranges", self.ranges, DType.INT32.limits, (len(x.shape), 3))
        shape = []
        for (start, stop, step), size in zip(self.ranges, x.shape, strict=True):
            kept = range(start, stop, step) if step else range(0)
            is_inside = kept and kept[0] in range(size) and kept[-1] in range(size)
            require(is_inside, f"takes nothing, or more than there is, of the shape {list(x.shape)}")
            shape.append(len(kept))
        return TensorType(tuple(shape), x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        # A range that runs backwards through 0 stops at -1, which a slice would take for the last element.
        return inputs[0][tuple(slice(start, stop if stop >= 0 else None, step) for start, stop, step in self.ranges)]

    def operations(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 2 * result.size  # it reads only what it keeps

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        return result.nbytes, result.nbytes


@dataclass(frozen=True)
class Gather(Operator):
    """Takes the rows of its first operand that the second names."""

    kind = "gather"

    axis: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require(len(inputs) == 2 and inputs[1].dtype is DType.INT32, "takes a table and int32 indices")
        table, indices = inputs
        axis = axis_of(table, self.axis)
        return TensorType((*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]), table.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        table, indices = inputs
        rows = table.shape[self.axis]
        if indices.min() < -rows or indices.max() >= rows:
            raise OverflowError(f"an index is outside its table of {rows:,}")
        return table.take(indices, self.axis)

    def operations(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 2 * result.size  # it reads only what it keeps

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        return result.nbytes + inputs[1].nbytes, result.nbytes
