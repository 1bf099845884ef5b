"""Turns a float Graph into an int8 one: per-channel weights, and min-max activations."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np

from archsim.errors import CompileError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Node, Quantisation, Tensor
from archsim.workloads.operators import every_value
from archsim.workloads.scaling import saturate, split_factor

Ranges = Mapping[str, tuple[float, float]]

_HEADROOM = 1 / 32
"""Of a range, added at each end for inputs unlike the samples. A clamp's bounds thus lie inside int8."""
_ADD_PRECISION = 256
"""How much finer than the finer operand the scale of a sum is."""
_NOMINAL_RANGE, _NOMINAL_WEIGHT_SCALE = (-8.0, 8.0), 2.0**-8
_SUMMED_AXES = {"conv2d": (1, 2, 3), "depthwise_conv2d": (0, 1), "fully_connected": (1,)}
_KEEP_SCALE = ("reshape", "transpose", "max_pool2d")


def seeded_sample(graph: Graph) -> dict[str, np.ndarray]:
    """Noise over the whole range of each input."""
    generator = np.random.default_rng(0)
    sample = {}
    for name in graph.inputs:
        scale, zero_point = graph.tensors[name].quantisation or _covering(*_NOMINAL_RANGE)
        stored = generator.integers(-128, 128, graph.tensors[name].shape)
        sample[name] = (scale * (stored - zero_point)).astype(np.float32)
    return sample


def observe(graph: Graph, samples: Iterable[Mapping[str, np.ndarray]]) -> Ranges:
    ranges: dict[str, tuple[float, float]] = {}
    for sample in samples:
        for name, value in every_value(graph, sample):
            low, high = ranges.get(name, (0.0, 0.0))
            ranges[name] = min(low, _rounded(value.min())), max(high, _rounded(value.max()))
    return ranges


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")  # so that the last bits of a BLAS library do not show in the result


def _covering(low: float, high: float) -> Quantisation:
    margin = (high - low) * _HEADROOM or 1.0
    scale = (high - low + 2 * margin) / 255
    return Quantisation(scale, round(-128 - (low - margin) / scale))


def quantise(graph: Graph, ranges: Ranges | None) -> Graph:
    """Without ranges the result has the right structure for timing, and no weight is ever built."""
    return _Quantiser(graph, ranges).run()


class _Quantiser:
    def __init__(self, graph: Graph, ranges: Ranges | None) -> None:
        self._graph = graph
        self._ranges = ranges
        self._builder = GraphBuilder(graph.name)
        self._scales: dict[str, Quantisation] = {}

    def run(self) -> Graph:
        graph = self._graph
        for name in graph.inputs:
            self._scales[name] = graph.tensors[name].quantisation or _covering(*_NOMINAL_RANGE)
            self._builder.input(name, graph.tensors[name].shape, "int8", self._scales[name])
        for node in graph.nodes:
            self._convert(node)
            self._builder.describe(node.output, self._scales[node.output])
        return self._builder.finish(graph.outputs, graph.notes)

    def _convert(self, node: Node) -> None:
        source = self._scales[node.inputs[0]]
        keeps_scale = node.op in (*_KEEP_SCALE, "clamp")
        target = self._scales[node.output] = source if keeps_scale else self._output_scale(node)
        if node.op in _SUMMED_AXES:
            self._weighted(node, source)
        elif node.op == "add":
            self._add(node)
        elif node.op == "clamp":
            bounds = {key: _stored(node.attrs[key], target) for key in ("min_val", "max_val")}
            self._builder.node(node.op, node.output, node.inputs, node.name, **bounds)
        elif node.op in ("avg_pool2d", "global_avg_pool"):
            height, width = node.attrs.get("kernel") or self._graph.tensors[node.inputs[0]].shape[1:3]
            scaling = _scaling(source.scale / (height * width * target.scale), source.zero_point, target.zero_point)
            self._builder.node(node.op, node.output, node.inputs, node.name, **node.attrs, **scaling)
        elif keeps_scale:
            self._builder.node(node.op, node.output, node.inputs, node.name, **node.attrs)
        else:
            raise CompileError(f"{self._graph.name}: node {node.name} ({node.op}) cannot be quantised.")

    def _output_scale(self, node: Node) -> Quantisation:
        """What a following clamp cuts off needs no room."""
        reader = self._graph.sole_reader(node.output)
        observed = reader.output if reader and reader.op == "clamp" else node.output
        return _covering(*(_NOMINAL_RANGE if self._ranges is None else self._ranges[observed]))

    def _weighted(self, node: Node, source: Quantisation) -> None:
        weights, bias = (self._graph.tensors[name] for name in node.inputs[1:])
        scales = self._weight_scales(weights, _SUMMED_AXES[node.op])
        sum_scales = source.scale * scales.ravel()
        self._builder.constant(
            weights.name, weights.shape, "int8", lambda: saturate(np.round(weights.value / scales), "int8")
        )
        self._builder.constant(
            bias.name, bias.shape, "int32", lambda: saturate(np.round(bias.value / sum_scales), "int32")
        )
        zero_points = {"input_zp": source.zero_point, "weight_zp": 0}
        sums = self._builder.node(node.op, f"{node.output}.sums", node.inputs, **node.attrs, **zero_points)
        self._to_int8(sums, sum_scales, node.output)

    def _weight_scales(self, weights: Tensor, summed: tuple[int, ...]) -> np.ndarray:
        if self._ranges is None:
            shape = [1 if axis in summed else size for axis, size in enumerate(weights.shape)]
            return np.full(shape, _NOMINAL_WEIGHT_SCALE)
        largest = np.abs(weights.value).max(summed, keepdims=True).astype(np.float64)
        return np.where(largest > 0, largest / 127, _NOMINAL_WEIGHT_SCALE)

    def _add(self, node: Node) -> None:
        operands = [self._scales[name] for name in node.inputs]
        common = min(operand.scale for operand in operands) / _ADD_PRECISION
        widened = [
            self._builder.node(
                "rescale", f"{node.output}.term{index}", [name], **_scaling([scale / common], zero_point, 0, "int32")
            )
            for index, (name, (scale, zero_point)) in enumerate(zip(node.inputs, operands, strict=True))
        ]
        self._to_int8(self._builder.node("add", f"{node.output}.sums", widened), np.array([common]), node.output)

    def _to_int8(self, sums: str, scales: np.ndarray, output: str) -> None:
        target = self._scales[output]
        scaling = _scaling(scales / target.scale, 0, target.zero_point)
        self._builder.node("rescale", output, [sums], per_channel=len(scales) > 1, channel_axis=-1, **scaling)


def _scaling(factors: Any, input_zp: int, output_zp: int, out_dtype: str = "int8") -> dict[str, Any]:
    multiplier, shift = split_factor(factors)
    return {
        "multiplier": multiplier.tolist(),
        "shift": shift.tolist(),
        "input_zp": input_zp,
        "output_zp": output_zp,
        "out_dtype": out_dtype,
        "double_round": True,
    }


def _stored(real: float, quantisation: Quantisation) -> int:
    steps = round(real / quantisation.scale) + quantisation.zero_point if isfinite(real) else real
    return int(min(max(steps, -128), 127))
