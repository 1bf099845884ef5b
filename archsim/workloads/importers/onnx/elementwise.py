"""Arithmetic, comparisons, activations and casts."""

from functools import reduce
from math import inf

import numpy as np

from archsim.workloads.dtypes import SMALL_FLOATS
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import casts, elementwise
from archsim.workloads.importers.composing.values import FLOATS, NUMBERS, Activation, Constant, Value, held_as, real
from archsim.workloads.importers.onnx.call import Call, from_front
from archsim.workloads.importers.onnx.file import type_name
from archsim.workloads.importers.onnx.guards import is_never_nan
from archsim.workloads.operators.conversions import RoundTo
from archsim.workloads.operators.elementwise import Add

FUNCTIONS = {
    **{op: op.lower() for op in ("Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Mish")},
    **{op: op.lower() for op in ("Round", "Sigmoid", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Tan", "Tanh")},
    "Elu": "elu",
    "Expm1": "expm1",
    "Log1p": "log1p",
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "Reciprocal": "reciprocal",
    "Selu": "selu",
}
"""The composer's name for each function of floats. Its coefficients have ONNX's names and defaults."""
_COEFFICIENTS = {"Elu": ["alpha"], "HardSigmoid": ["alpha", "beta"], "LeakyRelu": ["alpha"], "Selu": ["alpha", "gamma"]}
UNARY = {
    "Abs": elementwise.absolute,
    "Neg": elementwise.negate,
    "Not": elementwise.logical_not,
    "Sign": elementwise.sign,
}
ARITHMETIC = {
    "Add": elementwise.add,
    "Sub": elementwise.subtract,
    "Mul": elementwise.multiply,
    "Div": elementwise.divide,
    "Pow": elementwise.power,
}
RELATIONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_NUMBERS_AND_BOOL = (*NUMBERS, "bool")


def _pair(call: Call, types: tuple[str, ...]) -> tuple[Value, Value]:
    """Before opset 7, `axis` said where the second operand's axes begin among those of the first."""
    a, b = call.input(0, types), call.input(1, types)
    broadcasts, axis = call.attribute("broadcast", 0), call.attribute("axis", None)
    if broadcasts and axis is not None:
        later_axes = len(a.shape) - from_front(axis, len(a.shape)) - len(b.shape)
        b = call.compose.reshape(b, b.shape + (1,) * later_axes)
    return a, b


def arithmetic(call: Call) -> Value:
    return ARITHMETIC[call.op](call.compose, *_pair(call, NUMBERS))


def modulo(call: Call) -> Value:
    rule = elementwise.fmod if call.attribute("fmod", 0) else elementwise.remainder
    return rule(call.compose, *_pair(call, NUMBERS))


def comparison(call: Call) -> Value:
    return elementwise.compare(call.compose, RELATIONS[call.op], *_pair(call, _NUMBERS_AND_BOOL))


def logic(call: Call) -> Value:
    """And, Or and Xor."""
    return elementwise.logical(call.compose, call.op.lower(), *_pair(call, ("bool",)))


def unary(call: Call) -> Value:
    return UNARY[call.op](call.compose, call.input(0, _NUMBERS_AND_BOOL))


def is_nan(call: Call) -> Value:
    x = call.real()
    if isinstance(x, Activation) and is_never_nan(call.compose.builder, x.tensor):
        return Constant(np.broadcast_to(False, x.shape))
    return elementwise.is_nan(call.compose, x)


def is_inf(call: Call) -> Value:
    x, compose = call.real(), call.compose
    positive, negative = call.attribute("detect_positive", 1), call.attribute("detect_negative", 1)
    if positive and negative:
        return elementwise.is_inf(compose, x)
    return elementwise.compare(compose, "==", x, real(inf if positive else -inf if negative else np.nan))


def where(call: Call) -> Value:
    return elementwise.where(call.compose, *call.every_input(_NUMBERS_AND_BOOL))


def total(call: Call) -> Value:
    """Sum and Mean."""
    terms = call.every_input(FLOATS)
    if len(terms) == 1:
        return terms[0]
    added = call.compose.apply(Add(), *terms)
    return elementwise.multiply(call.compose, added, real(1 / len(terms))) if call.op == "Mean" else added


def extreme(call: Call) -> Value:
    """Max and Min."""
    rule = elementwise.maximum if call.op == "Max" else elementwise.minimum
    return reduce(lambda a, b: rule(call.compose, a, b), call.every_input(NUMBERS))


def relu(call: Call) -> Value:
    return elementwise.clamped(call.compose, call.input(), 0.0, inf)


def clip(call: Call) -> Value:
    x, bounds = call.input(), [call.optional(1), call.optional(2)]
    if all(each is None or isinstance(each, Constant) for each in bounds):
        low, high = call.array(1, "min"), call.array(2, "max")
        return elementwise.clamped(
            call.compose, x, -inf if low is None else float(low.item()), inf if high is None else float(high.item())
        )
    for rule, bound in zip((elementwise.maximum, elementwise.minimum), bounds, strict=True):
        x = rule(call.compose, x, call.compose.reshape(bound, [])) if bound else x
    return x


def function(call: Call) -> Value:
    given = {key: call.attribute(key, 0.0) for key in _COEFFICIENTS.get(call.op, ()) if key in call.attributes}
    # Log1p is for values near 0 and -1, where float32 cannot stand in for float64.
    x = call.input(0, set(FLOATS) - {"float64"} if call.op == "Log1p" else FLOATS)
    return elementwise.function(call.compose, FUNCTIONS[call.op], x, **given)


def celu(call: Call) -> Value:
    alpha = call.attribute("alpha", 1.0)
    if alpha < 0:
        raise UnsupportedError(f"has alpha={alpha}, which is not supported")
    return elementwise.function(call.compose, "elu", call.real(), alpha=alpha, input_scale=1 / alpha)


def thresholded_relu(call: Call) -> Value:
    x, compose = call.real(), call.compose
    passes = elementwise.compare(compose, ">", x, real(call.attribute("alpha", 1.0)))
    return elementwise.where(compose, passes, x, real(0))


def gelu(call: Call) -> Value:
    name = "gelu" if call.choice("approximate", "none", ["tanh"]) == "none" else "gelu_tanh"
    return elementwise.function(call.compose, name, call.real())


def gelu_with_bias(call: Call) -> Value:
    """onnxruntime's BiasGelu, and its FastGelu, which is the tanh form."""
    x, bias, compose = call.real(), call.optional(1, FLOATS), call.compose
    name = "gelu" if call.op == "BiasGelu" else "gelu_tanh"
    return elementwise.function(compose, name, elementwise.add(compose, x, bias) if bias else x)


def swish(call: Call) -> Value:
    """Swish, and onnxruntime's QuickGelu."""
    x, compose, alpha = call.real(), call.compose, call.attribute("alpha", 1.0 if call.op == "Swish" else 1.702)
    if alpha == 1:
        return elementwise.function(compose, "silu", x)
    gate = elementwise.function(compose, "sigmoid", elementwise.multiply(compose, x, real(alpha)))
    return elementwise.multiply(compose, x, gate)


def parametric_relu(call: Call) -> Value:
    x, slope, compose = call.real(0), call.real(1), call.compose
    if call.opset < 7 and len(slope.shape) == 1:  # a slope for each channel
        slope = compose.reshape(slope, slope.shape + (1,) * (len(x.shape) - 2))
    return elementwise.prelu(compose, x, slope)


def cast(call: Call) -> Value:
    """Cast and CastLike."""
    x, compose, saturates = call.input(), call.compose, bool(call.attribute("saturate", 1))
    call.ignore("round_mode")  # it is for float8_e8m0fnu
    dtype = call.input(1).dtype if call.op == "CastLike" else type_name(call.attribute("to", 0))
    if dtype in SMALL_FLOATS and dtype != x.dtype:
        return compose.convert(RoundTo(dtype, saturates), casts.cast(compose, x, "float32"), dtype)
    if not isinstance(x, Constant):
        held_as(dtype)
    return casts.cast(compose, x, dtype)


def dropout(call: Call) -> list[Value]:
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
    x = call.input()
    return [x, Constant(np.broadcast_to(True, x.shape))] if call.opset >= 10 else [x]
