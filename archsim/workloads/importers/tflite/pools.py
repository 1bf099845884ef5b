"""Pools, means and resizes."""

from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads import resize
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError, mean_over, picked
from archsim.workloads.importers.composing.reductions import total
from archsim.workloads.importers.tflite import wide
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.conversion import UNSIGNED_OFFSET
from archsim.workloads.importers.tflite.elementwise import quantize
from archsim.workloads.importers.tflite.fixed_point import round_away, scaling_by, split
from archsim.workloads.importers.tflite.whole import Whole
from archsim.workloads.operators.conversions import Cast, Rescale
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d, Resize
from archsim.workloads.scaling import Scaling

_POOL_HEADROOM = 6
"""Bits that make two roundings of an average equal one."""


def max_pool(call: Call) -> str:
    kernel, stride, pad = _window(call)
    pool = MaxPool2d(kernel=kernel, stride=stride, pad=pad)
    if call.result_type is DType.INT16:  # float32 holds every such value
        return call.activated(Cast(DType.INT16), [Whole(call, call.value()).cast(DType.FLOAT32).then(pool).tensor])
    return call.activated(pool, [call.value()])


def average_pool(call: Call) -> str:
    x, (kernel, stride, pad) = call.value(), _window(call)
    if call.result_type is DType.INT16:
        return call.activated(Cast(DType.INT16), [wide.window_means(Whole(call, x), kernel, stride, pad).tensor])
    offset = UNSIGNED_OFFSET if call.result.is_unsigned else 0  # so that it rounds as the unsigned values do
    if any(pad):
        return call.activated(PaddedAvgPool2d(kernel=kernel, stride=stride, pad=pad, offset=offset), [x])
    scaling = None
    if not call.is_float:
        factor = 1 / (prod(kernel) << _POOL_HEADROOM)
        scaling = replace(scaling_by(factor, -offset, -offset), left_shift=_POOL_HEADROOM)
    if kernel == call.shape()[1:3]:
        return call.activated(GlobalAvgPool(scaling), [x])
    return call.activated(AvgPool2d(kernel=kernel, stride=stride, scaling=scaling), [x])


def _window(call: Call) -> tuple[Shape, Shape, Shape]:
    """The kernel, the stride and the padding."""
    kernel = call.option("filter_height"), call.option("filter_width")
    pad, stride, _ = call.window(kernel)
    was, now = call.operand().shape[1:3], call.shape()[1:3]
    covered_the_image = kernel == was and call.result.shape[1:3] == (1, 1)
    if covered_the_image and now != was:
        if call.sizes_follow:
            call.note("a pool over the whole image stays so")
            return now, stride, (0, 0, 0, 0)
        call.note("a pool keeps its window as in LiteRT, and no longer covers the image")
    return kernel, stride, pad


def mean(call: Call) -> str:
    x, shape, keeps_axes = call.value(), call.shape(), call.option("keep_dims")
    axes = {range(len(shape))[axis] for axis in call.integers(1)} if prod(call.operand(1).shape) else set()
    if not axes:
        return x if call.is_float else quantize(call)
    scaling = None if call.is_float else _mean_scaling(call, count=prod(shape[axis] for axis in axes))
    if scaling and call.result_type is DType.INT16:
        whole = call.compose.convert(Cast(DType.INT32), call.given(), "int32")
        sums = call.compose.plain(total(call.compose, whole, sorted(axes)))
        y = call.node(Rescale(replace(scaling, out_dtype=DType.INT16)), [sums])
    else:
        y = mean_over(call.builder, x, sorted(axes), call.result.name, scaling)
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape) if keeps_axes or axis not in axes]
    return call.shaped(y, sizes)


def _mean_scaling(call: Call, count: int) -> Scaling:
    """TFLite divides the multiplier by the count, after shifting it up by as many bits as that will lose."""
    source, target = call.quant(), call.result_quant
    multiplier, exponent = map(int, split(source.scale / target.scale))
    bits = min(count.bit_length() - 1, 32, 31 + exponent)
    return Scaling(
        multiplier=((multiplier << bits) // count,),
        shift=(31 - exponent + bits,),
        input_zp=source.zero_point,
        output_zp=target.zero_point,
    )


def resize_bilinear(call: Call) -> str:
    corners, centres = call.option("align_corners"), call.option("half_pixel_centers")
    if call.result_type is DType.INT16:
        raise UnsupportedError("is not supported in int16")
    if corners and centres:
        raise UnsupportedError("has both align_corners and half_pixel_centers")
    operator = Resize(size=_new_size(call), grid="corners" if corners else "centres" if centres else "origin")
    return call.node(operator, [call.value()])


def resize_nearest(call: Call) -> str:
    corners, centres = call.option("align_corners"), call.option("half_pixel_centers")
    rows = {}
    for axis, new in zip((1, 2), _new_size(call), strict=True):
        old = call.shape()[axis]
        old_span, new_span = (old - 1, new - 1) if corners and new > 1 else (old, new)
        pixels = np.arange(new, dtype=np.float32) + np.float32(0.5 if centres else 0)
        sources = pixels * (np.float32(old_span) / np.float32(new_span))
        rows[axis] = np.minimum(round_away(sources.astype(np.float64)) if corners else np.floor(sources), old - 1)
    return picked(call.builder, call.value(), rows, call.result.name)


def _new_size(call: Call) -> Shape:
    size, was, now = tuple(call.integers(1)), call.operand().shape[1:3], call.shape()[1:3]
    if now == was:
        return size
    if call.sizes_follow:
        call.note("a resize keeps its factor")
        return resize.carried_size(was, size, now)
    call.note("a resize keeps its output size, as in LiteRT")
    return size
