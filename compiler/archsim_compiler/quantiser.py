"""Turns a float Graph into an int8 one, with a scale for each channel of weights and each activation.

Products always become integer. Any operator that is not named here stays float, for the host, between a Dequantize
and a Quantize. Scales that the model came with are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from math import isfinite, prod
from typing import NamedTuple

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Node, Operator, Tensor
from archsim.workloads.operators.conversions import Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Add, Clamp
from archsim.workloads.operators.layout import Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d
from archsim.workloads.operators.products import Matmul, Weighted
from archsim.workloads.scaling import Scaling
from archsim_compiler.calibration import Ranges
from archsim_compiler.scales import (
    ADD_PRECISION,
    MOST_ADD_RATIO,
    MOST_GAIN,
    NOMINAL_RANGE,
    NOMINAL_WEIGHT_SCALE,
    finite,
    int8_quant,
    least_weight_scales,
    stored_bias,
    weight_scales,
)

_KEEP_SCALE = (Reshape, Transpose, Slice, Gather, MaxPool2d, Clamp, Pad)


def quantise(graph: Graph, observe: Callable[[], Ranges] | None, bits: int = 8) -> Graph:
    """`observe` is called once, if some tensor has no scale of its own.

    Without it the result has the right structure for timing, and no weight is ever built.
    With 4 `bits`, weights and activations are still int8 tensors, but keep within -8 to 7.
    """
    return _Quantiser(graph, cache(observe) if observe else None, bits).run()


class _Stored(NamedTuple):
    """The int8 form of a float tensor."""

    tensor: str
    scale: float
    zero_point: int

    @property
    def quant(self) -> Quant:
        return Quant(self.scale, self.zero_point)

    def nearest(self, real: float) -> int:
        steps = round(real / self.scale) + self.zero_point if isfinite(real) else real
        least, most = DType.INT8.limits
        return int(min(max(steps, least), most))

    def meaning(self, stored: int) -> float:
        return self.scale * (stored - self.zero_point)


class _Quantiser:
    def __init__(self, graph: Graph, observe: Callable[[], Ranges] | None, bits: int) -> None:
        self._top = 2 ** (bits - 1) - 1
        self._graph, self._observe, self._builder = graph, observe, GraphBuilder(graph.name)
        # The forms in which each tensor of the float graph exists so far.
        self._int8: dict[str, _Stored] = {}
        self._plain: dict[str, str] = {}
        self._made_as_int8: set[str] = set()
        # Those whose int8 form is not an approximation, because the model itself stored them so.
        self._exact: set[str] = set()
        # A zero point doubles the work of a product of two activations, so their operands get none.
        self._symmetric: set[str] = set()
        for node in reversed(graph.nodes):
            passes_it_on = isinstance(node.operator, _KEEP_SCALE) and node.output in self._symmetric
            if isinstance(node.operator, Matmul) or passes_it_on:
                self._symmetric.update(node.inputs)

    def run(self) -> Graph:
        graph, builder = self._graph, self._builder
        gives_int8 = not graph.keeps_types
        for tensor in (graph.tensors[name] for name in graph.inputs):
            if tensor.dtype.is_float and tensor.quantisation:
                self._keep(tensor.name, builder.input(tensor.name, tensor.shape, DType.INT8), tensor.quantisation)
            else:
                self._plain[tensor.name] = builder.input(tensor.name, tensor.shape, tensor.dtype, tensor.quantisation)
                gives_int8 &= tensor.dtype is DType.INT32  # indices, such as tokens
        for node in graph.nodes:
            self._convert(node)
        outputs = {
            name: self._int8[name].tensor if gives_int8 and name in self._made_as_int8 else self._as_plain(name)
            for name in graph.outputs
        }
        made = builder.finish(builder.publish(outputs))
        return replace(graph, tensors=made.tensors, nodes=made.nodes, outputs=made.outputs, quantised=True)

    def _convert(self, node: Node) -> None:
        operands, result = self._graph.operands(node), self._graph.tensors[node.output]
        source = self._int8[operands[0].name] if operands and operands[0].name in self._made_as_int8 else None
        match operator := node.operator:
            case Dequantize(scale=scale, zero_point=zero_point):
                self._keep(node.output, self._as_plain(node.inputs[0]), Quant(scale, zero_point))
                self._exact.add(node.output)
            case Quantize(scale=scale, zero_point=zero_point) if source and source.quant == (scale, zero_point):
                self._plain[node.output] = source.tensor
            case _ if not result.dtype.is_float:
                self._unchanged(node)
            case Weighted() if all(each.is_constant for each in operands[1:]):
                self._weighted(node, operator)
            case Matmul():
                a, b = map(self._as_int8, node.inputs)
                product = Matmul(a_zp=a.zero_point, b_zp=b.zero_point)
                self._narrow(node, self._sums(node, product, [a.tensor, b.tensor]), np.array([a.scale * b.scale]))
            case Add() if self._is_residual(node):
                self._add(node)
            case AvgPool2d() | GlobalAvgPool() if source:
                self._average(node, operator, source)
            case _ if source and (on_integers := self._at_same_scale(node, source)):
                inputs = [source.tensor, *map(self._as_plain, node.inputs[1:])]
                self._keep(node.output, self._builder.derive(on_integers, node.output, inputs), source.quant)
                if node.inputs[0] in self._exact:
                    self._exact.add(node.output)
            case _:
                self._unchanged(node)

    def _keep(self, name: str, made: str, quant: Quant) -> None:
        """The float tensor `name` is made as the int8 one `made`."""
        self._int8[name] = _Stored(made, float(quant.scale), quant.zero_point)
        self._made_as_int8.add(name)
        self._builder.describe(made, quant)

    def _unchanged(self, node: Node) -> None:
        inputs = [self._as_plain(name) for name in node.inputs]
        self._plain[node.output] = self._builder.derive(node.operator, node.output, inputs)
        result = self._graph.tensors[node.output]
        if result.dtype.is_float and result.quantisation:  # the model rounds here, whatever reads it
            self._as_int8(node.output)
            self._made_as_int8.add(node.output)
            del self._plain[node.output]

    def _as_plain(self, name: str) -> str:
        """In the type that the float graph has."""
        if name not in self._plain:
            tensor, builder = self._graph.tensors[name], self._builder
            if tensor.is_constant:
                made = builder.constant(builder.fresh(name), tensor.shape, tensor.dtype, lambda: tensor.value)
                builder.tensors[made] = replace(builder.tensors[made], is_learned=tensor.is_learned)
            else:
                stored = self._int8[name]
                made = builder.derive(Dequantize(stored.scale, stored.zero_point), f"{name}.float", [stored.tensor])
            self._plain[name] = made
        return self._plain[name]

    def _as_int8(self, name: str) -> _Stored:
        if name not in self._int8:
            quant = self._own_scale(name) or self._chosen_scale(name)
            rounding = Quantize(float(quant.scale), quant.zero_point, ties="even")
            made = self._builder.derive(rounding, f"{name}.int8", [self._as_plain(name)])
            self._builder.describe(made, quant)
            self._int8[name] = _Stored(made, rounding.scale, rounding.zero_point)
        return self._int8[name]

    def _own_scale(self, name: str) -> Quant | None:
        """The model's scale for this tensor, if nothing sees it before it is rounded to one."""
        reader = self._graph.sole_reader(name)
        if reader and isinstance(reader.operator, Quantize):
            return self._graph.tensors[name].quantisation or Quant(reader.operator.scale, reader.operator.zero_point)
        return self._graph.tensors[name].quantisation

    def _chosen_scale(self, name: str) -> Quant:
        tensor = self._graph.tensors[name]
        low, high = NOMINAL_RANGE
        if self._observe and tensor.is_constant:
            values = finite(self._graph, tensor)
            low, high = min(float(values.min()), 0), max(float(values.max()), 0)
        elif self._observe:
            low, high = self._observe()[name]
        return int8_quant(low, high, self._top, name in self._symmetric)

    def _scale_setter(self, node: Node) -> str:
        """The tensor whose scale a node's result takes.

        What a following clamp cuts off needs no room, and the model's own scale may come after a reshape.
        """
        name = node.output
        while not self._own_scale(name) and (reader := self._graph.sole_reader(name)):
            if not isinstance(reader.operator, Clamp | Reshape | Transpose):
                break
            name = reader.output
        return name

    def _output_scale(self, node: Node, step: float) -> Quant:
        """`step` is the scale of the sums from which the result is made."""
        name = self._scale_setter(node)
        if own := self._own_scale(name):
            return own
        chosen = self._chosen_scale(name)
        return chosen._replace(scale=max(float(chosen.scale), step / MOST_GAIN))

    def _at_same_scale(self, node: Node, source: _Stored) -> Operator | None:
        """The node's operator for stored values, if those can hold its result."""
        operator, own = node.operator, self._own_scale(node.output)
        if not isinstance(operator, _KEEP_SCALE) or own not in (None, source.quant):
            return None
        least, most = map(source.meaning, DType.INT8.limits)
        # The values that the operator may put in its result, besides those of its input.
        added: list[float] = []
        if isinstance(operator, Clamp):
            added = [max(operator.min_val, least), min(operator.max_val, most)]
            operator = Clamp(source.nearest(operator.min_val), source.nearest(operator.max_val))
        elif isinstance(operator, Pad):
            added = [operator.pad_const]
            operator = replace(operator, pad_const=source.nearest(operator.pad_const))
        if own:  # the model rounds and saturates them in the same way
            return operator
        allowed_steps = 0.001 if node.inputs[0] in self._exact else 0.501
        errors = [abs(source.meaning(source.nearest(value)) - value) / source.scale for value in added]
        return operator if all(error <= allowed_steps for error in errors) else None

    def _weighted(self, node: Node, operator: Weighted) -> None:
        _, weights, bias = self._graph.operands(node)
        x, builder = self._as_int8(node.inputs[0]), self._builder
        quant = weights.quantisation or Quant(self._weight_scales(operator, weights, bias, x.scale), 0)
        scales = np.asarray(quant.scale)
        sum_scales = x.scale * scales.ravel()

        def stored_weights() -> np.ndarray:
            return DType.INT8.saturate(np.round(weights.value / scales.astype(np.float32)) + quant.zero_point)

        make_bias = partial(stored_bias, weights, bias, sum_scales)
        inputs = [
            x.tensor,
            builder.constant(builder.fresh(f"{node.output}.w"), weights.shape, DType.INT8, stored_weights),
            builder.constant(builder.fresh(f"{node.output}.b"), bias.shape, DType.INT32, make_bias),
        ]
        on_integers = replace(operator, input_zp=x.zero_point, weight_zp=quant.zero_point)
        self._narrow(node, self._sums(node, on_integers, inputs), sum_scales)

    def _weight_scales(self, operator: Weighted, weights: Tensor, bias: Tensor, input_scale: float) -> np.ndarray:
        shape = [1 if axis in operator.summed_axes else size for axis, size in enumerate(weights.shape)]
        if not self._observe and self._top == 127:
            return np.full(shape, NOMINAL_WEIGHT_SCALE)
        least = least_weight_scales(finite(self._graph, bias), input_scale)
        return weight_scales(finite(self._graph, weights), operator.summed_axes, self._top, least)

    def _is_residual(self, node: Node) -> bool:
        """Whether an Add has two int8 operands of one shape, whose scales are near enough."""
        shapes = {tensor.shape for tensor in self._graph.operands(node)}
        if len(shapes) > 1 or len(node.inputs) > 2 or not self._made_as_int8.issuperset(node.inputs):
            return False
        finer, coarser = sorted(self._int8[name].scale for name in node.inputs)
        return coarser < finer * MOST_ADD_RATIO

    def _add(self, node: Node) -> None:
        terms = [self._int8[name] for name in node.inputs]
        common = min(term.scale for term in terms) / ADD_PRECISION
        widened = []
        for index, term in enumerate(terms):
            widen = Rescale(Scaling.by(term.scale / common, term.zero_point, 0, DType.INT32))
            widened.append(self._builder.derive(widen, f"{node.output}.term{index}", [term.tensor]))
        self._narrow(node, self._sums(node, Add(), widened), np.array([common]))

    def _average(self, node: Node, pool: AvgPool2d | GlobalAvgPool, source: _Stored) -> None:
        count = prod(pool.kernel if isinstance(pool, AvgPool2d) else self._builder.shape(source.tensor)[1:3])
        target = self._output_scale(node, source.scale / count)
        scaling = Scaling.by(source.scale / (count * target.scale), source.zero_point, target.zero_point)
        made = self._builder.derive(replace(pool, scaling=scaling), node.output, [source.tensor])
        self._keep(node.output, made, target)

    def _sums(self, node: Node, operator: Operator, inputs: Sequence[str]) -> str:
        return self._builder.derive(operator, f"{node.output}.sums", inputs)

    def _narrow(self, node: Node, sums: str, scales: np.ndarray) -> None:
        """From int32 sums, which have one scale or one for each channel, to the node's int8 result."""
        target = self._output_scale(node, float(scales.max()))
        rescale = Rescale(Scaling.by(scales / target.scale, 0, target.zero_point))
        reader = self._graph.sole_reader(self._scale_setter(node))
        model_sets_bits = reader and isinstance(reader.operator, Quantize)
        if self._top < 127 and not model_sets_bits:
            wide = self._builder.derive(rescale, f"{node.output}.wide", [sums])
            made = self._builder.derive(Clamp(-self._top - 1, self._top), node.output, [wide])
        else:
            made = self._builder.derive(rescale, node.output, [sums])
        self._keep(node.output, made, target)
