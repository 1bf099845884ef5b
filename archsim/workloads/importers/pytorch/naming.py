"""Names each node after the path of its module."""

from collections import Counter
from dataclasses import replace

from archsim.workloads.graph import Graph, Node
from archsim.workloads.importers.pytorch.program import Routine, Step
from archsim.workloads.operators.composite import Composite
from archsim.workloads.operators.layout import Gather, Pad, Reshape, Slice, Transpose


class Names:
    """A module without modules of its own lends its path to its node. In any other, a node adds its operator."""

    def __init__(self, routine: Routine) -> None:
        modules = {step.module for step in routine.every_step()}
        parents = {module[:at] for module in modules for at, letter in enumerate(module) if letter == "."}
        self._leaves = modules - parents - {""}

    def of_step(self, step: Step) -> str:
        kind = step.kind.strip("_")
        return step.module if step.module in self._leaves else f"{step.module}.{kind}".lstrip(".")

    def tidied(self, graph: Graph) -> Graph:
        """Many steps have become one node or none, so the rest are numbered afresh. Products get the plain names."""
        counts = Counter([*graph.inputs, *(name for name, each in graph.tensors.items() if each.is_constant)])
        names = {}
        for node in sorted(graph.nodes, key=lambda node: _rank(graph, node)):
            stem = self._stem(node)
            counts[stem] += 1
            names[node.output] = stem if counts[stem] == 1 else f"{stem}#{counts[stem]}"
        taken = {*graph.outputs, *(graph.tensors.keys() - names.keys())}
        renames = {old: new for old, new in names.items() if old not in taken}
        renames |= {old: f"{new}.inner" for old, new in renames.items() if new in taken}

        def renamed(name: str) -> str:
            return renames.get(name, name)

        tensors = {renamed(name): replace(each, name=renamed(name)) for name, each in graph.tensors.items()}
        nodes = [
            Node(op, names[output], tuple(map(renamed, inputs)), renamed(output))
            for op, _, inputs, output in graph.nodes
        ]
        return replace(graph, tensors=tensors, nodes=tuple(nodes))

    def _stem(self, node: Node) -> str:
        stem = ".".join(part.partition("#")[0] for part in node.name.split("."))
        if not isinstance(node.operator, Composite):
            return stem
        module = stem if stem in self._leaves else stem.rpartition(".")[0]
        is_whole_module = (stem in self._leaves and node.op == "norm") or module.endswith(f".{node.op}")
        return module if is_whole_module else f"{module}.{node.op}".lstrip(".")


def _rank(graph: Graph, node: Node) -> int:
    if isinstance(node.operator, Composite) or node.operator.macs(graph.operands(node), graph.tensors[node.output]):
        return 0
    return 2 if isinstance(node.operator, Reshape | Transpose | Slice | Pad | Gather) else 1
