"""TFLite's fixed-point functions, which its int8 softmax, logistic and tanh follow to the bit.

Values are int64 arrays that hold 32-bit fixed-point numbers. Q5.26 means five integer bits and 26 fractional.
"""

import math

import numpy as np

_ONE = 2**31 - 1
_Ints = np.ndarray | int


def high(a: _Ints, b: _Ints) -> np.ndarray:
    """The product of two fractions."""
    return np.minimum((np.asarray(a, np.int64) * b + 2**30) >> 31, _ONE)


def halve(x: np.ndarray, times: _Ints) -> np.ndarray:
    """Divides by 2**times. Ties go away from zero."""
    half = (np.int64(1) << times) // 2
    return np.sign(x) * ((np.abs(x) + half) >> times)


def _saturated(x: np.ndarray) -> np.ndarray:
    return x.clip(-(2**31), _ONE)


def exp_of_negative(a: np.ndarray, integer_bits: int) -> np.ndarray:
    """A Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 2 ** (29 - integer_bits)
    within = a % quarter - quarter
    whole_quarters = within - a
    u = (within << integer_bits) + 2**28  # the distance from -1/8, in Q0.31
    u2 = high(u, u)
    u3, u4 = high(u2, u), high(u2, u2)
    higher_terms = high(halve(u4, 2) + u3, round(2**31 / 3))
    series = u + halve(u2 + higher_terms, 1)  # u + u2 / 2 + u3 / 6 + u4 / 24
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + high(centre, series)
    for bit in range(integer_bits + 2):
        factor = round(2**31 * math.exp(-(2**bit) / 4))
        result = np.where(whole_quarters & (quarter << bit), high(result, factor), result)
    return np.where(a == 0, _ONE, result)


def _reciprocal(half: np.ndarray) -> np.ndarray:
    """1 / half in Q2.29, for half from 1/2 to 1: three Newton steps from 48/17 - 32/17 half."""
    y = round(2**29 * 48 / 17) + high(half, -round(2**29 * 32 / 17))
    for _ in range(3):
        y = y + _saturated(4 * high(y, 2**29 - high(half, y)))
    return y


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """In Q2.29, for a fraction x."""
    return _reciprocal((x + _ONE + 1) >> 1)


def logistic(a: np.ndarray) -> np.ndarray:
    """From Q4.27."""
    power = exp_of_negative(-np.abs(a), 4)
    positive = _saturated(2 * _two_over_one_plus(power))
    return np.select([a > 0, a < 0], [positive, _ONE - positive], 2**30)


def tanh(a: np.ndarray) -> np.ndarray:
    """From Q4.27, as 2 / (1 + exp(-2a)) - 1. Reading a as Q5.26 doubles it."""
    power = exp_of_negative(-np.abs(a), 5)
    return np.sign(a) * _saturated(4 * (_two_over_one_plus(power) - 2**29))


def softmax_powers(gap: np.ndarray, multiplier: int, left_shift: int) -> np.ndarray:
    """The exponential of each value's gap below its row's largest. A gap too wide for Q5.26 gives 0."""
    fits = gap >= -((31 << 26) >> left_shift)
    exponents = high(np.where(fits, gap, 0) << left_shift, multiplier)
    return np.where(fits, exp_of_negative(exponents, 5), 0)


def softmax(x: np.ndarray, multiplier: int, left_shift: int) -> np.ndarray:
    """Along the last axis, to int8 with a scale of 1/256."""
    powers = softmax_powers(x.astype(np.int64) - x.max(-1, keepdims=True), multiplier, left_shift)
    total = halve(powers, 12).sum(-1, keepdims=True)  # in Q12.19
    total_bits = np.frexp(total)[1].astype(np.int64)
    half_to_one = (total << np.maximum(31 - total_bits, 0)) >> np.maximum(total_bits - 31, 0)
    shares = high(_saturated(2 * _reciprocal(half_to_one)), powers)
    return (np.minimum(halve(shares, total_bits + 3), 255) - 128).astype(np.int8)
