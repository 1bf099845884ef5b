"""Builds a Graph a node at a time, checking each as it is added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from archsim.errors import InputError, suggestion
from archsim.workloads.attributes import from_attributes
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Graph, Node, Operator, Shape, Tensor
from archsim.workloads.operators import operator_classes
from archsim.workloads.operators.layout import Reshape

MOST_ELEMENTS = 2**40


class GraphBuilder:
    def __init__(self, name: str, origin: str | None = None) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._name = name
        self.origin = origin or name
        self._nodes: list[Node] = []
        self._inputs: list[str] = []

    def input(self, name: str, shape: Shape, dtype: str, quantisation: Quant | None = None) -> str:
        self._inputs.append(name)
        return self._add(Tensor(name, shape, DType.of(dtype), quantisation))

    def constant(self, name: str, shape: Shape, dtype: str, make_value: Callable[[], np.ndarray]) -> str:
        return self._add(Tensor(name, shape, DType.of(dtype), make_value=make_value))

    def zeros(self, name: str, size: int) -> str:
        return self._add(Tensor(name, (size,), DType.FLOAT32, None, lambda: np.zeros(size, np.float32), is_zero=True))

    def literal(self, name: str, value: np.ndarray) -> str:
        """A constant that exists already."""
        return self.constant(self.fresh(name), value.shape, value.dtype.name, lambda: value)

    def derive(self, op: Operator | str, name: str, inputs: Sequence[str], /, **attrs: Any) -> str:
        """A node whose output is called `name`, or something like it if that is taken."""
        return self.node(op, self.fresh(name), inputs, **attrs)

    def fresh(self, name: str) -> str:
        candidates = (f"{name}#{number}" if number > 1 else name for number in count(1))
        return next(each for each in candidates if each not in self.tensors)

    def is_input(self, name: str) -> bool:
        return name in self._inputs

    def shape(self, name: str) -> Shape:
        return self.tensors[name].shape

    def node(
        self, op: Operator | str, output: str, inputs: Sequence[str], name: str | None = None, /, **attrs: Any
    ) -> str:
        place = f"{self.origin}: node {name or output}"
        if isinstance(op, str) and op not in operator_classes():
            raise InputError(f"{place} has the unknown operator {op}. {suggestion(op, operator_classes())}")
        for operand in inputs:
            if operand not in self.tensors:
                raise InputError(f"{place} reads {operand}, which no earlier node writes. Check the node order.")
        try:
            operator = from_attributes(op, attrs) if isinstance(op, str) else op
            shape, dtype = operator.result_type([self.tensors[operand] for operand in inputs])
        except ValueError as error:
            kind = op if isinstance(op, str) else op.kind
            raise InputError(f"{place} ({kind}) {error}. Correct the model or its parameters.") from None
        self._nodes.append(Node(operator, name or output, tuple(inputs), output))
        return self._add(Tensor(output, shape, dtype))

    def describe(self, name: str, quantisation: Quant | None) -> None:
        """Record what a tensor's stored values mean."""
        self.tensors[name] = replace(self.tensors[name], quantisation=quantisation)

    def publish(self, outputs: Mapping[str, str]) -> list[str]:
        """Give finished tensors the names by which users know them as outputs. This ends the building."""
        names: dict[str, str] = {}
        for name, made in outputs.items():
            if made in self._inputs or made in names or self.tensors[made].is_constant:
                made = self.derive(Reshape(self.shape(made)), name, [made])
            names[made] = self.fresh(name) if name in self._inputs else name
        published = list(names.values())
        names |= {name: self.fresh(f"{name}.inner") for name in published if name in self.tensors and name not in names}

        def new(name: str) -> str:
            return names.get(name, name)

        self.tensors = {
            new(old): replace(each, name=new(old)) if old in names else each for old, each in self.tensors.items()
        }
        self._nodes = [
            node._replace(inputs=tuple(map(new, node.inputs)), output=new(node.output)) for node in self._nodes
        ]
        return published

    def finish(self, outputs: Sequence[str], notes: Sequence[str] = (), **facts: Any) -> Graph:
        if not outputs:
            raise InputError(f"{self.origin}: the model has no output. Give it one.")
        for name in outputs:
            if name not in self.tensors or self.tensors[name].is_constant or name in self._inputs:
                raise InputError(f"{self.origin}: no node writes the output {name}. Correct the outputs.")
        nodes, inputs = tuple(self._nodes), tuple(self._inputs)
        return Graph(
            self._name, self.tensors, nodes, inputs, tuple(dict.fromkeys(outputs)), notes=tuple(notes), **facts
        )

    def _add(self, tensor: Tensor) -> str:
        if tensor.name in self.tensors:
            raise InputError(f"{self.origin}: the tensor {tensor.name} is written twice. Rename one.")
        if tensor.size > MOST_ELEMENTS:
            raise InputError(
                f"{self.origin}: the tensor {tensor.name} has {tensor.size:,} elements, and the most is "
                f"{MOST_ELEMENTS:,}. Make the model smaller."
            )
        self.tensors[tensor.name] = tensor
        return tensor.name
