"""Integer arithmetic on tensors, written with Python's signs. Each sign adds a node."""

from dataclasses import dataclass, replace

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator
from archsim.workloads.importers.tflite.call import Call
from archsim.workloads.importers.tflite.fixed_point import scaling_by
from archsim.workloads.operators.conversions import Cast, Rescale
from archsim.workloads.operators.elementwise import Add, Clamp, Less, Mul, Shift, Sub


@dataclass(frozen=True)
class Whole:
    """A tensor of integers. The signs want int32 or int64, and a number or an array takes the tensor's type."""

    call: Call
    tensor: str

    @property
    def dtype(self) -> DType:
        return self.call.builder.tensors[self.tensor].dtype

    def then(self, operator: Operator, *others: "Operand") -> "Whole":
        operands = [each if isinstance(each, Whole) else self.constant(each) for each in others]
        tensors = [self.tensor, *(each.tensor for each in operands)]
        return Whole(self.call, self.call.node(operator, tensors, f".{operator.kind}"))

    def constant(self, values: int | np.ndarray) -> "Whole":
        array = np.atleast_1d(values).astype(self.dtype.numpy)
        return Whole(self.call, self.call.builder.literal(f"{self.call.result.name}.constant", array))

    def cast(self, dtype: DType) -> "Whole":
        """It saturates."""
        return self if self.dtype is dtype else self.then(Cast(dtype))

    def clipped(self, least: int = DType.INT32.limits[0], most: int = DType.INT32.limits[1]) -> "Whole":
        return self.then(Clamp(least, most))

    def scaled(self, factor: float, dtype: DType = DType.INT32, input_zp: int = 0, output_zp: int = 0) -> "Whole":
        """With TFLite's two roundings."""
        return self.then(Rescale(replace(scaling_by(factor, input_zp, output_zp), out_dtype=dtype)))

    def is_below(self, bound: "Operand") -> "Whole":
        return self.then(Less(), bound)

    def signs(self) -> "Whole":
        """-1 or 1, which 0 has too."""
        return self.is_below(0) * -2 + 1

    def __add__(self, other: "Operand") -> "Whole":
        return self.then(Add(), other)

    def __sub__(self, other: "Operand") -> "Whole":
        return self.then(Sub(), other)

    def __mul__(self, other: "Operand") -> "Whole":
        return self.then(Mul(), other)

    def __lshift__(self, bits: "Operand") -> "Whole":
        return self.then(Shift(), bits)

    def __rshift__(self, bits: "Operand") -> "Whole":
        return self.then(Shift(), bits * -1)


Operand = Whole | int | np.ndarray
