"""TFLite's integer arithmetic: its multipliers, and its int8 activations worked out for all 256 inputs."""

import math
from collections.abc import Callable

import numpy as np

from archsim.workloads import gemmlowp
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.scaling import Scaling, apply_scale

EVERY_INPUT = np.arange(-128, 128)
_Real = np.ndarray | np.floating | float


def round_away(value: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    return np.trunc(value + np.copysign(0.5, value)).astype(np.int64)


def split(factor: _Real) -> tuple[np.ndarray, np.ndarray]:
    """TFLite's multiplier and exponent: factor = multiplier * 2**(exponent - 31)."""
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = round_away(fraction * 2**31)
    carried = multiplier == 2**31
    multiplier, exponent = multiplier >> carried, exponent.astype(np.int64) + carried
    vanishes = exponent < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, exponent)


def scaling_by(factors: _Real, input_zp: int, output_zp: int) -> Scaling:
    multipliers, exponents = split(np.ravel(factors))
    shifts = 31 - exponents
    return Scaling(
        multiplier=tuple(multipliers.tolist()), shift=tuple(shifts.tolist()), input_zp=input_zp, output_zp=output_zp
    )


def _scaled(values: np.ndarray, factor: _Real) -> np.ndarray:
    multiplier, exponent = split(factor)
    return apply_scale(values, multiplier, 31 - exponent, double_round=True).astype(np.int64)


def logistic(x: Quant) -> np.ndarray:
    return _squashed(x, gemmlowp.logistic, fraction_bits=8, zero_point=-128)


def tanh(x: Quant) -> np.ndarray:
    return _squashed(x, gemmlowp.tanh, fraction_bits=7, zero_point=0)


def _squashed(
    x: Quant, function: Callable[[np.ndarray], np.ndarray], fraction_bits: int, zero_point: int
) -> np.ndarray:
    """The function takes Q4.27. An input too large for that gives the end of the range."""
    centred, factor = EVERY_INPUT - x.zero_point, float(x.scale) * 2**27
    radius = math.floor(15 * 2**27 / 2.0 ** math.frexp(factor)[1])
    fitting = np.where(np.abs(centred) < radius, centred, 0)
    inside = gemmlowp.halve(function(_scaled(fitting, factor)), 31 - fraction_bits) + zero_point
    return np.select([centred <= -radius, centred >= radius], [-128, 127], inside)


def hard_swish(x: Quant, y: Quant) -> np.ndarray:
    """In 16-bit fixed point: x on a finer scale, times a ramp from -3 to 3."""

    def short_multiplier(to_scale: _Real) -> tuple[int, int]:
        multiplier, exponent = split(np.float32(x.scale) / np.float32(128) / np.float32(to_scale))
        return min(int(multiplier + 2**15) >> 16, 2**15 - 1), int(exponent)

    def high(a: np.ndarray, b: int) -> np.ndarray:
        return (a * b + 2**14) >> 15

    fine, limits = (EVERY_INPUT - x.zero_point) * 128, DType.INT16.limits
    to_ramp, ramp_exponent = short_multiplier(3 / 2**15)
    ramp = high((fine << max(ramp_exponent - 1, 0)).clip(*limits), to_ramp)
    ramp = (ramp * 2).clip(*limits) if ramp_exponent > 0 else gemmlowp.halve(ramp, -ramp_exponent)
    zero_to_one = (ramp + 2**15) >> 1
    to_output, output_exponent = short_multiplier(y.scale)
    product = zero_to_one * high(fine, to_output)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return gemmlowp.halve(truncated, max(-output_exponent, 0)) + y.zero_point


def leaky_relu(x: Quant, y: Quant, alpha: float) -> np.ndarray:
    centred, scale, output_scale = EVERY_INPUT - x.zero_point, np.float32(x.scale), np.float32(y.scale)
    below = _scaled(centred, scale * np.float32(alpha) / output_scale)
    above = _scaled(centred, scale / output_scale)
    return np.where(centred < 0, below, above) + y.zero_point


def rescaled_in_float(x: Quant, y: Quant, offset: int) -> np.ndarray:
    """As a concatenation rescales its parts: in float32, on the values as the file stores them, `offset` higher."""
    ratio = np.float32(x.scale) * (np.float32(1) / np.float32(y.scale))
    steps = (EVERY_INPUT + offset).astype(np.float32) * ratio - np.float32(x.zero_point + offset) * ratio
    return round_away(steps.astype(np.float64)) + y.zero_point
