"""Sums and maxima over whole axes. Those that are reduced stay in the shape, with size 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import only, operands, require, zero_points
from archsim.workloads.operators.sums import as_sums, centred, is_float


@dataclass(frozen=True)
class RowReduction(Operator):
    """Over the last axis."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32, DType.INT32, DType.INT64)
        return TensorType((*x.shape[:-1], 1), x.dtype)


class RowSum(RowReduction):
    """Rounded or saturated once, so the order of the terms does not matter."""

    kind = "row_sum"

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        return DType.of(x.dtype).cast(x.sum(-1, np.float64 if is_float(x) else np.int64, keepdims=True))


class RowMax(RowReduction):
    kind = "row_max"

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return inputs[0].max(-1, keepdims=True)


@dataclass(frozen=True)
class PixelSum(Operator):
    """Over the pixels of an NHWC image. As in a product, int8 gives int32 and any float format gives float32."""

    kind = "pixel_sum"

    input_zp: int = 0

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        (x,) = operands(inputs, (None, 4))
        require(x.dtype.is_float or x.dtype is DType.INT8, f"needs {x.name} as int8 or a float, not {x.dtype}")
        zero_points(input_zp=self.input_zp)
        batch, _, _, channels = x.shape
        return TensorType((batch, 1, 1, channels), DType.FLOAT32 if x.dtype.is_float else DType.INT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        return as_sums(centred(x, self.input_zp).sum(axis=(1, 2), keepdims=True), x)
