"""Pools and integer interpolation, from sums, strided slices and elementwise passes."""

from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.operators.conversions import Cast, Rescale
from archsim.workloads.operators.elementwise import Add, Maximum, Mul
from archsim.workloads.operators.layout import Gather, Pad
from archsim.workloads.operators.pools import FRACTION_BITS, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import WindowSum
from archsim.workloads.operators.reductions import PixelSum
from archsim.workloads.scaling import Scaling
from archsim_compiler.expansion.rewriter import Rewriter

_ROWS, _COLUMNS = 1, 2
_NO_PAD = (0, 0, 0, 0)
_LEAST = {DType.INT8: -128, DType.FLOAT8: -448.0, DType.BFLOAT16: -np.inf, DType.FLOAT32: -np.inf}
"""For each type in which an image may be pooled, a value that no other is below."""


def max_pool(out: Rewriter, pool: MaxPool2d, x: str) -> str:
    """Across, then down, so a k by k window takes 2 (k - 1) passes."""
    dtype = out.dtype(x)
    wide = DType.FLOAT32 if dtype.is_float else DType.INT32
    x = _before_widening(out, pool, x)
    narrow = out.dtype(x)
    for axis, sides in ((_COLUMNS, pool.pad[2:]), (_ROWS, pool.pad[:2])):
        taps, stride = pool.kernel[axis - 1], pool.stride[axis - 1]
        x = out.cast(x, narrow)
        if any(sides):
            x = out.add(Pad(tuple(sides if each == axis else (0, 0) for each in range(4)), _LEAST[narrow]), x)
        starts = out.shape(x)[axis] - taps + 1
        most = out.slice(x, axis, range(0, starts, stride))
        for tap in range(1, taps):
            seen = out.slice(x, axis, range(tap, tap + starts, stride))
            most = out.add(Maximum(), out.cast(most, wide), out.cast(seen, wide))
        x = most
    return out.cast(x, dtype)


def _before_widening(out: Rewriter, pool: MaxPool2d, x: str) -> str:
    """The narrow image that a float32 one was cast from, which is cheaper to keep, if there is one."""
    writer = out.writer(x)
    is_widened = writer and isinstance(writer.operator, Cast) and out.dtype(x) is DType.FLOAT32
    # A window of nothing but padding gives minus infinity, which not every narrow type has.
    if writer and is_widened and pool.always_meets_image and out.dtype(writer.inputs[0]) in _LEAST:
        return writer.inputs[0]
    return x


def scaled_mean(out: Rewriter, x: str, kernel: Shape, stride: Shape, scaling: Scaling) -> str:
    """The sum takes off as much of the zero point as int8 holds, and the Rescale takes off the rest."""
    least, most = DType.INT8.limits
    zero_point = min(max(scaling.input_zp, least), most)
    total = _window_sums(out, x, kernel, stride, _NO_PAD, zero_point)
    return out.add(Rescale(replace(scaling, input_zp=(scaling.input_zp - zero_point) * prod(kernel))), total)


def padded_mean(out: Rewriter, pool: PaddedAvgPool2d, x: str) -> str:
    total = _window_sums(out, x, pool.kernel, pool.stride, pool.pad, -pool.offset)
    _, height, width, _ = out.shape(x)
    counts = pool.window_sums(np.ones((1, height, width, 1), np.int64))
    return _divided(out, total, counts, -pool.offset)


def _window_sums(out: Rewriter, x: str, kernel: Shape, stride: Shape, pad: Shape, zero_point: int) -> str:
    _, height, width, channels = out.shape(x)
    if tuple(kernel) == (height, width) and not any(pad):
        return out.add(PixelSum(zero_point), x)
    ones = out.constant(np.ones((*kernel, channels, 1)), DType.INT8)
    no_bias = out.constant(np.zeros(channels), DType.INT32)
    return out.add(WindowSum(input_zp=zero_point, pad=pad, stride=stride), x, ones, no_bias)


def _divided(out: Rewriter, total: str, divisors: np.ndarray, zero_point: int) -> str:
    """Quotients of at most 255 in size, rounded half away from zero, as int8.

    Each reciprocal is a little too large. That moves a tie away from zero, and with these many bits it is too
    little to move any other quotient past a half.
    """
    largest = int(divisors.max())
    if (divisors == largest).all():
        shift = 29 + largest.bit_length()
        if 2**shift > 2 * 255 * largest**2:
            return out.rescale(total, 2**shift // largest + 1, shift, DType.INT8, zero_point)
    shift = 54  # the most for which 255 << shift, and the half that rounds it, fit int64
    reciprocals = out.constant(2**shift // divisors + 1, DType.INT64)
    return out.rescale(out.add(Mul(), out.cast(total, DType.INT64), reciprocals), 1, shift, DType.INT8, zero_point)


def resize(out: Rewriter, operator: Resize, x: str) -> str:
    """Across, then down, so that the pass over the wide sums reads whole rows."""
    one, divisor = 2**FRACTION_BITS, 1
    for axis in (_COLUMNS, _ROWS):
        old = out.shape(x)[axis]
        lower, upper, weights = operator.neighbours(old, operator.size[axis - 1], one)
        if not weights[lower != upper].any():  # each new pixel lies on an old one
            x = x if np.array_equal(lower, np.arange(old)) else _taken(out, x, axis, lower)
            continue
        shares = []
        for pixels, share in ((lower, one - weights), (upper, weights)):
            along_axis = out.constant(share.reshape(-1, *[1] * (3 - axis)), DType.INT32)
            shares.append(out.add(Mul(), out.cast(_taken(out, x, axis, pixels), DType.INT32), along_axis))
        x, divisor = out.add(Add(), *shares), divisor * one
    return x if divisor == 1 else _divided(out, x, np.array([divisor]), 0)


def _taken(out: Rewriter, x: str, axis: int, pixels: np.ndarray) -> str:
    return out.add(Gather(axis), x, out.constant(pixels, DType.INT32))
