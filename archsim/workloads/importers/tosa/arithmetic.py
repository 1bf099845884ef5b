"""Operators on each element."""

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import casts, elementwise
from archsim.workloads.importers.composing.casts import narrowed, widened
from archsim.workloads.importers.composing.values import INTEGERS, Constant, Value, like, offset_of
from archsim.workloads.importers.tosa.call import Call, Widening
from archsim.workloads.operators.conversions import Cast, Rescale
from archsim.workloads.operators.elementwise import Add, IntegerFunction, Mul, Select, Shift, Table
from archsim.workloads.scaling import Scaling

BINARY = {
    "add": elementwise.add,
    "sub": elementwise.subtract,
    "intdiv": elementwise.divide,
    "int_div": elementwise.divide,
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "pow": elementwise.power,
}
RELATIONS = {"equal": "==", "greater": ">", "greater_equal": ">="}
FUNCTIONS = ("ceil", "cos", "erf", "exp", "floor", "log", "reciprocal", "rsqrt", "sigmoid", "sin", "tanh")
_MOST_LEFT_SHIFT = 20


def binary(call: Call) -> Value:
    call.choice("nan_mode", "PROPAGATE")
    return BINARY[call.kind](call.compose, *call.inputs)


def multiply(call: Call) -> Value:
    a, b = (widened(call.compose, each) for each in call.inputs[:2])
    shift = call.integer(2, "shift", 0)
    return scaled_down(call, a, b, np.array(shift)) if shift else call.compose.apply(Mul(), a, b)


def scaled_down(call: Call, a: Value, b: Value, shifts: np.ndarray) -> Value:
    """a * b / 2 ** shifts, worked out in 64 bits. A half is rounded up."""
    compose, builder = call.compose, call.compose.builder
    factors = [compose.node(Cast(DType.INT64), compose.plain(each)) for each in (a, b)]
    bits = np.atleast_1d(shifts).astype(np.int64)
    raised = compose.node(Add(), compose.node(Mul(), *factors), builder.literal("half", 1 << bits - 1))
    lowered = compose.node(Shift(), raised, builder.literal("shift", -bits))
    return compose.result(compose.node(Cast(DType.INT32), lowered), "int32")


def negate(call: Call) -> Value:
    compose, centre = call.compose, call.integer(1, "input_zp", 0) + call.integer(2, "output_zp", 0)
    x = widened(compose, call.x)
    return _saturated(call, elementwise.subtract(compose, like(centre, x), x))


def _saturated(call: Call, x: Value) -> Value:
    """In the result's type."""
    dtype = call.result.dtype
    if dtype in (DType.INT8, DType.UINT8, DType.INT16):
        x = elementwise.clamped(call.compose, x, *DType.of(dtype).limits)
    return narrowed(call.compose, x, dtype)


def shift_right(call: Call) -> Value:
    compose, (x, bits) = call.compose, (widened(call.compose, each) for each in call.inputs)
    lowered = compose.apply(Shift(), x, elementwise.negate(compose, bits))
    if call.attribute("round"):  # the last bit to go is added
        all_but_last = compose.apply(
            Shift(), x, elementwise.minimum(compose, elementwise.subtract(compose, like(1, x), bits), like(0, x))
        )
        last = elementwise.remainder(compose, all_but_last, like(2, x))
        lowered = elementwise.add(compose, lowered, compose.apply(Select(), last, bits))
    return narrowed(compose, lowered, call.result.dtype)


def shift_left(call: Call) -> Value:
    """Bits that leave the type are lost."""
    compose, width = call.compose, np.dtype(call.result.dtype).itemsize * 8
    x, bits = (compose.node(Cast(DType.INT64), compose.plain(widened(compose, each))) for each in call.inputs)
    idle = compose.builder.literal("idle bits", np.array([64 - width]))
    at_top = compose.node(Shift(), compose.node(Shift(), x, bits), idle)
    lowered = compose.node(Shift(), at_top, compose.builder.literal("idle bits", np.array([width - 64])))
    return narrowed(compose, compose.result(compose.node(Cast(DType.INT32), lowered), "int32"), call.result.dtype)


def leading_zeros(call: Call) -> Value:
    compose, x = call.compose, call.x
    count = elementwise.subtract(compose, like(32, x), compose.apply(IntegerFunction("bit_length"), x))
    return elementwise.where(compose, elementwise.compare(compose, ">=", x, like(0, x)), count, like(0, x))


