"""Each of the Graph's operators in TOSA's."""

from collections import ChainMap
from collections.abc import Sequence
from functools import reduce

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Operator, Tensor
from archsim.workloads.operators import conversions, elementwise, integer_norms, layout, pools, products, reductions
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.scans import RunningSum, TopK
from archsim_compiler.expansion import expand
from archsim_compiler.precision import functions
from archsim_compiler.precision.reals import Emitter, Real
from archsim_compiler.tosa import softmaxes, steps, windows
from archsim_compiler.tosa.steps import apply, cast
from archsim_compiler.tosa.writer import Value, Writer, integers, number

_FUNCTIONS = ("abs", "cos", "erf", "exp", "floor", "log", "reciprocal", "rsqrt", "sigmoid", "sin", "tanh")
_ARITHMETIC = ("add", "sub", "mul", "maximum", "minimum")
_TYPES = (DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.FLOAT32)


class InexpressibleError(Exception):
    """Its message names the operator."""


def write_node(out: Writer, graph: Graph, node: Node) -> Value:
    operator, tensors, result = node.operator, graph.operands(node), graph.tensors[node.output]
    for tensor in (*tensors, result):
        if tensor.dtype not in _TYPES:
            raise InexpressibleError(f"{node.op} on {tensor.dtype}")
    if simpler := _simpler(graph, node):
        return _inlined(out, simpler)
    if isinstance(operator, products.FullyConnected):
        x, weights, bias = tensors
        matrix = weights.value if weights.is_constant else out.value(weights)
        return windows.fully_connected(out, operator, out.held(x), matrix, out.value(bias))
    if isinstance(operator, conversions.Rescale):
        return steps.rescaled(out, out.held(tensors[0]), operator.scaling)
    if isinstance(operator, elementwise.Clamp):
        return steps.clamped(out, out.held(tensors[0]), operator.min_val, operator.max_val)
    made = _product_or_pool(out, operator, tensors) or _move(out, operator, tensors, result)
    if made := made or _conversion(out, operator, tensors) or _pass(out, operator, tensors):
        return made
    raise InexpressibleError(node.op)


def _simpler(graph: Graph, node: Node) -> Graph | None:
    """The node as a graph of others, by the compiler's own rewrites. Its inputs keep their names."""
    operator, x = node.operator, graph.operands(node)[0]
    if isinstance(operator, Function) and operator.name not in _FUNCTIONS:
        builder = GraphBuilder(graph.name)
        emit = Emitter(builder)
        emit.place, builder.tensors[x.name] = node.output, x
        return builder.finish([emit.wide(functions.rewritten(emit, operator, Real.held(x.name)))])
    is_grouped = isinstance(operator, products.Conv2d) and operator.groups > 1
    if is_grouped and x.dtype.is_float:
        raise InexpressibleError("a float conv2d with groups")
    return expand(graph.part([node])) if is_grouped or isinstance(operator, TopK | RunningSum) else None


def _inlined(out: Writer, graph: Graph) -> Value:
    """Its inner names may also be the model's, so they are forgotten afterwards."""
    outer, out.made = out.made, ChainMap({}, out.made)
    try:
        for node in graph.nodes:
            out.made[node.output] = write_node(out, graph, node)
        return out.made[graph.outputs[0]]
    finally:
        out.made = outer


def _product_or_pool(out: Writer, operator: Operator, tensors: Sequence[Tensor]) -> Value | None:
    if not isinstance(
        operator, products.Convolution | products.Matmul | pools.Pool | pools.GlobalAvgPool | pools.Resize
    ):
        return None
    x, *others = map(out.value, tensors)
    match operator:
        case products.Convolution():
            return windows.convolution(out, operator, x, *others)
        case products.Matmul():
            zero_points = [out.single(each, x.dtype) for each in (operator.a_zp, operator.b_zp)]
            shape, dtype = operator.result_type(tensors)
            return out.op("matmul", [x, *others, *zero_points], shape, dtype.value)
        case pools.MaxPool2d() if operator.always_meets_image:
            return windows.pool(out, "max_pool2d", x, operator.kernel, operator.stride, operator.pad)
        case pools.PaddedAvgPool2d():
            return windows.pool(out, "avg_pool2d", x, operator.kernel, operator.stride, operator.pad, -operator.offset)
        case pools.AvgPool2d():
            return windows.mean(out, x, operator.kernel, operator.stride, operator.scaling)
        case pools.GlobalAvgPool():
            return windows.mean(out, x, x.shape[1:3], (1, 1), operator.scaling)
        case pools.Resize():
            return windows.resize(out, operator, x)
    return None


