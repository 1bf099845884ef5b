"""Arithmetic, activations and conversions."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, isclose

import numpy as np

from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise as composing
from archsim.workloads.importers.composing.values import Constant, Value, real
from archsim.workloads.importers.tflite import fixed_point, wide
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.conversion import UNSIGNED_OFFSET
from archsim.workloads.importers.tflite.fixed_point import scaling_by
from archsim.workloads.importers.tflite.whole import Whole
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, QuantizeToInt16, Rescale
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub, Table
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.integer_norms import TfliteSoftmax

ARITHMETIC = {"ADD": Add(), "SUB": Sub(), "MUL": Mul()}
RELUS = {
    "RELU": Clamp(0.0, inf),
    "RELU6": Clamp(0.0, 6.0),
    "RELU_N1_TO_1": Clamp(-1.0, 1.0),
    "RELU_0_TO_1": Clamp(0.0, 1.0),
}
FUNCTIONS = {
    "ELU": "elu",
    "EXP": "exp",
    "GELU": "gelu",
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "HARD_SWISH": "hard_swish",
    "LEAKY_RELU": "leaky_relu",
}

_ADD_HEADROOM = {DType.INT8: 20, DType.INT16: 15}
_ZERO_TO_ONE, _MINUS_ONE_TO_ONE = Quant(1 / 256, -128), Quant(1 / 128, 0)
"""The only results that the fixed-point softmax, logistic and tanh can give."""
_WIDE_FRACTIONS = Quant(2**-15, 0)
"""The same, in int16."""


def arithmetic(call: Call) -> str:
    operator = ARITHMETIC[call.kind]
    if call.is_plain:
        return call.activated(operator, [call.value(0), call.value(1)])
    sources, target = (call.quant(0), call.quant(1)), call.result_quant
    scales = [float(source.scale) for source in sources]
    if isinstance(operator, Mul):
        factors, headroom, step = [1.0, 1.0], 0, scales[0] * scales[1]
    else:
        common_scale = 2 * max(scales)
        factors, headroom = [scale / common_scale for scale in scales], _ADD_HEADROOM[call.result_type]
        step = common_scale / 2**headroom
    terms = []
    for slot, source in enumerate(sources):
        widening = replace(scaling_by(factors[slot], source.zero_point, 0), out_dtype=DType.INT32, left_shift=headroom)
        terms.append(call.node(Rescale(widening), [call.value(slot)], f".term{slot}"))
    return call.activated(call.to_result(step / target.scale), [call.node(operator, terms, ".wide")])


def relu(call: Call) -> str:
    if call.is_float:
        return call.node(RELUS[call.kind], [call.value()])
    source, target = call.quant(), call.result_quant
    rescale = call.to_result(float(np.float32(source.scale) / np.float32(target.scale)), source.zero_point)
    return call.clamped(rescale, [call.value()], RELUS[call.kind])


def prelu(call: Call) -> str:
    if call.is_float:
        gains = real(real_values(call, 1)) if call.is_constant(1) else call.given(1)
        return call.compose.plain(composing.prelu(call.compose, call.given(), gains))
    ratio, slope = call.quant().scale / call.result_quant.scale, call.quant(1)
    slopes = Whole(call, call.value(1)).cast(DType.INT32) - slope.zero_point
    slopes = Whole(call, call.conversion.folded(slopes.tensor)) if call.is_constant(1) else slopes
    return _two_slopes(call, float(ratio), float(call.quant().scale * slope.scale / call.result_quant.scale), slopes)


def _two_slopes(call: Call, above: float, below: float, slopes: Whole | None = None) -> str:
    """The factors are for the values on either side of zero. Those below are multiplied by `slopes` first."""
    x = Whole(call, call.value()).cast(DType.INT32) - call.quant().zero_point
    negatives = x.clipped(most=0) * slopes if slopes else x.clipped(most=0)
    total = x.clipped(least=0).scaled(above) + negatives.scaled(below) + call.result_quant.zero_point
    return call.node(Cast(call.result_type), [total.tensor])


def function(call: Call) -> str:
    name = "gelu_tanh" if call.kind == "GELU" and call.option("approximate") else FUNCTIONS[call.kind]
    coefficients = {"alpha": call.real_option("alpha")} if call.kind == "LEAKY_RELU" else {}

    def of(x: Value) -> Value:
        return composing.function(call.compose, name, x, **coefficients)

    if call.is_float:
        return call.compose.plain(of(call.given()))
    if call.result_type is DType.INT16:
        return _function_of_int16(call)
    entries = DType.INT8.saturate(_table(call, of))
    return call.node(Table(), [call.value(), call.builder.literal(f"{call.result.name}.table", entries)])


def _function_of_int16(call: Call) -> str:
    x, scale = Whole(call, call.value()), np.float32(call.quant().scale)
    if call.kind == "LEAKY_RELU":
        alpha, target = np.float32(call.real_option("alpha")), np.float32(call.result_quant.scale)
        return _two_slopes(call, float(scale / target), float(scale * alpha / target))
    if call.kind not in ("LOGISTIC", "TANH") or not _gives(call, _WIDE_FRACTIONS):
        raise UnsupportedError("is not supported in int16, except as LOGISTIC or TANH with a scale of 1/32768")
    if call.kind == "LOGISTIC":
        return wide.logistic(x, wide.table_steps(float(scale), most_shift=0)).tensor
    return wide.tanh(x, wide.table_steps(float(scale), most_shift=1)).tensor


def _table(call: Call, function: Callable[[Value], Value]) -> np.ndarray:
    source, target = call.quant(), call.result_quant
    match call.kind:
        case "HARD_SWISH":
            return fixed_point.hard_swish(source, target)
        case "LEAKY_RELU":
            return fixed_point.leaky_relu(source, target, call.real_option("alpha"))
        case "LOGISTIC" if _gives(call, _ZERO_TO_ONE) and not call.result.is_unsigned:
            return fixed_point.logistic(source)
        case "TANH" if _gives(call, _MINUS_ONE_TO_ONE) and not call.result.is_unsigned:
            return fixed_point.tanh(source)
    # TFLite Micro has no such form, and LiteRT rounds the float function.
    reals = function(real(source.real(fixed_point.EVERY_INPUT)))
    assert isinstance(reals, Constant)
    return fixed_point.round_away((reals.array / target.scale).clip(-1024, 1024)) + target.zero_point


def _gives(call: Call, usual: Quant) -> bool:
    scale, zero_point = call.result_quant
    return zero_point == usual.zero_point and isclose(scale, usual.scale, rel_tol=1e-3)


def softmax(call: Call) -> str:
    x, beta = call.value(), call.real_option("beta")
    if call.is_float:
        if beta != 1:
            x = call.node(Mul(), [x, call.builder.literal("beta", np.array([beta], np.float32))], ".scaled")
        return call.node(Function("softmax"), [x])
    if call.operand().dtype == DType.INT16 and _gives(call, _WIDE_FRACTIONS):
        return wide.softmax(Whole(call, x), beta * float(call.quant().scale)).tensor
    if call.result_type is not DType.INT8 or not _gives(call, _ZERO_TO_ONE):
        raise UnsupportedError(f"gives {call.result.name} a scale and zero_point that do not span 0 to 1 in 256 steps")
    multiplier, exponent = fixed_point.split(min(beta * float(call.quant().scale) * 2**26, 2**31 - 1))
    if multiplier <= 0 or exponent < 0:
        raise UnsupportedError(f"has a beta of {beta:g}, which is too small for its fixed-point form")
    return call.node(TfliteSoftmax(multiplier=int(multiplier), left_shift=int(exponent)), [x])


def quantize(call: Call) -> str:
    x, target = call.value(), call.result_quant
    if call.operand().dtype == DType.FLOAT32 and call.result_type is DType.INT16:
        return call.node(QuantizeToInt16(float(target.scale)), [x])
    if call.operand().dtype == DType.FLOAT32:
        return call.node(Quantize(float(target.scale), target.zero_point, ties="away"), [x])
    source = call.quant()
    if source == target and call.builder.tensors[x].dtype is call.result_type:
        return x
    return call.node(call.to_result(source.scale / target.scale, source.zero_point), [x])


def dequantize(call: Call) -> str:
    if call.operand().data is not None:
        return call.builder.literal(call.result.name, np.atleast_1d(real_values(call, 0)))
    scale, zero_point = call.quant()
    if call.operand().dtype == DType.INT16:
        whole = call.node(Cast(DType.FLOAT32), [call.value()], ".whole")
        return call.node(Mul(), [whole, call.builder.literal("scale", np.array([scale], np.float32))])
    return call.node(Dequantize(float(scale), zero_point), [call.value()])


def real_values(call: Call, slot: int) -> np.ndarray:
    """What a constant means, in float32."""
    tensor, stored = call.operand(slot), call.data(slot)
    if stored.dtype.kind == "f":
        return stored.astype(np.float32, copy=False)
    if not tensor.quant:
        raise UnsupportedError(f"needs a scale for {tensor.name}")
    by_channel = [-1 if axis == tensor.channel_axis else 1 for axis in range(stored.ndim)]

    def spread(values: np.ndarray) -> np.ndarray:
        return values.reshape(by_channel) if len(values) > 1 else values.sum()

    zero_points = spread(tensor.zero_points) - (UNSIGNED_OFFSET if tensor.is_unsigned else 0)
    return (spread(tensor.scales) * (stored.astype(np.int64) - zero_points)).astype(np.float32)
