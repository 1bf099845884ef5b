"""The one form that every model takes."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from archsim.workloads.dtypes import DType, Quant

if TYPE_CHECKING:
    from archsim.workloads.transformer import Transformer

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    quantisation: Quant | None = None
    """What its stored values mean; operators carry the integers that they compute with.

    On a float tensor it tells the quantiser which scale to use.
    """
    make_value: Callable[[], np.ndarray] | None = None
    """Set for constants. Called on first use, so a model can be timed without its weights existing."""
    is_zero: bool = False
    """Marks the bias of a layer that has none."""
    is_learned: bool = True
    """False for a constant that follows from the sizes alone, such as a mask. It does not count as a weight."""

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What it takes in a machine's memory: its elements, packed, and the scales that are stored with them."""
        elements = self.dtype.nbytes(self.size)
        if self.quantisation is None or self.dtype is DType.FLOAT32:
            return elements
        return elements + self.quantisation.nbytes

    @property
    def is_constant(self) -> bool:
        return self.make_value is not None

    @cached_property
    def value(self) -> np.ndarray:
        assert self.make_value is not None
        return self.make_value()


class TensorType(NamedTuple):
    shape: Shape
    dtype: DType


class Operator:
    """One kind of computation. Each subclass is a frozen dataclass in `operators/`, whose fields are its attributes.

    It is no ABC, which would slow the many `isinstance` tests of a compiler. mypy enforces the abstract methods.
    """

    kind: ClassVar[str]
    """Its name in files, reports and messages."""

    @abstractmethod
    def result_type(self, inputs: Sequence[Tensor]) -> TensorType:
        """Check the operands and attributes. A fault is a ValueError that continues the sentence "node N ..."."""

    @abstractmethod
    def reference(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The right result: exact on integers, and plainly computed on float32."""

    def macs(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        """The multiply-accumulates that the model asks for, without any padding that a machine adds."""
        return 0

    def operations(self, inputs: Sequence[Tensor], result: Tensor) -> int:
        """The work for a plain processor: the MACs, or else the elements that it reads and writes."""
        return self.macs(inputs, result) or sum(tensor.size for tensor in (*inputs, result))

    def traffic(self, inputs: Sequence[Tensor], result: Tensor) -> tuple[int, int]:
        """The bytes that a plain processor reads, and those that it writes."""
        return sum({tensor.name: tensor.nbytes for tensor in inputs}.values()), result.nbytes


class Node(NamedTuple):
    operator: Operator
    name: str
    inputs: tuple[str, ...]
    output: str

    @property
    def op(self) -> str:
        """The operator's name, to show. To tell operators apart, test the class of `operator`."""
        return self.operator.kind


class Decoder(NamedTuple):
    """Says that a graph is one step of a Llama-family model. `context` counts the new token too."""

    config: "Transformer"
    context: int


class Excerpt(NamedTuple):
    """Says that a graph is a language model's work, but not a whole decode step."""

    prompt: int | None
    """The tokens of each request, for a prefill."""
    is_block: bool
    """Whether it is one decoder block alone."""
    caches: tuple[str, ...] = ()
    """The outputs that are a prefill's keys and values."""

    @property
    def described(self) -> str:
        return f"a prefill (prompt={self.prompt})" if self.prompt else "a lone block (part=block)"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in execution order, and each tensor is written once."""

    name: str
    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    state: Mapping[str, str] = field(default_factory=dict)
    """Inputs that an output extends for the next run, such as a KV cache."""
    notes: tuple[str, ...] = ()
    """What a user should know before trusting the values."""
    quantised: bool = False
    """Whether it is in its final number formats, so that its float operators are to stay float."""
    decoder: Decoder | None = None
    keeps_types: bool = False
    """Whether float outputs stay float once it is quantised, even if it has no float input."""
    excerpt: Excerpt | None = None
    image_settings: Mapping[str, object] = field(default_factory=dict)
    """How the model's makers prepare an image for it, as values of `--param`."""
    parameters: int | None = None
    """How many learned values the model has, as its makers count them."""
    lone_caches: tuple[str, ...] = ()
    """Keys and values outside `state`: inputs that no output extends, and outputs that begin a cache."""
    idle_weights: int = 0
    """How many weights belong to experts that no token goes to. No node reads them, but memory holds them."""

    @cached_property
    def caches(self) -> set[str]:
        """The inputs and outputs that hold keys and values."""
        filled = self.excerpt.caches if self.excerpt else ()
        return {*self.state, *self.state.values(), *filled, *self.lone_caches}

    @property
    def is_float(self) -> bool:
        """Whether it is still to be quantised. A quantised graph may keep float operators for the host."""
        return not self.quantised and any(self.tensors[node.output].dtype.is_float for node in self.nodes)

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in node.inputs:
                found[name].append(node)
        return found

    @cached_property
    def writer(self) -> dict[str, Node]:
        return {node.output: node for node in self.nodes}

    def operands(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.inputs]

    def sole_reader(self, name: str) -> Node | None:
        """The node that alone needs this tensor, if there is one."""
        readers = self.readers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def without_unused(self) -> "Graph":
        """Only the nodes and the tensors that some output depends on, and the inputs."""
        needed, kept = {*self.inputs, *self.outputs}, []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                kept.append(node)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in needed}
        return replace(self, tensors=tensors, nodes=tuple(reversed(kept)))

    def part(self, nodes: Sequence[Node]) -> "Graph":
        """Some of the nodes as a graph, whose inputs and outputs are what they exchange with the rest."""
        written = {node.output for node in nodes}
        used = dict.fromkeys(name for node in nodes for name in (*node.inputs, node.output))
        inputs = [name for name in used if name not in written and not self.tensors[name].is_constant]

        def is_needed_outside(name: str) -> bool:
            return name in self.outputs or any(reader.output not in written for reader in self.readers[name])

        outputs = [node.output for node in nodes if is_needed_outside(node.output)]
        tensors = {name: self.tensors[name] for name in used}
        return Graph(self.name, tensors, tuple(nodes), tuple(inputs), tuple(outputs))


def macs(graph: Graph, node: Node) -> int:
    """The multiply-accumulates that the model asks for, without any padding that a machine adds."""
    return node.operator.macs(graph.operands(node), graph.tensors[node.output])