def _move(out: Writer, operator: Operator, tensors: Sequence[Tensor], result: Tensor) -> Value | None:
    first, shape, dtype = tensors[0], result.shape, result.dtype.value
    match operator:
        case layout.Reshape():
            return out.reshaped(out.held(first), shape)
        case layout.Transpose():
            return out.op("transpose", [out.value(first)], shape, dtype, perms=integers(operator.perms, "i32"))
        case layout.Concat():
            along = number(operator.axis % len(shape), "int32")
            return out.op("concat", list(map(out.value, tensors)), shape, dtype, axis=along)
        case layout.Pad():
            sides = out.sizes([cells for pair in operator.padding for cells in pair])
            return out.op("pad", [out.value(first), sides, out.single(operator.pad_const, dtype)], shape, dtype)
        case layout.Slice():
            x, kept = out.value(first), [range(*each) for each in operator.ranges]
            for axis, rows in enumerate(kept):
                if rows.step != 1:
                    x, kept[axis] = steps.gathered(out, x, axis, np.array(rows)), range(len(rows))
            return steps.part(out, x, [rows.start for rows in kept], shape)
        case layout.Gather():
            axis = operator.axis % len(first.shape)
            if tensors[1].is_constant:
                return steps.gathered(out, out.value(first), axis, tensors[1].value % first.shape[axis])
            indices = out.value(tensors[1])
            turns = apply(out, "mul", steps.shifted_right(out, indices, 31), first.shape[axis])  # for negative ones
            return steps.gathered(out, out.value(first), axis, apply(out, "sub", indices, turns))
    return None


def _conversion(out: Writer, operator: Operator, tensors: Sequence[Tensor]) -> Value | None:
    match operator:
        case conversions.Cast():
            return cast(out, out.value(tensors[0]), DType.of(operator.dtype).value)
        case conversions.Quantize():  # TOSA cannot divide floats, so a value within a hair of a tie may move a step
            whole = cast(out, apply(out, "mul", out.value(tensors[0]), 1 / operator.scale), "int16")
            return steps.rescaled(out, whole, steps.widening(0, 0, DType.INT8, operator.zero_point))
        case conversions.Dequantize():
            centred = steps.rescaled(out, out.value(tensors[0]), steps.widening(0, operator.zero_point))
            return apply(out, "mul", cast(out, centred, "float32"), operator.scale)
        case conversions.FlipSign() if tensors[0].dtype is DType.UINT8:
            return steps.rescaled(out, out.value(tensors[0]), steps.widening(0, 128, DType.INT8))
        case conversions.FlipSign():
            return steps.rescaled(out, out.value(tensors[0]), steps.widening(0, 0, DType.UINT8, 128))
    return None


def _pass(out: Writer, operator: Operator, tensors: Sequence[Tensor]) -> Value | None:
    x, *others = map(out.value, tensors)
    match operator:
        case elementwise.Arithmetic() if operator.kind in _ARITHMETIC:
            return reduce(lambda a, b: apply(out, operator.kind, a, b), others, x)
        case elementwise.Less():
            return cast(out, apply(out, "greater", others[0], x), x.dtype)
        case elementwise.Equal():
            return cast(out, apply(out, "equal", x, others[0]), x.dtype)
        case elementwise.Select():
            return apply(out, "select", apply(out, "equal", others[0], 0), 0, x)
        case elementwise.FloorDivide():
            quotient = apply(out, "intdiv", x, others[0])
            rest = apply(out, "sub", x, apply(out, "mul", quotient, others[0]))
            is_too_large = apply(out, "greater", 0, apply(out, "mul", steps.clamped(out, rest, -1, 1), others[0]))
            return apply(out, "sub", quotient, cast(out, is_too_large, "int32"))
        case elementwise.Affine():
            return apply(out, "add", apply(out, "mul", x, others[0]), others[1])
        case elementwise.Table() if others[0].dtype == "int8":
            return out.op("table", [x, others[0]], x.shape, x.dtype)
        case elementwise.Table():
            return steps.gathered(out, others[0], 0, apply(out, "add", cast(out, x, "int32"), 128))
        case Function():
            return apply(out, operator.name, x)
        case reductions.RowReduction():
            return steps.reduced(out, "sum" if isinstance(operator, reductions.RowSum) else "max", x)
        case integer_norms.TfliteSoftmax():
            return softmaxes.tflite_softmax(out, operator, x)
        case integer_norms.Softmax() if _fits_int32(tensors[1], operator.frac_bits):
            return softmaxes.softmax(out, operator, x, others[0])
    return None


def _fits_int32(table: Tensor, bits: int) -> bool:
    return table.is_constant and table.value.min() >= 0 and int(table.value.max()) << bits < 2**31
