"""Turns a float Graph into an int8 one, with a scale for each channel of weights and each activation.

Products always become integer. An operator with no integer form stays float, for the host, between a dequantize
and a quantize. Scales that the model came with are kept.
"""

from collections.abc import Callable
from functools import cache
from math import isfinite
from typing import Any

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Node, Quantisation, Tensor
from archsim.workloads.scaling import saturate, split_factor
from archsim_compiler.calibration import Ranges
from archsim_compiler.passes import SUMMED_AXES

_HEADROOM = 1 / 32
"""Of a range, added at each end for inputs unlike the samples. A clamp's bounds thus lie inside int8."""
_ADD_PRECISION = 256
"""How much finer than the finer operand the scale of a sum is."""
_NOMINAL_RANGE, _NOMINAL_WEIGHT_SCALE = (-8.0, 8.0), 2.0**-8
_KEEP_SCALE = ("reshape", "transpose", "slice", "gather", "max_pool2d", "clamp", "pad")
_AVERAGES = ("avg_pool2d", "global_avg_pool")


def quantise(graph: Graph, observe: Callable[[], Ranges] | None, bits: int = 8) -> Graph:
    """`observe` is called once, if some tensor has no scale of its own.

    Without it the result has the right structure for timing, and no weight is ever built.
    With 4 `bits`, weights and activations are still int8 tensors, but keep within -8 to 7.
    """
    return _Quantiser(graph, cache(observe) if observe else None, bits).run()


