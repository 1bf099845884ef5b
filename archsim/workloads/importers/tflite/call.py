"""What a converter is given: one operator of the file, with its operands and options, and the graph so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf
from typing import NamedTuple

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Operator, Shape
from archsim.workloads.importers.common import UnsupportedError, reshaped, same_padding
from archsim.workloads.importers.tflite.file import FileOperator, FileTensor, TfliteFile
from archsim.workloads.importers.tflite.fixed_point import round_away
from archsim.workloads.operators.elementwise import Clamp

UNSIGNED_OFFSET = 128
"""uint8 tensors are held as int8, with this taken off their values and zero points."""

_FUSED = {1: Clamp(0.0, inf), 2: Clamp(-1.0, 1.0), 3: Clamp(0.0, 6.0)}
_UNSUPPORTED_FUSED = {4: "TANH", 5: "SIGN_BIT"}
_SAME, _VALID = 0, 1
_IDLE_OPTIONS = (
    # The shapes say the same.
    "depth_multiplier",
    "num",
    "num_splits",
    "values_count",
    # For int16, which is refused, and for a bias's type, which its tensor gives.
    "pot_scale_int16",
    "quantized_bias_type",
    # For float inputs that LiteRT quantises as it runs. Here the quantiser does that.
    "asymmetric_quantize_inputs",
)


@dataclass
class Conversion:
    file: TfliteFile
    builder: GraphBuilder
    sizes_follow: bool
    """Whether the sizes that the file fixes change with the input's."""
    batch_growth: Fraction = Fraction(1)
    made: dict[int, str] = field(default_factory=dict)
    """The graph's name for each tensor of the file."""
    rules: dict[str, list[str]] = field(default_factory=dict)
    """What was done about fixed sizes, and where."""

    def data(self, index: int) -> np.ndarray:
        tensor = self.file.tensors[index]
        if index in self.made and self.builder.tensors[self.made[index]].is_constant:
            return self.builder.tensors[self.made[index]].value
        if tensor.data is None:
            raise UnsupportedError(f"needs {tensor.name} to be a dense constant")
        return (tensor.data ^ UNSIGNED_OFFSET).view(np.int8) if tensor.is_unsigned else tensor.data

    def value(self, index: int) -> str:
        if index not in self.made:
            tensor, data = self.file.tensors[index], np.atleast_1d(self.data(index))
            if data.dtype.name not in (DType.INT8, DType.INT32, DType.FLOAT32):
                raise UnsupportedError(f"reads {tensor.name}, of the unsupported type {tensor.dtype}")
            if len(tensor.scales) > 1:
                raise UnsupportedError(f"reads {tensor.name}, which has a scale for each channel")
            self.made[index] = self.builder.literal(tensor.name, data)
        return self.made[index]


class Window(NamedTuple):
    pad: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]


class Call:
    """A `slot` is an operand's place. A converter works its result's shape out, since the input may be resized."""

    def __init__(self, conversion: Conversion, operator: FileOperator) -> None:
        self._conversion, self._operator = conversion, operator
        self._read_options = set(_IDLE_OPTIONS)
        self.kind, self.builder = operator.kind, conversion.builder
        self.sizes_follow, self.batch_growth = conversion.sizes_follow, conversion.batch_growth
        self.slots = range(len(operator.inputs))
        self.results = [conversion.file.tensors[index] for index in operator.outputs]
        self.result = self.results[0]
        self.is_float = self.result.dtype == DType.FLOAT32

    def has(self, slot: int) -> bool:
        return slot in self.slots and self._operator.inputs[slot] >= 0

    def operand(self, slot: int = 0) -> FileTensor:
        return self._conversion.file.tensors[self._operator.inputs[slot]]

    def value(self, slot: int = 0) -> str:
        return self._conversion.value(self._operator.inputs[slot])

    def data(self, slot: int) -> np.ndarray:
        return self._conversion.data(self._operator.inputs[slot])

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

    def list_option(self, key: str) -> list[int] | None:
        self._read_options.add(key)
        return self._operator.options[key].tolist() if key in self._operator.options else None

    def refuse_unread_options(self) -> None:
        for key, value in self._operator.options.items():
            if key not in self._read_options and value.any():
                raise UnsupportedError(f"has the option {key} = {value.tolist()}, which is not supported")

    def note(self, rule: str) -> None:
        self._conversion.rules.setdefault(rule, []).append(self.result.name)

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

    def activated(self, operator: Operator, inputs: Sequence[str]) -> str:
        """The operator's last node, with its fused activation."""
        fused = self.option("fused_activation_function")
        if fused in _UNSUPPORTED_FUSED:
            raise UnsupportedError(f"has the unsupported fused_activation_function {_UNSUPPORTED_FUSED[fused]}")
        return self.clamped(operator, inputs, _FUSED[fused]) if fused else self.node(operator, inputs)

    def clamped(self, operator: Operator, inputs: Sequence[str], clamp: Clamp) -> str:
        """`clamp` has real bounds."""
        if not self.is_float:
            scale, zero_point = self.result_quant
            steps = np.array([clamp.min_val, clamp.max_val], np.float32).clip(-1e9, 1e9) / np.float32(scale)
            beyond_int8 = 2**10
            stored = round_away(steps.astype(np.float64).clip(-beyond_int8, beyond_int8)) + zero_point
            clamp = Clamp(*DType.INT8.saturate(stored).tolist())
        return self.node(clamp, [self.node(operator, inputs, ".linear")])


def _as_held(tensor: FileTensor) -> Quant:
    if not tensor.quant:
        raise UnsupportedError(f"needs a scale for {tensor.name}")
    if len(set(tensor.zero_points.tolist())) > 1:
        raise UnsupportedError(f"reads {tensor.name}, which has a zero_point for each channel")
    scale, zero_point = tensor.quant
    return Quant(scale, zero_point - UNSIGNED_OFFSET if tensor.is_unsigned else zero_point)
