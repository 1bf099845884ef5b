"""Rewrites of a Graph that leave its outputs as they are, for any back end."""

from dataclasses import replace

import numpy as np

from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.products import Convolution

SUMMED_AXES = {"conv2d": (1, 2, 3), "depthwise_conv2d": (0, 1), "fully_connected": (1,)}
"""The axes of each operator's weights that one output adds up."""


def fold_affine(graph: Graph) -> Graph:
    """Fold a float multiplication or addition by a constant for each channel, such as batch norm, into weights."""
    tensors, nodes, folded = dict(graph.tensors), [], set()
    for node in graph.nodes:
        while node.op in SUMMED_AXES and (found := _affine_reader(graph, node, tensors)):
            reader, values = found
            w, bias = (tensors[name] for name in node.inputs[1:])
            if reader.op == "mul":
                shape = [1 if axis in SUMMED_AXES[node.op] else size for axis, size in enumerate(w.shape)]
                w = Tensor(
                    f"{reader.output}.folded.w", w.shape, w.dtype, make_value=(w.value * values.reshape(shape)).view
                )
            offsets = bias.value * values if reader.op == "mul" else bias.value + values
            bias = Tensor(f"{reader.output}.folded.b", bias.shape, bias.dtype, make_value=offsets.view)
            tensors |= {w.name: w, bias.name: bias}
            folded.add(reader.name)
            node = node._replace(inputs=(node.inputs[0], w.name, bias.name), output=reader.output)
        if node.name not in folded:
            nodes.append(node)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _affine_reader(graph: Graph, node: Node, tensors: dict[str, Tensor]) -> tuple[Node, np.ndarray] | None:
    result, reader = tensors[node.output], graph.sole_reader(node.output)
    if not reader or reader.op not in ("mul", "add") or len(reader.inputs) != 2 or result.dtype != "float32":
        return None
    (other,) = (tensors[name] for name in reader.inputs if name != node.output)
    w, bias = (tensors[name] for name in node.inputs[1:])
    is_per_channel = other.size == other.shape[-1] and tensors[reader.output].shape == result.shape
    keeps_scales = not (result.quantisation or (reader.op == "mul" and w.quantisation))
    if is_per_channel and keeps_scales and other.is_constant and w.is_constant and bias.is_constant:
        return reader, np.broadcast_to(other.value.ravel(), bias.shape)
    return None


def fold_padding(graph: Graph) -> Graph:
    """Let a convolution do its own padding, where a pad before it fills the border with its zero point."""
    nodes = []
    for node in graph.nodes:
        source = graph.writer.get(node.inputs[0])
        if isinstance(node.operator, Convolution) and source and source.op == "pad":
            batch, rows, columns, channels = source.attrs["padding"]
            if not any([*batch, *channels]) and source.attrs["pad_const"] == node.attrs.get("input_zp", 0):
                pad = [own + more for own, more in zip(node.attrs["pad"], [*rows, *columns], strict=True)]
                padded = replace(node.operator, pad=tuple(pad))
                node = node._replace(operator=padded, inputs=(*source.inputs, *node.inputs[1:]))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that no output depends on."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))


GRAPH_PASSES = (fold_padding, drop_unused)
