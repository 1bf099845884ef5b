"""Sums of products. Those of int8 factors are int32, and those of any float format are float32."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar, Self

import numpy as np

from archsim.config.sparsity import DENSE, MOST_BLOCK, Pattern
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Shape, Tensor, TensorType
from archsim.workloads.operators.checks import (
    POSITIVE,
    operands,
    require,
    same,
    whole,
    zero_points,
)
from archsim.workloads.operators.sums import Window, as_sums, centred


def _sum_type(x: Tensor) -> DType:
    return DType.FLOAT32 if x.dtype.is_float else DType.INT32


def _factor_type(inputs: Sequence[Tensor]) -> DType:
    """That of both factors."""
    return inputs[0].dtype if inputs and inputs[0].dtype.is_float else DType.INT8


@dataclass(frozen=True, kw_only=True)
class Weighted(Operator):
    """Takes activations, weights, and a bias for each output channel."""

    summed_axes: ClassVar[tuple[int, ...]]
    """The axes of the weights that one output adds up."""

    input_zp: int = 0
    weight_zp: int = 0
    is_lower_part: bool | None = None
    """Set if it takes the low byte of int16 values. The model's MACs are then counted with the high byte."""
    sparsity: tuple[int, int] | None = None
    """N and M, where the weights of each output, in the order in which they lie, keep at most N of every M."""

    @property
    def pattern(self) -> Pattern:
        return Pattern(*self.sparsity) if self.sparsity else DENSE

    def marked(self, pattern: Pattern) -> Self:
        return replace(self, sparsity=(pattern.kept, pattern.block) if pattern.is_sparse else None)

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        terms = self.pattern.kept_of(prod(inputs[1].shape[axis] for axis in self.summed_axes))
        return 0 if self.is_lower_part else result.size * terms

    def _checked(self, inputs: Sequence[Tensor], input_rank: int | None, weight_rank: int) -> Sequence[Tensor]:
        zero_points(input_zp=self.input_zp, weight_zp=self.weight_zp)
        if self.sparsity is not None:
            whole("sparsity", self.sparsity, (1, MOST_BLOCK), (2,))
            require(self.pattern.is_sparse, "needs sparsity to keep fewer weights than a block has")
            require(0 not in self.summed_axes and getattr(self, "groups", 1) == 1, "has groups, and cannot be sparse")
        factor = _factor_type(inputs)
        bias = DType.FLOAT32 if factor.is_float else DType.INT32
        return operands(inputs, (factor, input_rank), (factor, weight_rank), (bias, 1))

    def _centred(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, weights, bias = inputs
        return centred(x, self.input_zp), centred(weights, self.weight_zp), bias


@dataclass(frozen=True, kw_only=True)
class Convolution(Weighted):
    """Over an NHWC image. `pad` is top, bottom, left and right; the pairs are down, then across."""

    pad: tuple[int, ...] = (0, 0, 0, 0)
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)

    def _window(self, kernel: Shape) -> Window:
        return Window(kernel, self.pad, self.stride, self.dilation)


@dataclass(frozen=True, kw_only=True)
class Conv2d(Convolution):
    """Weights are [outputs, height, width, inputs of one group]."""

    kind = "conv2d"
    summed_axes = (1, 2, 3)

    groups: int = 1

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, weights, bias = self._checked(inputs, input_rank=4, weight_rank=4)
        outputs, height, width, group_inputs = weights.shape
        whole("groups", self.groups, POSITIVE)
        same("input channels", x.shape[3], group_inputs * self.groups)
        require(outputs % self.groups == 0, f"cannot divide {outputs} outputs into {self.groups} groups")
        same("output channels", outputs, bias.size)
        return TensorType((*self._window((height, width)).positions(x), outputs), _sum_type(x))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, weights, total = self._centred(inputs)
        _, height, width, group_inputs = weights.shape
        for row, column, seen in self._window((height, width)).taps(x):
            # One matrix product for each group: [pixels, inputs] by [inputs, outputs].
            pixels = seen.reshape(-1, self.groups, group_inputs).swapaxes(0, 1)
            tap = np.ascontiguousarray(weights[:, row, column]).reshape(self.groups, -1, group_inputs)
            products = pixels @ tap.swapaxes(1, 2)
            total = total + products.swapaxes(0, 1).reshape(*seen.shape[:3], -1)
        return as_sums(total, inputs[0])


class DepthwiseConv2d(Convolution):
    """Weights are [height, width, channels, outputs of each channel]."""

    kind = "depthwise_conv2d"
    summed_axes = (0, 1)

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, weights, bias = self._checked(inputs, input_rank=4, weight_rank=4)
        height, width, channels, multiplier = weights.shape
        same("input channels", x.shape[3], channels)
        same("output channels", channels * multiplier, bias.size)
        return TensorType((*self._window((height, width)).positions(x), bias.size), _sum_type(x))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, weights, total = self._centred(inputs)
        for row, column, seen in self._window(weights.shape[:2]).taps(x):
            total = total + (seen[..., None] * weights[row, column]).reshape(*seen.shape[:3], -1)
        return as_sums(total, inputs[0])


class WindowSum(DepthwiseConv2d):
    """How a compiler adds up the windows of an average pool. Its weights are ones, so it has no MACs."""

    kind = "window_sum"

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 0


class FullyConnected(Weighted):
    """Over the last axis. Weights are [outputs, inputs]."""

    kind = "fully_connected"
    summed_axes = (1,)

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x, weights, bias = self._checked(inputs, input_rank=None, weight_rank=2)
        outputs, terms = weights.shape
        same("input channels", x.shape[-1], terms)
        same("output channels", outputs, bias.size)
        return TensorType((*x.shape[:-1], outputs), _sum_type(x))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x, weights, bias = self._centred(inputs)
        return as_sums(x @ weights.T + bias, inputs[0])


@dataclass(frozen=True, kw_only=True)
class Matmul(Operator):
    """[batch, M, K] by [batch, K, N]. Both may be activations."""

    kind = "matmul"

    a_zp: int = 0
    b_zp: int = 0
    is_lower_part: bool | None = None
    """As in `Weighted`."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        a, b = operands(inputs, *[(_factor_type(inputs), 3)] * 2)
        zero_points(a_zp=self.a_zp, b_zp=self.b_zp)
        batch, rows, terms = a.shape
        same("batch and inner sizes", (batch, terms), b.shape[:2])
        return TensorType((batch, rows, b.shape[2]), _sum_type(a))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        a, b = inputs
        return as_sums(centred(a, self.a_zp) @ centred(b, self.b_zp), a)

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        return 0 if self.is_lower_part else result.size * inputs[0].shape[2]
