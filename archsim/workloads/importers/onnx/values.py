"""What a name in an ONNX graph stands for during import, and how the Graph holds each element type."""

from dataclasses import dataclass

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Shape
from archsim.workloads.importers.common import UnsupportedError

FLOATS = ("float32", "float16", "bfloat16", "float64")
WIDE_INTEGERS = ("int32", "int64")
NARROW_LIMITS = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int2": (-2, 1),
    "uint2": (0, 3),
}
"""The integers that quantised models store."""


def held_as(dtype: str) -> DType:
    if dtype in FLOATS:
        return DType.FLOAT32
    if dtype in WIDE_INTEGERS:
        return DType.INT32
    if dtype in NARROW_LIMITS:
        return DType.INT8
    raise UnsupportedError(f"has a tensor of type {dtype}, which is not supported")


def offset_of(dtype: str) -> int:
    """How much lower the Graph's values are than ONNX's: a uint8 is held as the int8 that is 128 less."""
    return 128 if dtype == "uint8" else 0


@dataclass(frozen=True)
class Constant:
    """If it came through a DequantizeLinear, `scale` has each element's scale, and `zero_point` is that for int8."""

    array: np.ndarray
    scale: np.ndarray | None = None
    zero_point: int = 0

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> str:
        return "string" if self.array.dtype.kind in "OSU" else self.array.dtype.name

    def held(self) -> np.ndarray:
        """Its values as the Graph holds them."""
        dtype = held_as(self.dtype)
        if not self.array.size:
            raise UnsupportedError(f"has an empty tensor of shape {list(self.shape)}, which is not supported")
        if dtype.is_float:
            return self.array.astype(dtype.numpy, copy=False)
        values = self.array.astype(np.int64) - offset_of(self.dtype)
        if (dtype.saturate(values) != values).any():
            raise UnsupportedError(f"has {self.dtype} values beyond the range of {dtype}, which is not supported")
        return np.asarray(values, dtype.numpy)


def real(values: float | np.ndarray) -> Constant:
    return Constant(np.asarray(values, np.float32))


@dataclass(frozen=True)
class Activation:
    """A tensor of the Graph. `shape` and `dtype` are those that ONNX sees."""

    tensor: str
    shape: Shape
    dtype: str
    channels_last: bool = False
    """Whether the tensor is NHWC, where ONNX sees NCHW or NCL."""


Value = Constant | Activation
