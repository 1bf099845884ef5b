"""The rules by which int8 scales are chosen, for every machine."""

import numpy as np

from archsim.errors import InputError
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Tensor

_HEADROOM = 1 / 32
"""Of a range, added at each end for inputs unlike the samples. A clamp's bounds thus lie inside int8."""
ADD_PRECISION = 256
"""How much finer than the finer operand the scale of a sum is."""
MOST_ADD_RATIO = 2**12
"""Between the scales of an integer sum's operands. With more, the coarser one would outgrow int32."""
MOST_GAIN = 256
"""Of a rescale to a scale that is chosen here. A finer one adds no precision, and could overflow."""
NOMINAL_RANGE, NOMINAL_WEIGHT_SCALE = (-8.0, 8.0), 2.0**-8
"""What stands in for calibration when a model is only timed."""


def int8_quant(low: float, high: float, top: int, is_symmetric: bool) -> Quant:
    """Spreads a range over the integers from `-top - 1` to `top`."""
    if is_symmetric:
        return Quant((max(-low, high) or 1.0) / top, 0)
    margin = (high - low) * _HEADROOM or 1.0
    scale = (high - low + 2 * margin) / (2 * top + 1)
    return Quant(scale, round(-top - 1 - (low - margin) / scale))


def weight_scales(weights: np.ndarray, summed: tuple[int, ...], top: float, least: np.ndarray | float) -> np.ndarray:
    """One for each output channel, in a shape that broadcasts against the weights."""
    largest = np.abs(weights).max(summed, keepdims=True).astype(np.float64)
    scales = np.maximum(largest.ravel() / top, least).reshape(largest.shape)
    return np.where(scales > 1e-30, scales, NOMINAL_WEIGHT_SCALE * 1e-6)


def least_weight_scales(bias: np.ndarray, input_scale: float) -> np.ndarray:
    """Batch norm can leave a channel with tiny weights and a large bias, which must still fit int32."""
    return np.abs(bias) / (input_scale * 2**29)


def stored_bias(weights: Tensor, bias: Tensor, sum_scales: np.ndarray) -> np.ndarray:
    largest_sum = 255**2 * weights.size // bias.size
    room = max(DType.INT32.limits[1] - largest_sum, 2**30)  # some models saturate a dead channel's bias
    return np.round(bias.value / sum_scales).clip(-room, room).astype(np.int32)


def finite(graph: Graph, constant: Tensor) -> np.ndarray:
    if not np.isfinite(constant.value).all():
        reader = graph.readers[constant.name][0]
        raise InputError(
            f"{graph.name}: the weights of {reader.name} hold an infinity or a NaN, which int8 cannot. Correct them."
        )
    return constant.value
