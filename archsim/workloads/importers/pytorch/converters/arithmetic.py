"""Operators on each element by itself. Operands first take the type that PyTorch promotes them to."""

from collections.abc import Callable
from functools import partial
from math import inf

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Value, real
from archsim.workloads.importers.pytorch.site import Converter, Operand, Site

_Binary = Callable[[Composer, Value, Value], Value]
_Unary = Callable[[Composer, Value], Value]
_FUNCTIONS = (
    *("exp", "log", "tanh", "erf", "sigmoid", "silu", "mish", "sqrt", "rsqrt", "reciprocal", "log1p", "expm1"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"),
)
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _binary(combine: _Binary, on_bools: str | None, at: Site, x: Operand, other: Operand, alpha: float = 1) -> Value:
    a, b = at.typed(x), at.typed(other)
    if at.dtype == "bool" and on_bools:
        return elementwise.logical(at.compose, on_bools, a, b)
    return combine(at.compose, a, b if alpha == 1 else elementwise.multiply(at.compose, b, at.typed(alpha)))


def _unary(apply: _Unary, at: Site, x: Value) -> Value:
    return apply(at.compose, x)


def _function(name: str, at: Site, x: Value) -> Value:
    return elementwise.function(at.compose, name, at.typed(x))


def _rounded(name: str, at: Site, x: Value) -> Value:
    return _function(name, at, x) if at.dtype == "float32" else x


def _compare(relation: str, at: Site, x: Operand, other: Operand) -> Value:
    dtype = at.common_type()
    return elementwise.compare(at.compose, relation, at.typed(x, dtype), at.typed(other, dtype))


def _logical(name: str, at: Site, x: Operand, other: Operand) -> Value:
    return elementwise.logical(at.compose, name, at.typed(x), at.typed(other))


def bitwise_not(at: Site, x: Value) -> Value:
    if at.dtype == "bool":
        return elementwise.logical_not(at.compose, x)
    return elementwise.subtract(at.compose, at.typed(-1), x)


def divide(at: Site, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return elementwise.floor_divide(at.compose, at.typed(x), at.typed(other))
    quotient = elementwise.divide(at.compose, at.typed(x), at.typed(other))
    return _rounded("trunc", at, quotient) if rounding_mode else quotient


def power(at: Site, x: Operand, exponent: Operand) -> Value:
    return elementwise.power(at.compose, at.typed(x), at.typed(exponent))


def clamp(at: Site, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    low, high, x = -inf if min is None else min, inf if max is None else max, at.typed(x)
    if isinstance(low, int | float) and isinstance(high, int | float):
        return elementwise.clamped(at.compose, x, float(low), float(high))
    for bound, limit in ((min, elementwise.maximum), (max, elementwise.minimum)):
        x = x if bound is None else limit(at.compose, x, at.typed(bound))
    return x


def hardtanh(at: Site, x: Value, min_val: float, max_val: float) -> Value:
    return clamp(at, x, min_val, max_val)


def relu(at: Site, x: Value) -> Value:
    return clamp(at, x, 0)


def gelu(at: Site, x: Value, approximate: str) -> Value:
    return _function("gelu_tanh" if approximate == "tanh" else "gelu", at, x)


def leaky_relu(at: Site, x: Value, negative_slope: float) -> Value:
    return elementwise.function(at.compose, "leaky_relu", x, alpha=negative_slope)


def hardsigmoid(at: Site, x: Value) -> Value:
    return elementwise.function(at.compose, "hard_sigmoid", x, alpha=1 / 6, beta=0.5)


def elu(at: Site, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    made = elementwise.function(at.compose, "elu", x, alpha=alpha, input_scale=input_scale)
    return made if scale == 1 else elementwise.multiply(at.compose, made, real(scale))


def softplus(at: Site, x: Value, beta: float, threshold: float) -> Value:
    """From the usual threshold on, where PyTorch gives x itself, the two are equal in float32."""
    if threshold < 20:
        raise UnsupportedError(f"has threshold={threshold}")
    if beta == 1:
        return _function("softplus", at, x)
    steeper = _function("softplus", at, elementwise.multiply(at.compose, x, real(beta)))
    return elementwise.multiply(at.compose, steeper, real(1 / beta))


def where(at: Site, condition: Value, x: Operand, other: Operand) -> Value:
    return elementwise.where(at.compose, condition, at.typed(x), at.typed(other))


def masked_fill(at: Site, x: Value, mask: Value, value: Operand) -> Value:
    return where(at, mask, value, x)


CONVERTERS: dict[str, Converter] = {
    "add": partial(_binary, elementwise.add, "or"),
    "sub": partial(_binary, elementwise.subtract, None),
    "mul": partial(_binary, elementwise.multiply, "and"),
    "maximum": partial(_binary, elementwise.maximum, "or"),
    "minimum": partial(_binary, elementwise.minimum, "and"),
    "floor_divide": partial(_binary, elementwise.floor_divide, None),
    "remainder": partial(_binary, elementwise.remainder, None),
    "fmod": partial(_binary, elementwise.fmod, None),
    "neg": partial(_unary, elementwise.negate),
    "abs": partial(_unary, elementwise.absolute),
    "sign": partial(_unary, elementwise.sign),
    "isnan": partial(_unary, elementwise.is_nan),
    "isinf": partial(_unary, elementwise.is_inf),
    "logical_not": partial(_unary, elementwise.logical_not),
    **{name: partial(_function, name) for name in _FUNCTIONS},
    **{name: partial(_rounded, name) for name in ("floor", "ceil", "round", "trunc")},
    **{name: partial(_compare, relation) for name, relation in _RELATIONS.items()},
    **{f"{kind}_{name}": partial(_logical, name) for kind in ("logical", "bitwise") for name in ("and", "or", "xor")},
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), clamp),
    "hardswish": partial(_function, "hard_swish"),
    "bitwise_not": bitwise_not,
    "div": divide,
    "pow": power,
    "hardtanh": hardtanh,
    "relu": relu,
    "gelu": gelu,
    "leaky_relu": leaky_relu,
    "hardsigmoid": hardsigmoid,
    "elu": elu,
    "softplus": softplus,
    "where": where,
    "masked_fill": masked_fill,
}
