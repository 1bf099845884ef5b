"""Arithmetic, comparisons, logic and functions of each element. Operands broadcast."""

from collections.abc import Callable
from math import inf, pi

import numpy as np

from archsim.workloads.graph import Operator
from archsim.workloads.importers.composing.casts import (
    cast,
    ceiled,
    floored,
    is_real,
    is_zero,
    narrowed,
    rest_of,
    signs,
    truncated,
    widened,
    wrapped,
)
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, held_as, like, offset_of, only_value, real
from archsim.workloads.operators.elementwise import (
    Add,
    Clamp,
    Equal,
    FloorDivide,
    Less,
    Maximum,
    Minimum,
    Mul,
    Select,
    Sub,
)
from archsim.workloads.operators.functions import Function

_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805
_EXPONENT_BITS = 6
"""Enough for an integer power: from 32 on, only the exponent's parity can still change an int32."""


def _computed(compose: Composer, operator: Operator, *operands: Value) -> Value:
    made = compose.apply(operator, *(widened(compose, each) for each in operands))
    return wrapped(compose, made, operands[0].dtype)


def add(compose: Composer, a: Value, b: Value) -> Value:
    return _computed(compose, Add(), a, b)


def subtract(compose: Composer, a: Value, b: Value) -> Value:
    return _computed(compose, Sub(), a, b)


def multiply(compose: Composer, a: Value, b: Value) -> Value:
    return _computed(compose, Mul(), a, b)


def negate(compose: Composer, x: Value) -> Value:
    return multiply(compose, x, like(-1, x))


def absolute(compose: Composer, x: Value) -> Value:
    if is_real(x):
        return function(compose, "abs", x)
    wide = widened(compose, x)
    return wrapped(compose, maximum(compose, wide, negate(compose, wide)), x.dtype)


def sign(compose: Composer, x: Value) -> Value:
    return narrowed(compose, signs(compose, widened(compose, x)), x.dtype)


def divide(compose: Composer, a: Value, b: Value) -> Value:
    """An integer quotient is rounded towards zero."""
    if is_real(a):
        quotient = multiply(compose, a, function(compose, "power", b, alpha=-1.0))
        compose.quotients[quotient] = a, b
        return quotient
    dtype, a, b = a.dtype, widened(compose, a), widened(compose, b)
    size = compose.apply(FloorDivide(), absolute(compose, a), absolute(compose, b))
    return wrapped(compose, multiply(compose, size, multiply(compose, sign(compose, a), sign(compose, b))), dtype)


def floor_divide(compose: Composer, a: Value, b: Value) -> Value:
    return floored(compose, divide(compose, a, b)) if is_real(a) else _computed(compose, FloorDivide(), a, b)


def remainder(compose: Composer, a: Value, b: Value) -> Value:
    """With the sign of b."""
    return _rest(compose, a, b, floor_divide(compose, a, b))


def fmod(compose: Composer, a: Value, b: Value) -> Value:
    """With the sign of a."""
    quotient = divide(compose, a, b)
    return _rest(compose, a, b, truncated(compose, quotient) if is_real(a) else quotient)


def _rest(compose: Composer, a: Value, b: Value, quotient: Value) -> Value:
    return rest_of(compose, a, b, quotient) if is_real(a) else subtract(compose, a, multiply(compose, quotient, b))


def power(compose: Composer, x: Value, exponent: Value) -> Value:
    """The exponent may have any type. The result has that of x."""
    shape, known = np.broadcast_shapes(x.shape, exponent.shape), only_value(exponent)
    if is_real(x) and known is not None:
        return compose.expand(function(compose, "power", x, alpha=known), shape)
    if is_real(x):
        return _real_power(compose, x, cast(compose, exponent, x.dtype))
    if is_real(exponent) and not (known is not None and known.is_integer()):
        made = power(compose, cast(compose, x, "float32"), exponent)
        return cast(compose, multiply(compose, made, real(1 + 2e-6)), x.dtype)  # exp and log may fall just short
    return wrapped(compose, _integer_power(compose, widened(compose, x), cast(compose, exponent, "int32")), x.dtype)


