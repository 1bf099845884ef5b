"""TOSA's 32-bit rescale: a real factor as a multiplier and a shift."""

import numpy as np

LEAST_SHIFT, MOST_SHIFT = 2, 62


def split_factor(factor: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The multiplier M and shift S for which M / 2**S is closest to each factor."""
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier, shift = np.round(fraction * 2**31).astype(np.int64), 31 - exponent.astype(np.int64)
    carried = multiplier == 2**31
    multiplier, shift = multiplier >> carried, shift - carried
    return np.where(shift > MOST_SHIFT, 0, multiplier), np.minimum(shift, MOST_SHIFT)


def apply_scale(values: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, double_round: bool) -> np.ndarray:
    values = values.astype(np.int64)
    scaled = values * multiplier + (1 << (shift - 1))
    if double_round:
        scaled += np.where(values >= 0, 2**30, -(2**30)) * (shift > 31)
    return (scaled >> shift).astype(np.int32)


def saturate(values: np.ndarray, dtype: str) -> np.ndarray:
    limits = np.iinfo(dtype)
    return values.clip(limits.min, limits.max).astype(dtype)
