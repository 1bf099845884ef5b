"""Builds a Graph a node at a time, checking each as it is added."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from archsim.errors import InputError, suggestion
from archsim.workloads.graph import Graph, Node, Quantisation, Shape, Tensor
from archsim.workloads.operators import OPERATORS

MOST_ELEMENTS = 2**31


class GraphBuilder:
    def __init__(self, name: str, origin: str | None = None) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._name = name
        self._origin = origin or name
        self._nodes: list[Node] = []
        self._inputs: list[str] = []

    def input(self, name: str, shape: Shape, dtype: str, quantisation: Quantisation | None = None) -> str:
        self._inputs.append(name)
        return self._add(Tensor(name, shape, dtype, quantisation))

    def constant(self, name: str, shape: Shape, dtype: str, make_value: Callable[[], np.ndarray]) -> str:
        return self._add(Tensor(name, shape, dtype, make_value=make_value))

    def node(self, op: str, output: str, inputs: Sequence[str], name: str | None = None, /, **attrs: Any) -> str:
        place = f"{self._origin}: node {name or output}"
        if op not in OPERATORS:
            raise InputError(f"{place} has the unknown operator {op}. {suggestion(op, OPERATORS)}")
        for operand in inputs:
            if operand not in self.tensors:
                raise InputError(f"{place} reads {operand}, which no earlier node writes. Check the node order.")
        try:
            shape, dtype = OPERATORS[op].result([self.tensors[operand] for operand in inputs], attrs)
        except ValueError as error:
            raise InputError(f"{place} ({op}) {error}. Correct the model or its parameters.") from None
        self._nodes.append(Node(op, name or output, tuple(inputs), output, attrs))
        return self._add(Tensor(output, shape, dtype))

    def describe(self, name: str, quantisation: Quantisation | None) -> None:
        """Record what a tensor's stored values mean."""
        self.tensors[name] = replace(self.tensors[name], quantisation=quantisation)

    def finish(self, outputs: Sequence[str], notes: Sequence[str] = ()) -> Graph:
        for name in outputs:
            if name not in self.tensors or self.tensors[name].is_constant or name in self._inputs:
                raise InputError(f"{self._origin}: no node writes the output {name}. Correct the outputs.")
        nodes, inputs = tuple(self._nodes), tuple(self._inputs)
        return Graph(self._name, self.tensors, nodes, inputs, tuple(dict.fromkeys(outputs)), notes=tuple(notes))

    def _add(self, tensor: Tensor) -> str:
        if tensor.name in self.tensors:
            raise InputError(f"{self._origin}: the tensor {tensor.name} is written twice. Rename one.")
        if tensor.size > MOST_ELEMENTS:
            raise InputError(
                f"{self._origin}: the tensor {tensor.name} has {tensor.size:,} elements, and the most is "
                f"{MOST_ELEMENTS:,}. Make the model smaller."
            )
        self.tensors[tensor.name] = tensor
        return tensor.name
