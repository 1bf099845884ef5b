"""One token's pass through a model, as the lowering sees it: sizes in slots, and the values that the host supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np

from archsim.errors import CompileError, InputError
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.state import Values
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.layout import Gather
from archsim_compiler.cent.emitter import Fill
from archsim_compiler.cent.reading import Reading, Value

STREAM = 1
"""The first slot of the vector that passes from block to block."""


class Weights(NamedTuple):
    """Of a product. The sizes are in values, and the matrix is [outputs, inputs]."""

    outputs: int
    inputs: int
    matrix: Fill
    bias: Fill | None = None


class Tensors:
    """What the host can work out from those that it knows: the inputs, and what it has read from the devices."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # Not the tensors' own caches, which would come to hold the whole model.
        self._made: Callable[[Callable[[], np.ndarray]], np.ndarray] = lru_cache(maxsize=3)(lambda make: make())

    def get(self, name: str, known: Values) -> np.ndarray:
        if name in known:
            return known[name]
        if make := self._graph.tensors[name].make_value:
            return self._made(make)
        node = self._graph.writer[name]
        operands = [self.get(each, known) for each in node.inputs]
        if is_lookup(self._graph, node):
            _check_tokens(operands[1], len(operands[0]))
        try:
            return node.operator.reference(operands)
        except OverflowError as error:
            raise InputError(f"{self._graph.name}: in node {node.name}, {error}. Check the input.") from None


def is_lookup(graph: Graph, node: Node) -> bool:
    """Of a model's input in a table, as an embedding is."""
    return node.operator == Gather(axis=0) and graph.operands(node)[0].is_constant and node.inputs[1] in graph.inputs


def _check_tokens(tokens: np.ndarray, words: int) -> None:
    if (outside := tokens[(tokens < 0) | (tokens >= words)]).size:
        raise InputError(f"The token {outside[0]} is not among the model's {words:,}. Check the input.")


@dataclass(frozen=True, eq=False)
class Model:
    reading: Reading
    hardware: CentHardwareSpec
    tensors: Tensors
    request: int
    token: int
    reserved: int = 0
    """The context that the caches have rows for, if that is more than the model needs."""

    @property
    def graph(self) -> Graph:
        return self.reading.graph

    def slots(self, values: int) -> int:
        return ceil(values / self.hardware.burst_length)

    def runs(self, value: Value) -> bool:
        """Whether this token has it. Only a prompt's last token goes on to the output head."""
        return self.token in value.layout.tokens

    def weights(self, product: Node, outputs: range | None = None) -> Weights:
        _, matrix, bias = self.graph.operands(product)
        own = outputs or range(matrix.shape[0])

        def rows_of(name: str) -> Fill:
            return lambda known: self.tensors.get(name, known)[own.start : own.stop]

        return Weights(len(own), matrix.shape[1], rows_of(matrix.name), None if bias.is_zero else rows_of(bias.name))

    def row(self, value: Value, known: Values) -> np.ndarray:
        """This token's vector."""
        return self.row_of(self.tensors.get(value.name, known), value)

    def row_of(self, values: np.ndarray, like: Value) -> np.ndarray:
        """This token's part of values that broadcast to the tensor of `like`."""
        whole = np.broadcast_to(values, self.graph.tensors[like.name].shape)
        return whole.flat[like.layout.places(self.request, self.token)]

    def record(self, value: Value, row: np.ndarray, known: dict[str, np.ndarray]) -> None:
        """Keeps this token's vector, as the host read it from a device."""
        if value.name not in known:
            known[value.name] = np.zeros(self.graph.tensors[value.name].shape, np.float32)
        known[value.name].flat[value.layout.places(self.request, self.token)] = row.ravel()[: value.width]

    def require_room(self, what: str, needed: int) -> None:
        if needed > (slots := self.hardware.shared_buffer_slots):
            raise CompileError(
                f"{self.graph.name}: {what} needs {needed:,} slots of the Shared Buffer, and there are {slots:,}. "
                "Raise device.shared_buffer_slots."
            )
