"""What the rules share: ways to look back through a Graph, and the pass that applies a rule to every node."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TypeVar

from archsim.workloads.expanding import with_reshapes_merged
from archsim.workloads.graph import Graph, Node, Operator, Shape
from archsim.workloads.operators.composite import Expansion
from archsim.workloads.operators.elementwise import Mul
from archsim.workloads.operators.layout import Reshape
from archsim.workloads.operators.unknown import Unknown

_Found = TypeVar("_Found")


class Rewrite(Expansion):
    """Rules look at `graph`, which stays as it was, and add their nodes here."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.graph = graph
        self._found: dict[Hashable, object] = {}

    def once(self, key: Hashable, find: Callable[[], _Found]) -> _Found:
        if key not in self._found:
            self._found[key] = find()
        return self._found[key]  # type: ignore[return-value]

    def made_by(self, name: str, kind: type[Operator] | Operator) -> Node | None:
        """The node that writes this tensor, if its operator is this one or of this class."""
        node = self.graph.writer.get(name)
        return (
            node
            if node and (isinstance(node.operator, kind) if isinstance(kind, type) else node.operator == kind)
            else None
        )

    def unshaped(self, name: str) -> str:
        """The tensor before any reshapes."""
        while reshape := self.made_by(name, Reshape):
            name = reshape.inputs[0]
        return name

    def scalar(self, name: str) -> float | None:
        tensor = self.tensors[name]
        return float(tensor.value.item()) if tensor.is_constant and tensor.size == 1 else None

    def pairs(self, name: str, kind: type[Operator]) -> Iterator[tuple[str, str]]:
        """The two operands of the node that writes this tensor, in both orders."""
        node = self.made_by(name, kind)
        if node and len(node.inputs) == 2:
            first, second = node.inputs
            yield from ((first, second), (second, first))

    def with_scalar(self, name: str, kind: type[Operator] = Mul) -> tuple[str, float] | None:
        """The other operand and the number, if the tensor is a product with one number, or a sum."""
        for other, constant in self.pairs(name, kind):
            if (number := self.scalar(constant)) is not None:
                return other, number
        return None

    def in_shape(self, name: str, shape: Shape) -> str:
        """A constant stays a constant."""
        tensor = self.tensors[name]
        if tensor.shape == shape:
            return name
        if tensor.is_constant:
            return self.shared((name, shape), f"{name}.reshaped", shape, lambda: tensor.value.reshape(shape))
        return self.derive(Reshape(shape), f"{name}.reshaped", [name])


Rule = Callable[[Rewrite, Node], str | None]
"""Gives a tensor with the node's result, in any shape, or None if it does not apply."""


def rewritten(graph: Graph, rule: Rule) -> Graph:
    into, is_changed = Rewrite(graph), False
    for node in graph.nodes:
        count = len(into.nodes)
        made, shape = rule(into, node), graph.tensors[node.output].shape
        is_changed |= made is not None
        if made is None:
            into.nodes.append(node)
        elif len(into.nodes) > count and into.nodes[-1].output == made and into.shape(made) == shape:
            into.nodes[-1] = into.nodes[-1]._replace(name=node.name, output=node.output)
        else:
            into.nodes.append(Node(Reshape(shape), f"{node.name}.reshaped", (made,), node.output))
    return _tidied(replace(graph, tensors=into.tensors, nodes=tuple(into.nodes))) if is_changed else graph


def without_repeats(graph: Graph) -> Graph:
    """Of nodes that do the same to the same tensors, only the first stays."""
    first: dict[Hashable, str] = {}
    renamed: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        node = node._replace(inputs=tuple(renamed.get(name, name) for name in node.inputs))
        earlier = first.setdefault((node.operator, node.inputs), node.output)
        if earlier == node.output or isinstance(node.operator, Unknown):
            nodes.append(node)
        elif node.output in graph.outputs:  # it needs a node to write it
            nodes.append(node._replace(operator=Reshape(graph.tensors[earlier].shape), inputs=(earlier,)))
        else:
            renamed[node.output] = earlier
    return _tidied(replace(graph, nodes=tuple(nodes)))


def _tidied(graph: Graph) -> Graph:
    graph = graph.without_unused()
    return replace(graph, nodes=with_reshapes_merged(graph)).without_unused()
