"""TOSA's operators with the Graph's conveniences: broadcasting of any ranks, numbers as operands, and any axis."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.scaling import Scaling
from archsim_compiler.tosa.writer import Value, Writer, number

_COMPARISONS = ("equal", "greater", "greater_equal")
Operand = Value | float


def apply(out: Writer, kind: str, *operands: Operand, shift: int = 0, **attributes: str) -> Value:
    """An operator on each element. A number takes the type of the last value. `shift` is for mul."""
    values = [each for each in operands if isinstance(each, Value)]
    shape, dtype = np.broadcast_shapes(*(each.shape for each in values)), values[-1].dtype
    inputs = [
        out.reshaped(each, (1,) * (len(shape) - len(each.shape)) + each.shape)
        if isinstance(each, Value)
        else out.single(each, dtype, len(shape))
        for each in operands
    ]
    inputs += [out.single(shift, "int8")] if kind == "mul" else []
    return out.op(kind, inputs, shape, "bool" if kind in _COMPARISONS else dtype, **attributes)


def shifted_right(out: Writer, x: Value, bits: Operand, rounds: bool = False) -> Value:
    return apply(out, "arithmetic_right_shift", x, bits, round=str(rounds).lower())


def clamped(out: Writer, x: Value, low: float, high: float) -> Value:
    if x.dtype != "float32":
        low, high = DType.of(x.dtype).saturate(np.array([low, high])).tolist()
    if x.dtype == "int32":
        return apply(out, "minimum", apply(out, "maximum", x, low), high)
    return apply(out, "clamp", x, min_val=number(low, x.dtype), max_val=number(high, x.dtype))


def cast(out: Writer, x: Value, dtype: str) -> Value:
    """It saturates, which TOSA's does only from floats."""
    if x.dtype == "bool" and dtype == "float32":
        x = cast(out, x, "int32")
    is_narrowed = x.dtype in ("int16", "int32") and dtype != "float32" and DType.of(dtype).bits < DType.of(x.dtype).bits
    x = clamped(out, x, *DType.of(dtype).limits) if is_narrowed else x
    return x if x.dtype == dtype else out.op("cast", [x], x.shape, dtype)


def reduced(out: Writer, kind: str, x: Value, axis: int = -1) -> Value:
    axis %= len(x.shape)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return out.op(f"reduce_{kind}", [x], shape, x.dtype, axis=number(axis, "int32"))


def part(out: Writer, x: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    if tuple(sizes) == x.shape:
        return x
    return out.op("slice", [x, out.sizes(starts), out.sizes(sizes)], tuple(sizes), x.dtype)


def gathered(out: Writer, x: Value, axis: int, indices: Value | np.ndarray) -> Value:
    """The axes of `indices`, of which none is negative, take the place of `axis`."""
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], prod(indices.shape)
    if isinstance(indices, np.ndarray):
        rows = out.constant(np.tile(indices.reshape(1, count), (prod(before), 1)).astype(np.int32))
    else:
        rows = out.reshaped(indices, [1, count])
        if prod(before) > 1:
            rows = out.op("tile", [rows, out.sizes([prod(before), 1])], (prod(before), count), "int32")
    table = out.reshaped(x, [prod(before), x.shape[axis], prod(after)])
    taken = out.op("gather", [table, rows], (prod(before), count, prod(after)), x.dtype)
    return out.reshaped(taken, [*before, *indices.shape, *after])


def widening(bits: int, input_zp: int, dtype: DType = DType.INT32, output_zp: int = 0) -> Scaling:
    """It only shifts left, and moves the zero point."""
    return Scaling(
        multiplier=(2**30,),
        shift=(30 - bits,),
        input_zp=input_zp,
        output_zp=output_zp,
        out_dtype=dtype,
        double_round=False,
    )


def rescaled(out: Writer, x: Value, scaling: Scaling) -> Value:
    """TOSA has no left shift here, and zero points only for bytes."""
    least, most = DType.INT8.limits
    if scaling.input_zp and x.dtype != "uint8" and not (x.dtype == "int8" and least <= scaling.input_zp <= most):
        x, scaling = apply(out, "sub", cast(out, x, "int32"), scaling.input_zp), replace(scaling, input_zp=0)
    if scaling.left_shift:
        x, scaling = (
            rescaled(out, x, widening(scaling.left_shift, scaling.input_zp)),
            replace(scaling, input_zp=0, left_shift=0),
        )
    dtype = scaling.out_dtype.value
    if scaling.output_zp and scaling.out_dtype.bits > 8:
        wide = rescaled(out, x, replace(scaling, output_zp=0, out_dtype=DType.INT32))
        return cast(out, apply(out, "add", wide, scaling.output_zp), dtype)
    factors = [out.constant(np.array(scaling.multiplier, np.int32)), out.constant(np.array(scaling.shift, np.int8))]
    zero_points = [out.single(scaling.input_zp, x.dtype), out.single(scaling.output_zp, dtype)]
    flags = {
        "scale32": True,
        "per_channel": len(scaling.multiplier) > 1,
        "input_unsigned": x.dtype == "uint8",
        "output_unsigned": dtype == "uint8",
    }
    rounding = f"#tosa.rounding_mode<{'DOUBLE' if scaling.double_round else 'SINGLE'}_ROUND>"
    attributes = {key: str(value).lower() for key, value in flags.items()}
    return out.op("rescale", [x, *factors, *zero_points], x.shape, dtype, rounding_mode=rounding, **attributes)