class _Quantiser:
    def __init__(self, graph: Graph, observe: Callable[[], Ranges] | None, bits: int) -> None:
        self._top = 2 ** (bits - 1) - 1
        self._graph, self._observe, self._builder = graph, observe, GraphBuilder(graph.name)
        # The forms in which each tensor of the float graph exists so far.
        self._int8: dict[str, tuple[str, Quantisation]] = {}
        self._plain: dict[str, str] = {}
        self._made_as_int8: set[str] = set()
        # A zero point doubles the work of a product of two activations, so their operands get none.
        self._symmetric: set[str] = set()
        for node in reversed(graph.nodes):
            if node.op == "matmul" or (node.op in _KEEP_SCALE and node.output in self._symmetric):
                self._symmetric.update(node.inputs)

    def run(self) -> Graph:
        graph, builder, float_ends = self._graph, self._builder, False
        for tensor in (graph.tensors[name] for name in graph.inputs):
            if tensor.dtype == "float32" and tensor.quantisation:
                self._keep(tensor.name, builder.input(tensor.name, tensor.shape, "int8"), tensor.quantisation)
            else:
                self._plain[tensor.name] = builder.input(tensor.name, tensor.shape, tensor.dtype, tensor.quantisation)
                float_ends |= tensor.dtype != "int32"
        for node in graph.nodes:
            self._convert(node)
        outputs = {
            name: self._int8[name][0] if name in self._made_as_int8 and not float_ends else self._as_plain(name)
            for name in graph.outputs
        }
        return builder.finish(builder.publish(outputs), graph.notes, state=graph.state, quantised=True)

    def _convert(self, node: Node) -> None:
        tensors, result = [self._graph.tensors[name] for name in node.inputs], self._graph.tensors[node.output]
        source = self._int8[node.inputs[0]][1] if node.inputs[0] in self._made_as_int8 else None
        if node.op == "dequantize":
            self._keep(
                node.output, self._as_plain(node.inputs[0]), Quantisation(node.attrs["scale"], node.attrs["zero_point"])
            )
        elif node.op == "quantize" and source == (node.attrs["scale"], node.attrs["zero_point"]):
            self._plain[node.output] = self._int8[node.inputs[0]][0]
        elif result.dtype != "float32":
            self._unchanged(node)
        elif node.op in SUMMED_AXES and tensors[1].is_constant and tensors[2].is_constant:
            self._weighted(node, tensors[1], tensors[2])
        elif node.op == "matmul":
            (a, left), (b, right) = map(self._as_int8, node.inputs)
            sums = self._derive(node, ".sums", [a, b], a_zp=left.zero_point, b_zp=right.zero_point)
            self._to_int8(sums, np.array([left.scale * right.scale]), node)
        elif node.op == "add" and self._is_residual(node):
            self._add(node)
        elif source and node.op in _AVERAGES:
            height, width = node.attrs.get("kernel") or tensors[0].shape[1:3]
            target = self._output_scale(node)
            scaling = _scaling(source.scale / (height * width * target.scale), source.zero_point, target.zero_point)
            self._keep(node.output, self._derive(node, "", [self._int8[node.inputs[0]][0]], **scaling), target)
        elif source and node.op in _KEEP_SCALE and result.quantisation in (None, source):
            stored = {
                key: _stored(node.attrs[key], source)
                for key in ("min_val", "max_val", "pad_const")
                if key in node.attrs
            }
            inputs = [self._int8[node.inputs[0]][0], *map(self._as_plain, node.inputs[1:])]
            self._keep(node.output, self._derive(node, "", inputs, **stored), source)
        else:
            self._unchanged(node)

    def _derive(self, node: Node, suffix: str, inputs: list[str], **attrs: Any) -> str:
        return self._builder.derive(node.op, node.output + suffix, inputs, **{**node.attrs, **attrs})

    def _keep(self, name: str, made: str, quantisation: Quantisation) -> None:
        self._int8[name] = made, quantisation
        self._made_as_int8.add(name)
        self._builder.describe(made, quantisation)

    def _unchanged(self, node: Node) -> None:
        self._plain[node.output] = self._derive(node, "", list(map(self._as_plain, node.inputs)))
        result = self._graph.tensors[node.output]
        if result.dtype == "float32" and result.quantisation:  # the model rounds here, whatever reads it
            self._keep(node.output, *self._as_int8(node.output))
            del self._plain[node.output]

    def _as_plain(self, name: str) -> str:
        """In the type that the float graph has."""
        if name not in self._plain:
            tensor = self._graph.tensors[name]
            if tensor.is_constant:
                self._plain[name] = self._builder.constant(
                    self._builder.fresh(name), tensor.shape, tensor.dtype, lambda: tensor.value
                )
            else:
                stored, quantisation = self._int8[name]
                self._plain[name] = self._builder.derive(
                    "dequantize", f"{name}.float", [stored], **quantisation._asdict()
                )
        return self._plain[name]

    def _as_int8(self, name: str) -> tuple[str, Quantisation]:
        if name not in self._int8:
            scale = self._scale(name)
            made = self._builder.derive(
                "quantize", f"{name}.int8", [self._as_plain(name)], ties="even", **scale._asdict()
            )
            self._builder.describe(made, scale)
            self._int8[name] = made, scale
        return self._int8[name]

    def _scale(self, name: str) -> Quantisation:
        tensor = self._graph.tensors[name]
        if tensor.quantisation:
            return tensor.quantisation
        low, high = _NOMINAL_RANGE
        if self._observe and tensor.is_constant:
            low, high = min(float(tensor.value.min()), 0), max(float(tensor.value.max()), 0)
        elif self._observe:
            low, high = self._observe()[name]
        if name in self._symmetric:
            return Quantisation((max(-low, high) or 1.0) / self._top, 0)
        margin = (high - low) * _HEADROOM or 1.0
        scale = (high - low + 2 * margin) / (2 * self._top + 1)
        return Quantisation(scale, round(-self._top - 1 - (low - margin) / scale))

    def _output_scale(self, node: Node) -> Quantisation:
        """What a following clamp cuts off needs no room, and a reshape may be where the model's own scale is."""
        name = node.output
        while not self._graph.tensors[name].quantisation and (reader := self._graph.sole_reader(name)):
            if reader.op not in ("clamp", "reshape", "transpose"):
                break
            name = reader.output
        return self._scale(name)

    def _weighted(self, node: Node, weights: Tensor, bias: Tensor) -> None:
        (x, source), builder = self._as_int8(node.inputs[0]), self._builder
        scales, zero_point = weights.quantisation or (self._weight_scales(node, weights, bias, source), 0)
        assert isinstance(scales, np.ndarray)
        sum_scales = source.scale * scales.ravel()
        room = max(2**31 - 1 - 255**2 * weights.size // bias.size, 2**30)  # some models saturate a dead channel's bias
        w = builder.constant(
            builder.fresh(f"{node.output}.w"), weights.shape, "int8",
            lambda: saturate(np.round(weights.value / scales.astype(np.float32)) + zero_point, "int8"),
        )  # fmt: skip
        b = builder.constant(
            builder.fresh(f"{node.output}.b"),
            bias.shape,
            "int32",
            lambda: np.round(bias.value / sum_scales).clip(-room, room).astype(np.int32),
        )
        sums = self._derive(node, ".sums", [x, w, b], input_zp=source.zero_point, weight_zp=zero_point)
        self._to_int8(sums, sum_scales, node)

    def _weight_scales(self, node: Node, weights: Tensor, bias: Tensor, source: Quantisation) -> np.ndarray:
        summed = SUMMED_AXES[node.op]
        shape = [1 if axis in summed else size for axis, size in enumerate(weights.shape)]
        if not self._observe and self._top == 127:
            return np.full(shape, _NOMINAL_WEIGHT_SCALE)
        largest = np.abs(weights.value).max(summed, keepdims=True).astype(np.float64)
        # Batch norm can leave a channel with tiny weights and a large bias, which must still fit int32.
        scales = np.maximum(largest / self._top, np.abs(bias.value).reshape(shape) / (source.scale * 2**29))
        return np.where(scales > 1e-30, scales, _NOMINAL_WEIGHT_SCALE * 1e-6)

    def _is_residual(self, node: Node) -> bool:
        shapes = {self._graph.tensors[name].shape for name in node.inputs}
        if len(shapes) > 1 or len(node.inputs) > 2 or not self._made_as_int8.issuperset(node.inputs):
            return False
        finer, coarser = sorted(float(self._int8[name][1].scale) for name in node.inputs)
        return coarser < finer * 2**12

    def _add(self, node: Node) -> None:
        operands = [self._int8[name] for name in node.inputs]
        common = min(scale for _, (scale, _) in operands) / _ADD_PRECISION
        widened = [
            self._builder.derive(
                "rescale", f"{node.output}.term{index}", [x], **_scaling([scale / common], zero_point, 0, "int32")
            )
            for index, (x, (scale, zero_point)) in enumerate(operands)
        ]
        self._to_int8(self._derive(node, ".sums", widened), np.array([common]), node)

    def _to_int8(self, sums: str, scales: np.ndarray, node: Node) -> None:
        target = self._output_scale(node)
        scaling = _scaling(scales / target.scale, 0, target.zero_point) | {
            "per_channel": len(scales) > 1,
            "channel_axis": -1,
        }
        if self._top < 127:
            wide = self._builder.derive("rescale", f"{node.output}.wide", [sums], **scaling)
            made = self._builder.derive("clamp", node.output, [wide], min_val=-self._top - 1, max_val=self._top)
        else:
            made = self._builder.derive("rescale", node.output, [sums], **scaling)
        self._keep(node.output, made, target)


def _scaling(factors: Any, input_zp: int, output_zp: int, out_dtype: str = "int8") -> dict[str, Any]:
    multiplier, shift = split_factor(factors)
    zero_points = {"input_zp": input_zp, "output_zp": output_zp, "out_dtype": out_dtype, "double_round": True}
    return {"multiplier": multiplier.tolist(), "shift": shift.tolist(), **zero_points}


def _stored(real: float, quantisation: Quantisation) -> int:
    steps = round(real / quantisation.scale) + quantisation.zero_point if isfinite(real) else real
    return int(min(max(steps, -128), 127))
