"""Parameter records with which the VPU rounds exactly as the Graph does."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from archsim.isa.kea1 import arithmetic
from archsim.workloads.graph import Attrs
from archsim.workloads.scaling import apply_scale

_HIGH_HALF = 31
"""The shift that VQUANT's and VADD's multiplications include."""
_NUDGES = (0, *(sign << bits for bits in range(14) for sign in (1, -1)))
_INT8 = np.arange(-128, 128)


class _Scaling(NamedTuple):
    multiplier: int
    shift: int
    left_shift: int
    input_zp: int
    output_zp: int
    double_round: bool


class InexactError(Exception):
    """No record gives the Graph's values. The message continues "... runs on the host because"."""


def check_requantisation(attrs: Attrs, largest_sums: Callable[[], np.ndarray | int]) -> None:
    """`largest_sums` bounds the size of each channel's biased sum. It is called only for factors above 1."""
    shifts = np.asarray(attrs["shift"])
    if not attrs["double_round"] and (shifts > _HIGH_HALF).any():
        raise InexactError("it rounds once and VQUANT rounds twice")
    if (shifts < _HIGH_HALF).any():
        room = (arithmetic.INT32_MAX - len(_INT8)) >> np.maximum(_HIGH_HALF - shifts, 0)
        if ((largest_sums() > room) & (shifts < _HIGH_HALF)).any():
            raise InexactError("its scale above 1 could overflow VQUANT")


def quant_records(bias: np.ndarray, attrs: Attrs) -> bytes:
    columns = np.broadcast_arrays(bias, attrs["multiplier"], np.asarray(attrs["shift"]) - _HIGH_HALF)
    return np.column_stack(columns).astype("<i4").tobytes()


def add_record(a: Attrs, b: Attrs, out: Attrs) -> bytes:
    """From the attributes of the three rescales around an add."""
    if any(len(attrs["multiplier"]) > 1 for attrs in (a, b, out)):
        raise InexactError("VADD has no per-channel scales")
    return _add_record(*map(_scaling, (a, b, out)))


def _scaling(attrs: Attrs) -> _Scaling:
    zero_points = attrs["input_zp"], attrs["output_zp"]
    return _Scaling(
        attrs["multiplier"][0], attrs["shift"][0], attrs.get("left_shift", 0), *zero_points, attrs["double_round"]
    )


def _rescaled(values: np.ndarray, scaling: _Scaling) -> np.ndarray:
    multiplier, shift, left_shift, input_zp, output_zp, double_round = scaling
    scaled = apply_scale((values - input_zp) << left_shift, np.array(multiplier), np.array(shift), double_round)
    return scaled.astype(np.int64) + output_zp


@lru_cache(maxsize=256)
def _add_record(a: _Scaling, b: _Scaling, out: _Scaling) -> bytes:
    """VADD rounds each input twice and the Graph once, so try candidates on all 65,536 pairs of inputs."""
    total = (_rescaled(_INT8, a)[:, None] + _rescaled(_INT8, b)).clip(-(2**31), 2**31 - 1)
    expected = _rescaled(total, out).clip(-128, 127)
    zero_points = a.input_zp, b.input_zp, out.output_zp
    for multipliers, shifts in _candidates(a, b, out) if set(zero_points) <= set(range(-128, 128)) else ():
        one, other = (arithmetic.add_term(_INT8, zero_points[i], multipliers[i], shifts[i]) for i in range(2))
        sums = arithmetic.add_result(one[:, None] + other, multipliers[2], shifts[2], zero_points[2])
        if (sums.clip(-128, 127) == expected).all():
            return arithmetic.ADD_RECORD.pack(*multipliers, *shifts, *zero_points)
    raise InexactError("no VADD parameters give the same sums")


def _candidates(a: _Scaling, b: _Scaling, out: _Scaling) -> Iterator[tuple[list[int], list[int]]]:
    built_in = _HIGH_HALF - arithmetic.ADD_LEFT_SHIFT
    own = [each.shift - each.left_shift - built_in for each in (a, b)]
    deficit = max(-min(own), 0)  # VADD ignores negative shifts
    shifts = [*(shift + deficit for shift in own), out.shift - _HIGH_HALF - deficit]
    if not all(0 <= shift <= _HIGH_HALF for shift in shifts):
        return
    for nudge in _NUDGES:
        for operand in range(2 if nudge else 1):
            multipliers = [a.multiplier, b.multiplier, out.multiplier]
            multipliers[operand] += nudge
            if 0 <= multipliers[operand] <= arithmetic.INT32_MAX:
                yield multipliers, shifts
