"""Arithmetic on each element by itself."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import isqrt
from numbers import Real
from typing import ClassVar, Literal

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


@dataclass(frozen=True)
class Arithmetic(Operator):
    """Broadcasts its operands, which are all float32, all int32 or all int64. On int32 it saturates."""

    dtypes: ClassVar[tuple[DType, ...]] = (DType.INT32, DType.INT64, DType.FLOAT32)

    @abstractmethod
    def combine(self, a: np.ndarray, b: np.ndarray, /) -> np.ndarray: ...

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        require(len(inputs) == 2 or (len(inputs) > 2 and isinstance(self, Add)), "takes two inputs")
        dtype = inputs[0].dtype if inputs[0].dtype in self.dtypes else self.dtypes[0]
        for tensor in inputs:
            require(tensor.dtype is dtype, f"needs {tensor.name} as {dtype}, not {tensor.dtype}")
        shapes = [tensor.shape for tensor in inputs]
        if len(set(shapes)) == 1:  # most are, and NumPy is slow for that
            return TensorType(shapes[0], dtype)
        try:
            return TensorType(np.broadcast_shapes(*shapes), dtype)
        except ValueError:
            raise ValueError(f"cannot broadcast the shapes {shapes}") from None

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        first, *others = inputs
        if is_float(first):
            with np.errstate(all="ignore"):  # an infinity or a NaN is a result like any other
                return reduce(self.combine, others, first).astype(np.float32, copy=False)
        return DType.of(first.dtype).cast(reduce(self.combine, others, first.astype(np.int64)).astype(np.int64))


class Add(Arithmetic):
    """Of two operands or more."""

    kind = "add"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b


class Sub(Arithmetic):
    kind = "sub"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a - b


class Mul(Arithmetic):
    kind = "mul"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b


class Maximum(Arithmetic):
    kind = "maximum"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.maximum(a, b)


class Minimum(Arithmetic):
    kind = "minimum"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.minimum(a, b)


class Less(Arithmetic):
    """1 where the first operand is the less, and else 0, in the operands' own type."""

    kind = "less"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a < b


class Equal(Arithmetic):
    """1 or 0, in the operands' own type."""

    kind = "equal"

    def combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a == b


class Select(Arithmetic):
    """The first operand where the second is not 0, and else 0."""

    kind = "select"

    def combine(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.where(mask != 0, values, 0)


class Shift(Arithmetic):
    """Left by a positive count of bits. A negative count shifts right, rounding down."""

    kind = "shift"
    dtypes = (DType.INT32, DType.INT64)

    def combine(self, values: np.ndarray, bits: np.ndarray) -> np.ndarray:
        return (values << np.maximum(bits, 0)) >> np.maximum(-bits, 0)


class FloorDivide(Arithmetic):
    """Dividing by 0 gives 0."""

    kind = "floor_divide"
    dtypes = (DType.INT32, DType.INT64)

    def combine(self, values: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return values // divisors


@dataclass(frozen=True)
class IntegerFunction(Operator):
    """The whole part of a square root, or the number of bits without leading zeros. Negative values count as 0."""

    kind = "integer_function"

    name: Literal["isqrt", "bit_length"]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.INT32, DType.INT64)
        require(self.name in ("isqrt", "bit_length"), "needs name to be isqrt or bit_length")
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        function = isqrt if self.name == "isqrt" else int.bit_length
        return np.array([function(max(each, 0)) for each in x.ravel().tolist()], x.dtype).reshape(x.shape)


@dataclass(frozen=True)
class Affine(Operator):
    """`x * gain + offset` in float32, rounded once. Each has one value, or one for every channel of the last axis."""

    kind = "affine"

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, gain, offset = operands(inputs, (DType.FLOAT32, None), (DType.FLOAT32, 1), (DType.FLOAT32, 1))
        require(gain.is_constant and offset.is_constant, "needs a constant gain and offset")
        require({gain.size, offset.size} <= {1, x.shape[-1]}, "needs one gain and offset, or one for each channel")
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, gain, offset = inputs
        return (x.astype(np.float64) * gain + offset).astype(np.float32)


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
        x, entries = operands(inputs, (None, None), (None, 1))
        require(x.dtype is DType.INT8, f"needs {x.name} as int8, not {x.dtype}")
        same("table sizes", entries.size, 256)
        return TensorType(x.shape, entries.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, entries = inputs
        return entries[x.astype(np.int64) + 128]
