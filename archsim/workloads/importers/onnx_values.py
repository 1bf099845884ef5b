"""ONNX values during import: constants, and tensors in either layout with what is known of their quantisation."""

from dataclasses import dataclass, replace

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Quantisation, Shape
from archsim.workloads.importers.common import UnsupportedError, reshaped, transposed

_STORED_RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int4": (-8, 7), "uint4": (0, 15)}


@dataclass(frozen=True)
class Constant:
    """`scale` and `zero_point` say how `array` was stored, if it came through a DequantizeLinear."""

    array: np.ndarray
    scale: np.ndarray | None = None
    zero_point: int = 0

    @property
    def shape(self) -> Shape:
        return self.array.shape


@dataclass(frozen=True)
class Activation:
    """Holds real values, even where ONNX sees integers of the type `stored_as`."""

    tensor: str
    shape: Shape
    """As ONNX sees it."""
    channels_last: bool = False
    stored_as: tuple[str, Quantisation] | None = None


Value = Constant | Activation


def as_image(shape: Shape) -> Shape:
    """NCHW or NCL as NHWC."""
    if len(shape) not in (3, 4):
        raise UnsupportedError(f"has an input of {len(shape)} dimensions, and only 1-D and 2-D images are supported")
    return shape[0], *(*shape[2:], 1)[:2], shape[1]


def dequantised(array: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, axis: int) -> Constant:
    if scale.ndim > 1:
        raise UnsupportedError("is quantised in blocks")
    per_axis = [-1 if each == axis % max(array.ndim, 1) else 1 for each in range(array.ndim)] if scale.size > 1 else []
    zeros = zero_point.astype(np.int64).reshape(per_axis if zero_point.size > 1 else [])
    scale = scale.astype(np.float64).reshape(per_axis)
    real = (scale * (array.astype(np.int64) - zeros)).astype(np.float32)
    if array.dtype.name not in _STORED_RANGES or zeros.min() != zeros.max():
        return Constant(real)  # the quantiser chooses afresh
    return Constant(real, np.broadcast_to(scale, array.shape), int(zeros.min()) - 128 * (array.dtype == np.uint8))


class Values:
    """Moves values between layouts only when an operator asks."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._moved: dict[str, str] = {}

    def literal(self, array: np.ndarray) -> str:
        return self._builder.literal(
            "constant", np.atleast_1d(array).astype(np.float32 if array.dtype.kind == "f" else np.int32)
        )

    def plain(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self.literal(value.array)
        if not value.channels_last:
            return value.tensor
        if value.tensor not in self._moved:
            self._moved[value.tensor] = reshaped(
                self._builder, transposed(self._builder, value.tensor, [0, 3, 1, 2]), value.shape
            )
        return self._moved[value.tensor]

    def image(self, value: Value, rank: int | None = None) -> str:
        """In NHWC, after broadcasting to `rank` dimensions."""
        shape = (1,) * ((rank or 0) - len(value.shape)) + value.shape
        batch, height, width, channels = as_image(shape)
        if isinstance(value, Constant):
            return self.literal(value.array.reshape(batch, channels, height, width).transpose(0, 2, 3, 1))
        if value.channels_last and shape == value.shape:
            return value.tensor
        return transposed(
            self._builder, reshaped(self._builder, self.plain(value), (batch, channels, height, width)), [0, 2, 3, 1]
        )

    def made(self, tensor: str, image_rank: int | None = None) -> Activation:
        shape = self._builder.shape(tensor)
        if image_rank is None:
            return Activation(tensor, shape)
        return Activation(tensor, (shape[0], shape[3], *shape[1:3])[:image_rank], channels_last=True)

    def quantised(self, value: Activation, scale: np.ndarray, zero_point: np.ndarray) -> Activation:
        """Tell the quantiser which scale the model chose for this tensor."""
        dtype, tensor = zero_point.dtype.name, value.tensor
        quantisation = self._quantisation(scale, zero_point)
        if dtype.endswith("4"):
            low, high = (quantisation.scale * (bound - quantisation.zero_point) for bound in _STORED_RANGES[dtype])
            tensor = self._builder.derive("clamp", f"{tensor}.{dtype}", [tensor], min_val=low, max_val=high)
        elif self._builder.tensors[tensor].quantisation not in (None, quantisation) or self._builder.is_input(tensor):
            tensor = self._builder.derive(
                "reshape", f"{tensor}.{dtype}", [tensor], new_shape=list(self._builder.shape(tensor))
            )
        self._builder.describe(tensor, quantisation)
        return replace(value, tensor=tensor, stored_as=(dtype, quantisation))

    def real(self, value: Value, scale: np.ndarray, zero_point: np.ndarray | None, axis: int = 1) -> Value:
        """What a DequantizeLinear gives."""
        if isinstance(value, Constant):
            return dequantised(value.array, scale, np.zeros((), np.int8) if zero_point is None else zero_point, axis)
        tensor, dtype = (
            value.tensor,
            value.stored_as[0] if value.stored_as else self._builder.tensors[value.tensor].dtype,
        )
        wanted = self._quantisation(
            scale, np.zeros((), "uint8" if dtype == "uint8" else "int8") if zero_point is None else zero_point
        )
        if value.stored_as and value.stored_as[1] == wanted:
            return replace(value, stored_as=None)
        if value.stored_as:
            tensor = self._builder.derive(
                "quantize", f"{tensor}.stored", [tensor], ties="even", **value.stored_as[1]._asdict()
            )
        elif dtype == "uint8":
            tensor = self._builder.derive("flip_sign", f"{tensor}.int8", [tensor])
        tensor = self._builder.derive("dequantize", f"{tensor}.real", [tensor], **wanted._asdict())
        return replace(value, tensor=tensor, stored_as=None)

    def output(self, value: Value) -> str:
        tensor = self.plain(value)
        if isinstance(value, Activation) and value.stored_as:
            dtype, quantisation = value.stored_as
            tensor = self._builder.derive(
                "quantize", f"{tensor}.stored", [tensor], ties="even", **quantisation._asdict()
            )
            return self._builder.derive("flip_sign", tensor, [tensor]) if dtype == "uint8" else tensor
        return tensor

    @staticmethod
    def _quantisation(scale: np.ndarray, zero_point: np.ndarray) -> Quantisation:
        if scale.size > 1 or zero_point.dtype.name not in _STORED_RANGES:
            raise UnsupportedError(
                f"has {zero_point.dtype.name} activations with {scale.size} scales; one 8-bit or 4-bit is supported"
            )
        return Quantisation(float(scale.item()), int(zero_point.item()) - 128 * (zero_point.dtype == np.uint8))
