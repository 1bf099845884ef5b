"""Rewrites the composite operators of a Graph into simpler ones."""

from dataclasses import replace

from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.composite import Composite, Expansion
from archsim.workloads.operators.layout import Reshape


def expanded(graph: Graph, keep: tuple[type[Composite], ...] = ()) -> Graph:
    """Composites of the classes in `keep` stay. A graph that has no others is returned as it is."""
    if all(isinstance(node.operator, keep) for node in graph.nodes if isinstance(node.operator, Composite)):
        return graph
    into = Expansion(graph)
    for node in graph.nodes:
        if isinstance(node.operator, Composite) and not isinstance(node.operator, keep):
            into.replace_node(node, node.operator)
        else:
            into.nodes.append(node)
    notes = *graph.notes, *into.notes
    made = replace(graph, tensors=into.tensors, nodes=tuple(into.nodes), notes=notes, idle_weights=into.idle_weights)
    nodes = with_reshapes_merged(made)
    used = {*graph.inputs, *(name for node in nodes for name in (*node.inputs, node.output))}
    return replace(made, tensors={name: each for name, each in made.tensors.items() if name in used}, nodes=nodes)


def with_reshapes_merged(graph: Graph) -> tuple[Node, ...]:
    """An expansion often undoes the reshapes around its node. Each run of them becomes one reshape, or none."""
    tensors, outputs = graph.tensors, set(graph.outputs)
    source: dict[str, str] = {}
    """For the result of each reshape, the tensor at which its run starts."""
    renamed: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.operator, Reshape):
            start = source.get(node.inputs[0], node.inputs[0])
            node, result = node._replace(inputs=(start,)), tensors[node.output]
            is_idle = tensors[start].shape == result.shape and result.quantisation is None
            if node.output not in outputs and result.quantisation is None:
                source[node.output] = start
            if is_idle and node.output not in outputs:
                renamed[node.output] = start
                continue
            is_inner = start in graph.writer and graph.sole_reader(start) and not tensors[start].quantisation
            if is_idle and is_inner and start not in renamed:  # its writer can write the output itself
                renamed[start] = node.output
                continue
        nodes.append(node)

    def new_name(name: str) -> str:
        return new_name(renamed[name]) if name in renamed else name

    nodes = [node._replace(inputs=tuple(map(new_name, node.inputs)), output=new_name(node.output)) for node in nodes]
    needed = outputs.union(*(node.inputs for node in nodes))
    return tuple(node for node in nodes if node.output in needed or not isinstance(node.operator, Reshape))
