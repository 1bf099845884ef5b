"""Copies a Graph a node at a time, with other nodes in the place of some."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, Operator, Shape, Tensor
from archsim.workloads.operators.conversions import Cast, Rescale
from archsim.workloads.operators.elementwise import Arithmetic
from archsim.workloads.operators.layout import Reshape, Slice
from archsim.workloads.scaling import Scaling
from archsim_compiler.expansion.folding import as_constant


class Rewriter:
    """A method that adds a node or a constant returns the new tensor's name."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._tensors = dict(graph.tensors)
        self._nodes: list[Node] = []
        self._writers = dict(graph.writer)
        self._replaced: list[Node] = []
        self._absorbed: set[str] = set()
        self._uses_of_name: Counter[str] = Counter()

    def rewrite(self, node: Node, rule: Callable[["Rewriter", Node], str | None]) -> None:
        """The last node that the rule adds takes the old one's name and output, since reports show those."""
        if node.output in self._absorbed:
            return
        self._replaced, kept = [node], len(self._nodes)
        result = rule(self, node)
        if result is None:
            self._nodes.append(node)
            return
        if len(self._nodes) == kept or self._nodes[-1].output != result:
            self.add(Reshape(self.shape(result)), result)
        last = self._replaced[-1]
        self._nodes[-1] = self._nodes[-1]._replace(name=last.name, output=last.output)
        self._writers[last.output] = self._nodes[-1]

    def absorb(self, reader: Node) -> None:
        """Says that the current rule computes this later node too."""
        self._replaced.append(reader)
        self._absorbed.add(reader.output)

    def finish(self) -> Graph:
        return replace(self.graph, tensors=self._tensors, nodes=tuple(self._nodes))

    def shape(self, name: str) -> Shape:
        return self._tensors[name].shape

    def dtype(self, name: str) -> DType:
        return self._tensors[name].dtype

    def writer(self, name: str) -> Node | None:
        return self._writers.get(name)

    def add(self, operator: Operator, *inputs: str) -> str:
        name = self._fresh(operator.kind)
        self._tensors[name] = Tensor(name, *operator.result_type([self._tensors[each] for each in inputs]))
        self._writers[name] = Node(operator, name, inputs, name)
        self._nodes.append(self._writers[name])
        return name

    def constant(self, values: np.ndarray, dtype: DType) -> str:
        name, stored = self._fresh("constant"), values.astype(dtype.numpy)
        self._tensors[name] = Tensor(name, stored.shape, dtype, make_value=lambda: stored, is_zero=not stored.any())
        return name

    def combine(self, operator: Arithmetic, first: str | int, second: str | int) -> str:
        """One operand may be a number, which takes the other's type."""
        dtype = next(self.dtype(each) for each in (first, second) if isinstance(each, str))
        names = [each if isinstance(each, str) else self.constant(np.array([each]), dtype) for each in (first, second)]
        return self.add(operator, *names)

    def cast(self, x: str, dtype: DType) -> str:
        return x if self.dtype(x) is dtype else self.add(Cast(dtype), x)

    def slice(self, x: str, axis: int, kept: range) -> str:
        ranges = [(0, size, 1) for size in self.shape(x)]
        if kept == range(self.shape(x)[axis]):
            return x
        ranges[axis] = (kept[0], kept[-1] + 1, kept.step)
        part = self.add(Slice(tuple(ranges)), x)
        if self._tensors[x].is_constant:  # at once, since some operators take only constants
            self._tensors[part] = as_constant(self._nodes.pop(), [self._tensors[x]], self._tensors[part])
        return part

    def rescale(self, x: str, multiplier: int, shift: int, dtype: DType, zero_point: int = 0) -> str:
        """`x * multiplier / 2**shift + zero_point`, rounded once with ties upwards, and saturated."""
        scaling = Scaling(
            multiplier=(multiplier,),
            shift=(shift,),
            input_zp=0,
            output_zp=zero_point,
            out_dtype=dtype,
            double_round=False,
        )
        return self.add(Rescale(scaling), x)

    def _fresh(self, kind: str) -> str:
        stem = f"{self._replaced[0].name}.{kind}"
        while True:
            self._uses_of_name[stem] += 1
            number = self._uses_of_name[stem]
            name = stem if number == 1 else f"{stem}#{number}"
            if name not in self._tensors:
                return name
