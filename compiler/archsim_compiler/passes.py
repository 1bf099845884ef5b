"""Rewrites of a Graph that leave its outputs as they are, for any back end."""

from dataclasses import replace

import numpy as np

from archsim.workloads.graph import Graph, Node, Operator, Tensor
from archsim.workloads.operators.elementwise import Add, Mul
from archsim.workloads.operators.layout import Gather, Pad
from archsim.workloads.operators.products import Convolution, Weighted

_LEAST_MASK = 1e4
"""Models add such numbers to shut scores out of a softmax. Within a layer they would take up all of int8's range."""


def fold_affine(graph: Graph) -> Graph:
    """Fold a float multiplication or addition by a constant for each channel, such as batch norm, into weights."""
    tensors, nodes, folded = dict(graph.tensors), [], set()
    for node in graph.nodes:
        while isinstance(node.operator, Weighted) and (found := _affine_reader(graph, node, tensors)):
            reader, values = found
            weights, bias = (tensors[name] for name in node.inputs[1:])
            if isinstance(reader.operator, Mul):
                shape = [1 if axis in node.operator.summed_axes else size for axis, size in enumerate(weights.shape)]
                weights = _combined(Mul(), weights, values.reshape(shape), f"{reader.output}.folded.w")
            bias = _combined(reader.operator, bias, values, f"{reader.output}.folded.b")
            tensors |= {weights.name: weights, bias.name: bias}
            folded.add(reader.output)
            node = node._replace(inputs=(node.inputs[0], weights.name, bias.name), output=reader.output)
        if isinstance(node.operator, Weighted) or node.output not in folded:
            nodes.append(node)
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _combined(operator: Operator, old: Tensor, values: np.ndarray, name: str) -> Tensor:
    """It is built on first use, so timing needs no weights."""
    return Tensor(name, old.shape, old.dtype, make_value=lambda: operator.reference([old.value, values]))


def _affine_reader(graph: Graph, node: Node, tensors: dict[str, Tensor]) -> tuple[Node, np.ndarray] | None:
    """The Mul or Add that can be folded into this node, with its constant for each channel."""
    result, reader = tensors[node.output], graph.sole_reader(node.output)
    if not (reader and isinstance(reader.operator, Mul | Add) and len(reader.inputs) == 2 and result.dtype.is_float):
        return None
    (other,) = (tensors[name] for name in reader.inputs if name != node.output)
    weights, bias = (tensors[name] for name in node.inputs[1:])
    is_per_channel = other.size == other.shape[-1] and tensors[reader.output].shape == result.shape
    spoils_scales = result.quantisation or (isinstance(reader.operator, Mul) and weights.quantisation)
    needs_a_copy = isinstance(reader.operator, Mul) and _is_also_a_table(graph, weights.name)
    if (
        not is_per_channel
        or spoils_scales
        or needs_a_copy
        or not all(each.is_constant for each in (other, weights, bias))
    ):
        return None
    limit = _LEAST_MASK if isinstance(reader.operator, Add) else np.inf
    if not (np.abs(other.value) < limit).all():
        return None
    return reader, np.broadcast_to(other.value.ravel(), bias.shape)


def _is_also_a_table(graph: Graph, weights: str) -> bool:
    """As those of a tied head are."""
    return any(isinstance(node.operator, Gather) for node in graph.readers.get(weights, ()))


def fold_padding(graph: Graph) -> Graph:
    """Let a convolution do its own padding, where a pad before it fills the border with its zero point."""
    return replace(graph, nodes=tuple(_with_own_padding(graph, node) for node in graph.nodes))


def _with_own_padding(graph: Graph, node: Node) -> Node:
    convolution = node.operator
    if not isinstance(convolution, Convolution):
        return node
    source = graph.writer.get(node.inputs[0])
    if not (source and isinstance(source.operator, Pad)):
        return node
    batch, rows, columns, channels = source.operator.padding
    if any([*batch, *channels]) or source.operator.pad_const != convolution.input_zp:
        return node
    pad = tuple(own + more for own, more in zip(convolution.pad, [*rows, *columns], strict=True))
    return node._replace(operator=replace(convolution, pad=pad), inputs=(*source.inputs, *node.inputs[1:]))


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that no output depends on."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))


GRAPH_PASSES = (fold_padding, drop_unused)
