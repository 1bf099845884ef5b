"""A file on its way to a Graph: what each of its tensors and variables has become so far."""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant
from archsim.workloads.importers.tflite.file import FileTensor, TfliteFile
from archsim.workloads.operators.conversions import FlipSign

UNSIGNED_OFFSET = 128
"""uint8 tensors are held as int8, with this taken off their values and zero points."""
HELD_AS = {
    **dict.fromkeys(("int8", "uint8"), DType.INT8),
    **dict.fromkeys(("int32", "int64", "bool"), DType.INT32),
    "int16": DType.INT16,
    "float32": DType.FLOAT32,
}


@dataclass
class Conversion:
    file: TfliteFile
    compose: Composer
    sizes_follow: bool
    """Whether the sizes that the file fixes change with the input's."""
    carries_state: bool
    """Whether the variables are inputs and outputs. If not, they have the values of a first run."""
    batch_growth: Fraction = Fraction(1)
    made: dict[int, str] = field(default_factory=dict)
    """The graph's name for each tensor of the file."""
    rules: dict[str, list[str]] = field(default_factory=dict)
    """What was done about fixed sizes, and where."""
    handles: dict[str, str] = field(default_factory=dict)
    """For each tensor that stands for a variable, the variable's name."""
    variables: dict[str, tuple[str, FileTensor]] = field(default_factory=dict)
    """The graph's tensor that each variable holds now, and a tensor of the file that describes it."""

    @property
    def builder(self) -> GraphBuilder:
        return self.compose.builder

    def is_constant(self, index: int) -> bool:
        if index in self.made:
            return self.builder.tensors[self.made[index]].is_constant
        return self.file.tensors[index].data is not None and not self.file.tensors[index].is_variable

    def data(self, index: int) -> np.ndarray:
        tensor = self.file.tensors[index]
        if index in self.made and self.is_constant(index):
            return self.builder.tensors[self.made[index]].value
        if tensor.data is None:
            raise UnsupportedError(f"needs {tensor.name} to be a constant")
        return (tensor.data ^ UNSIGNED_OFFSET).view(np.int8) if tensor.is_unsigned else tensor.data

    def value(self, index: int) -> str:
        tensor = self.file.tensors[index]
        if tensor.is_variable and index not in self.made:
            return self.variable(tensor.name, tensor)
        if index not in self.made:
            data = np.atleast_1d(self.data(index))
            if tensor.dtype not in HELD_AS:
                raise UnsupportedError(f"reads {tensor.name}, of the unsupported type {tensor.dtype}")
            if len(tensor.scales) > 1:
                raise UnsupportedError(f"reads {tensor.name}, which has a scale for each channel")
            is_held_narrower = data.dtype.name in ("int64", "bool")
            self.made[index] = self.builder.literal(tensor.name, Constant(data).held() if is_held_narrower else data)
        return self.made[index]

    def input(self, name: str, tensor: FileTensor, shape: Shape) -> str:
        if tensor.dtype not in HELD_AS:
            raise UnsupportedError(f"include {tensor.name}, of the unsupported type {tensor.dtype}")
        if len(tensor.scales) > 1:
            raise UnsupportedError(f"include {tensor.name}, which has a scale for each channel")
        dtype = DType.UINT8 if tensor.is_unsigned else HELD_AS[tensor.dtype]
        made = self.builder.input(self.builder.fresh(name), shape, dtype, tensor.quant)
        return self.builder.derive(FlipSign(), f"{made}.int8", [made]) if tensor.is_unsigned else made

    def output(self, made: str, tensor: FileTensor) -> str:
        if tensor.is_unsigned:
            made = self.builder.derive(FlipSign(), tensor.name, [made])
        self.builder.describe(made, tensor.quant)
        return made

    def variable(self, name: str, tensor: FileTensor) -> str:
        """Before anything is assigned to it, it holds real zeros."""
        if name not in self.variables:
            shape = tensor.shape or (1,)
            if self.carries_state:
                made = self.input(name, tensor, (int(shape[0] * self.batch_growth), *shape[1:]))
            else:
                zero = tensor.quant.zero_point - UNSIGNED_OFFSET * tensor.is_unsigned if tensor.quant else 0
                made = self.builder.literal(name, np.full(shape, zero, HELD_AS[tensor.dtype].numpy))
            self.assign(name, made, tensor)
        return self.variables[name][0]

    def assign(self, name: str, made: str, tensor: FileTensor) -> None:
        self.variables[name] = made, tensor

    def folded(self, name: str) -> str:
        """A constant, for a tensor that is worked out from constants alone, as shapes are."""

        def value_of(each: str) -> np.ndarray:
            writer = None if self.builder.tensors[each].is_constant else self.builder.writer(each)
            if writer is None:
                return self.builder.tensors[each].value
            return writer.operator.reference(list(map(value_of, writer.inputs)))

        return name if self.builder.tensors[name].is_constant else self.builder.literal(name, value_of(name))
