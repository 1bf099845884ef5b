"""What a converter is given: one operator of the file, with its operands and options, and the graph so far."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Operator, Shape
from archsim.workloads.importers.common import UnsupportedError, reshaped, same_padding
from archsim.workloads.importers.composing.values import Activation, Constant, Value
from archsim.workloads.importers.tflite.conversion import HELD_AS, UNSIGNED_OFFSET, Conversion
from archsim.workloads.importers.tflite.file import FileOperator, FileTensor
from archsim.workloads.importers.tflite.fixed_point import round_away, scaling_by
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.elementwise import Clamp

_FUSED = {1: Clamp(0.0, inf), 2: Clamp(-1.0, 1.0), 3: Clamp(0.0, 6.0)}
_UNSUPPORTED_FUSED = {4: "TANH", 5: "SIGN_BIT"}
_SAME, _VALID = 0, 1
_IDLE_OPTIONS = (
    # The shapes say the same.
    "depth_multiplier",
    "num",
    "num_splits",
    "values_count",
    # TFLite Micro adds int16 in one way at all scales.
    "pot_scale_int16",
    # The bias's tensor gives its type.
    "quantized_bias_type",
    # For float inputs that LiteRT quantises as it runs. Here the quantiser does that.
    "asymmetric_quantize_inputs",
)


class Window(NamedTuple):
    pad: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]


class Call:
    """A `slot` is an operand's place. A converter works its result's shape out, since the input may be resized."""

    def __init__(self, conversion: Conversion, operator: FileOperator) -> None:
        self.conversion, self._operator = conversion, operator
        self._read_options = set(_IDLE_OPTIONS)
        self.kind, self.builder = operator.kind, conversion.builder
        self.sizes_follow, self.batch_growth = conversion.sizes_follow, conversion.batch_growth
        self.slots = range(len(operator.inputs))
        self.results = [conversion.file.tensors[index] for index in operator.outputs]
        self.compose = conversion.compose

    @property
    def result(self) -> FileTensor:
        return self.results[0]

    @property
    def result_type(self) -> DType:
        """As the Graph holds it."""
        return HELD_AS[self.result.dtype]

    @property
    def is_float(self) -> bool:
        return self.result_type is DType.FLOAT32

    @property
    def is_plain(self) -> bool:
        """Whether the result's values are real ones: floats, or whole numbers such as sizes."""
        return self.result_type in (DType.FLOAT32, DType.INT32)

    def has(self, slot: int) -> bool:
        return slot in self.slots and self._operator.inputs[slot] >= 0

    def operand(self, slot: int = 0) -> FileTensor:
        return self.conversion.file.tensors[self._operator.inputs[slot]]

    def value(self, slot: int = 0) -> str:
        return self.conversion.value(self._operator.inputs[slot])

    def is_constant(self, slot: int) -> bool:
        return self.conversion.is_constant(self._operator.inputs[slot])

    def given(self, slot: int = 0) -> Value:
        """For the composer. Values are as the Graph holds them, so a uint8 is an int8."""
        held = self.builder.tensors[self.value(slot)]
        dtype = "bool" if self.operand(slot).dtype == "bool" else held.dtype.value
        if held.is_constant and held.dtype is not DType.INT16:  # the composer would hold that as int32
            return Constant(held.value.reshape(self.shape(slot)).astype(dtype, copy=False))
        return Activation(held.name, self.shape(slot), dtype)

    def variable(self, slot: int) -> Value:
        """One that the operator goes on to change."""
        if not self.operand(slot).is_variable:
            raise UnsupportedError(f"needs {self.operand(slot).name} to be a variable")
        return self.given(slot)

    def assign(self, slot: int, value: Value) -> None:
        self.conversion.assign(self.operand(slot).name, self.compose.plain(value), self.operand(slot))

    def data(self, slot: int) -> np.ndarray:
        return self.conversion.data(self._operator.inputs[slot])

    def integers(self, slot: int) -> list[int]:
        return self.data(slot).ravel().tolist()

    def shape(self, slot: int = 0) -> Shape:
        """A scalar has no axes here, though the graph gives it one."""
        held = self.builder.shape(self.value(slot))
        return () if held == (1,) and not self.operand(slot).shape else held

    def quant(self, slot: int = 0) -> Quant:
        return _as_held(self.operand(slot))

    @property
    def result_quant(self) -> Quant:
        return _as_held(self.result)

    def option(self, key: str, default: int = 0) -> int:
        self._read_options.add(key)
        return int(self._operator.options.get(key, default))

    def real_option(self, key: str) -> float:
        self._read_options.add(key)
        return float(self._operator.options.get(key, 0))

    def text_option(self, key: str) -> str:
        self._read_options.add(key)
        text = self._operator.options[key].item() if key in self._operator.options else None
        return text.decode(errors="replace") if text else ""

    def list_option(self, key: str) -> list[int] | None:
        self._read_options.add(key)
        return self._operator.options[key].tolist() if key in self._operator.options else None

    def refuse_unread_options(self) -> None:
        for key, value in self._operator.options.items():
            if key not in self._read_options and value.any():
                raise UnsupportedError(f"has the option {key} = {value.tolist()}, which is not supported")

    def note(self, rule: str) -> None:
        self.conversion.rules.setdefault(rule, []).append(self.result.name)

    def window(self, kernel: Shape) -> Window:
        stride = self.option("stride_h"), self.option("stride_w")
        dilation = self.option("dilation_h_factor", 1), self.option("dilation_w_factor", 1)
        if min(stride + dilation) < 1:
            raise ValueError
        same = same_padding(self.shape()[1:3], kernel, stride, dilation)
        return Window({_SAME: tuple(same), _VALID: (0, 0, 0, 0)}[self.option("padding")], stride, dilation)

    def node(self, operator: Operator, inputs: Sequence[str], suffix: str = "") -> str:
        return self.builder.derive(operator, self.result.name + suffix, inputs)

    def shaped(self, x: str, shape: Sequence[int]) -> str:
        return reshaped(self.builder, x, shape or (1,))

    def fused(self) -> Clamp | None:
        """Its fused activation, with real bounds."""
        fused = self.option("fused_activation_function")
        if fused in _UNSUPPORTED_FUSED:
            raise UnsupportedError(f"has the unsupported fused_activation_function {_UNSUPPORTED_FUSED[fused]}")
        return _FUSED[fused] if fused else None

    def activated(self, operator: Operator, inputs: Sequence[str]) -> str:
        """The operator's last node, with its fused activation."""
        return self.clamped(operator, inputs, clamp) if (clamp := self.fused()) else self.node(operator, inputs)

    def to_result(self, factors: np.ndarray | float, input_zp: int = 0) -> Rescale:
        """To the result's type and zero point."""
        return Rescale(replace(scaling_by(factors, input_zp, self.result_quant.zero_point), out_dtype=self.result_type))

    def clamped(self, operator: Operator, inputs: Sequence[str], clamp: Clamp) -> str:
        """`clamp` has real bounds."""
        if not self.is_float:
            scale, zero_point = Quant(1, 0) if self.is_plain else self.result_quant
            steps = np.array([clamp.min_val, clamp.max_val], np.float32).clip(-1e9, 1e9) / np.float32(scale)
            stored = round_away(steps.astype(np.float64).clip(-(2**32), 2**32)) + zero_point
            clamp = Clamp(*self.result_type.saturate(stored).tolist())
        return self.node(clamp, [self.node(operator, inputs, ".linear")])


def _as_held(tensor: FileTensor) -> Quant:
    if not tensor.quant:
        raise UnsupportedError(f"needs a scale for {tensor.name}")
    if tensor.dtype == DType.INT16 and tensor.quant.zero_point:
        raise UnsupportedError(f"gives the int16 {tensor.name} a zero_point, which is not supported")
    if len(set(tensor.zero_points.tolist())) > 1:
        raise UnsupportedError(f"reads {tensor.name}, which has a zero_point for each channel")
    scale, zero_point = tensor.quant
    return Quant(scale, zero_point - UNSIGNED_OFFSET if tensor.is_unsigned else zero_point)
