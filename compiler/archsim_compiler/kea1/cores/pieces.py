"""The Graph that one core computes in one phase."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from archsim.workloads.graph import Graph, Node, Tensor
from archsim.workloads.operators.layout import Slice
from archsim_compiler.conversions import Converted
from archsim_compiler.kea1.cores.parts import Part, holds, merged, part_of
from archsim_compiler.kea1.general.views import Box, sizes_of, whole_box


class Window(NamedTuple):
    """A box of one of the model's tensors."""

    tensor: Tensor
    box: Box


class Piece(NamedTuple):
    graph: Graph
    windows: dict[str, Window]
    """Where each of its inputs and outputs lies."""
    likeness: Hashable
    """Pieces of a phase that are equal in this differ only in their windows, so one program serves them all."""


def piece_of(graph: Graph, nodes: list[Node], owned: dict[str, Box]) -> Piece:
    """What it takes of these nodes to make the `owned` boxes. Tensors keep their names where they can."""
    wanted = {name: [box] for name, box in owned.items()}
    parts: list[tuple[Node, Part]] = []
    for node in reversed(nodes):
        for part in dict.fromkeys(part_of(graph, node, box) for box in merged(wanted.get(node.output, ()))):
            parts.append((node, part))
            for name, box in part.reads:
                wanted.setdefault(name, []).append(box)
    builder = _Builder(graph)
    for node, part in reversed(parts):
        builder.add(node, part)
    return builder.finish(owned)


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tensors: dict[str, Tensor] = {}
        self._nodes: list[Node] = []
        self._names: dict[tuple[str, Box], str] = {}
        self._made: dict[str, list[Box]] = {}
        self._inputs: dict[str, Window] = {}
        self._constants: list[tuple[str, Box]] = []

    def add(self, node: Node, part: Part) -> None:
        inputs = tuple(self._name_of(name, box) for name, box in part.reads)
        own = self._new(node.output, part.box)
        self._made.setdefault(node.output, []).append(part.box)
        self._nodes.append(Node(part.operator, node.name + own.removeprefix(node.output), inputs, own))

    def finish(self, owned: dict[str, Box]) -> Piece:
        outputs = {self._name_of(name, box): Window(self._graph.tensors[name], box) for name, box in owned.items()}
        graph = Graph(
            self._graph.name, self._tensors, tuple(self._nodes), tuple(self._inputs), tuple(outputs), quantised=True
        )
        shapes = tuple((name, tensor.shape) for name, tensor in self._tensors.items())
        return Piece(graph, self._inputs | outputs, (graph.nodes, graph.outputs, shapes, tuple(self._constants)))

    def _name_of(self, name: str, box: Box) -> str:
        """A box of what the piece makes is a slice of it. Any other is an input or a constant of its own."""
        if (name, box) in self._names:
            return self._names[name, box]
        own, whole = self._new(name, box), self._graph.tensors[name]
        if name in self._made:
            made = next(each for each in self._made[name] if holds(each, box))
            ranges = ((part.start - at.start, part.stop - at.start, 1) for part, at in zip(box, made, strict=True))
            self._nodes.append(Node(Slice(tuple(ranges)), own, (self._names[name, made],), own))
        elif whole.is_constant:
            self._constants.append((name, box))
        else:
            self._inputs[own] = Window(whole, box)
        return own

    def _new(self, name: str, box: Box) -> str:
        own, number = name, 1
        while own in self._tensors or (number > 1 and own in self._graph.tensors):
            number += 1
            own = f"{name}#{number}"
        self._tensors[own] = _cropped(self._graph.tensors[name], box, own)
        self._names[name, box] = own
        return own


def _cropped(tensor: Tensor, box: Box, name: str) -> Tensor:
    """A constant's values are still made only when they are used."""
    if box == whole_box(tensor.shape):
        return tensor if name == tensor.name else replace(tensor, name=name)
    quantisation, make_value = tensor.quantisation, tensor.make_value
    if quantisation and isinstance(quantisation.scale, np.ndarray):
        quantisation = None  # operators carry the numbers that they compute with
    if isinstance(make_value, Converted):
        make_value = Converted(_cropped(make_value.source, box, name), make_value.convert)
    elif make_value:
        make_value = partial(_values_in, tensor, box)
    return replace(tensor, name=name, shape=sizes_of(box), quantisation=quantisation, make_value=make_value)


def _values_in(tensor: Tensor, box: Box) -> np.ndarray:
    return np.ascontiguousarray(tensor.value[tuple(slice(part.start, part.stop) for part in box)])
