"""QuantizeLinear and DequantizeLinear, and the operators that have both built in.

The Graph rounds exactly where the model does. The quantiser then makes one integer layer of a float operator and the
conversions around it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from archsim.workloads.dtypes import SMALL_FLOATS
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing import elementwise
from archsim.workloads.importers.composing.casts import cast, stored_as
from archsim.workloads.importers.composing.values import (
    NARROW_LIMITS,
    SHORT_LIMITS,
    Activation,
    Constant,
    Value,
    offset_of,
    real,
)
from archsim.workloads.importers.onnx.call import Call, from_front
from archsim.workloads.importers.onnx.file import type_name
from archsim.workloads.operators.conversions import Dequantize, Quantize, RoundTo
from archsim.workloads.operators.elementwise import Add, Mul, Sub


@dataclass(frozen=True)
class _Grid:
    """Scales and zero points, each in a shape that broadcasts against the tensor."""

    scale: np.ndarray
    zero_point: np.ndarray

    @property
    def is_uniform(self) -> bool:
        """Whether the Graph's conversions can take it."""
        return bool(self.scale.min() == self.scale.max() > 0 and self.zero_point.min() == self.zero_point.max())


def _grid(call: Call, x: Value, scale_slot: int, axis: int, block_size: int = 0) -> _Grid:
    """The zero point is the input after the scale."""

    def spread(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        if values.size == 1:
            return values.reshape(())
        along = from_front(axis, len(x.shape))
        if block_size:
            return values.take(np.arange(x.shape[along]) // block_size, along)
        return values.reshape(-1, *[1] * (len(x.shape) - along - 1)) if values.ndim == 1 else values

    zero_point = call.array(scale_slot + 1)
    return _Grid(spread(call.constant(scale_slot).array), spread(np.zeros(1) if zero_point is None else zero_point))


def _quantised(call: Call, x: Value, grid: _Grid, dtype: str) -> Value:
    compose = call.compose
    if grid.is_uniform:
        scale, zero_point = float(grid.scale.max()), int(grid.zero_point.max())
    else:
        x = compose.apply(Add(), compose.apply(Mul(), x, real(1 / grid.scale)), real(grid.zero_point))
        scale, zero_point = 1.0, 0
    stored = compose.convert(Quantize(scale, zero_point - offset_of(dtype), ties="even"), x, dtype)
    return stored if dtype.endswith("8") else elementwise.clamped(compose, stored, *NARROW_LIMITS[dtype])


def _dequantised(call: Call, x: Value, grid: _Grid, dtype: str = "float32") -> Value:
    compose = call.compose
    if isinstance(x, Constant):
        array = np.asarray(grid.scale * (x.array.astype(np.float64) - grid.zero_point)).astype(dtype)
        if x.dtype not in NARROW_LIMITS or np.ptp(grid.zero_point) or grid.scale.min() <= 0:
            return Constant(array)  # the quantiser chooses afresh
        return Constant(array, np.broadcast_to(grid.scale, x.shape), int(grid.zero_point.max()) - offset_of(x.dtype))
    if grid.is_uniform:
        zero_point = int(grid.zero_point.max()) - offset_of(x.dtype)
        return compose.convert(Dequantize(float(grid.scale.max()), zero_point), x, dtype)
    stored = compose.convert(Dequantize(1.0, -offset_of(x.dtype)), x, dtype)
    return compose.apply(Mul(), compose.apply(Sub(), stored, real(grid.zero_point)), real(grid.scale))


def _own_grid(call: Call, x: Value) -> _Grid:
    return _grid(call, x, 1, call.attribute("axis", 1), call.attribute("block_size", 0))


def _has_constant_grid(call: Call) -> bool:
    return not any(isinstance(call.optional(slot), Activation) for slot in (1, 2))


def _grid_as_floats(call: Call, x: Value) -> list[Value]:
    """The scale and the zero point, for conversions that the Graph's own cannot do. They are then float arithmetic."""
    compose, block_size, spread = call.compose, call.attribute("block_size", 0), []
    call.ignore("axis")  # one scale needs none
    for given in (call.input(1), call.optional(2) or real(0)):
        values = cast(compose, given, "float32")
        if prod(values.shape) == 1:
            values = compose.reshape(values, [])
        elif block_size:
            along = call.axis(default=1)
            values = compose.take(values, along, np.arange(x.shape[along]) // block_size)
        else:
            values = compose.reshape(values, values.shape + (1,) * (len(x.shape) - call.axis(default=1) - 1))
        spread.append(values)
    return spread


def quantize(call: Call) -> Value:
    x, zero_point, named_type = call.real(), call.optional(2), call.attribute("output_dtype", 0)
    saturates = bool(call.attribute("saturate", 1))
    call.ignore("precision")  # of the division, which can move a result by one step at most
    dtype = zero_point.dtype if zero_point else type_name(named_type) if named_type else "uint8"
    if dtype in NARROW_LIMITS and _has_constant_grid(call):
        return _quantised(call, x, _own_grid(call, x), dtype)
    compose, (scale, centre) = call.compose, _grid_as_floats(call, x)
    steps = elementwise.divide(compose, x, scale)
    if dtype in SMALL_FLOATS:
        return compose.convert(RoundTo(dtype, saturates), elementwise.add(compose, steps, centre), dtype)
    if dtype not in NARROW_LIMITS | SHORT_LIMITS:
        raise UnsupportedError(f"gives activations of type {dtype}, which is not supported")
    return stored_as(compose, elementwise.add(compose, elementwise.function(compose, "round", steps), centre), dtype)


def dequantize(call: Call) -> Value:
    x, named_type = call.input(), call.attribute("output_dtype", 0)
    dtype = type_name(named_type) if named_type else call.input(1).dtype
    dtype = "float32" if "float8" in dtype else dtype
    if _has_constant_grid(call) and (isinstance(x, Constant) or x.dtype in NARROW_LIMITS):
        return _dequantised(call, x, _own_grid(call, x), dtype)
    compose, (scale, centre) = call.compose, _grid_as_floats(call, x)
    return elementwise.multiply(compose, elementwise.subtract(compose, cast(compose, x, dtype), centre), scale)


def operator_form(op: str, convert: Callable[[Call], Value]) -> Callable[[Call], Value]:
    """The converter for QLinear`op`, from that of the float operator."""

    def converter(call: Call) -> Value:
        call.choice("channels_last", 0)
        operand_axes, bias_slot, result_slot = _slots(call, op)
        stored = {slot: call.input(slot, NARROW_LIMITS) for slot in operand_axes}
        grids = [_grid(call, stored[slot], slot + 1, axis) for slot, axis in operand_axes.items()]
        operands = [_dequantised(call, x, grid) for x, grid in zip(stored.values(), grids, strict=True)]
        if bias_slot and (bias := call.array(bias_slot)) is not None:  # it is in steps of the sums
            step = grids[0].scale * grids[1].scale.ravel() * call.attribute("alpha", 1.0)
            operands.append(real(bias * step))
        inner = call.standing_for(op, operands, call.attribute("opset", call.opset))
        if op == "Softmax":  # its default is the last axis in every opset
            inner = replace(inner, attributes={"axis": -1, **call.attributes})
        made = convert(inner)
        if op == "Gemm" and not call.optional(result_slot):
            return made
        typed = call.optional(result_slot + 1, NARROW_LIMITS) or next(iter(stored.values()))
        return _quantised(call, made, _grid(call, made, result_slot, axis=-2 if op == "MatMul" else 1), typed.dtype)

    return converter


def _slots(call: Call, op: str) -> tuple[dict[int, int], int | None, int]:
    """The slot of each operand with the axis that its scales may run along, the bias's, and the result's scale's."""
    match op:
        case "Conv":
            return {0: 1, 3: 0}, 8, 6
        case "Gemm":
            return {0: 0, 3: 0 if call.attribute("transB", 0) else 1}, 6, 7
        case "MatMul" | "Add" | "Mul":
            return {0: -2, 3: -1}, None, 6
        case "Concat":
            return dict.fromkeys(range(2, len(call.inputs), 3), 0), None, 0
    return {0: 0}, None, 3
