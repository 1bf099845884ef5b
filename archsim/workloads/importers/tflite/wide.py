"""Models with int16 activations and int8 weights, to the bit. The arrays multiply int8, so a factor has two halves."""

from collections.abc import Callable
from dataclasses import replace
from math import log2

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.tflite.fixed_point import round_away, split
from archsim.workloads.importers.tflite.whole import Whole
from archsim.workloads.operators.elementwise import FloorDivide, IntegerFunction, Table
from archsim.workloads.operators.layout import Gather
from archsim.workloads.operators.products import Matmul, Weighted, WindowSum
from archsim.workloads.operators.reductions import RowMax, RowSum
from archsim.workloads.operators.sums import Window
from archsim.workloads.scaling import Scaling

INT8, INT16, INT32, INT64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64
_LOW_ZERO_POINT = -128


def _halves(x: Whole) -> list[tuple[Whole, int, int]]:
    """The high byte and the low one, each with its zero point and the bits by which it is to be shifted."""
    x = x.cast(INT32)
    high = x >> 8
    return [(high.cast(INT8), 0, 8), ((x - (high << 8) + _LOW_ZERO_POINT).cast(INT8), _LOW_ZERO_POINT, 0)]


def _total(terms: list[tuple[Whole, int]]) -> Whole:
    first, *others = (sums.cast(INT64) << bits if bits else sums.cast(INT64) for sums, bits in terms)
    return sum(others, first)


def weighted_sums(x: Whole, operator: Weighted, weights: str, outputs: int) -> Whole:
    """In int64, without a bias."""
    no_bias = Whole(x.call, x.call.builder.literal(f"{weights}.no_bias", np.zeros(outputs, np.int32)))
    terms = []
    for half, zero_point, bits in _halves(x):
        own = replace(operator, input_zp=zero_point, is_lower_part=None if bits else True)
        terms.append((half.then(own, Whole(x.call, weights), no_bias), bits))
    return _total(terms)


def matmul_sums(a: Whole, b: Whole) -> Whole:
    rights, terms = _halves(b) if b.dtype is INT16 else [(b, 0, 0)], list[tuple[Whole, int]]()
    for left, a_zp, a_bits in _halves(a):
        for right, b_zp, b_bits in rights:
            operator = Matmul(a_zp=a_zp, b_zp=b_zp, is_lower_part=True if terms else None)
            terms.append((left.then(operator, right), a_bits + b_bits))
    return _total(terms)


def scaling_of_sums(factors: np.ndarray | float, output_zp: int) -> Scaling:
    """Sums of 64 bits meet a multiplier of 16, and are rounded once."""
    multipliers, exponents = split(np.ravel(factors))
    short = np.minimum((multipliers + 2**15) >> 16, 2**15 - 1)
    shifts = tuple((15 - exponents).tolist())
    return Scaling(
        multiplier=tuple(short.tolist()),
        shift=shifts,
        input_zp=0,
        output_zp=output_zp,
        out_dtype=INT16,
        double_round=False,
    )


