"""What becomes of each float tensor, from which the form that it is stored in follows."""

from dataclasses import dataclass, field
from enum import Enum, auto

from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.conversions import Cast, RoundTo
from archsim.workloads.operators.elementwise import Add, Affine, Arithmetic, Clamp
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Concat, Gather, Pad, Reshape, Slice, Transpose
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool, MaxPool2d, PaddedAvgPool2d
from archsim.workloads.operators.products import Matmul, Weighted
from archsim.workloads.operators.reductions import RowReduction
from archsim.workloads.operators.scans import RunningSum, TopK
from archsim_compiler.precision.simplify import ROW_FUNCTIONS, Curve

Move = Reshape | Transpose | Slice | Gather | MaxPool2d | Pad | Concat
"""These only choose among stored values, so they work in any form."""
Average = AvgPool2d | PaddedAvgPool2d | GlobalAvgPool
_Pass = Arithmetic | Affine | Clamp | Function | Curve | RowReduction | Cast | RoundTo | RunningSum | TopK
_MAGNIFYING = ("sin", "cos", "floor", "round")
"""Functions that turn a small relative error into a large one."""
_SOFT_CAP = Function("tanh")


class Use(Enum):
    FACTOR = auto()
    """Of a product."""
    INTEGER = auto()
    """By an operator that is cheapest on int8: a curve, an average, or the residual sum of a CNN."""
    STREAM = auto()
    """By a softmax or a norm, or by a residual sum that leads to one. These need more than 8 bits."""
    FLOAT = auto()
    OUTPUT = auto()


@dataclass(eq=False)
class Family:
    """Tensors that moves connect. They share one form, so that the moves need no arithmetic."""

    members: list[str]
    uses: set[Use] = field(default_factory=set)
    is_joined: bool = False
    """Whether a Concat is among the moves."""
    is_cache: bool = False
    is_centred: bool = False
    """Whether a zero point would cost work: in a product of two activations, or in normalising one."""


