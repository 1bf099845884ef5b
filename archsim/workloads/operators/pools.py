"""Maxima, means and interpolation over the pixels of an NHWC image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Literal

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import (
    POSITIVE,
    operands,
    require,
    scaled_type,
    whole,
)
from archsim.workloads.operators.sums import Window, as_sums, centred, is_float
from archsim.workloads.scaling import Scaling

FRACTION_BITS = 10
"""Of the weights with which TFLite interpolates integers."""


def _image(inputs: Sequence[Tensor]) -> Tensor:
    (x,) = operands(inputs, (DType.INT8, 4))
    return x


def _mean_type(x: Tensor, scaling: Scaling | None) -> DType:
    if x.dtype is DType.FLOAT32:
        return x.dtype
    if scaling is None:
        raise ValueError("needs the attributes multiplier and shift")
    return scaled_type(scaling)


def _mean(x: np.ndarray, total: np.ndarray, count: int, scaling: Scaling | None) -> np.ndarray:
    return total / count if scaling is None or is_float(x) else scaling.apply(as_sums(total, x))


@dataclass(frozen=True, kw_only=True)
class Pool(Operator):
    """Slides a window. `pad` is top, bottom, left and right; the pairs are down, then across."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...] = (0, 0, 0, 0)

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = _image(inputs)
        return TensorType((*self._window.positions(x), x.shape[3]), x.dtype)

    @property
    def always_meets_image(self) -> bool:
        """Whether the padding is too thin for any window to lie wholly in it."""
        height, width = self.kernel
        return max(self.pad[:2]) < height and max(self.pad[2:]) < width

    @property
    def _window(self) -> Window:
        return Window(self.kernel, self.pad, self.stride)

    def window_sums(self, x: np.ndarray) -> np.ndarray:
        return reduce(np.add, (seen for _, _, seen in self._window.taps(x)))


class MaxPool2d(Pool):
    kind = "max_pool2d"

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        (x,) = operands(inputs, (None, 4))
        require(x.dtype.is_float or x.dtype is DType.INT8, f"needs {x.name} as int8 or a float, not {x.dtype}")
        return TensorType((*self._window.positions(x), x.shape[3]), x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        values, border = (x, -128) if x.dtype == np.int8 else (x.astype(np.float32, copy=False), -np.inf)
        return DType.of(x.dtype).cast(reduce(np.maximum, (seen for _, _, seen in self._window.taps(values, border))))


@dataclass(frozen=True, kw_only=True)
class AvgPool2d(Pool):
    """Without padding. For integers, `scaling` includes the division by the window's size."""

    kind = "avg_pool2d"

    scaling: Scaling | None = None

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        shape, _ = super().result_type(inputs)
        require(not any(self.pad), "may not be padded")
        return TensorType(shape, _mean_type(inputs[0], self.scaling))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x = centred(inputs[0], self.scaling.input_zp if self.scaling else 0)
        return _mean(inputs[0], self.window_sums(x), prod(self.kernel), self.scaling)


@dataclass(frozen=True, kw_only=True)
class PaddedAvgPool2d(Pool):
    """The mean of the cells inside the image. Integers, moved by `offset`, round half away from zero."""

    kind = "padded_avg_pool2d"

    offset: int = 0

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        result = super().result_type(inputs)
        require(self.always_meets_image, "has windows of only padding")
        whole("offset", self.offset, (0, 128))
        return result

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        values = x if is_float(x) else x.astype(np.int64) + self.offset
        total, count = self.window_sums(values), self.window_sums(np.ones_like(values))
        if is_float(x):
            return total / count
        rounded = np.sign(total) * ((np.abs(total) + count // 2) // count)
        return (rounded - self.offset).astype(np.int8)


@dataclass(frozen=True)
class GlobalAvgPool(Operator):
    """For integers, `scaling` includes the division by the number of pixels."""

    kind = "global_avg_pool"

    scaling: Scaling | None = None

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = _image(inputs)
        batch, _, _, channels = x.shape
        return TensorType((batch, 1, 1, channels), _mean_type(x, self.scaling))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        x = centred(inputs[0], self.scaling.input_zp if self.scaling else 0)
        _, height, width, _ = x.shape
        return _mean(inputs[0], x.sum(axis=(1, 2), keepdims=True), height * width, self.scaling)


@dataclass(frozen=True, kw_only=True)
class Resize(Operator):
    """Bilinear. Integers are weighed in steps of 1/1024 and rounded once, as TFLite does."""

    kind = "resize"

    size: tuple[int, ...]
    grid: Literal["corners", "centres", "origin"]
    """What the old and the new image have in common: their corner pixels, their outer edges, or their first pixel."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = _image(inputs)
        whole("size", self.size, POSITIVE, (2,))
        require(self.grid in ("corners", "centres", "origin"), "needs grid to be corners, centres or origin")
        return TensorType((x.shape[0], *self.size, x.shape[3]), x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        one = 1 if is_float(x) else 2**FRACTION_BITS
        total = x if is_float(x) else x.astype(np.int64)
        for axis, size in zip((1, 2), self.size, strict=True):
            lower, upper, weights = self.neighbours(x.shape[axis], size, one)
            later_axes = tuple(range(1, x.ndim - axis))
            weight = np.expand_dims(weights, later_axes)
            total = total.take(lower, axis) * (one - weight) + total.take(upper, axis) * weight
        if not is_float(x):
            both_axes = one * one
            total = np.sign(total) * ((np.abs(total) + both_axes // 2) // both_axes)
        return total.astype(x.dtype)

    def neighbours(self, old: int, new: int, one: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Along one axis: the old pixels below and above each new one, and the upper one's weight out of `one`."""
        sources = self.sources(old, new, one)
        lower = np.maximum(sources // one, 0).astype(np.int64)
        upper = np.ceil(sources / one).clip(0, old - 1).astype(np.int64)
        return np.minimum(lower, old - 1), upper, sources - lower * one

    def sources(self, old: int, new: int, one: int) -> np.ndarray:
        """Where each new pixel lies among the old ones, which are `one` apart."""
        pixels = np.arange(new)
        if self.grid == "corners" and new > 1:
            old, new = old - 1, new - 1
        if one == 1:
            half = 0.5 if self.grid == "centres" else 0.0
            return (pixels + half) * (old / new) - half
        step = (one * old + new // 2) // new
        first = step // 2 - one // 2 if self.grid == "centres" else 0
        return pixels * step + first
