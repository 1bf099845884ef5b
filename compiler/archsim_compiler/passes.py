"""Rewrites of a Graph that leave its outputs as they are, for any back end."""

from dataclasses import replace

from archsim.workloads.graph import Graph


def fold_padding(graph: Graph) -> Graph:
    """Let a convolution do its own padding, where a pad before it fills the border with its zero point."""
    nodes = []
    for node in graph.nodes:
        source = graph.writer.get(node.inputs[0])
        if node.op in ("conv2d", "depthwise_conv2d") and source and source.op == "pad":
            batch, rows, columns, channels = source.attrs["padding"]
            if not any([*batch, *channels]) and source.attrs["pad_const"] == node.attrs.get("input_zp", 0):
                pad = [own + more for own, more in zip(node.attrs["pad"], [*rows, *columns], strict=True)]
                node = node._replace(inputs=(*source.inputs, *node.inputs[1:]), attrs={**node.attrs, "pad": pad})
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
