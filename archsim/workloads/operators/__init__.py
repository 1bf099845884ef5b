"""The operators, a file for each family, and the reference interpreter over them.

A subclass of `Operator` in any file of this folder is known to the file readers and the interpreter.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from archsim.errors import InputError
from archsim.workloads.graph import Graph, Node, Operator


@cache
def operator_classes() -> dict[str, type[Operator]]:
    """By `kind`."""
    found = {}
    for module in iter_modules(__path__):
        for member in vars(import_module(f"{__name__}.{module.name}")).values():
            if isinstance(member, type) and issubclass(member, Operator) and hasattr(member, "kind"):
                found[member.kind] = member
    return found


def macs(graph: Graph, node: Node) -> int:
    """The multiply-accumulates that the model asks for, without any padding that a machine adds."""
    return node.operator.macs(graph.operands(node), graph.tensors[node.output])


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
