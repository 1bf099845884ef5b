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
    """Ties go away from zero."""
    return np.sign(x) * ((np.abs(x) + (np.int64(1) << times >> 1)) >> times)


def _saturated(x: np.ndarray) -> np.ndarray:
    return x.clip(-(2**31), _ONE)


def exp_of_negative(a: np.ndarray, integer_bits: int) -> np.ndarray:
    """A Taylor series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 2 ** (29 - integer_bits)
    within = a % quarter - quarter
    u = (within << integer_bits) + 2**28
    u2 = high(u, u)
    series = u + halve(high(halve(high(u2, u2), 2) + high(u2, u), round(2**31 / 3)) + u2, 1)
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + high(centre, series)
    for bit in range(integer_bits + 2):
        result = np.where(
            (within - a) & (quarter << bit), high(result, round(2**31 * math.exp(-(2.0 ** (bit - 2))))), result
        )
    return np.where(a == 0, _ONE, result)


def _twice_reciprocal(half: np.ndarray) -> np.ndarray:
    """1 / half in Q2.29, for half from 1/2 to 1: three Newton steps from 48/17 - 32/17 half."""
    y = round(2**29 * 48 / 17) + high(half, -round(2**29 * 32 / 17))
    for _ in range(3):
        y = y + _saturated(4 * high(y, 2**29 - high(half, y)))
    return y


def _half_of_one_plus(x: np.ndarray) -> np.ndarray:
    return (x + _ONE + 1) >> 1


def logistic(a: np.ndarray) -> np.ndarray:
    """From Q4.27."""
    positive = _saturated(2 * _twice_reciprocal(_half_of_one_plus(exp_of_negative(-np.abs(a), 4))))
    return np.select([a > 0, a < 0], [positive, _ONE - positive], 2**30)


def tanh(a: np.ndarray) -> np.ndarray:
    """From Q4.27."""
    size = _saturated(4 * (_twice_reciprocal(_half_of_one_plus(exp_of_negative(-np.abs(a), 5))) - 2**29))
    return np.sign(a) * size


def softmax_powers(gap: np.ndarray, multiplier: int, left_shift: int) -> np.ndarray:
    """The exponential of each value's gap below its row's largest. A gap too wide for Q5.26 gives 0."""
    counts = gap >= -((31 << 26) >> left_shift)
    return exp_of_negative(high((gap * counts) << left_shift, multiplier), 5) * counts


def softmax(x: np.ndarray, multiplier: int, left_shift: int) -> np.ndarray:
    """Along the last axis, to int8 with a scale of 1/256."""
    powers = softmax_powers(x.astype(np.int64) - x.max(-1, keepdims=True), multiplier, left_shift)
    total = halve(powers, 12).sum(-1, keepdims=True)
    length = np.frexp(total)[1].astype(np.int64)
    reciprocal = _saturated(
        2 * _twice_reciprocal((total << np.maximum(32 - length, 0) >> np.maximum(length - 32, 0)) >> 1)
    )
    return (np.minimum(halve(high(reciprocal, powers), length + 3), 255) - 128).astype(np.int8)