def clamp(call: Call) -> Value:
    call.choice("nan_mode", "PROPAGATE")
    own, other = ("fp", "int") if call.is_float else ("int", "fp")
    suffix = "val" if "min_val" in call.attributes else own
    call.attribute(f"min_{other}", 0)  # before TOSA 1.0 it had bounds of both kinds
    call.attribute(f"max_{other}", 0)
    (low,), (high,) = (call.array(None, f"{end}_{suffix}").tolist() for end in ("min", "max"))
    if low > high:
        raise ValueError
    return elementwise.clamped(call.compose, call.x, low, high)


def cast(call: Call) -> Value:
    """A float becomes the nearest integer."""
    if call.is_float and call.result.dtype in INTEGERS:
        return _saturated(call, call.compose.convert(Cast(DType.INT32), call.x, "int32"))
    x = call.x if call.result.dtype in INTEGERS else widened(call.compose, call.x)
    return casts.cast(call.compose, x, call.result.dtype)


def table(call: Call) -> Value:
    """That of int16 interpolates among 513 entries, and its result has 7 bits after the point."""
    compose, (x, entries) = call.compose, call.inputs
    if x.dtype == DType.INT8:
        return call.node(Table(), x, entries)
    x, values = widened(compose, x), call.array(1).astype(np.int32)
    place = compose.apply(Shift(), x, like(-7, x))
    index = elementwise.add(compose, place, like(256, x))
    start, slope = (compose.gather(Constant(each), 0, index) for each in (values << 7, np.diff(values)))
    fraction = elementwise.subtract(compose, x, elementwise.multiply(compose, place, like(128, x)))
    return elementwise.add(compose, start, elementwise.multiply(compose, slope, fraction))


def rescale(call: Call) -> Value:
    compose, x, dtype = call.compose, call.x, call.result.dtype
    multiplier, shift = call.integers(1, "multiplier"), call.integers(2, "shift")
    input_zp, output_zp = call.integer(3, "input_zp", 0), call.integer(4, "output_zp", 0)
    if len(multiplier) > 1 and not call.attribute("per_channel", False):
        raise UnsupportedError("tosa.rescale needs per_channel for more than one multiplier")
    call.choice("per_channel", False, True)
    if "double_round" in call.attributes:
        rounds_twice = bool(call.choice("double_round", False, True))
    else:
        call.attribute("rounding_mode")
        rounds_twice = call.choice("rounding_mode", "SINGLE_ROUND", "DOUBLE_ROUND") == "DOUBLE_ROUND"
    rounds_twice &= bool(call.choice("scale32", True, False))

    # The Graph holds a uint8 as the int8 that is 128 less.
    if _is_unsigned(call, "input_unsigned", x.dtype):
        x, input_zp = call.origins.as_unsigned(compose, x), input_zp % 256 - offset_of("uint8")
    is_unsigned = _is_unsigned(call, "output_unsigned", dtype)
    output_zp = output_zp % 256 - offset_of("uint8") if is_unsigned else output_zp
    left_shift = 0
    if x in call.origins.widenings and not input_zp:
        x, input_zp, left_shift = call.origins.widenings[x]
    scaling = Scaling(
        multiplier=multiplier,
        shift=shift,
        input_zp=input_zp,
        output_zp=output_zp,
        out_dtype=DType.INT8 if dtype in (DType.INT8, DType.UINT8) else DType.INT32,
        double_round=rounds_twice,
        left_shift=left_shift,
    )
    made = compose.convert(Rescale(scaling), x, "uint8" if is_unsigned else dtype)
    if dtype == DType.INT16:
        return elementwise.clamped(compose, made, *DType.INT16.limits)
    only_widens = multiplier == (2**30,) and 0 <= 30 - shift[0] <= _MOST_LEFT_SHIFT and not (output_zp or left_shift)
    if dtype == DType.INT32 and only_widens:
        call.origins.widenings[made] = Widening(x, input_zp, 30 - shift[0])
    return call.origins.as_signed(compose, made) if made.dtype != dtype else made


def _is_unsigned(call: Call, key: str, dtype: str) -> bool:
    is_unsigned = bool(call.choice(key, False, *([True] if dtype in (DType.INT8, DType.UINT8) else [])))
    return is_unsigned or dtype == DType.UINT8
