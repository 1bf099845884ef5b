"""Softmax and layer norm in fixed point, as quantised files define them. Their float forms are Functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import (
    NOT_NEGATIVE,
    axis_of,
    only,
    operands,
    require,
    same,
    whole,
    zero_points,
)


@dataclass(frozen=True, kw_only=True)
class Softmax(Operator):
    """Its second operand holds the exponentials of -255 to 0. The result has `frac_bits` after the point."""

    kind = "softmax"

    axis: int
    frac_bits: int = 15

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, exponentials = operands(inputs, (DType.INT8, None), (DType.INT32, 1))
        same("table sizes", exponentials.size, 256)
        axis_of(x, self.axis)
        whole("frac_bits", self.frac_bits, (0, 30))
        return TensorType(x.shape, DType.INT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, exponentials = (each.astype(np.int64) for each in inputs)
        powers = exponentials[x - x.max(self.axis, keepdims=True) + 255]
        total = np.maximum(powers.sum(self.axis, keepdims=True), 1)
        return ((powers << self.frac_bits) // total).astype(np.int32)


@dataclass(frozen=True, kw_only=True)
class TfliteSoftmax(Operator):
    """Over the last axis, from int8 to int8."""

    kind = "tflite_softmax"

    multiplier: int
    left_shift: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.INT8)
        whole("multiplier", self.multiplier, NOT_NEGATIVE)
        whole("left_shift", self.left_shift, (0, 31))
        return TensorType(x.shape, DType.INT8)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return gemmlowp.softmax(inputs[0], self.multiplier, self.left_shift)


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Operator):
    """Takes activations, a gain and a bias. The normalised values have `frac_bits` after the point."""

    kind = "layernorm"

    input_zp: int
    eps_term: int
    """Epsilon, in the unit of the variance times the square of the width."""
    axis: int = -1
    frac_bits: int = 15

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, gain, bias = operands(inputs, (DType.INT8, None), (DType.INT8, 1), (DType.INT32, 1))
        require(axis_of(x, self.axis) == len(x.shape) - 1, "needs axis to be the last")
        same("widths", (x.shape[-1], x.shape[-1]), (gain.size, bias.size))
        zero_points(input_zp=self.input_zp)
        whole("frac_bits", self.frac_bits, (0, 30))
        whole("eps_term", self.eps_term, (0, 2**62))
        return TensorType(x.shape, DType.INT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        stored, gain, bias = (each.astype(np.int64) for each in inputs)
        x, width = stored - self.input_zp, stored.shape[-1]
        total, squares = x.sum(-1, keepdims=True), (x * x).sum(-1, keepdims=True)
        # Both are `width` times too large, which keeps them whole and cancels in their quotient.
        spread = np.vectorize(isqrt, otypes=[np.int64])(width * squares - total * total + self.eps_term)
        deviation = (width * x - total) << self.frac_bits
        normal = DType.INT32.saturate(np.sign(deviation) * (np.abs(deviation) // np.maximum(spread, 1)))
        return DType.INT32.saturate(normal * gain + bias)
