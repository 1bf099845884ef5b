"""Averages and bilinear interpolation of float images."""

from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.layout import Gather, Reshape
from archsim.workloads.operators.pools import GlobalAvgPool, Resize
from archsim.workloads.operators.products import WindowSum
from archsim.workloads.operators.reductions import PixelSum, RowSum
from archsim.workloads.operators.sums import Window
from archsim_compiler.precision.reals import BFLOAT16, FLOAT32, Emitter, Real
from archsim_compiler.precision.uses import Average


def average(emit: Emitter, pool: Average, x: Real) -> Real:
    """The depthwise unit adds the pixels up, in the form that they are stored in, or else in BF16."""
    batch, height, width, channels = emit.shape(x)
    is_global = isinstance(pool, GlobalAvgPool) or (pool.kernel == (height, width) and not any(pool.pad))
    if is_global and channels == 1:  # the mean of a row, as in a norm that a model spells out
        total = emit.node(RowSum(), emit.node(Reshape((batch, 1, 1, height * width)), emit.wide(x)))
        return emit.scaled(Real.held(total), 1 / (height * width))
    if not x.form or x.form.dtype is DType.FLOAT32:
        x = emit.narrow(x, BFLOAT16)
    assert x.form
    dtype, scale, zero_point = x.form.dtype, x.form.scale, x.form.zero_point
    if is_global or isinstance(pool, GlobalAvgPool):
        return emit.scaled(Real(emit.node(PixelSum(zero_point), x.tensor)), scale / (height * width))
    shape = (*pool.kernel, channels, 1)
    ones = emit.constant("ones", shape, dtype, lambda: np.ones(shape, dtype.numpy))
    no_bias = emit.zeros(channels, DType.FLOAT32 if dtype.is_float else DType.INT32)
    sums = Real(emit.node(WindowSum(input_zp=zero_point, pad=pool.pad, stride=pool.stride), x.tensor, ones, no_bias))
    if not any(pool.pad):
        return emit.scaled(sums, scale / prod(pool.kernel))
    taps = Window(pool.kernel, pool.pad, pool.stride).taps(np.ones((1, height, width, 1), np.float32))
    cells_inside = np.sum([seen for _, _, seen in taps], axis=0)
    return emit.product(sums, _literal(emit, "shares", scale / cells_inside))


def resize(emit: Emitter, operator: Resize, x: Real) -> Real:
    """Mixes neighbouring rows, and then neighbouring columns."""
    between = FLOAT32 if emit.dtype(x) is DType.FLOAT32 else BFLOAT16
    for axis, size in zip((1, 2), operator.size, strict=True):
        x = x if x.form else emit.narrow(x, between)
        last = emit.shape(x)[axis] - 1
        sources = operator.sources(last + 1, size, one=1).clip(0, last)
        upper_share = (sources - np.floor(sources)).reshape(size, *[1] * (3 - axis))
        lower = emit.product(_taken(emit, x, axis, np.floor(sources)), _literal(emit, "shares", 1 - upper_share))
        upper = emit.product(_taken(emit, x, axis, np.ceil(sources)), _literal(emit, "shares", upper_share))
        x = Real(emit.apply(Add(), lower, upper).tensor)
    return Real.held(x.tensor)


def _taken(emit: Emitter, x: Real, axis: int, places: np.ndarray) -> Real:
    assert x.form
    indices = emit.constant("places", places.shape, DType.INT32, lambda: places.astype(np.int32))
    return emit.held(emit.node(Gather(axis), x.tensor, indices), x.form)


def _literal(emit: Emitter, role: str, values: np.ndarray) -> Real:
    return Real.held(emit.constant(role, values.shape, DType.FLOAT32, lambda: values.astype(np.float32)))
