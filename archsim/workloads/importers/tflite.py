"""TFLite models: int8, the old uint8, and float. Integer operators round as TFLite Micro's do."""

from collections.abc import Callable
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Quantisation
from archsim.workloads.importers import common, tflite_file, tflite_tables
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.tflite_file import FileOperator, TfliteFile
from archsim.workloads.importers.tflite_tables import away, split
from archsim.workloads.scaling import Scaling

_FUSED = {0: (-inf, inf), 1: (0.0, inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_RELUS = {"RELU": _FUSED[1], "RELU_N1_TO_1": _FUSED[2], "RELU6": _FUSED[3]}
_FUNCTIONS = {"LOGISTIC": "sigmoid", "TANH": "tanh", "HARD_SWISH": "hard_swish", "LEAKY_RELU": "leaky_relu"}
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
_ADD_HEADROOM = 20
_POOL_HEADROOM = 6
"""Bits that make two roundings of an average equal one."""


def read_tflite(path: Path) -> Graph:
    return _Importer(tflite_file.read(path), path).run()


def _scaling(factor: Any, input_zp: int, output_zp: int, out_dtype: str = "int8") -> dict[str, Any]:
    multiplier, exponent = split(factor)
    zero_points = {"input_zp": input_zp, "output_zp": output_zp, "out_dtype": out_dtype, "double_round": True}
    return {"multiplier": multiplier.tolist(), "shift": (31 - exponent).tolist(), **zero_points}


class _Importer:
    """uint8 tensors are held as int8, with 128 taken off their values and zero points."""

    def __init__(self, file: TfliteFile, path: Path) -> None:
        self._file, self._path = file, path
        self._builder = GraphBuilder(path.stem, str(path))
        self._made: dict[int, str] = {}
        self._op = FileOperator("", [], [], None)

    def run(self) -> Graph:
        place = "its inputs"
        try:
            for index in self._file.inputs:
                self._input(index)
            for number, operator in enumerate(self._file.operators):
                self._op, place = operator, f"node {number} ({operator.kind})"
                self._convert()
            place = "its outputs"
            outputs = {self._file.tensors[index].name: self._output(index) for index in self._file.outputs}
        except InputError:
            raise
        except UnsupportedError as error:
            raise InputError(f"{self._path}: {place} {error}. docs/workloads.md lists what archsim reads.") from None
        except tflite_file.DAMAGE:
            raise InputError(f"{self._path}: the model is corrupted at {place}. Export it again.") from None
        weighted = (each for each in self._file.operators if each.kind in _WEIGHTED)
        has_integers = all(self._file.tensors[each.outputs[0]].dtype != "float32" for each in weighted)
        return self._builder.finish(self._builder.publish(outputs), quantised=has_integers)

    def _input(self, index: int) -> None:
        tensor = self._file.tensors[index]
        if unknown := [axis for axis in tensor.unknown_axes if axis and tensor.shape[axis] == 1]:
            raise InputError(
                f"{self._path}: axis {unknown[0]} of the input {tensor.name} has no size. Export it with one."
            )
        if tensor.dtype not in ("int8", "uint8", "float32", "int32"):
            raise UnsupportedError(f"include {tensor.name}, of the unsupported type {tensor.dtype}")
        name = self._builder.input(
            self._builder.fresh(tensor.name), tensor.shape or (1,), tensor.dtype, self._stored(index)
        )
        self._made[index] = (
            self._builder.derive("flip_sign", f"{name}.int8", [name]) if tensor.dtype == "uint8" else name
        )

    def _output(self, index: int) -> str:
        tensor, made = self._file.tensors[index], self._value(index)
        name = self._builder.derive("flip_sign", tensor.name, [made]) if tensor.dtype == "uint8" else made
        self._builder.describe(name, self._stored(index))
        return name

    def _convert(self) -> None:
        if self._op.kind not in _CONVERTERS:
            raise UnsupportedError("is not supported")
        for index in self._op.outputs:
            if (tensor := self._file.tensors[index]).dtype not in ("int8", "uint8", "float32"):
                raise UnsupportedError(f"gives {tensor.name} in the unsupported type {tensor.dtype}")
        made = _CONVERTERS[self._op.kind](self)
        for index, name in zip(self._op.outputs, [made] if isinstance(made, str) else made, strict=True):
            shape = self._file.tensors[index].shape or self._builder.shape(name)
            self._made[index] = (
                name if self._builder.tensors[name].is_constant else common.reshaped(self._builder, name, shape)
            )

    # Operands of the current operator.

    def _stored(self, index: int) -> Quantisation | None:
        tensor = self._file.tensors[index]
        if tensor.dtype == "float32" or not len(tensor.scales) or not tensor.scales[0] > 0:
            return None
        return Quantisation(float(tensor.scales[0]), int(tensor.zero_points[0]) if len(tensor.zero_points) else 0)

    def _q(self, index: int) -> Quantisation:
        tensor = self._file.tensors[index]
        if not (stored := self._stored(index)):
            raise UnsupportedError(f"needs a scale for {tensor.name}")
        return stored._replace(zero_point=stored.zero_point - 128 * (tensor.dtype == "uint8"))

    def _data(self, slot: int) -> np.ndarray:
        index = self._op.inputs[slot]
        tensor = self._file.tensors[index]
        if index in self._made and self._builder.tensors[self._made[index]].is_constant:
            return self._builder.tensors[self._made[index]].value
        if tensor.data is None:
            raise UnsupportedError(f"needs {tensor.name} to be a dense constant")
        return (tensor.data ^ 0x80).view(np.int8) if tensor.dtype == "uint8" else tensor.data

    def _value(self, index: int) -> str:
        if index not in self._made:
            data = np.atleast_1d(self._data(self._op.inputs.index(index)))
            self._made[index] = self._builder.literal(self._file.tensors[index].name, data)
        return self._made[index]

    def _x(self, slot: int = 0) -> str:
        return self._value(self._op.inputs[slot])

    def _qx(self, slot: int = 0) -> Quantisation:
        return self._q(self._op.inputs[slot])

    @property
    def _qy(self) -> Quantisation:
        return self._q(self._op.outputs[0])

    @property
    def _result(self) -> tflite_file.FileTensor:
        return self._file.tensors[self._op.outputs[0]]

    @property
    def _is_float(self) -> bool:
        return self._result.dtype == "float32"

    def _node(self, op: str, inputs: list[str], suffix: str = "", /, **attrs: Any) -> str:
        return self._builder.derive(op, self._result.name + suffix, inputs, **attrs)

    def _activated(self, op: str, inputs: list[str], bounds: tuple[float, float] | None = None, /, **attrs: Any) -> str:
        """The operator's last node, with its fused activation."""
        if (
            bounds is None
            and (bounds := _FUSED.get(self._op.options.FusedActivationFunction() if self._op.options else 0)) is None
        ):
            raise UnsupportedError("has an unsupported fused activation")
        if bounds == _FUSED[0]:
            return self._node(op, inputs, **attrs)
        low, high = bounds
        if not self._is_float:
            steps = np.array(bounds, np.float32).clip(-1e9, 1e9) / np.float32(self._qy.scale)
            low, high = (away(steps.astype(np.float64).clip(-999, 999)) + self._qy.zero_point).clip(-128, 127).tolist()
        return self._node("clamp", [self._node(op, inputs, ".linear", **attrs)], min_val=low, max_val=high)

    def _window(self, kernel: tuple[int, ...], dilates: bool = False) -> dict[str, list[int]]:
        options = self._op.options
        stride = [options.StrideH(), options.StrideW()]
        dilation = [options.DilationHFactor(), options.DilationWFactor()] if dilates else [1, 1]
        if min(stride + dilation) < 1:
            raise ValueError
        same = common.same_padding(self._builder.shape(self._x())[1:3], kernel, stride, dilation)
        return {"pad": [0] * 4 if options.Padding() else same, "stride": stride, "dilation": dilation}

    # Operators.

    def _weighted(self, op: str, x: str, w: np.ndarray, outputs: int, **attrs: Any) -> str:
        stored = self._file.tensors[self._op.inputs[1]]
        has_bias = len(self._op.inputs) > 2 and self._op.inputs[2] >= 0
        bias = (self._data(2) if has_bias else np.zeros(outputs)).astype(np.float32 if self._is_float else np.int32)
        if self._is_float and w.dtype == np.int8:  # dynamic-range quantisation: only the weights are integers
            scales = stored.scales.reshape(
                w.shape[2:] if op == "depthwise_conv2d" and len(stored.scales) > 1 else (-1, *[1] * (w.ndim - 1))
            )
            w = (scales * (w.astype(np.int32) - self._qx(1).zero_point)).astype(np.float32)
        operands = [x, self._builder.literal(stored.name, w), self._builder.literal(f"{stored.name}.bias", bias)]
        if self._is_float:
            return self._activated(op, operands, **attrs)
        zero_points = {"input_zp": self._qx().zero_point, "weight_zp": self._qx(1).zero_point}
        sums = self._node(op, operands, ".sums", **attrs, **zero_points)
        scaling = _scaling(self._qx().scale * stored.scales / self._qy.scale, 0, self._qy.zero_point)
        return self._activated("rescale", [sums], per_channel=len(stored.scales) > 1, channel_axis=-1, **scaling)

    def _conv(self) -> str:
        w = self._data(1)
        groups = self._builder.shape(self._x())[3] // w.shape[3]
        return self._weighted("conv2d", self._x(), w, len(w), groups=groups, **self._window(w.shape[1:3], dilates=True))

    def _depthwise(self) -> str:
        w, channels = self._data(1), self._builder.shape(self._x())[3]
        kernel = w.reshape(*w.shape[1:3], channels, -1)
        return self._weighted(
            "depthwise_conv2d", self._x(), kernel, w.shape[3], **self._window(w.shape[1:3], dilates=True)
        )

    def _fully_connected(self) -> str:
        w, x = self._data(1), self._x()
        if self._builder.shape(x)[-1] != w.shape[1]:
            x = common.reshaped(self._builder, x, [prod(self._builder.shape(x)) // w.shape[1], w.shape[1]])
        return self._weighted("fully_connected", x, w, len(w))

    def _batch_matmul(self) -> str:
        operands = []
        for slot, flipped in enumerate((self._op.options.AdjX(), self._op.options.AdjY())):
            shape = self._builder.shape(self._x(slot))
            x = common.reshaped(self._builder, self._x(slot), [prod(shape[:-2]), *shape[-2:]])
            operands.append(common.transposed(self._builder, x, [0, 2, 1]) if flipped else x)
        if self._builder.shape(operands[1])[0] == 1:  # one right operand for the whole batch
            *rows, terms = self._builder.shape(operands[0])
            operands[0] = common.reshaped(self._builder, operands[0], [1, prod(rows), terms])
        if self._is_float:
            return self._node("matmul", operands)
        sums = self._node("matmul", operands, ".sums", a_zp=self._qx(0).zero_point, b_zp=self._qx(1).zero_point)
        return self._node(
            "rescale",
            [sums],
            **_scaling([self._qx(0).scale * self._qx(1).scale / self._qy.scale], 0, self._qy.zero_point),
        )

    def _arithmetic(self) -> str:
        op = self._op.kind.lower()
        if self._is_float:
            return self._activated(op, [self._x(0), self._x(1)])
        a, b = self._qx(0), self._qx(1)
        if op == "mul":
            factors, headroom, step = [1.0, 1.0], 0, a.scale * b.scale
        else:
            common_scale = 2 * max(a.scale, b.scale)
            factors, headroom = [a.scale / common_scale, b.scale / common_scale], _ADD_HEADROOM
            step = common_scale / 2**headroom
        terms = [
            self._node(
                "rescale",
                [self._x(slot)],
                f".term{slot}",
                left_shift=headroom,
                **_scaling([factor], q.zero_point, 0, "int32"),
            )
            for slot, (factor, q) in enumerate(zip(factors, (a, b), strict=True))
        ]
        return self._activated(
            "rescale", [self._node(op, terms, ".wide")], **_scaling([step / self._qy.scale], 0, self._qy.zero_point)
        )

    def _pool(self) -> str:
        x, kernel = self._x(), (self._op.options.FilterHeight(), self._op.options.FilterWidth())
        window: dict[str, Any] = {"kernel": list(kernel), **self._window(kernel)}
        offset = 128 * (self._result.dtype == "uint8")  # which rounds as the unsigned values do
        if self._op.kind == "MAX_POOL_2D":
            return self._activated("max_pool2d", [x], **window)
        if any(window["pad"]):
            return self._activated("padded_avg_pool2d", [x], offset=offset, **window)
        scaling = {"left_shift": _POOL_HEADROOM, **_scaling(1 / (prod(kernel) << _POOL_HEADROOM), -offset, -offset)}
        is_global = kernel == self._builder.shape(x)[1:3]
        attrs = ({} if is_global else window) | ({} if self._is_float else scaling)
        return self._activated("global_avg_pool" if is_global else "avg_pool2d", [x], **attrs)

    def _mean(self) -> str:
        shape, scaling = self._builder.shape(self._x()), None
        axes = {axis % len(shape) for axis in self._data(1).ravel().tolist()}
        if not self._is_float:
            count, (multiplier, exponent) = (
                prod(shape[axis] for axis in axes),
                map(int, split(self._qx().scale / self._qy.scale)),
            )
            bits = min(count.bit_length() - 1, 32, 31 + exponent)
            scaling = Scaling(
                multiplier=((multiplier << bits) // count,),
                shift=(31 - exponent + bits,),
                input_zp=self._qx().zero_point,
                output_zp=self._qy.zero_point,
            )
        return common.mean_over(self._builder, self._x(), sorted(axes), self._result.name, scaling)

    def _quantize(self) -> str:
        if self._builder.tensors[self._x()].dtype == "float32":
            return self._node("quantize", [self._x()], ties="away", **self._qy._asdict())
        if self._qx() == self._qy:
            return self._x()
        return self._node(
            "rescale",
            [self._x()],
            **_scaling([self._qx().scale / self._qy.scale], self._qx().zero_point, self._qy.zero_point),
        )

    def _dequantize(self) -> str:
        source = self._file.tensors[self._op.inputs[0]]
        if source.dtype == "float16":
            return self._builder.literal(self._result.name, np.atleast_1d(self._data(0)).astype(np.float32))
        if len(source.scales) > 1:
            raise UnsupportedError("has a scale for each channel")
        if source.data is not None:
            values = self._qx().scale * (self._data(0).astype(np.int32) - self._qx().zero_point)
            return self._builder.literal(self._result.name, np.atleast_1d(values).astype(np.float32))
        return self._node("dequantize", [self._x()], **self._qx()._asdict())

    def _relu(self) -> str:
        bounds = _RELUS[self._op.kind]
        if self._is_float:
            return self._node("clamp", [self._x()], min_val=bounds[0], max_val=bounds[1])
        factor = float(np.float32(self._qx().scale) / np.float32(self._qy.scale))
        return self._activated(
            "rescale", [self._x()], bounds, **_scaling([factor], self._qx().zero_point, self._qy.zero_point)
        )

    def _function(self) -> str:
        kind, options = self._op.kind, self._op.options
        if self._is_float:
            coefficients = {"alpha": float(options.Alpha())} if kind == "LEAKY_RELU" else {}
            return self._node("function", [self._x()], name=_FUNCTIONS[kind], **coefficients)
        if self._result.dtype == "uint8" and kind in ("LOGISTIC", "TANH"):
            raise UnsupportedError("is not supported in uint8")
        entries = self._builder.literal(
            f"{self._result.name}.table", tflite_tables.table(kind, self._qx(), self._qy, options)
        )
        return self._node("table", [self._x(), entries])

    def _softmax(self) -> str:
        x, beta = self._x(), self._op.options.Beta()
        if self._is_float:
            x = (
                x
                if beta == 1
                else self._node("mul", [x, self._builder.literal("beta", np.array([beta], np.float32))], ".scaled")
            )
            return self._node("function", [x], name="softmax")
        multiplier, exponent = map(int, split(min(beta * self._qx().scale * 2**26, 2**31 - 1)))
        return self._node("tflite_softmax", [x], multiplier=multiplier, left_shift=exponent)

    def _pad(self) -> str:
        given = len(self._op.inputs) > 2 and self._op.inputs[2] >= 0
        value = self._data(2).item() if given else 0.0 if self._is_float else self._qy.zero_point
        return self._node("pad", [self._x()], padding=self._data(1).tolist(), pad_const=value)

    def _concat(self) -> str:
        parts = [self._x(slot) for slot in range(len(self._op.inputs))]
        if self._op.kind == "PACK":
            axis = self._op.options.Axis() % len(self._result.shape)
            shape = [1 if each == axis else size for each, size in enumerate(self._result.shape)]
            parts = [common.reshaped(self._builder, part, shape) for part in parts]
        for slot, part in enumerate(parts) if not self._is_float else ():
            if (q := self._qx(slot)) != self._qy:  # TFLite rescales in float32, and only for uint8
                ratio, shift = (
                    np.float32(q.scale) * (np.float32(1) / np.float32(self._qy.scale)),
                    128 * (self._result.dtype == "uint8"),
                )
                steps = (np.arange(-128, 128) + shift).astype(np.float32) * ratio - np.float32(
                    q.zero_point + shift
                ) * ratio
                entries = (away(steps.astype(np.float64)) + self._qy.zero_point).clip(-128, 127).astype(np.int8)
                parts[slot] = self._node(
                    "table", [part, self._builder.literal(f"{part}.table", entries)], f".part{slot}"
                )
        if len(parts) == 1:
            return parts[0]
        bounds = _FUSED[0] if self._op.kind == "PACK" else None
        return self._activated("concat", parts, bounds, axis=self._op.options.Axis())

    def _split(self) -> list[str]:
        x = self._x(1 if self._op.kind == "SPLIT" else 0)
        rank, kind = len(self._builder.shape(x)), self._op.kind
        axis = (self._op.options.Axis() if kind == "UNPACK" else self._data(0 if kind == "SPLIT" else 2).item()) % rank
        parts, start = [], 0
        for result in (self._file.tensors[index] for index in self._op.outputs):
            size = 1 if kind == "UNPACK" else result.shape[axis]
            parts.append(common.sliced(self._builder, x, {axis: slice(start, start + size)}, result.name))
            start += size
        return parts

    def _slice(self) -> str:
        parts, options = {}, self._op.options
        if self._op.kind == "SLICE":
            for axis, (start, size) in enumerate(zip(self._data(1).tolist(), self._data(2).tolist(), strict=True)):
                parts[axis] = slice(start, None if size < 0 else start + size)
        elif options.EllipsisMask() or options.NewAxisMask() or options.Offset():
            raise UnsupportedError("has an ellipsis, a new axis or an offset")
        else:
            for axis, (start, stop, step) in enumerate(
                zip(*(self._data(slot).tolist() for slot in (1, 2, 3)), strict=True)
            ):
                start, stop = (
                    None if mask >> axis & 1 else at
                    for mask, at in ((options.BeginMask(), start), (options.EndMask(), stop))
                )
                is_index = options.ShrinkAxisMask() >> axis & 1
                parts[axis] = slice(start, (start or 0) + 1 or None) if is_index else slice(start, stop, step)
        return common.sliced(self._builder, self._x(), parts, self._result.name)

    def _resize(self) -> str:
        x, size, options = self._x(), self._data(1).ravel().tolist(), self._op.options
        corners, centres = bool(options and options.AlignCorners()), bool(options and options.HalfPixelCenters())
        if self._op.kind == "RESIZE_BILINEAR":
            return self._node(
                "resize", [x], size=size, grid="corners" if corners else "centres" if centres else "origin"
            )
        rows = {}
        for axis, new in zip((1, 2), size, strict=True):
            old, ends = self._builder.shape(x)[axis], corners and new > 1
            at = (np.arange(new, dtype=np.float32) + np.float32(centres / 2)) * (
                np.float32(old - ends) / np.float32(new - ends)
            )
            rows[axis] = np.minimum(away(at.astype(np.float64)) if corners else np.floor(at), old - 1)
        return common.picked(self._builder, x, rows, self._result.name)

    def _transpose(self) -> str:
        return common.transposed(self._builder, self._x(), self._data(1).tolist(), self._result.name)

    def _reshape(self) -> str:
        return common.reshaped(self._builder, self._x(), self._result.shape, self._result.name)


_CONVERTERS: dict[str, Callable[[_Importer], str | list[str]]] = {
    "CONV_2D": _Importer._conv,
    "DEPTHWISE_CONV_2D": _Importer._depthwise,
    "FULLY_CONNECTED": _Importer._fully_connected,
    "BATCH_MATMUL": _Importer._batch_matmul,
    "MEAN": _Importer._mean,
    "QUANTIZE": _Importer._quantize,
    "DEQUANTIZE": _Importer._dequantize,
    "SOFTMAX": _Importer._softmax,
    "TRANSPOSE": _Importer._transpose,
    **dict.fromkeys(("ADD", "SUB", "MUL"), _Importer._arithmetic),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _Importer._pool),
    **dict.fromkeys(_RELUS, _Importer._relu),
    **dict.fromkeys(_FUNCTIONS, _Importer._function),
    **dict.fromkeys(("PAD", "PADV2"), _Importer._pad),
    **dict.fromkeys(("CONCATENATION", "PACK"), _Importer._concat),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _Importer._split),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _Importer._slice),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _Importer._resize),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _Importer._reshape),
}
