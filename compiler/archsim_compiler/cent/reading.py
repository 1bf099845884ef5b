"""Reads a Graph as work on one token at a time, which is how CENT runs it."""

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from archsim.errors import CompileError
from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.elementwise import Add, Arithmetic, Clamp
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.functions import Function
from archsim.workloads.operators.layout import Reshape, Slice, Transpose
from archsim.workloads.operators.norm import Norm
from archsim.workloads.operators.products import FullyConnected
from archsim.workloads.operators.rotary import Rope
from archsim_compiler.cent.layout import Layout, Run, by_head

VIEWS = (Reshape, Transpose, Slice)
_HEAVY = (FullyConnected, Attention, Experts, Norm)
_ROW_FUNCTIONS = ("softmax", "log_softmax", "rms_norm", "layer_norm")


class Value(NamedTuple):
    """A tensor of the Graph, as a vector for each token."""

    name: str
    layout: Layout

    @property
    def width(self) -> int:
        return self.layout.count("feature")


class Op(NamedTuple):
    """A node on vectors. Its other operands are constants, or tensors that the host has."""

    node: Node
    inputs: tuple[Value, ...]
    output: Value
    first_feature: int = 0
    """Of a slice: where it starts in its input."""


class _View(NamedTuple):
    value: Value
    layout: Layout | None


