"""Arithmetic on each element by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import ClassVar

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import (
    only,
    operands,
    require,
    same,
    whole,
)
from archsim.workloads.operators.sums import is_float


class Arithmetic(Operator):
    """Broadcasts its operands. On int32 it saturates."""

    combine: ClassVar[np.ufunc]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require(len(inputs) == 2 or (len(inputs) > 2 and self.combine is np.add), "takes two inputs")
        operands(inputs, *[(DType.INT32, None)] * len(inputs))
        shapes = [tensor.shape for tensor in inputs]
        try:
            return TensorType(np.broadcast_shapes(*shapes), inputs[0].dtype)
        except ValueError:
            raise ValueError(f"cannot broadcast the shapes {shapes}") from None

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        first, *others = inputs
        if is_float(first):
            return reduce(self.combine, others, first)
        return DType.INT32.saturate(reduce(self.combine, others, first.astype(np.int64)))


@dataclass(frozen=True)
class Add(Arithmetic):
    """Of two operands or more."""

    kind = "add"
    combine = np.add


@dataclass(frozen=True)
class Sub(Arithmetic):
    kind = "sub"
    combine = np.subtract


@dataclass(frozen=True)
class Mul(Arithmetic):
    kind = "mul"
    combine = np.multiply


@dataclass(frozen=True)
class Clamp(Operator):
    """The bounds are stored values, so for an integer tensor they are whole."""

    kind = "clamp"

    min_val: float
    max_val: float

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        if x.dtype is DType.FLOAT32:
            require(isinstance(self.min_val, Real) and isinstance(self.max_val, Real), "needs numbers as its bounds")
        else:
            whole("min_val", self.min_val, DType.INT32.limits)
            whole("max_val", self.max_val, (int(self.min_val), DType.INT32.limits[1]))
            least, most = x.dtype.limits
            require(self.min_val <= most and self.max_val >= least, f"clamps outside {x.dtype}")
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        wide = x if is_float(x) else x.astype(np.int64)
        return wide.clip(self.min_val, self.max_val).astype(x.dtype)


@dataclass(frozen=True)
class Table(Operator):
    """Looks each int8 up in its second operand, whose 256 entries start with that for -128."""

    kind = "table"

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, entries = operands(inputs, (DType.INT8, None), (DType.INT8, 1))
        same("table sizes", entries.size, 256)
        return TensorType(x.shape, DType.INT8)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, entries = inputs
        return entries[x.astype(np.int64) + 128]
