"""Builds a Graph a node at a time, checking each as it is added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from archsim.errors import InputError
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.graph import Decoder, Excerpt, Graph, Node, Operator, Shape, Tensor, TensorType
from archsim.workloads.operators.layout import Reshape

MOST_ELEMENTS = 2**40


class GraphBuilder:
    """A method that adds a tensor returns its name. `origin`, often a file, is how messages about faults begin."""

    def __init__(self, name: str, origin: str | None = None) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._name = name
        self.origin = origin or name
        self._nodes: list[Node] = []
        self._inputs: dict[str, None] = {}
        """An ordered set."""
        self._last_number: dict[str, int] = {}
        """For each name that `fresh` has numbered, where its search goes on."""

    def input(self, name: str, shape: Shape, dtype: DType, quantisation: Quant | None = None) -> str:
        self._inputs[name] = None
        return self._add(Tensor(name, shape, dtype, quantisation))

    def constant(self, name: str, shape: Shape, dtype: DType, make_value: Callable[[], np.ndarray]) -> str:
        return self._add(Tensor(name, shape, dtype, make_value=make_value))

    def zeros(self, name: str, size: int) -> str:
        """The bias of a layer that has none."""
        make_value = partial(np.zeros, size, np.float32)
        return self._add(Tensor(name, (size,), DType.FLOAT32, make_value=make_value, is_zero=True))

    def literal(self, name: str, value: np.ndarray) -> str:
        """A constant that exists already."""
        return self.constant(self.fresh(name), value.shape, DType.of(value.dtype), lambda: value)

    def derive(self, operator: Operator, name: str, inputs: Sequence[str]) -> str:
        """A node whose output is called `name`, or something like it if that is taken."""
        return self.node(operator, self.fresh(name), inputs)

    def fresh(self, name: str) -> str:
        """`name` if no tensor has it, or else the first that is free of name#2, name#3 and so on."""
        if name not in self.tensors:
            return name
        number = self._last_number.get(name, 2)
        while f"{name}#{number}" in self.tensors:
            number += 1
        self._last_number[name] = number
        return f"{name}#{number}"

    def is_input(self, name: str) -> bool:
        return name in self._inputs

    def writer(self, name: str) -> Node | None:
        """The search goes backwards, so it is quick for a recent tensor."""
        return next((node for node in reversed(self._nodes) if node.output == name), None)

    def shape(self, name: str) -> Shape:
        return self.tensors[name].shape

    def node(self, operator: Operator, output: str, inputs: Sequence[str], name: str | None = None) -> str:
        """The node is named after its output unless it is given a `name`."""
        for operand in inputs:
            if operand not in self.tensors:
                cause = f"reads {operand}, which no earlier node writes. Check the node order"
                raise InputError(f"{self.origin}: node {name or output} {cause}.")
        try:
            shape, dtype = self._result_type(operator, [self.tensors[operand] for operand in inputs])
        except ValueError as error:
            cause = f"({operator.kind}) {error}. Correct the model or its parameters"
            raise InputError(f"{self.origin}: node {name or output} {cause}.") from None
        self._nodes.append(Node(operator, name or output, tuple(inputs), output))
        return self._add(Tensor(output, shape, dtype))

    def describe(self, name: str, quantisation: Quant | None) -> None:
        """Record what a tensor's stored values mean."""
        self.tensors[name] = replace(self.tensors[name], quantisation=quantisation)

    def publish(self, outputs: Mapping[str, str]) -> list[str]:
        """Rename finished tensors as users know them: `outputs` maps each such name to its tensor. Call it last."""
        renames: dict[str, str] = {}
        for wanted, tensor in outputs.items():
            # Each output needs a node of its own to write it, and a reshape to the same shape costs nothing.
            if tensor in self._inputs or tensor in renames or self.tensors[tensor].is_constant:
                tensor = self.derive(Reshape(self.shape(tensor)), wanted, [tensor])
            renames[tensor] = self.fresh(wanted) if wanted in self._inputs else wanted
        published = list(renames.values())
        for name in published:
            if name in self.tensors and name not in renames:  # another tensor has the name, and must give it up
                renames[name] = self.fresh(f"{name}.inner")
        self._rename(renames)
        return published

    def finish(
        self,
        outputs: Sequence[str],
        notes: Sequence[str] = (),
        *,
        state: Mapping[str, str] | None = None,
        quantised: bool = False,
        keeps_types: bool = False,
        decoder: Decoder | None = None,
        excerpt: Excerpt | None = None,
    ) -> Graph:
        """The arguments are the Graph's fields of the same names."""
        if not outputs:
            raise InputError(f"{self.origin}: the model has no output. Give it one.")
        for name in outputs:
            if name not in self.tensors or self.tensors[name].is_constant or name in self._inputs:
                raise InputError(f"{self.origin}: no node writes the output {name}. Correct the outputs.")
        return Graph(
            self._name,
            self.tensors,
            tuple(self._nodes),
            tuple(self._inputs),
            tuple(dict.fromkeys(outputs)),
            state=state or {},
            notes=tuple(notes),
            quantised=quantised,
            keeps_types=keeps_types,
            decoder=decoder,
            excerpt=excerpt,
        )

    def _result_type(self, operator: Operator, operands: Sequence[Tensor]) -> TensorType:
        return operator.result_type(operands)

    def _rename(self, renames: Mapping[str, str]) -> None:
        def renamed(node: Node) -> Node:
            *inputs, output = (renames.get(name, name) for name in (*node.inputs, node.output))
            return Node(node.operator, node.name, tuple(inputs), output)

        tensors = [
            replace(tensor, name=renames[name]) if name in renames else tensor for name, tensor in self.tensors.items()
        ]
        self.tensors, old_names = {tensor.name: tensor for tensor in tensors}, renames.keys()
        self._nodes = [
            node if node.output not in old_names and old_names.isdisjoint(node.inputs) else renamed(node)
            for node in self._nodes
        ]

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
