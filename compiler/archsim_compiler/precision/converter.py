"""Walks a graph once, and rewrites each float node in the chosen formats."""

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.conversions import Cast, Dequantize, Quantize, Rescale
from archsim.workloads.operators.elementwise import Add, Affine, Arithmetic, Clamp, Mul, Sub
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, PaddedAvgPool2d, Resize
from archsim.workloads.operators.products import Matmul, Weighted
from archsim.workloads.scaling import Scaling
from archsim_compiler import scales
from archsim_compiler.passes import drop_unused
from archsim_compiler.precision import functions, pools
from archsim_compiler.precision.formats import Formats
from archsim_compiler.precision.reals import FLOAT32, Coefficient, Emitter, Form, Real
from archsim_compiler.precision.simplify import Curve
from archsim_compiler.precision.storage import Storage
from archsim_compiler.precision.uses import Average, Move
from archsim_compiler.precision.weights import Weights

_FLOAT8_PEAK = 256
"""Of a row of attention weights: the largest power of two in FP8, which leaves the most room below it."""


class Converter:
    def __init__(self, graph: Graph, storage: Storage, formats: Formats) -> None:
        self._graph, self._storage, self._uses, self._formats = graph, storage, storage.uses, formats
        self._builder = GraphBuilder(graph.name)
        self._emit = Emitter(self._builder)
        self._weights = Weights(graph, self._emit, formats, storage.has_values)
        # What each tensor of the model has become: those of float32, the same as factors, and all others.
        self._reals: dict[str, Real] = {}
        self._factors: dict[str, Real] = {}
        self._others: dict[str, str] = {}
        self._titles: dict[str, str] = {}
        """For each new tensor that ends the rewrite of one of the model's, that one's name."""

    def run(self) -> Graph:
        graph, builder = self._graph, self._builder
        for tensor in (graph.tensors[name] for name in graph.inputs):
            if tensor.dtype is DType.FLOAT32:
                form = self._storage.of_input(tensor.name)
                self._reals[tensor.name] = self._emit.held(builder.input(tensor.name, tensor.shape, form.dtype), form)
            else:
                self._others[tensor.name] = builder.input(tensor.name, tensor.shape, tensor.dtype, tensor.quantisation)
        for node in graph.nodes:
            self._convert(node)
        outputs = {name: self._output(name) for name in graph.outputs}
        return self._finish(outputs)

    def _finish(self, outputs: dict[str, str]) -> Graph:
        """The last node of each rewrite takes the model's names, by which the reports know its layer."""
        graph, ends = self._graph, set(outputs.values())
        inner = {name: made for made, name in self._titles.items() if made not in ends and name not in outputs}
        published = self._builder.publish(outputs | inner)[: len(outputs)]
        made = drop_unused(self._builder.finish(published))
        names = {node.output: node.name for node in graph.nodes}
        nodes = tuple(node._replace(name=names.get(node.output, node.name)) for node in made.nodes)
        used = {*made.inputs, *(name for node in nodes for name in (*node.inputs, node.output))}
        tensors = {name: tensor for name, tensor in made.tensors.items() if name in used}
        notes = (*graph.notes, *self._storage.notes())
        return replace(graph, tensors=tensors, nodes=nodes, outputs=made.outputs, notes=notes, quantised=True)

    def _output(self, name: str) -> str:
        if name not in self._reals:
            return self._others[name]
        self._emit.place, x = name, self._reals[name]
        return self._emit.narrow(x, self._storage.of_output(name, x.form)).tensor

    def _convert(self, node: Node) -> None:
        emit, name = self._emit, node.output
        emit.place, known = name, len(self._builder.tensors)
        if self._graph.tensors[name].dtype is DType.FLOAT32:
            self._reals[name] = self._put_away(node, self._rewritten(node))
            made = self._reals[name].tensor if self._reals[name].form else None
        else:
            made = self._others[name] = self._not_float(node)
        if made and len(self._builder.tensors) > known:
            self._titles.setdefault(made, name)

    def _put_away(self, node: Node, x: Real) -> Real:
        """In the form in which its readers find it."""
        name = node.output
        is_as_stored = x.form and (x.form.dtype is not DType.FLOAT32 or isinstance(node.operator, Move))
        if is_as_stored or name in self._uses.attention_weights:
            return x
        step = 0 if x.steps is None else float(x.steps.max())
        if form := self._storage.of_result(name, x.steps is not None, step):
            return self._emit.narrow(x, form)
        return self._emit.settled(x) if len(self._graph.readers[name]) > 1 else x

    def _not_float(self, node: Node) -> str:
        if isinstance(rounding := node.operator, Quantize):
            form = Form.given(Quant(rounding.scale, rounding.zero_point), rounding)
            return self._emit.narrow(self._real(node.inputs[0]), form).tensor
        made = self._unchanged(node)
        self._builder.describe(made, self._graph.tensors[node.output].quantisation)
        return made

    def _unchanged(self, node: Node) -> str:
        is_real = [each.dtype is DType.FLOAT32 for each in self._graph.operands(node)]
        inputs = [
            self._emit.wide(self._real(name)) if real else self._other(name)
            for name, real in zip(node.inputs, is_real, strict=True)
        ]
        return self._emit.node(node.operator, *inputs)

    def _other(self, name: str) -> str:
        if name not in self._others:
            tensor, copy = self._graph.tensors[name], self._builder.fresh(name)
            self._builder.tensors[copy] = replace(tensor, name=copy, make_value=lambda: tensor.value)
            self._others[name] = copy
        return self._others[name]

    def _real(self, name: str) -> Real:
        if name not in self._reals:
            self._reals[name] = Real.held(self._other(name))
        return self._reals[name]

    def _rewritten(self, node: Node) -> Real:
        emit, operator = self._emit, node.operator
        first, *others = self._graph.operands(node)
        if isinstance(operator, Dequantize):
            return Real.held(self._other(first.name), Form.given(Quant(operator.scale, operator.zero_point)))
        if first.dtype is not DType.FLOAT32:
            return Real.held(self._unchanged(node))
        match operator:
            case Weighted():
                return self._weighted(node, operator)
            case Matmul():
                return self._matmul(node)
            case Gather(axis=0) if first.is_constant and len(first.shape) == 2 and self._graph.is_float:
                return self._embedding(first, self._other(others[0].name))
            case Concat():
                return self._joined(node)
            case _ if isinstance(operator, Move):
                return self._moved(node)
            case Arithmetic():
                return self._arithmetic(node, operator)
            case Affine():
                return emit.shifted(emit.scaled(self._real(first.name), others[0]), others[1])
            case Clamp():
                return self._clamped(node, operator)
            case Curve():
                return self._curve(node, operator)
            case Function() if node.output in self._uses.attention_weights:
                dtype = self._formats.activations
                peak = {DType.INT8: self._formats.top, DType.FLOAT8: _FLOAT8_PEAK}.get(dtype, 1)
                return functions.attention_weights(emit, self._real(first.name), dtype, peak)
            case Function():
                return functions.rewritten(emit, operator, self._real(first.name))
            case AvgPool2d() | PaddedAvgPool2d() | GlobalAvgPool():
                return self._average(node, operator)
            case Resize():
                return pools.resize(emit, operator, self._real(first.name))
        return Real.held(self._unchanged(node))

    # Products

    def _factor(self, name: str) -> tuple[str, Form]:
        """In the type that the array multiplies."""
        x, dtype = self._real(name), self._formats.activations
        if x.form and x.form.dtype.bits < dtype.bits and not x.offset:  # a cache, which is widened as it is loaded
            return self._emit.node(Cast(dtype), x.tensor), x.form
        if not (x.form and x.form.dtype is dtype):
            if name not in self._factors:
                place, self._emit.place = self._emit.place, name
                self._factors[name] = self._emit.narrow(x, self._storage.of_factor(name))
                self._emit.place = place
            x = self._factors[name]
        assert x.form
        return x.tensor, x.form

    def _sums(self, tensor: str, *forms: Form) -> Real:
        """The result of a product whose factors have these forms."""
        step = prod(form.scale for form in forms)
        if self._formats.is_integer:
            return Real.sums(tensor, step)
        return Real(tensor, Coefficient.of(step)) if any(form.quant for form in forms) else Real.held(tensor)

    def _matmul(self, node: Node) -> Real:
        weights = self._reals[node.inputs[0]] if node.inputs[0] in self._uses.attention_weights else None
        a, a_form = (weights.tensor, FLOAT32) if weights else self._factor(node.inputs[0])
        b, b_form = self._factor(node.inputs[1])
        sums = self._sums(self._emit.node(Matmul(a_zp=a_form.zero_point, b_zp=b_form.zero_point), a, b), a_form, b_form)
        return Real(sums.tensor, sums.gain, factor=weights.factor) if weights else sums

    def _weighted(self, node: Node, operator: Weighted) -> Real:
        emit, is_integer = self._emit, self._formats.is_integer
        _, weights, bias = self._graph.operands(node)
        x, form = self._factor(node.inputs[0])
        operator = replace(operator, input_zp=form.zero_point)
        if is_integer and weights.is_constant and bias.is_constant:
            return self._integer_weighted(operator, x, form.scale, weights, bias)
        no_bias = emit.zeros(bias.size, DType.INT32 if is_integer else DType.FLOAT32)
        if weights.is_constant:
            w, channel_scales = self._weights.factor(weights, operator.summed_axes)
            sums = self._sums(emit.node(operator, x, w, no_bias), form)
            sums = emit.scaled(sums, channel_scales) if channel_scales else sums
        else:
            w, w_form = self._factor(weights.name)
            sums = self._sums(emit.node(replace(operator, weight_zp=w_form.zero_point), x, w, no_bias), form, w_form)
        if bias.is_zero:
            return sums
        return emit.shifted(sums, bias) if bias.is_constant else emit.apply(Add(), sums, self._real(bias.name))

    def _integer_weighted(self, operator: Weighted, x: str, scale: float, weights: Tensor, bias: Tensor) -> Real:
        emit = self._emit
        least = Coefficient(bias.size, lambda: scales.least_weight_scales(scales.finite(self._graph, bias), scale))
        w, channel_scales = self._weights.factor(weights, operator.summed_axes, None if bias.is_zero else least)
        assert channel_scales
        steps = scale * channel_scales.make()
        if bias.is_zero:
            b = emit.zeros(bias.size, DType.INT32)
        else:
            b = emit.constant("b", bias.shape, DType.INT32, lambda: scales.stored_bias(weights, bias, steps))
        return Real.sums(emit.node(operator, x, w, b), steps)

    # Moves

    def _embedding(self, table: Tensor, indices: str) -> Real:
        emit = self._emit
        codes, row_scales = self._weights.table(table)
        rows = emit.node(Gather(0), codes, indices)
        if not row_scales:
            return Real(rows)
        shape = (table.shape[0], 1)
        every_scale = emit.constant(
            "scales", shape, DType.FLOAT32, lambda: row_scales.make().astype(np.float32).reshape(shape)
        )
        return Real(rows, factor=emit.node(Gather(0), every_scale, indices))

    def _joined(self, node: Node) -> Real:
        parts = [self._real(name) for name in node.inputs]
        form = self._storage.of_result(node.output, is_integer=False) or FLOAT32
        first = parts[0].form
        if first and first.dtype is not DType.FLOAT32 and all(first.matches(part.form) for part in parts):
            form = first
        made = self._emit.node(node.operator, *(self._emit.narrow(part, form).tensor for part in parts))
        return self._emit.held(made, form)

    def _moved(self, node: Node) -> Real:
        emit, operator, x = self._emit, node.operator, self._real(node.inputs[0])
        if node.output in self._uses.attention_weights:
            assert x.factor
            rows = (
                emit.node(Reshape((*operator.new_shape[:-1], 1)), x.factor) if isinstance(operator, Reshape) else None
            )
            return Real(emit.node(operator, x.tensor), factor=rows or x.factor)
        if isinstance(operator, Pad) and operator.pad_const and not (x.form and x.form.owner):
            # Only a scale that was calibrated on the result is sure to hold the border.
            x = emit.narrow(x, self._storage.of_result(node.output, is_integer=False) or FLOAT32)
        x = x if x.form else emit.settled(x)
        assert x.form
        if isinstance(operator, Pad):
            operator = replace(operator, pad_const=x.form.nearest(operator.pad_const))
        return emit.held(emit.node(operator, x.tensor, *map(self._other, node.inputs[1:])), x.form)

    # Passes

    def _arithmetic(self, node: Node, operator: Arithmetic) -> Real:
        emit, shape = self._emit, self._graph.tensors[node.output].shape
        first, second, *more = self._graph.operands(node)
        if not more and isinstance(operator, Add | Sub | Mul):
            for variable, constant in ((first, second), (second, first)):
                is_per_channel = constant.is_constant and constant.size in (1, *constant.shape[-1:])
                if is_per_channel and variable.shape == shape and not variable.is_constant:
                    return self._with_constant(operator, self._real(variable.name), constant, constant is first)
        operands = [self._operand(tensor) for tensor in (first, second, *more)]
        if isinstance(operator, Mul):
            return emit.product(*operands)
        if self._formats.is_integer and self._uses.is_residual(node) and (sums := self._integer_sum(operands)):
            return sums
        return reduce(lambda a, b: emit.apply(operator, a, b), operands)

    def _operand(self, tensor: Tensor) -> Real:
        if tensor.is_constant and tensor.name not in self._reals:
            form = self._storage.of_operand(tensor.name)
            self._reals[tensor.name] = self._emit.narrow(self._real(tensor.name), form)
        return self._real(tensor.name)

    def _with_constant(self, operator: Add | Sub | Mul, x: Real, constant: Tensor, comes_first: bool) -> Real:
        if isinstance(operator, Mul):
            return self._emit.scaled(x, constant)
        if isinstance(operator, Add):
            return self._emit.shifted(x, constant)
        if comes_first:
            return self._emit.shifted(self._emit.scaled(x, -1.0), constant)
        return self._emit.shifted(x, Coefficient.of(constant) * Coefficient.of(-1.0))

    def _integer_sum(self, terms: list[Real]) -> Real | None:
        """Of int8 terms, which are first brought to one finer scale."""
        forms = [term.int8_form for term in terms if term.int8_form]
        if len(forms) < len(terms):
            return None
        finer, coarser = sorted(form.scale for form in forms)
        step = max(finer, coarser / scales.MOST_ADD_RATIO) / scales.ADD_PRECISION
        widened = [
            self._emit.node(Rescale(Scaling.by(form.scale / step, form.zero_point, 0, DType.INT32)), term.tensor)
            for term, form in zip(terms, forms, strict=True)
        ]
        return Real.sums(self._emit.node(Add(), *widened), step)

    def _clamped(self, node: Node, clamp: Clamp) -> Real:
        x = self._real(node.inputs[0])
        form = self._storage.of_result(node.output, is_integer=True) if x.int8_form else None
        if form and form.dtype is DType.INT8:
            return self._emit.looked_up(x, lambda values: clamp.reference([values]), form)
        return self._emit.clamped(x, clamp)

    def _curve(self, node: Node, curve: Curve) -> Real:
        x = self._real(curve.source)
        if x.int8_form:
            form = self._storage.of_result(node.output, is_integer=True) or FLOAT32
            return self._emit.looked_up(x, lambda values: curve.reference([values]), form)
        if sum(curve.source in inner.inputs for inner in curve.nodes) > 1:
            self._reals[curve.source] = self._emit.settled(x)
        *earlier, last = curve.nodes
        for inner in earlier:
            if inner.output not in self._reals:
                made = self._inside_curve(inner)
                is_shared = sum(inner.output in each.inputs for each in curve.nodes) > 1
                self._reals[inner.output] = self._emit.settled(made) if is_shared else made
        return self._inside_curve(last)

    def _inside_curve(self, node: Node) -> Real:
        """Its result may have no reader in the graph, and so no form."""
        if isinstance(node.operator, Clamp):
            return self._emit.clamped(self._real(node.inputs[0]), node.operator)
        return self._rewritten(node)

    def _average(self, node: Node, pool: Average) -> Real:
        x = self._real(node.inputs[0])
        if (source := x.int8_form) and self._formats.is_integer and not isinstance(pool, PaddedAvgPool2d):
            count = prod(pool.kernel if isinstance(pool, AvgPool2d) else self._emit.shape(x)[1:3])
            form = self._storage.of_result(node.output, is_integer=True, step=source.scale / count)
            if form and form.dtype is DType.INT8:
                scaling = Scaling.by(source.scale / (count * form.scale), source.zero_point, form.zero_point)
                return self._emit.held(self._emit.node(replace(pool, scaling=scaling), x.tensor), form)
        return pools.average(self._emit, pool, x)