def window_means(x: Whole, kernel: Shape, stride: Shape, pad: Shape) -> Whole:
    """Of the cells inside the image, in int32. A half goes away from zero."""
    _, height, width, channels = x.call.builder.shape(x.tensor)
    ones = x.call.builder.literal("ones", np.ones((*kernel, channels, 1), np.int8))
    sums = weighted_sums(x, WindowSum(pad=pad, stride=stride), ones, channels).cast(INT32)
    taps = Window(kernel, pad, stride).taps(np.ones((1, height, width, 1), np.int32))
    counts, signs = np.sum([seen for _, _, seen in taps], axis=0), sums.signs()
    return (sums * signs + counts // 2).then(FloorDivide(), counts) * signs


# The logistic function and tanh


def _sigmoid_table() -> np.ndarray:
    """From 0 in steps of 1/24. Each entry is raised by half of what interpolation loses in the middle of its step."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + part) / 24)) for part in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(np.int32)


def table_steps(scale: float, most_shift: int) -> tuple[int, int]:
    """The multiplier and the right shift that take values of this scale to steps of 1/(3 * 4096)."""
    exponent = log2(scale)
    if abs(exponent - round(exponent)) < 1e-3 and 0 <= round(exponent) + 12 <= most_shift:
        return 3 << (round(exponent) + 12), 0
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return int(multiplier), shift


def logistic(x: Whole, steps: tuple[int, int] = (3, 0)) -> Whole:
    """To a scale of 2 ** -15. By default the input's is 2 ** -12."""
    is_negative, level = _sigmoid_of_size(x, steps, fraction_bits=9, beyond=0x7FFF << 10)
    mirrored = level + is_negative * (level * -2 + (2**25 - 1))
    return ((mirrored + 2**9) >> 10).cast(INT16)


def tanh(x: Whole, steps: tuple[int, int] = (3, 0)) -> Whole:
    """As 2 sigmoid(2 x) - 1."""
    is_negative, level = _sigmoid_of_size(x, steps, fraction_bits=8, beyond=0xFFFF << 8)
    centred = level - 2**23
    return ((centred - is_negative * (centred * 2 + 1) + 2**7) >> 8).cast(INT16)


def _sigmoid_of_size(x: Whole, steps: tuple[int, int], fraction_bits: int, beyond: int) -> tuple[Whole, Whole]:
    """Whether each value is negative, and the table's line at its size. `beyond` holds past the last entry."""
    multiplier, shift = steps
    x = x.cast(INT32) * multiplier
    x = (x + (1 << shift - 1)) >> shift if shift else x
    is_negative = x.is_below(0)
    size = x - is_negative * x * 2
    place = (size >> fraction_bits).clipped(most=255)
    entries = _sigmoid_table()
    starts, slopes = np.append(entries[:-1] << fraction_bits, beyond), np.append(np.diff(entries), 0)
    index = (place - 128).cast(INT8)
    start, slope = (index.then(Table(), x.constant(table)) for table in (starts, slopes))
    return is_negative, start + slope * (size - (place << fraction_bits))


# Softmax


def softmax(x: Whole, scale: float) -> Whole:
    """Along the last axis, to a scale of 2 ** -15. `scale` is the input's, times beta."""
    x = x.cast(INT32)
    gaps = (x - x.then(RowMax())).scaled(scale / (10 / 65535), INT16, output_zp=32767)
    powers = _interpolated(gaps, _table_of(np.exp, -10, 0))
    total = powers.then(RowSum())
    bits = total.then(IntegerFunction("bit_length"))
    fraction = ((total << (bits * -1 + 31)).cast(INT64) + 2**13) >> 14  # from 1 to 2, in steps of 2 ** -16
    reciprocal = _interpolated((fraction - 3 * 2**15).cast(INT16), _table_of(lambda at: 1 / (1 + at), 0, 1))
    shares = ((powers * reciprocal >> (bits - 2)) + 1) >> 1
    return shares.clipped(0).cast(INT16)


def _table_of(function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> np.ndarray:
    """513 entries for int16 inputs that span these reals, and results from -1 to 1.

    Each is lowered by half of the error that interpolation would make in the middle of its step.
    """
    step = np.float32((high - low) / 512)
    starts = np.float32(low) + np.arange(513, dtype=np.float32) * step

    def level(at: np.ndarray) -> np.ndarray:
        return function(at) * np.float32(2**15)

    samples = round_away(level(starts))
    between = round_away((level(starts[1:]) + samples[:-1].astype(np.float32)) / 2)
    errors = between - round_away(level(starts[:-1] + step / 2))
    return INT16.saturate(samples - np.append(round_away(errors / 2), 0)).astype(np.int32)


def _interpolated(x: Whole, table: np.ndarray) -> Whole:
    x = x.cast(INT32)
    place = x >> 7
    index = place + 256
    start, slope = (x.constant(entries).then(Gather(0), index) for entries in (table, np.diff(table)))
    return start + ((slope * (x - (place << 7)) + 64) >> 7)