def _real_power(compose: Composer, x: Value, exponent: Value) -> Value:
    """exp(exponent * log |x|), with the sign that a negative x gives it."""
    logarithm = multiply(compose, exponent, function(compose, "log", absolute(compose, x)))
    size = function(compose, "exp", compose.apply(Select(), logarithm, exponent))  # so that 0 ** 0 is 1
    if isinstance(x, Constant) and not x.is_lazy and (x.array >= 0).all():
        return size
    parity = remainder(compose, exponent, real(2))
    odd_or_nan = where(compose, compare(compose, "==", parity, real(1)), real(-1), real(np.nan))
    factor = where(compose, compare(compose, "==", parity, real(0)), real(1), odd_or_nan)
    return multiply(compose, size, where(compose, compare(compose, "<", x, real(0)), factor, real(1)))


def _integer_power(compose: Composer, x: Value, exponent: Value) -> Value:
    """Squares and multiplies."""
    one, two, shape = like(1, x), like(2, x), np.broadcast_shapes(x.shape, exponent.shape)
    count = absolute(compose, exponent)
    count = minimum(compose, count, add(compose, like(32, x), remainder(compose, count, two)))
    made: Value = one
    for _ in range(_EXPONENT_BITS):
        is_odd = compose.truth(remainder(compose, count, two))
        made = where(compose, is_odd, multiply(compose, made, x), made)
        x, count = multiply(compose, x, x), floor_divide(compose, count, two)
    is_negative = compare(compose, "<", exponent, like(0, x))
    return compose.expand(where(compose, is_negative, divide(compose, one, made), made), shape)


def clamped(compose: Composer, x: Value, low: float, high: float) -> Value:
    """Where the bounds cross, the upper one holds."""
    low, dtype = min(low, high), held_as(x.dtype)
    if not dtype.is_float:
        low, high = dtype.saturate(np.array([low, high]) - offset_of(x.dtype)).tolist()
    return compose.apply(Clamp(low, high), x)


def maximum(compose: Composer, a: Value, b: Value) -> Value:
    return _extreme(compose, Maximum(), a, b)


def minimum(compose: Composer, a: Value, b: Value) -> Value:
    return _extreme(compose, Minimum(), a, b)


def _extreme(compose: Composer, operator: Maximum | Minimum, a: Value, b: Value) -> Value:
    """With one number it is a clamp, which the layer before can do."""
    for x, other in ((a, b), (b, a)):
        if x.shape == np.broadcast_shapes(a.shape, b.shape) and (bound := only_value(other)) is not None:
            return clamped(compose, x, *((bound, inf) if isinstance(operator, Maximum) else (-inf, bound)))
    return narrowed(compose, compose.apply(operator, widened(compose, a), widened(compose, b)), a.dtype)


def prelu(compose: Composer, x: Value, slope: Value) -> Value:
    return add(compose, clamped(compose, x, 0.0, inf), multiply(compose, clamped(compose, x, -inf, 0.0), slope))


# Comparisons and logic


def compare(compose: Composer, relation: str, a: Value, b: Value) -> Value:
    """`relation` is one of Python's six signs. As in Python, a NaN is only unequal."""
    a, b = widened(compose, a), widened(compose, b)
    if relation in (">", ">="):
        a, b = b, a
    if relation in ("<", ">"):
        return compose.truth(compose.apply(Less(), a, b))
    if relation in ("<=", ">="):
        return compose.truth(compose.apply(Equal(), compose.apply(Minimum(), a, b), a))
    equal = compose.apply(Equal(), a, b)
    return compose.truth(is_zero(compose, equal) if relation == "!=" else equal)


def logical(compose: Composer, name: str, a: Value, b: Value) -> Value:
    """`name` is and, or or xor. An operand of another type than bool is true where it is not 0."""
    a, b = cast(compose, a, "bool"), cast(compose, b, "bool")
    if name == "xor":
        return compare(compose, "!=", a, b)
    for x, other in ((a, b), (b, a)):
        if only_value(other) == (name == "and"):
            return compose.expand(x, np.broadcast_shapes(a.shape, b.shape))
    return compose.apply({"and": Minimum(), "or": Maximum()}[name], a, b)


