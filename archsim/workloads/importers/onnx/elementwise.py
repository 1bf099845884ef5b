"""Arithmetic, activations and casts."""

from dataclasses import replace
from math import inf

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.onnx.call import Call, from_front
from archsim.workloads.importers.onnx.file import type_name
from archsim.workloads.importers.onnx.values import (
    FLOATS,
    NARROW_LIMITS,
    WIDE_INTEGERS,
    Constant,
    Value,
    held_as,
    offset_of,
    real,
)
from archsim.workloads.operators.conversions import Dequantize
from archsim.workloads.operators.elementwise import Add, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function

FUNCTIONS = {
    "Abs": Function("abs"),
    "Erf": Function("erf"),
    "Exp": Function("exp"),
    "HardSwish": Function("hard_swish"),
    "Log": Function("log"),
    "Reciprocal": Function("power", alpha=-1.0),
    "Sigmoid": Function("sigmoid"),
    "Softplus": Function("softplus"),
    "Sqrt": Function("power", alpha=0.5),
    "Tanh": Function("tanh"),
}
"""The operators that have no attributes."""
_ARITHMETIC = {"Add": Add(), "Sub": Sub(), "Mul": Mul()}


def _pair(call: Call, types: tuple[str, ...]) -> tuple[Value, Value]:
    """Before opset 7, `axis` said where the second operand's axes begin among those of the first."""
    a, b = call.input(0, types), call.input(1, types)
    broadcasts, axis = call.attribute("broadcast", 0), call.attribute("axis", None)
    if broadcasts and axis is not None:
        later_axes = len(a.shape) - from_front(axis, len(a.shape)) - len(b.shape)
        b = call.compose.reshape(b, b.shape + (1,) * later_axes)
    return a, b


def arithmetic(call: Call) -> Value:
    return call.compose.apply(_ARITHMETIC[call.op], *_pair(call, FLOATS + WIDE_INTEGERS))


def divide(call: Call) -> Value:
    a, b = _pair(call, FLOATS)
    inverse = real(1 / b.held()) if isinstance(b, Constant) else call.compose.apply(FUNCTIONS["Reciprocal"], b)
    return call.compose.apply(Mul(), a, inverse)


def power(call: Call) -> Value:
    x, exponent = call.real(), call.constant(1).array
    call.ignore("broadcast", "axis")  # they place the exponents, which are all alike
    if np.unique(exponent).size != 1:
        raise UnsupportedError("has several different exponents, which is not supported")
    raised = call.compose.apply(Function("power", alpha=float(exponent.flat[0])), x)
    return call.compose.expand(raised, np.broadcast_shapes(x.shape, exponent.shape))


def total(call: Call) -> Value:
    """Sum and Mean."""
    terms = call.every_input(FLOATS)
    if len(terms) == 1:
        return terms[0]
    added = call.compose.apply(Add(), *terms)
    return call.compose.apply(Mul(), added, real(1 / len(terms))) if call.op == "Mean" else added


def negate(call: Call) -> Value:
    return call.compose.apply(Mul(), call.real(), real(-1))


def clamped(call: Call, x: Value, low: float, high: float) -> Value:
    """Where the bounds cross, ONNX gives the upper one."""
    low, dtype = min(low, high), held_as(x.dtype)
    if dtype is not DType.FLOAT32:
        low, high = dtype.saturate(np.array([low, high]) - offset_of(x.dtype)).tolist()
    return call.compose.apply(Clamp(low, high), x)


def relu(call: Call) -> Value:
    return clamped(call, call.input(), 0.0, inf)


def clip(call: Call) -> Value:
    low, high = call.array(1, "min"), call.array(2, "max")
    return clamped(
        call, call.input(), -inf if low is None else float(low.item()), inf if high is None else float(high.item())
    )


def function(call: Call) -> Value:
    return call.compose.apply(FUNCTIONS[call.op], call.real())


def gelu(call: Call) -> Value:
    name = "gelu" if call.choice("approximate", "none", ["tanh"]) == "none" else "gelu_tanh"
    return call.compose.apply(Function(name), call.real())


def hard_sigmoid(call: Call) -> Value:
    alpha, beta = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    return call.compose.apply(Function("hard_sigmoid", alpha=alpha, beta=beta), call.real())


def leaky_relu(call: Call) -> Value:
    return call.compose.apply(Function("leaky_relu", alpha=call.attribute("alpha", 0.01)), call.real())


def swish(call: Call) -> Value:
    call.choice("alpha", 1.0)
    return call.compose.apply(Function("silu"), call.real())


def parametric_relu(call: Call) -> Value:
    x, slope, compose = call.real(0), call.real(1), call.compose
    if call.opset < 7 and len(slope.shape) == 1:  # a slope for each channel
        slope = compose.reshape(slope, slope.shape + (1,) * (len(x.shape) - 2))
    below = compose.apply(Mul(), clamped(call, x, -inf, 0.0), slope)
    return compose.apply(Add(), clamped(call, x, 0.0, inf), below)


def cast(call: Call) -> Value:
    """Cast and CastLike."""
    x = call.input()
    call.ignore("saturate", "round_mode")  # they are for 8-bit floats
    dtype = call.input(1).dtype if call.op == "CastLike" else type_name(call.attribute("to", 0))
    if isinstance(x, Constant):
        return Constant(x.array.astype(dtype))
    if x.dtype in NARROW_LIMITS and dtype in FLOATS:
        return call.compose.convert(Dequantize(1.0, -offset_of(x.dtype)), x, dtype)
    if not any({x.dtype, dtype} <= set(alike) for alike in (FLOATS, WIDE_INTEGERS, [dtype])):
        raise UnsupportedError(f"converts {x.dtype} to {dtype}, which is not supported")
    return replace(x, dtype=dtype)


def dropout(call: Call) -> Value:
    """It does nothing, except in training."""
    call.ignore("seed")
    if call.opset < 7:
        switch, trains = "is_test=0", not call.attribute("is_test", 0)
    else:
        switch, trains = "training_mode", any(call.integers(2))
    if trains:
        ratio = call.array(1, "ratio")
        if ratio is None or ratio.any():
            raise UnsupportedError(f"has {switch} and so drops values at random, which is not supported")
    call.optional(1)
    call.ignore("ratio")
    return call.input()
