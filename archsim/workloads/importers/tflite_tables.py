"""TFLite's int8 activations, each worked out for all 256 inputs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.graph import Quantisation
from archsim.workloads.scaling import apply_scale, saturate

_EVERY_INPUT = np.arange(-128, 128)


def away(value: Any) -> Any:
    return np.trunc(value + np.copysign(0.5, value)).astype(np.int64)


def split(factor: Any) -> tuple[np.ndarray, np.ndarray]:
    """TFLite's multiplier and exponent: factor = multiplier * 2**(exponent - 31)."""
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = away(fraction * 2**31)
    carried = multiplier == 2**31
    multiplier, exponent = multiplier >> carried, exponent.astype(np.int64) + carried
    return np.where(exponent < -31, 0, multiplier), np.where(exponent < -31, 0, exponent)


def _scaled(values: np.ndarray, factor: float) -> np.ndarray:
    multiplier, exponent = split(factor)
    return apply_scale(values, multiplier, 31 - exponent, double_round=True).astype(np.int64)


def _squashed(x: Quantisation, function: Callable[[np.ndarray], np.ndarray], bits: int, zero: int) -> np.ndarray:
    centred, factor = _EVERY_INPUT - x.zero_point, x.scale * 2**27
    radius = math.floor(15 * 2**27 / 2.0 ** math.frexp(factor)[1])
    inside = gemmlowp.halve(function(_scaled(centred * (np.abs(centred) < radius), factor)), 31 - bits) + zero
    return np.select([centred <= -radius, centred >= radius], [-128, 127], inside)


def _hard_swish(x: Quantisation, y: Quantisation) -> np.ndarray:
    """In 16-bit fixed point: x on a finer scale, times a ramp from -3 to 3."""

    def short(factor: np.float32) -> tuple[int, int]:
        multiplier, exponent = split(factor)
        return min(int(multiplier + 2**15) >> 16, 2**15 - 1), int(exponent)

    def high(a: np.ndarray, b: int) -> np.ndarray:
        return (a * b + 2**14) >> 15

    def saturated(values: np.ndarray) -> np.ndarray:
        return values.clip(-(2**15), 2**15 - 1)

    fine, fine_scale = (_EVERY_INPUT - x.zero_point) * 128, np.float32(x.scale) / np.float32(128)
    (to_output, output_exponent), (to_ramp, exponent) = (
        short(fine_scale / np.float32(scale)) for scale in (y.scale, 3 / 2**15)
    )
    ramp = high(saturated(fine << max(exponent - 1, 0)), to_ramp)
    ramp = saturated(ramp * 2) if exponent > 0 else gemmlowp.halve(ramp, -exponent)
    product = ((ramp + 2**15) >> 1) * high(fine, to_output)
    return gemmlowp.halve(np.sign(product) * (np.abs(product) >> 15), max(-output_exponent, 0)) + y.zero_point


def _leaky_relu(x: Quantisation, y: Quantisation, alpha: float) -> np.ndarray:
    centred, scale, output_scale = _EVERY_INPUT - x.zero_point, np.float32(x.scale), np.float32(y.scale)
    below, above = (_scaled(centred, float(each / output_scale)) for each in (scale * np.float32(alpha), scale))
    return np.where(centred < 0, below, above) + y.zero_point


def table(kind: str, x: Quantisation, y: Quantisation, options: Any) -> np.ndarray:
    match kind:
        case "LOGISTIC":
            values = _squashed(x, gemmlowp.logistic, bits=8, zero=-128)
        case "TANH":
            values = _squashed(x, gemmlowp.tanh, bits=7, zero=0)
        case "HARD_SWISH":
            values = _hard_swish(x, y)
        case _:
            values = _leaky_relu(x, y, options.Alpha())
    return saturate(values, "int8")
