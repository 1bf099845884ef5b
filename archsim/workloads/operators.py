"""The operator registry, and the reference interpreter over it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from archsim.errors import InputError
from archsim.workloads import kernels, shapes
from archsim.workloads.graph import Attrs, Graph, Node, Shape, Tensor


class Operator(NamedTuple):
    result: Callable[[Sequence[Tensor], Attrs], shapes.Typed]
    reference: Callable[[kernels.Arrays, Attrs], np.ndarray]
    macs_per_output: Callable[[Shape], int] | None = None
    """From the shape of the second operand."""


OPERATORS = {
    "conv2d": Operator(shapes.conv2d, kernels.conv2d, lambda w: prod(w[1:])),
    "depthwise_conv2d": Operator(shapes.depthwise_conv2d, kernels.depthwise_conv2d, lambda w: prod(w[:2])),
    "fully_connected": Operator(shapes.fully_connected, kernels.fully_connected, lambda w: w[1]),
    "matmul": Operator(shapes.matmul, kernels.matmul, lambda b: b[1]),
    "add": Operator(shapes.add, kernels.add),
    "clamp": Operator(shapes.clamp, kernels.clamp),
    "rescale": Operator(shapes.rescale, kernels.rescale),
    "avg_pool2d": Operator(shapes.avg_pool2d, kernels.avg_pool2d),
    "max_pool2d": Operator(shapes.max_pool2d, kernels.max_pool2d),
    "global_avg_pool": Operator(shapes.global_avg_pool, kernels.global_avg_pool),
    "reshape": Operator(shapes.reshape, kernels.reshape),
    "transpose": Operator(shapes.transpose, kernels.transpose),
    "concat": Operator(shapes.concat, kernels.concat),
    "pad": Operator(shapes.pad, kernels.pad),
    "table": Operator(shapes.table, kernels.table),
    "softmax": Operator(shapes.softmax, kernels.softmax),
    "layernorm": Operator(shapes.layernorm, kernels.layernorm),
    "sub": Operator(shapes.pairwise, kernels.sub),
    "mul": Operator(shapes.pairwise, kernels.mul),
    "quantize": Operator(shapes.quantize, kernels.quantize),
    "dequantize": Operator(shapes.dequantize, kernels.dequantize),
    "flip_sign": Operator(shapes.flip_sign, kernels.flip_sign),
    "slice": Operator(shapes.slice_, kernels.slice_),
    "gather": Operator(shapes.gather, kernels.gather),
    "resize": Operator(shapes.resize, kernels.resize),
    "padded_avg_pool2d": Operator(shapes.padded_avg_pool2d, kernels.padded_avg_pool2d),
    "tflite_softmax": Operator(shapes.tflite_softmax, kernels.tflite_softmax),
    "function": Operator(shapes.function, kernels.function),
}


def macs(graph: Graph, node: Node) -> int:
    """The multiply-accumulates that the model asks for, without any padding that a machine adds."""
    each = OPERATORS[node.op].macs_per_output
    return graph.tensors[node.output].size * each(graph.tensors[node.inputs[1]].shape) if each else 0


def every_value(graph: Graph, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Run the graph, giving each tensor as it is made and keeping only those still needed."""
    live = dict(inputs)
    for node in graph.nodes:
        operands = [live[name] if name in live else graph.tensors[name].value for name in node.inputs]
        try:
            live[node.output] = OPERATORS[node.op].reference(operands, node.attrs)
        except OverflowError as error:
            raise InputError(f"{graph.name}: in node {node.name}, {error}. Check the model and its input.") from None
        yield node.output, live[node.output]
        for name in node.inputs:
            if graph.readers[name][-1] is node:
                live.pop(name, None)


def evaluate(graph: Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    made = {name: value for name, value in every_value(graph, inputs) if name in graph.outputs}
    return {name: made[name] if name in made else inputs[name] for name in graph.outputs}
