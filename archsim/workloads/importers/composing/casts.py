"""From one element type to another, by C's rules: floats lose their fraction, and short integers wrap round."""

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import (
    NARROW_LIMITS,
    SHORT_LIMITS,
    Constant,
    Value,
    held_as,
    like,
    numpy_type,
    offset_of,
    real,
)
from archsim.workloads.operators.conversions import Cast, Dequantize
from archsim.workloads.operators.elementwise import Add, Clamp, Equal, FloorDivide, Less, Mul, Select, Sub
from archsim.workloads.operators.functions import Function

_WRAPPING = NARROW_LIMITS | SHORT_LIMITS


def is_real(x: Value) -> bool:
    return held_as(x.dtype).is_float


def cast(compose: Composer, x: Value, dtype: str) -> Value:
    """An activation is not rounded between float types, since the machine's precision decides where it rounds."""
    if x.dtype == dtype:
        return x
    if isinstance(x, Constant):
        source = x
        return Constant.derived([source], x.shape, dtype, lambda: source.array.astype(numpy_type(dtype)))
    if dtype == "bool":
        x = widened(compose, x)
        return compose.truth(is_zero(compose, is_zero(compose, x)))
    if held_as(dtype).is_float:
        if x.dtype in NARROW_LIMITS:
            return compose.convert(Dequantize(1.0, -offset_of(x.dtype)), x, dtype)
        return compose.retyped(x, dtype) if is_real(x) else compose.convert(Cast(DType.FLOAT32), x, dtype)
    if is_real(x):
        whole = compose.convert(Cast(DType.INT32), truncated(compose, x), "int32")
        if dtype.endswith(("int4", "int2")):  # C has no such types, and ml_dtypes gives 0 outside their range
            inside = compose.apply(Equal(), whole, compose.apply(Clamp(*NARROW_LIMITS[dtype]), whole))
            return narrowed(compose, compose.apply(Select(), whole, inside), dtype)
        return wrapped(compose, whole, dtype)
    return (narrowed if x.dtype == "bool" else wrapped)(compose, widened(compose, x), dtype)


def stored_as(compose: Composer, x: Value, dtype: str) -> Value:
    """Floats as the nearest values of a short integer type, with ties to even."""
    inside = compose.apply(Clamp(*_WRAPPING[dtype]), x)
    return narrowed(compose, compose.convert(Cast(DType.INT32), inside, "int32"), dtype)


def widened(compose: Composer, x: Value) -> Value:
    """In a type that the Graph computes in: a float stays, and anything else becomes int32."""
    if is_real(x):
        return x
    if x.dtype not in NARROW_LIMITS:
        return compose.retyped(x, "int32")
    wide = compose.convert(Cast(DType.INT32), x, "int32")
    return compose.apply(Add(), wide, like(offset_of(x.dtype), wide)) if offset_of(x.dtype) else wide


def narrowed(compose: Composer, x: Value, dtype: str) -> Value:
    """Undoes `widened`, for values that the type can hold."""
    if dtype not in NARROW_LIMITS:
        return x if is_real(x) else compose.retyped(x, dtype)
    lowered = compose.apply(Sub(), x, like(offset_of(dtype), x)) if offset_of(dtype) else x
    return compose.convert(Cast(DType.INT8), lowered, dtype)


def wrapped(compose: Composer, x: Value, dtype: str) -> Value:
    """Undoes `widened`, for any values."""
    if dtype in _WRAPPING:
        least, most = _WRAPPING[dtype]
        span = like(most - least + 1, x)
        turns = compose.apply(FloorDivide(), compose.apply(Sub(), x, like(least, x)), span)
        x = compose.apply(Sub(), x, compose.apply(Mul(), turns, span))
    return narrowed(compose, x, dtype)


def is_zero(compose: Composer, x: Value) -> Value:
    """1 or 0, in the type of x."""
    return compose.apply(Equal(), x, like(0, x))


def signs(compose: Composer, x: Value) -> Value:
    return compose.apply(Sub(), compose.apply(Less(), like(0, x), x), compose.apply(Less(), x, like(0, x)))


def rest_of(compose: Composer, dividend: Value, divisor: Value, quotient: Value) -> Value:
    """A quotient of 0 takes nothing off, even if the divisor is infinite."""
    return compose.apply(Sub(), dividend, compose.apply(Select(), compose.apply(Mul(), quotient, divisor), quotient))


def floored(compose: Composer, x: Value) -> Value:
    if x not in compose.quotients:
        return compose.apply(Function("floor"), x)
    # A quotient is a product with a reciprocal, so 41 / 41 comes out just below 1. The remainder shows that.
    dividend, divisor = compose.quotients[x]
    nearest = compose.apply(Function("round"), x)
    rest = rest_of(compose, dividend, divisor, nearest)
    is_too_large = compose.apply(Less(), compose.apply(Mul(), rest, signs(compose, divisor)), real(0))
    return compose.apply(Sub(), nearest, is_too_large)


def ceiled(compose: Composer, x: Value) -> Value:
    negated = compose.apply(Mul(), x, real(-1))
    if x in compose.quotients:
        dividend, divisor = compose.quotients[x]
        compose.quotients[negated] = compose.apply(Mul(), dividend, real(-1)), divisor
    return compose.apply(Mul(), floored(compose, negated), real(-1))


def truncated(compose: Composer, x: Value) -> Value:
    below = compose.apply(Less(), x, real(0))
    upwards = compose.apply(Select(), ceiled(compose, x), below)
    return compose.apply(Add(), upwards, compose.apply(Select(), floored(compose, x), is_zero(compose, below)))
