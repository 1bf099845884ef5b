"""Runs a Graph by each operator's reference. This is the right answer that every machine is held to."""

from collections.abc import Iterator, Mapping

import numpy as np

from archsim.errors import InputError
from archsim.workloads.graph import Graph


def every_value(graph: Graph, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Run the graph, giving each tensor as it is made and keeping only those still needed."""
    live = dict(inputs)
    for node in graph.nodes:
        operands = [live[name] if name in live else graph.tensors[name].value for name in node.inputs]
        try:
            live[node.output] = node.operator.reference(operands)
        except OverflowError as error:
            raise InputError(f"{graph.name}: in node {node.name}, {error}. Check the model and its input.") from None
        yield node.output, live[node.output]
        for name in node.inputs:
            if graph.readers[name][-1] is node:
                live.pop(name, None)


def evaluate(graph: Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    made = {name: value for name, value in every_value(graph, inputs) if name in graph.outputs}
    return {name: made[name] if name in made else inputs[name] for name in graph.outputs}