class Uses:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.family = {name: Family([name]) for name in graph.tensors}
        self.scores: set[str] = set()
        """Results of a Matmul on their way to a softmax."""
        self.attention_weights: set[str] = set()
        """Results of a softmax on their way to a Matmul, which can divide by their sums afterwards."""
        self.before_product: set[str] = set()
        """Tensors on which some product depends."""
        self.exact: set[str] = set()
        """Such as positions and angles, which passes and moves lead to a whole number, a sine or a cosine."""
        self._stage: dict[str, int] = {}
        """For each tensor, the number of the last node before it that is neither a pass nor a move."""
        for number, node in enumerate(graph.nodes):
            self._look_back(number, node)
        for cache, extension in graph.state.items():
            self._join(cache, extension)
        self._streams: set[str] = set()
        for node in reversed(graph.nodes):
            self._look_ahead(node)
        for name in graph.outputs:
            self.family[name].uses.add(Use.OUTPUT)
        self._find_caches()

    def is_stored(self, name: str) -> bool:
        """If not, only the passes straight after it read it, and it never leaves the vector unit's temporaries."""
        graph = self._graph
        for reader in graph.readers[name]:
            is_broadcast = graph.tensors[reader.output].size > graph.tensors[name].size
            is_later = self._stage[reader.output] != self._stage.get(name, -1)
            if not isinstance(reader.operator, _Pass) or (is_later and not is_broadcast):
                return True
        return name in graph.outputs or (name in graph.writer and isinstance(graph.writer[name].operator, Move))

    def is_residual(self, node: Node) -> bool:
        """Whether it adds two activations of one shape."""
        operands = self._graph.operands(node)
        if not isinstance(node.operator, Add) or len(operands) != 2:
            return False
        return operands[0].shape == operands[1].shape and not any(each.is_constant for each in operands)

    def _look_back(self, number: int, node: Node) -> None:
        stage = max(self._stage.get(name, -1) for name in node.inputs)
        self._stage[node.output] = stage if isinstance(node.operator, _Pass | Move) else number
        if isinstance(node.operator, Move):
            for name in node.inputs if isinstance(node.operator, Concat) else node.inputs[:1]:
                self._join(name, node.output)
            self.family[node.output].is_joined |= isinstance(node.operator, Concat)
        if node.operator == Function("softmax"):
            self._find_scores(node.inputs[0])
            self._find_attention_weights(node.output)
        if isinstance(node.operator, Matmul) and node.inputs[0] in self.attention_weights:
            self.family[node.output].is_centred = True

    def _join(self, first: str, second: str) -> None:
        kept, merged = self.family[first], self.family[second]
        if kept is not merged:
            kept.members += merged.members
            kept.is_joined |= merged.is_joined
            kept.is_centred |= merged.is_centred
            self.family |= dict.fromkeys(merged.members, kept)

    def _find_scores(self, name: str) -> None:
        path, waiting = {name}, [name]
        is_attention = False
        while waiting:
            writer = self._graph.writer.get(waiting.pop())
            is_attention |= bool(writer and isinstance(writer.operator, Matmul))
            if writer and (isinstance(writer.operator, Arithmetic | Move) or writer.operator == _SOFT_CAP):
                waiting += set(writer.inputs) - path
                path.update(writer.inputs)
        if is_attention:
            self.scores |= path

    def _find_attention_weights(self, name: str) -> None:
        graph, views, is_multiplied = self._graph, [name], False
        for view in views:
            for reader in graph.readers[view]:
                if self._keeps_rows(reader):
                    views.append(reader.output)
                elif isinstance(reader.operator, Matmul) and reader.inputs[1] != view:
                    is_multiplied = True
                elif not isinstance(reader.operator, Arithmetic):
                    return
        if is_multiplied and not set(views) & set(graph.outputs):
            self.attention_weights.update(views)

    def _keeps_rows(self, node: Node) -> bool:
        before, after = self._graph.tensors[node.inputs[0]].shape, self._graph.tensors[node.output].shape
        if isinstance(node.operator, Slice):
            return before[:-1] == after[:-1] and all(step > 0 for _, _, step in node.operator.ranges)
        return isinstance(node.operator, Reshape) and before[-1] == after[-1]

    def _look_ahead(self, node: Node) -> None:
        operator = node.operator
        if isinstance(operator, Weighted | Matmul) or node.output in self.before_product:
            self.before_product.update(node.inputs)
        if self._magnifies(node) or (node.output in self.exact and isinstance(operator, _Pass | Move)):
            self.exact.update(node.inputs)
        leads_to_stream = node.output in self._streams
        if isinstance(operator, Move):
            if leads_to_stream:
                self._streams.update(node.inputs)
            return
        if isinstance(operator, Weighted | Matmul):
            use = Use.FACTOR
        elif (isinstance(operator, Function) and operator.name in ROW_FUNCTIONS) or (
            self.is_residual(node) and leads_to_stream
        ):
            use = Use.STREAM
        elif self.is_residual(node):
            is_decoding = self.family[node.output].is_joined and node.output not in self.before_product
            use = Use.FLOAT if is_decoding else Use.INTEGER
        else:
            use = Use.INTEGER if isinstance(operator, Curve | Average) else Use.FLOAT
        if use is Use.STREAM:
            self._streams.update(node.inputs)
        for name in node.inputs:
            self.family[name].uses.add(use)
            self.family[name].is_centred |= isinstance(operator, Matmul)

    def _magnifies(self, node: Node) -> bool:
        operators = [each.operator for each in (node.operator.nodes if isinstance(node.operator, Curve) else [node])]
        return any(isinstance(each, Function) and each.name in _MAGNIFYING for each in operators)

    def _find_caches(self) -> None:
        """A decoder also has caches that it only reads, or only writes. Its first output is its result."""
        graph = self._graph
        if graph.caches or graph.excerpt:
            attended = {self.family[node.inputs[1]] for node in graph.nodes if isinstance(node.operator, Matmul)}
            read = [name for name in graph.inputs if self.family[name] in attended]
            for name in (*graph.caches, *read, *graph.outputs[1:]):
                self.family[name].is_cache = True
