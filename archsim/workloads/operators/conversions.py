"""From one number format or scale to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from archsim.workloads.dtypes import SMALL_FLOATS, DType, Quant
from archsim.workloads.graph import Operator, Tensor, TensorType
from archsim.workloads.operators.checks import (
    POSITIVE,
    axis_of,
    only,
    operands,
    require,
    same,
    scaled_type,
    whole,
    zero_points,
)
from archsim.workloads.scaling import Scaling


def _check_quant(scale: float, zero_point: int) -> None:
    require(isinstance(scale, float) and 1e-38 < scale < 1e38, "needs a positive scale")
    zero_points(zero_point=zero_point)


@dataclass(frozen=True)
class Rescale(Operator):
    """From integers of one scale to integers of another."""

    kind = "rescale"

    scaling: Scaling
    channel_axis: int = -1

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs)
        if isinstance(self.scaling.multiplier, tuple) and len(self.scaling.multiplier) > 1:
            is_last = axis_of(x, self.channel_axis, "channel_axis") == len(x.shape) - 1
            require(is_last, "needs channel_axis to be the last axis")
            return TensorType(x.shape, scaled_type(self.scaling, channels=x.shape[-1]))
        return TensorType(x.shape, scaled_type(self.scaling))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.scaling.apply(inputs[0].astype(np.int64) - self.scaling.input_zp)


@dataclass(frozen=True)
class Quantize(Operator):
    """From float32 to int8. ONNX rounds ties to even, and TFLite away from zero."""

    kind = "quantize"

    scale: float
    zero_point: int
    ties: Literal["even", "away"]

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32)
        require(self.ties in ("even", "away"), "needs ties to be even or away")
        _check_quant(self.scale, self.zero_point)
        return TensorType(x.shape, DType.INT8)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return _quantised(inputs[0], Quant(self.scale, self.zero_point), self.ties, DType.INT8)


@dataclass(frozen=True)
class QuantizeToInt16(Operator):
    """From float32, as TFLite does it: with no zero point, and ties away from zero."""

    kind = "quantize_to_int16"

    scale: float

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        _check_quant(self.scale, 0)
        return TensorType(only(inputs, DType.FLOAT32).shape, DType.INT16)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return _quantised(inputs[0], Quant(self.scale, 0), "away", DType.INT16)


def _quantised(x: np.ndarray, quant: Quant, ties: str, dtype: DType) -> np.ndarray:
    if np.isnan(x).any():
        raise OverflowError(f"a value is not a number, which {dtype} cannot hold")
    with np.errstate(over="ignore"):  # an infinity saturates
        steps = (x / np.float32(quant.scale)).astype(np.float64)
    rounded = np.round(steps) if ties == "even" else np.trunc(steps + np.copysign(0.5, steps))
    return dtype.saturate(rounded + quant.zero_point)


@dataclass(frozen=True)
class Dequantize(Operator):
    """From int8 to float32."""

    kind = "dequantize"

    scale: float
    zero_point: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.INT8)
        _check_quant(self.scale, self.zero_point)
        return TensorType(x.shape, DType.FLOAT32)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return Quant(self.scale, self.zero_point).real(inputs[0]).astype(np.float32)


@dataclass(frozen=True)
class Cast(Operator):
    """To the nearest value of another format. `DType.cast` has the rules."""

    kind = "cast"

    dtype: DType

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        return TensorType(only(inputs).shape, DType.of(self.dtype))

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        return DType.of(self.dtype).cast(x.astype(np.int8) if x.dtype.name == DType.INT4 else x)


@dataclass(frozen=True)
class RoundTo(Operator):
    """Float32 values, rounded to those of a small float type, which has its name in ml_dtypes."""

    kind = "round_to"

    format: str
    saturates: bool = True
    """If not, a value beyond the type's range becomes an infinity, or a NaN where it has none."""

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.FLOAT32)
        require(str(self.format) in SMALL_FLOATS, f"needs a format among {list(SMALL_FLOATS)}")
        return TensorType(x.shape, x.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        import ml_dtypes

        small = getattr(ml_dtypes, self.format)
        most = SMALL_FLOATS[self.format] if self.saturates else np.inf
        with np.errstate(all="ignore"):
            return inputs[0].clip(-most, most).astype(small).astype(np.float32)


@dataclass(frozen=True)
class Unpack(Operator):
    """Weights from int4 or int8 codes, times a scale for each `group` of them. The result has the scales' type.

    The first axis is the outputs. The others, taken as one, are cut into groups, of which the last may be short.
    The scales are [outputs, groups].
    """

    kind = "unpack"

    group: int

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        codes, scales = operands(inputs, (None, None), (None, 2))
        require(codes.dtype in (DType.INT4, DType.INT8), f"needs {codes.name} as int4 or int8, not {codes.dtype}")
        whole("group", self.group, POSITIVE)
        outputs, terms = codes.shape[0], codes.size // codes.shape[0]
        same("numbers of scales", scales.shape, (outputs, -(-terms // self.group)))
        return TensorType(codes.shape, scales.dtype)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        codes, scales = inputs
        rows = codes.reshape(len(codes), -1).astype(np.float32)
        scale_of_each = scales.astype(np.float32).repeat(self.group, axis=1)[:, : rows.shape[1]]
        return DType.of(scales.dtype).cast(rows * scale_of_each).reshape(codes.shape)


@dataclass(frozen=True)
class FlipSign(Operator):
    """Between uint8 and int8, whose stored values lie 128 apart."""

    kind = "flip_sign"

    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        x = only(inputs, DType.INT8, DType.UINT8)
        return TensorType(x.shape, DType.UINT8 if x.dtype is DType.INT8 else DType.INT8)

    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        (x,) = inputs
        flipped = x.view(np.uint8) ^ 0x80
        return flipped.view(np.uint8 if x.dtype == np.int8 else np.int8)
