"""Parameter records with which the VPU rounds exactly as the Graph does."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product

import numpy as np

from archsim.isa.kea1 import arithmetic
from archsim.workloads.dtypes import DType
from archsim.workloads.scaling import Scaling, apply_scale

_HIGH_HALF = 31
"""The shift that VQUANT's and VADD's multiplications include."""
_NUDGES = [sign * 2**bits for bits in range(14) for sign in (1, -1)]
"""Changes to a multiplier that may make VADD round as the Graph does."""
_INT8 = np.arange(-128, 128)


class InexactError(Exception):
    """No record gives the Graph's values. The message continues "... runs on the host because"."""


def check_requantisation(scaling: Scaling, largest_sums: Callable[[], np.ndarray | int]) -> None:
    """`largest_sums` bounds the size of each channel's biased sum. It is called only for factors above 1."""
    shifts = np.asarray(scaling.shift)
    if not scaling.double_round and (shifts > _HIGH_HALF).any():
        raise InexactError("it rounds once and VQUANT rounds twice")
    if (shifts < _HIGH_HALF).any():
        room = (arithmetic.INT32_MAX - len(_INT8)) >> np.maximum(_HIGH_HALF - shifts, 0)
        if ((largest_sums() > room) & (shifts < _HIGH_HALF)).any():
            raise InexactError("its scale above 1 could overflow VQUANT")


def quant_records(bias: np.ndarray, scaling: Scaling) -> bytes:
    columns = np.broadcast_arrays(bias, scaling.multiplier, np.asarray(scaling.shift) - _HIGH_HALF)
    return np.column_stack(columns).astype("<i4").tobytes()


@lru_cache(maxsize=256)
def add_record(a: Scaling, b: Scaling, out: Scaling) -> bytes:
    """From the three rescales around an add.

    VADD rounds each input twice and the Graph once, so candidates are tried on all 65,536 pairs of inputs.
    """
    if any(len(scaling.multiplier) > 1 for scaling in (a, b, out)):
        raise InexactError("VADD has no per-channel scales")
    total = DType.INT32.saturate(_rescaled(_INT8, a)[:, None] + _rescaled(_INT8, b)).astype(np.int64)
    expected = DType.INT8.saturate(_rescaled(total, out))
    for multipliers, shifts in _candidates(a, b, out):
        one = arithmetic.add_term(_INT8, a.input_zp, multipliers[0], shifts[0])
        other = arithmetic.add_term(_INT8, b.input_zp, multipliers[1], shifts[1])
        sums = arithmetic.add_result(one[:, None] + other, multipliers[2], shifts[2], out.output_zp)
        if (DType.INT8.saturate(sums) == expected).all():
            return arithmetic.ADD_RECORD.pack(*multipliers, *shifts, a.input_zp, b.input_zp, out.output_zp)
    raise InexactError("no VADD parameters give the same sums")


def _rescaled(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    widened = (values - scaling.input_zp) << scaling.left_shift
    scaled = apply_scale(widened, np.array(scaling.multiplier), np.array(scaling.shift), scaling.double_round)
    return scaled.astype(np.int64) + scaling.output_zp


def _candidates(a: Scaling, b: Scaling, out: Scaling) -> Iterator[tuple[list[int], list[int]]]:
    """Multipliers and shifts for the two inputs and the result: the Graph's own, and then nudged ones."""
    built_in = _HIGH_HALF - arithmetic.ADD_LEFT_SHIFT
    own = [each.shift[0] - each.left_shift - built_in for each in (a, b)]
    deficit = max(-min(own), 0)  # VADD ignores negative shifts
    shifts = [*(shift + deficit for shift in own), out.shift[0] - _HIGH_HALF - deficit]
    zero_points_fit = all(zero in _INT8 for zero in (a.input_zp, b.input_zp, out.output_zp))
    if not (zero_points_fit and all(0 <= shift <= _HIGH_HALF for shift in shifts)):
        return
    exact = [each.multiplier[0] for each in (a, b, out)]
    yield exact, shifts
    for nudge, operand in product(_NUDGES, range(2)):
        multipliers = exact.copy()
        multipliers[operand] += nudge
        if 0 <= multipliers[operand] <= arithmetic.INT32_MAX:
            yield multipliers, shifts
