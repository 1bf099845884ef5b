"""What products and pools share: sliding a window over an NHWC image, and adding integers up exactly."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape, Tensor
from archsim.workloads.operators.checks import NOT_NEGATIVE, POSITIVE, require, whole


class Window(NamedTuple):
    """Each pair is down, then across. `pad` is top, bottom, left and right."""

    kernel: Sequence[int]
    pad: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int] = (1, 1)

    def positions(self, x: Tensor) -> Shape:
        """The batch, height and width of the result."""
        whole("pad", self.pad, NOT_NEGATIVE, (4,))
        for key, pair in (("kernel", self.kernel), ("stride", self.stride), ("dilation", self.dilation)):
            whole(key, pair, POSITIVE, (2,))
        batch, height, width, _ = x.shape
        down, across = self._starts(height, axis=0), self._starts(width, axis=1)
        require(down and across, f"has a window larger than its padded {height}x{width} input")
        return batch, len(down), len(across)

    def taps(self, x: np.ndarray, border: float = 0) -> Iterator[tuple[int, int, np.ndarray]]:
        """For each row and column of the window, what every output pixel sees there."""
        down, across = self._starts(x.shape[1], axis=0), self._starts(x.shape[2], axis=1)
        top, bottom, left, right = self.pad
        padded = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=border)
        for row, column in np.ndindex(*self.kernel):
            moved = padded[:, row * self.dilation[0] :, column * self.dilation[1] :]
            yield row, column, moved[:, : down.stop : down.step, : across.stop : across.step]

    def _starts(self, size: int, axis: int) -> range:
        """Where the window starts along one axis of the padded image."""
        padded = size + self.pad[2 * axis] + self.pad[2 * axis + 1]
        reach = (self.kernel[axis] - 1) * self.dilation[axis]
        return range(0, padded - reach, self.stride[axis])


def is_float(x: np.ndarray) -> bool:
    return x.dtype == np.float32


def centred(x: np.ndarray, zero_point: int) -> np.ndarray:
    """Integers become float64, which goes through BLAS and holds exactly every sum that fits int32.

    Narrow floats do too, so that their sums are rounded once, whatever the order of the terms.
    """
    return x if is_float(x) else x.astype(np.float64) - zero_point


def as_sums(total: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Sums of integer terms are int32, and those of any float format are float32."""
    if terms.dtype.kind not in "iu":
        return DType.FLOAT32.cast(total)
    if total.min() < -(2**31) or total.max() >= 2**31:
        raise OverflowError("a sum does not fit int32")
    return total.astype(np.int32)
