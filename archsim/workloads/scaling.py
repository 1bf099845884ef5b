"""TOSA's 32-bit rescale: a real factor as a multiplier and a shift."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from archsim.workloads.dtypes import DType

LEAST_SHIFT, MOST_SHIFT = 2, 62


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Turns x into `((x - input_zp) << left_shift) * multiplier / 2**shift + output_zp`, rounded and saturated.

    There is one multiplier and one shift for the whole tensor, or one of each for every channel of its last axis.
    """

    multiplier: tuple[int, ...]
    shift: tuple[int, ...]
    input_zp: int
    output_zp: int
    out_dtype: DType = DType.INT8
    double_round: bool = True
    left_shift: int = 0

    @classmethod
    def by(
        cls, factors: float | Sequence[float] | np.ndarray, input_zp: int, output_zp: int, out_dtype: DType = DType.INT8
    ) -> Self:
        """The scaling that comes closest to real factors."""
        multiplier, shift = split_factor(np.ravel(factors))
        return cls(
            multiplier=tuple(multiplier.tolist()),
            shift=tuple(shift.tolist()),
            input_zp=input_zp,
            output_zp=output_zp,
            out_dtype=out_dtype,
        )

    def apply(self, centred: np.ndarray) -> np.ndarray:
        """`centred` has had `input_zp` taken off already, so it may be a sum of several inputs."""
        widened = centred.astype(np.int64) << self.left_shift
        scaled = apply_scale(widened, np.array(self.multiplier), np.array(self.shift), self.double_round)
        return self.out_dtype.saturate(scaled + np.int32(self.output_zp))


def tosa_average(count: int, input_zp: int, output_zp: int) -> Scaling:
    """How TOSA divides a sum by its count: the reciprocal is a little too large, and it rounds once."""
    bits = (count - 1).bit_length()
    multiplier = ((2**30 + 1) << bits) // count
    return Scaling(
        multiplier=(multiplier,), shift=(30 + bits,), input_zp=input_zp, output_zp=output_zp, double_round=False
    )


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
