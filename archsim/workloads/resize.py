"""Gives a finished graph another batch size or image resolution, keeping its weights."""

from math import prod

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph
from archsim.workloads.scaling import split_factor


def resized(graph: Graph, batch: int | None, resolution: int | None) -> Graph:
    builder = GraphBuilder(graph.name, f"{graph.name} at another batch or resolution")
    for tensor in graph.tensors.values():
        if tensor.make_value:
            builder.constant(tensor.name, tensor.shape, tensor.dtype, tensor.make_value)
            builder.describe(tensor.name, tensor.quantisation)
    for tensor in (graph.tensors[name] for name in graph.inputs):
        first, *rest = tensor.shape
        if resolution and len(rest) == 3:
            rest[:2] = resolution, resolution
        builder.input(tensor.name, (batch or first, *rest), tensor.dtype, tensor.quantisation)
    for node in graph.nodes:
        op, name, inputs, output, old_attrs = node.op, node.name, node.inputs, node.output, node.attrs
        attrs, was, now = dict(old_attrs), graph.tensors[inputs[0]].shape, builder.tensors[inputs[0]].shape
        if op == "reshape" and attrs["new_shape"][0] == was[0]:
            attrs["new_shape"] = [now[0], *attrs["new_shape"][1:]]
        elif op == "reshape" and not resolution:  # the batch is merged with another axis, such as heads
            attrs["new_shape"] = [attrs["new_shape"][0] * now[0] // was[0], *attrs["new_shape"][1:]]
        if op == "slice" and list(attrs["ranges"][0]) == [0, was[0], 1]:
            attrs["ranges"] = [[0, now[0], 1], *attrs["ranges"][1:]]
        if op == "global_avg_pool" and was[1:3] != now[1:3]:  # its multiplier holds 1 / pixels
            factor = attrs["multiplier"] / 2 ** attrs["shift"] * prod(was[1:3]) / prod(now[1:3])
            attrs["multiplier"], attrs["shift"] = map(int, split_factor(factor))
        builder.node(op, output, inputs, name, **attrs)
        builder.describe(output, graph.tensors[output].quantisation)
    return builder.finish(graph.outputs, graph.notes, quantised=graph.quantised)
