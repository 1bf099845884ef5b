"""Finds which experts a model's tokens go to. A program is compiled for one routing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from archsim.workloads.graph import Graph
from archsim.workloads.interpreter import every_value
from archsim.workloads.operators.experts import Experts


def has_experts(graph: Graph) -> bool:
    return any(isinstance(node.operator, Experts) for node in graph.nodes)


def routed(graph: Graph, inputs: Mapping[str, np.ndarray]) -> Graph:
    """With the routing that the float model's routers choose for these real values."""
    wanted = {node.inputs[1] for node in graph.nodes if isinstance(node.operator, Experts)}
    scores = {**inputs, **{name: value for name, value in every_value(graph, inputs) if name in wanted}}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.operator, Experts):
            name = node.inputs[1]
            routing = node.operator.best(scores[name] if name in scores else graph.tensors[name].value)
            node = node._replace(operator=replace(node.operator, routing=tuple(map(tuple, routing.tolist()))))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
