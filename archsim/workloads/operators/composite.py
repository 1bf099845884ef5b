"""Operators that stand for several simpler ones, so that a back end can take the level that it wants."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Operator, Shape, Tensor
from archsim.workloads.operators.checks import require


class Composite(Operator):
    """Works on float32. `workloads/expanding.py` rewrites it for a back end that does not take it whole."""

    parts: ClassVar[int]
    """Roughly how many nodes it becomes, to judge how long a model takes to compile."""

    @abstractmethod
    def expand(self, into: "Expansion", name: str, inputs: Sequence[str]) -> str:
        """Adds nodes that give the same result, with names that start with `name`. The last one writes the result."""


class Expansion(GraphBuilder):
    """A graph whose composite nodes are being replaced. It has all the old tensors, so no new name clashes."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.name)
        self.tensors.update(graph.tensors)
        self.notes: dict[str, None] = {}
        """An ordered set."""
        self.idle_weights = graph.idle_weights
        self._shared: dict[Hashable, str] = {}

    @property
    def nodes(self) -> list[Node]:
        return self._nodes

    def replace_node(self, node: Node, operator: Composite) -> None:
        made = operator.expand(self, node.name, node.inputs)
        assert made == self._nodes[-1].output
        self._nodes[-1] = self._nodes[-1]._replace(name=node.name, output=node.output)
        del self.tensors[made]

    def shared(self, key: Hashable, name: str, shape: Shape, make_value: Callable[[], np.ndarray]) -> str:
        """A float constant that all nodes with the same key read."""
        if key not in self._shared:
            table = Tensor(self.fresh(name), shape, DType.FLOAT32, make_value=make_value, is_learned=False)
            self._shared[key] = self._add(table)
        return self._shared[key]

    def number(self, name: str, value: float) -> str:
        return self.literal(name, np.array([value], np.float32))

    def item(self, name: str, stack: str, index: int) -> str:
        """One entry of a constant's first axis, which is not built until it is used."""
        whole = self.tensors[stack]
        return self._add(replace(whole, name=self.fresh(name), shape=whole.shape[1:], make_value=_at(whole, index)))


def _at(stack: Tensor, index: int) -> Callable[[], np.ndarray]:
    return lambda: stack.value[index]


def require_floats(inputs: Sequence[Tensor], least: int, most: int) -> None:
    counts = f"{least} to {most}" if least < most else least
    require(least <= len(inputs) <= most, f"has {len(inputs)} inputs, but takes {counts}")
    for tensor in inputs:
        require(tensor.dtype is DType.FLOAT32, f"needs {tensor.name} as float32, not {tensor.dtype}")


def require_broadcast(tensor: Tensor, shape: Shape) -> None:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    fits = len(tensor.shape) <= len(shape) and all(own in (1, size) for own, size in pairs)
    require(fits, f"cannot broadcast {tensor.name} from {list(tensor.shape)} to {list(shape)}")


def require_positive(key: str, value: object) -> None:
    require(isinstance(value, int | float) and 0 < value < np.inf, f"needs {key} to be a positive number")


def require_flags(**flags: object) -> None:
    for key, value in flags.items():
        require(isinstance(value, bool), f"needs {key} to be true or false")