class Reading:
    """The host runs the nodes that come before all heavy ones, such as the embedding, and those that follow them all.

    The nodes between are `ops`. A view is no op: its readers read the vector that it shows.
    """

    def __init__(self, graph: Graph, machine: str) -> None:
        self.graph, self._machine = graph, machine
        self.ops: list[Op] = []
        self.leading: list[Node] = []
        self.trailing: list[Node] = []
        self._views: dict[str, _View] = {}
        self.requests, self.tokens = self._requests_and_tokens()
        needed = self._needed_by_devices()
        for node in graph.nodes:
            if not isinstance(node.operator, _HEAVY) and self._views.keys().isdisjoint(node.inputs):
                self._on_host(node, self.leading)
            elif node.output in needed:
                self._read(node)
            elif isinstance(node.operator, VIEWS):
                self._views[node.output] = self._views[node.inputs[0]]._replace(layout=None)
            else:
                self._on_host(node, self.trailing)
                self._views[node.output] = _View(Value(node.output, Layout(())), None)
        read_by_host = {*graph.outputs, *(name for node in self.trailing for name in node.inputs)}
        self.wanted = {self._views[name].value.name for name in read_by_host if name in self._views}
        """The values that the host reads once the devices have ended."""

    def _requests_and_tokens(self) -> tuple[int, int]:
        graph = self.graph
        for node in graph.nodes:
            if isinstance(node.operator, Attention):
                sizes = node.operator.sizes(graph.operands(node))
                return sizes.batch, sizes.queries
        first = next((node for node in graph.nodes if isinstance(node.operator, _HEAVY)), None)
        if first is None:
            self._refuse(next((node for node in graph.nodes if macs(graph, node)), graph.nodes[0]))
        rows = graph.tensors[first.inputs[0]]
        requests = rows.shape[0] if len(rows.shape) > 1 else 1
        return requests, rows.size // rows.shape[-1] // requests

    def _needed_by_devices(self) -> set[str]:
        """The results of heavy nodes and of sums of two activations, and all that leads to them."""
        needed: set[str] = set()
        for node in reversed(self.graph.nodes):
            is_sum = isinstance(node.operator, Add) and not any(each.is_constant for each in self.graph.operands(node))
            if is_sum or isinstance(node.operator, _HEAVY) or node.output in needed:
                needed |= {node.output, *node.inputs}
        return needed

    def _on_host(self, node: Node, nodes: list[Node]) -> None:
        if macs(self.graph, node):
            self._refuse(node)
        if not isinstance(node.operator, VIEWS):
            nodes.append(node)

    def _read(self, node: Node) -> None:
        if isinstance(node.operator, VIEWS):
            self._read_view(node)
        elif isinstance(node.operator, Attention):
            self._read_attention(node, node.operator)
        elif isinstance(node.operator, FullyConnected | Norm | Experts | Rope | Function | Clamp | Arithmetic):
            self._read_rows(node)
        else:
            self._refuse(node)

    def _read_view(self, node: Node) -> None:
        """A slice that keeps only some features is an op, since its result is another vector."""
        value, layout = self._views[node.inputs[0]]
        layout = layout and layout.after(node, self.graph.tensors[node.inputs[0]].shape)
        if layout and layout.is_dense and layout.count("feature") < value.width:
            self._add(node, [value], layout)
        else:
            self._views[node.output] = _View(value, layout if layout and layout.is_dense else None)

    def _read_attention(self, node: Node, attention: Attention) -> None:
        sizes = attention.sizes(self.graph.operands(node))
        if sizes.queries > 1 and not attention.causal:
            self._refuse(node, "lets a token see later ones")
        pairs = self.requests, self.tokens
        expected = (
            by_head(*pairs, sizes.heads, sizes.size),
            by_head(*pairs, sizes.kv_heads, sizes.size, is_transposed=True),
            by_head(*pairs, sizes.kv_heads, sizes.value_size),
        )
        operands = zip(node.inputs[:3], expected, strict=True)
        found = [(self._views[name], wanted) for name, wanted in operands if name in self._views]
        is_plain = all(view.layout == wanted for view, wanted in found) and (sizes.batch, sizes.queries) == pairs
        if not is_plain or not self._views.keys().isdisjoint(node.inputs[3:]):
            self._refuse(node, "does not take each token's own queries, keys and values")
        self._add(node, [view.value for view, _ in found], by_head(*pairs, sizes.heads, sizes.value_size))

    def _read_rows(self, node: Node) -> None:
        """An operator that works along the last axis, or on each element by itself."""
        graph, operator = self.graph, node.operator
        x, result = graph.tensors[node.inputs[0]], graph.tensors[node.output]
        views = list(self._vector_operands(node))
        layout = views[0].layout
        if layout is None or any(view.layout is None for view in views):
            self._refuse(node, "reads values of several tokens or requests")
        is_by_row = isinstance(operator, FullyConnected | Norm | Experts | Rope)
        is_by_row |= isinstance(operator, Function) and operator.name in _ROW_FUNCTIONS
        if is_by_row and not layout.ends_in_features(x.shape[-1]):
            self._refuse(node, "reads values of several tokens or requests")
        if isinstance(operator, FullyConnected | Experts):
            if x.shape[-1] != views[0].value.width:
                self._refuse(node, "has several rows for each token")
            layout = layout.with_width(result.shape[-1])
        elif any(view.layout != layout for view in views) or result.size != _size(layout):
            self._refuse(node, "combines vectors that are laid out differently")
        self._add(node, [view.value for view in views], layout)

    def _vector_operands(self, node: Node) -> Iterator[_View]:
        """A tensor of the host's becomes a vector where a heavy node or a sum reads it."""
        graph, result = self.graph, self.graph.tensors[node.output]
        known = next((self._views[name].layout for name in node.inputs if name in self._views), None)
        for place, tensor in enumerate(graph.operands(node)):
            is_summed = isinstance(node.operator, Add) and tensor.shape == result.shape and not tensor.is_constant
            if tensor.name in self._views:
                yield self._views[tensor.name]
            elif is_summed and known:
                yield _View(Value(tensor.name, known), known)
            elif place == 0 and isinstance(node.operator, _HEAVY):
                runs = Run("request", self.requests), Run("token", self.tokens), Run("feature", tensor.shape[-1])
                layout = Layout.of(runs)
                yield _View(Value(tensor.name, layout), layout if _size(layout) == tensor.size else None)

    def _add(self, node: Node, inputs: list[Value], layout: Layout) -> None:
        if layout.tokens.stop != self.tokens or 1 < len(layout.tokens) < self.tokens:
            self._refuse(node, "works on some tokens of a prompt, and not on all or the last")
        value = Value(node.output, layout._replace(first_feature=0))
        self._views[node.output] = _View(value, value.layout)
        self.ops.append(Op(node, tuple(inputs), value, layout.first_feature))

    def _refuse(self, node: Node, cause: str = "") -> NoReturn:
        cause = cause or f"is a {node.op}"
        raise CompileError(
            f"{self.graph.name}: node {node.name} {cause}, and {self._machine} runs only the decode "
            "step or the prefill of a language model, or other products of one token at a time."
        )


def _size(layout: Layout) -> int:
    return layout.count("request") * layout.count("token") * layout.count("feature")
