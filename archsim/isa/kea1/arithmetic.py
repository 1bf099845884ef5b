"""KEA-1's integer arithmetic: the VPU's rounding steps, and int4 packing. The executor and the compiler share them."""

import struct
from typing import TypeVar

import numpy as np

Ints = TypeVar("Ints", int, np.ndarray)
"""An integer of one instruction, or a column with one for each of many."""

INT32_MAX = 2**31 - 1
ADD_LEFT_SHIFT = 20
ADD_RECORD = struct.Struct("<3i3bx3bx")
"""The multipliers, the shifts and the zero points, each of a, b and the output."""


def ceil_div(amount: Ints, step: Ints | int) -> Ints:
    return -(-amount // step)


def clamp(values: np.ndarray | int, low: int, high: int) -> np.ndarray:
    """As np.clip, which costs several times as much on short arrays."""
    return np.minimum(np.maximum(values, low), high)


def wrap32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32).astype(np.int64)


def mulhi(values: np.ndarray, multiplier: np.ndarray | int) -> np.ndarray:
    """Multiply by the fraction multiplier / 2**31, to the nearest integer."""
    return np.minimum((values * multiplier + 2**30) >> 31, INT32_MAX)


def rshift(values: np.ndarray, shift: np.ndarray | int) -> np.ndarray:
    """Divide by 2**shift, rounding half away from zero. A shift below 1 does nothing."""
    bits = clamp(shift, 0, 62)
    half = (1 << bits) >> 1
    tie_goes_down = (values < 0) & (bits > 0)
    return (values + half - tie_goes_down) >> bits


def requantise(sums: np.ndarray, bias: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """VQUANT before its zero point and clamp. `sums` and `bias` are int32, and wrap."""
    values = sums + bias
    if (shift < 0).any():
        values <<= clamp(-shift, 0, 31)
    return rshift(mulhi(values.astype(np.int64), multiplier), shift.astype(np.int64))


def add_term(values: np.ndarray, zero_point: int, multiplier: int, shift: int) -> np.ndarray:
    return rshift(mulhi((values.astype(np.int64) - zero_point) << ADD_LEFT_SHIFT, multiplier), shift)


def add_result(total: np.ndarray, multiplier: int, shift: int, zero_point: int) -> np.ndarray:
    """VADD from the sum of its two terms up to its clamp."""
    return rshift(mulhi(wrap32(total), multiplier), shift) + zero_point


def unpack_int4(packed: np.ndarray, count: int) -> np.ndarray:
    """The first `count` elements of each row of int8 bytes. The low half of a byte comes first."""
    low, high = (packed << 4) >> 4, packed >> 4  # shifting right keeps the sign
    pairs = np.stack([low, high], axis=-1)
    return pairs.reshape(*packed.shape[:-1], -1)[..., :count]


def pack_int4(values: np.ndarray) -> np.ndarray:
    values = np.pad(values, ((0, 0), (0, values.shape[1] % 2)))
    low, high = values[:, 0::2], values[:, 1::2]
    return (low & 0xF) | (high << 4)