def logical_not(compose: Composer, x: Value) -> Value:
    return compose.truth(is_zero(compose, widened(compose, x)))


def is_nan(compose: Composer, x: Value) -> Value:
    return compare(compose, "!=", x, x)


def is_inf(compose: Composer, x: Value) -> Value:
    if not is_real(x):
        return Constant(np.zeros(x.shape, bool))
    return compare(compose, "==", absolute(compose, x), real(inf))


def where(compose: Composer, condition: Value, a: Value, b: Value) -> Value:
    """The sum of each side where it is chosen, and of 0 elsewhere."""
    shape, known = np.broadcast_shapes(condition.shape, a.shape, b.shape), only_value(condition)
    if known is not None:
        return compose.expand(a if known else b, shape)
    dtype, a, b = a.dtype, widened(compose, a), widened(compose, b)
    mask = cast(compose, cast(compose, condition, "bool"), a.dtype)
    if only_value(b) == 0:
        made = compose.apply(Select(), a, mask)
    else:
        made = compose.apply(Select(), b, is_zero(compose, mask))
        if only_value(a) != 0:
            made = compose.apply(Add(), compose.apply(Select(), a, mask), made)
    return compose.expand(narrowed(compose, made, dtype), shape)


# Functions of floats


def function(compose: Composer, name: str, x: Value, **coefficients: float) -> Value:
    """One of the Graph's functions, or of those that are spelt out below."""
    if name in _SPELT_OUT:
        return _SPELT_OUT[name](compose, x, **coefficients)
    return compose.apply(Function(name, **{key: float(value) for key, value in coefficients.items()}), x)


def _line(compose: Composer, x: Value, slope: float = 1.0, intercept: float = 0.0) -> Value:
    x = multiply(compose, x, real(slope)) if slope != 1 else x
    return add(compose, x, real(intercept)) if intercept else x


def _elu(compose: Composer, x: Value, alpha: float = 1.0, input_scale: float = 1.0) -> Value:
    below = function(compose, "exp", _line(compose, clamped(compose, x, -inf, 0.0), input_scale))
    return add(compose, clamped(compose, x, 0.0, inf), _line(compose, below, alpha, -alpha))


def _selu(compose: Composer, x: Value, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Value:
    return _line(compose, _elu(compose, x, alpha), gamma)


def _mish(compose: Composer, x: Value) -> Value:
    return multiply(compose, x, function(compose, "tanh", function(compose, "softplus", x)))


def _softsign(compose: Composer, x: Value) -> Value:
    return divide(compose, x, _line(compose, absolute(compose, x), intercept=1))


def _cosh(compose: Composer, x: Value) -> Value:
    both = add(compose, function(compose, "exp", x), function(compose, "exp", negate(compose, x)))
    return _line(compose, both, 0.5)


def _asin(compose: Composer, x: Value) -> Value:
    cosine_squared = multiply(compose, _line(compose, x, -1, 1), _line(compose, x, 1, 1))
    return function(compose, "atan", multiply(compose, x, function(compose, "rsqrt", cosine_squared)))


_SPELT_OUT: dict[str, Callable[..., Value]] = {
    "floor": floored,
    "ceil": ceiled,
    "trunc": truncated,
    "elu": _elu,
    "selu": _selu,
    "mish": _mish,
    "softsign": _softsign,
    "cosh": _cosh,
    "asin": _asin,
    "acos": lambda compose, x: _line(compose, _asin(compose, x), -1, pi / 2),
    "sqrt": lambda compose, x: function(compose, "power", x, alpha=0.5),
    "tan": lambda compose, x: divide(compose, function(compose, "sin", x), function(compose, "cos", x)),
    "sinh": lambda compose, x: multiply(compose, function(compose, "tanh", x), _cosh(compose, x)),
}
